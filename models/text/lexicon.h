/* Tokens sorted by their bytes. Nothing is hashed, so no choice of tokens slows a search. */
#ifndef TD_MODELS_TEXT_LEXICON_H
#define TD_MODELS_TEXT_LEXICON_H

#include "models/text/effort.h"
#include "models/text/tokenizer.h"

/* The flags of an added token. */
enum {
    TD_TOKEN_SINGLE_WORD = 1,
    TD_TOKEN_LSTRIP = 2,
    TD_TOKEN_RSTRIP = 4,
    TD_TOKEN_SPECIAL = 8,
    TD_TOKEN_FLAGS = 15
};

typedef struct {
    td_string text;
    uint32_t id, flags;
} td_token;

typedef struct {
    td_token *tokens;
    uint32_t count;
    size_t skipped_bytes; /* a start that all share, and that searches leave out */
} td_lexicon;

TD_SHARED td_string td_string_part(td_string text, size_t start, size_t end) {
    return (td_string){text.bytes + start, end - start};
}

int td_string_compare(td_string a, td_string b);

/* Of tokens with the same text, keeps the one that came last. */
TD_RESULT td_lexicon_sort(td_lexicon *lexicon);

/* NULL if there is none. */
const td_token *td_lexicon_find(const td_lexicon *lexicon, td_string text);

/* The tokens that start with `prefix`, as if they lacked it. Shares their memory. */
td_lexicon td_lexicon_after(td_lexicon lexicon, td_string prefix);

/* The longest token that `text` starts with, or NULL. Never an empty one. */
TD_RESULT td_lexicon_longest(td_lexicon lexicon, td_string text, td_effort *effort,
                             const td_token **token);

#endif
