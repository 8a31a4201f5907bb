/* One call of td_tokenizer_encode. Each stage hands its parts to the next as it finds them, so the
 * work ends with the first token too many. */
#ifndef TD_MODELS_TEXT_ENCODE_H
#define TD_MODELS_TEXT_ENCODE_H

#include "models/text/normalize.h"
#include "models/text/rules.h"

typedef struct {
    const td_tokenizer *tokenizer;
    td_effort effort;
    uint32_t *ids, *types;
    uint32_t count, most, type;
    const char *start;    /* of the text */
    const uint8_t *typed; /* NULL, or as td_tokenizer_encode_typed has it */

    td_normalizer normalizer;
    td_matcher matchers[TD_MAX_SPLITS];
    td_scratch prefixed[TD_MAX_SPLITS], spaced, symbols, candidates;
} td_tokenizing;

/* Fails unless that many more tokens fit. */
TD_RESULT td_tokenizing_room(const td_tokenizing *job, size_t tokens);
TD_RESULT td_tokenizing_emit(td_tokenizing *job, uint32_t id);

/* Points `text` at a copy that starts with one more space. */
TD_RESULT td_tokenizing_add_space(td_scratch *copy, td_string *text);

/* Applies the splits from `step` on, and then the model to each word. */
TD_RESULT td_tokenizing_split(td_tokenizing *job, uint32_t step, td_string text);
TD_RESULT td_tokenizing_wordpiece(td_tokenizing *job, td_string word);
TD_RESULT td_tokenizing_bpe(td_tokenizing *job, td_string word);

#endif
