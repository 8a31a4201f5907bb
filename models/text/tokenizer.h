/* Turns text into token ids as Hugging Face's `tokenizers` package does, by WordPiece or byte-level
 * BPE. The model owner reads the files and offers the public form, and the data owner parses that
 * and encodes. */
#ifndef TD_MODELS_TEXT_TOKENIZER_H
#define TD_MODELS_TEXT_TOKENIZER_H

#include "base/memory.h"
#include "base/util.h"

#define TD_MAX_TOKENIZER_BYTES ((size_t)8 << 20)
#define TD_MAX_TEXT_BYTES ((size_t)1 << 20)

/* Immutable, so any number of threads may encode at once. */
typedef struct td_tokenizer td_tokenizer;

/* May hold zero bytes, and need not end in one. */
typedef struct {
    const char *bytes;
    size_t len_bytes;
} td_string;

/* A tokenizer.json gives the ids of `tokenizers`. A folder gives those of transformers'
 * AutoTokenizer, where the class and tokenizer_config.json overrule most of tokenizer.json, and
 * vocab.txt, or vocab.json and merges.txt, can stand in for it. What is not understood is
 * TD_EUNSUPPORTED, by name. */
TD_RESULT td_tokenizer_read(const char *path, td_tokenizer **tokenizer);

/* The same for a model that generates, whose tokeniser also spells its tokens, and may be
 * SentencePiece's BPE. A folder's tokenizer.json counts as it is: the model was trained with that.
 */
TD_RESULT td_tokenizer_read_spelling(const char *path, td_tokenizer **tokenizer);

/* The public form, which holds only what encoding needs and lives as long as the tokeniser. */
const uint8_t *td_tokenizer_bytes(const td_tokenizer *tokenizer, size_t *len_bytes);
/* Copies a peer's public form, in linear time and memory. Whatever is wrong with it is TD_EPEER. */
TD_RESULT td_tokenizer_parse(const uint8_t *bytes, size_t len_bytes, td_tokenizer **tokenizer);

/* Every id, and every type id of a text or a pair, is below these. */
uint32_t td_tokenizer_id_count(const td_tokenizer *tokenizer);
uint32_t td_tokenizer_type_count(const td_tokenizer *tokenizer);
/* "WordPiece", "byte-level BPE" or "SentencePiece BPE". */
const char *td_tokenizer_kind(const td_tokenizer *tokenizer);

/* Encodes a text, or a pair if there is a `second`, with its special tokens and without padding.
 * `ids` and `types` have room for `most`, and a failure leaves nothing of the text in them.
 * TD_ELIMIT: more than `most` tokens, a text above TD_MAX_TEXT_BYTES, or a tokeniser that needs far
 * more work for each byte than real ones do. TD_EINVAL: not UTF-8. No message quotes the text, but
 * the time taken depends on it. */
TD_RESULT td_tokenizer_encode(const td_tokenizer *tokenizer, td_string first,
                              const td_string *second, uint32_t most, uint32_t *ids,
                              uint32_t *types, uint32_t *count);

/* For a chat. It adds no tokens of its own, and a special one stays text if `typed` has a 1 for any
 * of its bytes. */
TD_RESULT td_tokenizer_encode_typed(const td_tokenizer *tokenizer, td_string text,
                                    const uint8_t *typed, uint32_t most, uint32_t *ids,
                                    uint32_t *count);

/* The bytes of a token, which may be part of a character. None for a special or unknown one. */
td_string td_tokenizer_spell(const td_tokenizer *tokenizer, uint32_t id);
bool td_tokenizer_spells(const td_tokenizer *tokenizer);
/* Whether a text's first word gets a space, which is no part of the text. */
bool td_tokenizer_adds_space(const td_tokenizer *tokenizer);
/* False unless the text is one added token. */
bool td_tokenizer_find_added(const td_tokenizer *tokenizer, const char *text, uint32_t *id);

void td_tokenizer_free(td_tokenizer *tokenizer);
TD_DEFINE_DROP(td_tokenizer)

#endif
