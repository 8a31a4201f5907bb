/* The model owner's files. They all become the tree of a tokenizer.json, and that the public form.
 */
#ifndef TD_MODELS_TEXT_FILES_H
#define TD_MODELS_TEXT_FILES_H

#include "base/json.h"
#include "models/text/tokenizer.h"

/* As td_json_read, for larger files. */
TD_RESULT td_tokenizer_json_read(const char *path, cJSON **root);
/* vocab.txt as an object of ids, and merges.txt as a list of lines. */
TD_RESULT td_vocab_txt_read(const char *path, cJSON **vocab);
TD_RESULT td_merges_txt_read(const char *path, cJSON **merges);

/* The tokenizer.json that transformers would build from the folder. */
TD_RESULT td_tokenizer_folder_read(const char *folder, cJSON **root);

/* The caller frees the form. */
TD_RESULT td_tokenizer_json_convert(const cJSON *root, bool generates, char **form,
                                    size_t *len_bytes);
/* Refuses a "model" that is neither BPE nor WordPiece. */
TD_RESULT td_tokenizer_json_model(td_json model, bool *bpe);

/* These files write null for what is absent. */
td_json td_tokenizer_json_member(td_json object, const char *key);
/* Both leave their output alone if the key is absent. The string may be empty, and is no copy. */
TD_RESULT td_tokenizer_json_flag(td_json object, const char *key, bool *flag);
TD_RESULT td_tokenizer_json_string(td_json object, const char *key, const char **string);

#endif
