#include "base/utf8.h"

#include "base/json.h"

void td_utf8_repair(char *text) {
    while (*text) {
        size_t len = 1;
        while (len < 4 && text[len] && !td_utf8_valid(text, len))
            len++;
        if (td_utf8_valid(text, len))
            text += len;
        else
            *text++ = '?';
    }
}
