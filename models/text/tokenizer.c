#include "models/text/tokenizer.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "models/text/files.h"
#include "models/text/rules.h"

static td_status from_form(td_string form, td_tokenizer **tokenizer) {
    TD_REQUIRE(form.len_bytes <= TD_MAX_TOKENIZER_BYTES, TD_ELIMIT,
               "its public form has %zu bytes; the limit is %zu", form.len_bytes,
               TD_MAX_TOKENIZER_BYTES);
    TD_REQUIRE(form.len_bytes, TD_EINVAL, "it is empty");
    TD_AUTO(td_tokenizer_drop) td_tokenizer *t = NULL;
    TD_ALLOC(t, 1);
    TD_ALLOC(t->form, form.len_bytes);
    memcpy(t->form, form.bytes, form.len_bytes);
    t->form_bytes = form.len_bytes;
    const td_token_rules *r = &t->rules;
    TD_TRY(td_token_rules_parse((td_string){t->form, t->form_bytes}, &t->rules));
    for (uint32_t i = 0; i < r->split_count; i++)
        if (r->splits[i].kind >= TD_SPLIT_ISOLATE_MATCHES)
            TD_TRY(td_pattern_new(r->splits[i].pattern, &t->patterns[i]));
    t->continuing = td_lexicon_after(r->vocabulary, r->continuing_prefix);
    for (size_t byte = 0; byte < TD_COUNT(t->byte_tokens); byte++)
        t->byte_tokens[byte] = td_lexicon_find(&r->vocabulary, (td_string){&(char){(char)byte}, 1});
    *tokenizer = TD_TAKE(t);
    return TD_OK;
}

td_status td_tokenizer_parse(const uint8_t *bytes, size_t len_bytes, td_tokenizer **tokenizer) {
    td_status status = from_form((td_string){(const char *)bytes, len_bytes}, tokenizer);
    if (!status.code || status.code == TD_ENOMEM)
        return status;
    td_error_prefix("the tokeniser");
    return TD_STATUS(TD_EPEER);
}

/* Goes through the public form, so that the owner of the files sees what a peer would refuse. */
static td_status read_files(const char *path, bool generates, td_tokenizer **tokenizer) {
    TD_AUTO(td_json_drop) cJSON *root = NULL;
    TD_AUTO(td_drop) char *form = NULL;
    size_t len_bytes;
    struct stat info;
    bool folder = !stat(path, &info) && S_ISDIR(info.st_mode);
    TD_TRY((folder ? td_tokenizer_folder_read : td_tokenizer_json_read)(path, &root));
    TD_TRY_IN(td_tokenizer_json_convert(root, generates, &form, &len_bytes), "%s", path);
    TD_TRY_IN(from_form((td_string){form, len_bytes}, tokenizer), "%s", path);
    return TD_OK;
}

td_status td_tokenizer_read(const char *path, td_tokenizer **tokenizer) {
    return read_files(path, false, tokenizer);
}

td_status td_tokenizer_read_spelling(const char *path, td_tokenizer **tokenizer) {
    char file[PATH_MAX];
    struct stat info;
    bool has_file =
        snprintf(file, sizeof file, "%s/tokenizer.json", path) < PATH_MAX && !lstat(file, &info);
    return read_files(has_file ? file : path, true, tokenizer);
}

const uint8_t *td_tokenizer_bytes(const td_tokenizer *t, size_t *len_bytes) {
    *len_bytes = t->form_bytes;
    return (const uint8_t *)t->form;
}

uint32_t td_tokenizer_id_count(const td_tokenizer *t) {
    return t->rules.id_count;
}

static uint32_t highest_type(const td_template *template) {
    uint32_t highest = 0;
    for (uint32_t i = 0; i < template->count; i++)
        highest = TD_MAX(highest, template->pieces[i].type);
    return highest;
}

uint32_t td_tokenizer_type_count(const td_tokenizer *t) {
    return 1 + TD_MAX(highest_type(&t->rules.single), highest_type(&t->rules.pair));
}

const char *td_tokenizer_kind(const td_tokenizer *t) {
    return t->rules.start ? "SentencePiece BPE" : t->rules.bpe ? "byte-level BPE" : "WordPiece";
}

td_string td_tokenizer_spell(const td_tokenizer *t, uint32_t id) {
    return t->rules.spellings && id < t->rules.id_count ? t->rules.spellings[id]
                                                        : (td_string){"", 0};
}

bool td_tokenizer_spells(const td_tokenizer *t) {
    return t->rules.spellings;
}

bool td_tokenizer_adds_space(const td_tokenizer *t) {
    return t->rules.start > TD_FROM_CHARACTERS;
}

bool td_tokenizer_find_added(const td_tokenizer *t, const char *text, uint32_t *id) {
    const td_token *token = td_lexicon_find(&t->rules.added_raw, (td_string){text, strlen(text)});
    if (!token)
        token = td_lexicon_find(&t->rules.added_normalized, (td_string){text, strlen(text)});
    if (token)
        *id = token->id;
    return token;
}

void td_tokenizer_free(td_tokenizer *t) {
    if (!t)
        return;
    for (size_t i = 0; i < TD_MAX_SPLITS; i++)
        td_pattern_free(t->patterns[i]);
    td_token_rules_clear(&t->rules);
    free(t->form);
    free(t);
}
