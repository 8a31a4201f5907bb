/* Generated tokens on their way to text. What may yet become a stop string or a whole character is
 * held back. */
#ifndef TD_MODELS_CHAT_ANSWER_H
#define TD_MODELS_CHAT_ANSWER_H

#include "models/text/tokenizer.h"

enum { TD_MAX_STOP_STRINGS = 16, TD_MAX_STOP_BYTES = 256 };

/* The caller sets the first three, and the rest starts zeroed. */
typedef struct {
    const td_string *stops; /* UTF-8, and not empty */
    size_t stop_count;
    bool drops_space; /* one at the very start */

    char *text; /* secret memory: UTF-8, with U+FFFD for bytes that are none */
    size_t len_bytes, cap_bytes;
    size_t ready_bytes; /* the start of it that is final */
    uint8_t partial[4];
    size_t partial_bytes;
    bool stopped; /* the text ends before a stop string */
} td_answer;

TD_RESULT td_answer_add(td_answer *answer, td_string spelling);

/* Makes all of the text final. */
TD_RESULT td_answer_end(td_answer *answer);

void td_answer_clear(td_answer *answer);

#endif
