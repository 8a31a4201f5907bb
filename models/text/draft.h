/* Rules on their way from a tokenizer.json, whose tree holds most of their strings. */
#ifndef TD_MODELS_TEXT_DRAFT_H
#define TD_MODELS_TEXT_DRAFT_H

#include <string.h>

#include "models/text/files.h"
#include "models/text/rules.h"

typedef struct {
    const char *content;
    char *normalized; /* NULL if it is sought in the raw text */
    uint32_t id, flags;
} td_added_token;

typedef struct {
    td_token_rules rules;
    td_lexicon vocab; /* as the file spells it */
    char *plain_bytes, all_bytes[256];
    td_added_token *added;
    uint32_t added_count;
    bool byte_level, generates;
} td_token_draft;

TD_SHARED td_string td_string_of(const char *text) {
    return (td_string){text, strlen(text)};
}

/* draft_spellings.c. The first takes the place of the normaliser and the pre-tokeniser, if they are
 * SentencePiece's. The second comes last. */
TD_RESULT td_draft_sentencepiece(td_token_draft *draft, td_json file);
TD_RESULT td_draft_spellings(td_token_draft *draft);

/* The bytes that a token of the vocabulary stands for, of which there are no more than it has. */
td_string td_draft_unspell(const td_token_draft *draft, td_string spelled, char *out);

/* In this order. Each takes the value of its key in the file. */
TD_RESULT td_draft_normalizer(td_token_draft *draft, td_json normalizer);
TD_RESULT td_draft_pre_tokenizer(td_token_draft *draft, td_json pre_tokenizer);
TD_RESULT td_draft_model(td_token_draft *draft, td_json model);
TD_RESULT td_draft_added_tokens(td_token_draft *draft, td_json list);
TD_RESULT td_draft_post_processor(td_token_draft *draft, td_json post_processor);

/* Reads an id that must be there, and raises the rules' id_count above it. */
TD_RESULT td_draft_id(td_token_draft *draft, td_json value, uint32_t *id);
/* The id of an added token or one of the vocabulary. */
TD_RESULT td_draft_find(const td_token_draft *draft, const char *content, uint32_t *id);

#endif
