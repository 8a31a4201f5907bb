#include "base/utf8.h"

#include <stdint.h>
#include <string.h>

/* The length of the character at `at`, or 0 if it is malformed or zero. */
static size_t utf8_length(const uint8_t *at, size_t left_bytes) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (at[0] < 0x80)
        return at[0] != 0;
    size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
    if (at[0] < 0xc0 || at[0] >= 0xf8 || length > left_bytes)
        return 0;
    uint32_t point = at[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3f);
    }
    bool surrogate = point >= 0xd800 && point < 0xe000;
    return point >= least[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

size_t td_utf8_valid_bytes(const char *text, size_t len_bytes) {
    size_t at = 0, length = 1;
    for (; at < len_bytes && length; at += length)
        length = utf8_length((const uint8_t *)text + at, len_bytes - at);
    return at;
}

bool td_utf8_valid(const char *text, size_t len_bytes) {
    return td_utf8_valid_bytes(text, len_bytes) == len_bytes;
}

void td_utf8_repair(char *text) {
    size_t len_bytes = strlen(text);
    for (size_t at = 0; (at += td_utf8_valid_bytes(text + at, len_bytes - at)) < len_bytes;)
        text[at] = '?';
}
