#include "models/chat/answer.h"

#include <string.h>

#include "models/text/unicode.h"

#define REPLACEMENT "\xef\xbf\xbd"

static td_status append(td_answer *a, const void *bytes, size_t len_bytes) {
    if (a->len_bytes + len_bytes >= a->cap_bytes) {
        char *larger;
        TD_ALLOC_SECRET(larger, 2 * a->cap_bytes + 256);
        if (a->text)
            memcpy(larger, a->text, a->len_bytes);
        td_secret_free(a->text);
        a->text = larger;
        a->cap_bytes = 2 * a->cap_bytes + 256;
    }
    memcpy(a->text + a->len_bytes, bytes, len_bytes);
    a->len_bytes += len_bytes;
    return TD_OK;
}

/* Whether some ending makes a character of the bytes: one of the two extreme ones then does. */
static bool may_become_whole(const uint8_t *bytes, size_t len_bytes) {
    for (uint8_t filler = 0x80; filler <= 0xbf; filler += 0x3f) {
        uint8_t whole[4] = {filler, filler, filler, filler};
        memcpy(whole, bytes, len_bytes);
        if (td_unicode_valid_bytes((td_string){(char *)whole, sizeof whole}) >= len_bytes)
            return true;
    }
    return false;
}

static td_status give_up_partial(td_answer *a) {
    bool any = a->partial_bytes;
    a->partial_bytes = 0;
    return any ? append(a, REPLACEMENT, strlen(REPLACEMENT)) : TD_OK;
}

static td_status add_byte(td_answer *a, uint8_t byte) {
    a->partial[a->partial_bytes] = byte;
    if (a->partial_bytes && !may_become_whole(a->partial, a->partial_bytes + 1))
        TD_TRY(give_up_partial(a));
    a->partial[a->partial_bytes++] = byte;
    size_t len_bytes = a->partial_bytes;
    if (td_unicode_valid_bytes((td_string){(char *)a->partial, len_bytes}) < len_bytes)
        return may_become_whole(a->partial, len_bytes) ? TD_OK : give_up_partial(a);
    a->partial_bytes = 0;
    return append(a, a->partial, len_bytes);
}

/* Moves on to the first place where a stop string starts or may. */
static void find_stop(td_answer *a) {
    size_t held = a->len_bytes;
    for (size_t at = a->ready_bytes; at < a->len_bytes; at++)
        for (size_t i = 0; i < a->stop_count; i++) {
            const td_string *stop = &a->stops[i];
            size_t len_bytes = TD_MIN(stop->len_bytes, a->len_bytes - at);
            if (memcmp(a->text + at, stop->bytes, len_bytes) != 0)
                continue;
            held = TD_MIN(held, at);
            if (len_bytes == stop->len_bytes) {
                a->ready_bytes = a->len_bytes = at;
                a->stopped = true;
                return;
            }
        }
    a->ready_bytes = held;
}

td_status td_answer_add(td_answer *a, td_string spelling) {
    for (size_t i = 0; i < spelling.len_bytes && !a->stopped; i++, a->drops_space = false)
        if (!a->drops_space || spelling.bytes[i] != ' ')
            TD_TRY(add_byte(a, (uint8_t)spelling.bytes[i]));
    find_stop(a);
    return TD_OK;
}

td_status td_answer_end(td_answer *a) {
    if (!a->stopped)
        TD_TRY(give_up_partial(a));
    a->ready_bytes = a->len_bytes;
    return TD_OK;
}

void td_answer_clear(td_answer *a) {
    td_secret_free(a->text);
    td_wipe(a, sizeof *a);
}
