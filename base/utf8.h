/* UTF-8, which JSON, protobuf strings and metrics all insist on. */
#ifndef TD_BASE_UTF8_H
#define TD_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>

/* Well-formed UTF-8 with no zero byte: whether the text is, and how much of its start is. */
bool td_utf8_valid(const char *text, size_t len_bytes);
size_t td_utf8_valid_bytes(const char *text, size_t len_bytes);

/* Replaces each byte that is no part of a well-formed character with '?'. */
void td_utf8_repair(char *text);

#endif
