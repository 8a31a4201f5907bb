/* UTF-8, which JSON, protobuf strings and metrics all insist on. */
#ifndef TD_BASE_UTF8_H
#define TD_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>

/* Replaces each byte that is no part of a well-formed character with '?'. */
void td_utf8_repair(char *text);

#endif
