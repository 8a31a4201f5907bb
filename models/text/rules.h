/* What a tokeniser does, in the order that it does it. */
#ifndef TD_MODELS_TEXT_RULES_H
#define TD_MODELS_TEXT_RULES_H

#include <string.h>

#include "models/text/lexicon.h"
#include "models/text/pattern.h"

enum {
    TD_MAX_TOKEN_IDS = 1 << 24,
    TD_MAX_TOKEN_TYPES = 256,
    TD_MAX_TOKEN_BYTES = 1024,
    TD_MAX_VOCABULARY = 1 << 20,
    TD_MAX_ADDED_TOKENS = 1 << 14,
    TD_MAX_MERGES = 1 << 20,
    TD_MAX_SPLITS = 8,
    TD_MAX_TEMPLATE_PIECES = 32,
};

/* The numbers of these enumerations are part of the public form. */
typedef enum {
    TD_SPLIT_BERT,         /* drops spaces, and isolates punctuation */
    TD_SPLIT_EACH_DIGIT,   /* isolates them */
    TD_SPLIT_DIGIT_RUNS,   /* isolates them */
    TD_SPLIT_PREFIX_SPACE, /* puts a space before a part that has none */
    TD_SPLIT_ISOLATE_MATCHES,
    TD_SPLIT_KEEP_MATCHES,
    TD_SPLIT_DROP_MATCHES,
    TD_SPLIT_KINDS
} td_word_split_kind;

typedef enum { TD_TEMPLATE_TOKEN, TD_TEMPLATE_FIRST, TD_TEMPLATE_SECOND } td_template_kind;
/* What BPE makes of bytes that have no token. */
typedef enum { TD_UNKNOWN_DROPPED, TD_UNKNOWN_EACH, TD_UNKNOWN_FUSED } td_unknown_rule;

/* What BPE starts from. All but the first are SentencePiece's way: a text's characters, with bytes
 * for those that have no token. They differ in which parts between added tokens get a space first.
 */
typedef enum {
    TD_FROM_BYTES,
    TD_FROM_CHARACTERS,
    TD_SPACE_AT_START,   /* the text's first part, unless it has one */
    TD_SPACE_IF_MISSING, /* each part, unless it has one */
    TD_SPACE_ALWAYS,
} td_bpe_start;

/* SentencePiece's sign for a space. */
#define TD_SPACE_SIGN "\xe2\x96\x81"

TD_SHARED bool td_starts_with_space_sign(td_string text) {
    return text.len_bytes >= 3 && !memcmp(text.bytes, TD_SPACE_SIGN, 3);
}

typedef struct {
    td_word_split_kind kind;
    td_string pattern; /* for the kinds with matches */
} td_word_split;

typedef struct {
    uint32_t left, right, result, rank;
} td_merge;

typedef struct {
    td_template_kind kind;
    uint32_t id, type;
} td_template_piece;

typedef struct {
    td_template_piece pieces[TD_MAX_TEMPLATE_PIECES];
    uint32_t count;
} td_template;

/* Owns its arrays, and none of the strings. */
typedef struct {
    uint32_t id_count;
    td_lexicon added_raw;
    uint32_t normalizing; /* TD_NORMALIZE_ flags */
    td_lexicon added_normalized;
    td_word_split splits[TD_MAX_SPLITS];
    uint32_t split_count;

    bool bpe;
    /* BPE's tokens are plain bytes, and a word that is one of them is not merged. So all but single
     * bytes are left out, unless the file says "ignore_merges". */
    td_lexicon vocabulary;
    uint32_t unknown_id;
    /* WordPiece */
    td_string continuing_prefix;
    uint32_t most_word_characters;
    /* BPE */
    td_unknown_rule unknown;
    uint32_t longest_token_bytes;
    td_merge *merges; /* sorted by left, then right */
    uint32_t merge_count;

    td_template single, pair;

    /* Only for a model that generates. */
    td_string *spellings; /* by id; those of special tokens are empty */
    td_bpe_start start;
    uint32_t byte_ids[256]; /* unless it starts from bytes */
} td_token_rules;

void td_token_rules_clear(td_token_rules *rules);

/* The public form, which the caller frees. */
TD_RESULT td_token_rules_write(const td_token_rules *rules, char **form, size_t *len_bytes);
/* Checks all that encoding relies on, but for the patterns. The strings point into `form`. */
TD_RESULT td_token_rules_parse(td_string form, td_token_rules *rules);

TD_SHARED uint64_t td_merge_key(const td_merge *merge) {
    return (uint64_t)merge->left << 32 | merge->right;
}

struct td_tokenizer {
    char *form;
    size_t form_bytes;
    td_token_rules rules;
    td_pattern *patterns[TD_MAX_SPLITS];
    td_lexicon continuing;            /* WordPiece's tokens inside a word */
    const td_token *byte_tokens[256]; /* BPE's, or NULL */
};

#endif
