/* What a decoder's folder says about texts. */
#include <string.h>

#include "base/file.h"
#include "models/hub/decoders.h"
#include "models/hub/settings.h"
#include "models/text/files.h"

enum { MOST_TEMPLATE_BYTES = 1 << 20 };

static td_status add_end_id(td_text_rules *text, uint32_t id) {
    for (uint32_t i = 0; i < text->end_id_count; i++)
        if (text->end_ids[i] == id)
            return TD_OK;
    TD_REQUIRE(text->end_id_count < TD_MAX_END_IDS, TD_ELIMIT, "more than %d ids end a text",
               TD_MAX_END_IDS);
    text->end_ids[text->end_id_count++] = id;
    return TD_OK;
}

/* One id, or a list. */
static td_status read_end_ids(td_json given, td_text_rules *text) {
    bool list = cJSON_IsArray(given.item);
    for (int i = 0; i < (list ? cJSON_GetArraySize(given.item) : given.item != NULL); i++) {
        uint32_t id = 0;
        TD_TRY(td_json_u32(list ? td_json_element(given, (size_t)i) : given, 0, INT32_MAX, &id));
        TD_TRY(add_end_id(text, id));
    }
    return TD_OK;
}

/* A token is a string, or an object with flags. */
static const char *token_named(const cJSON *settings, const char *key) {
    td_json token = td_hub_setting(td_json_root(settings), key);
    return cJSON_GetStringValue(cJSON_IsObject(token.item) ? td_json_member(token, "content").item
                                                           : token.item);
}

/* A file of its own, or in the settings a text or a list of named ones. NULL if there is none. */
static td_status read_template(const char *folder, const cJSON *settings, char **template) {
    const cJSON *given = td_hub_setting(td_json_root(settings), "chat_template").item, *each;
    const char *text = cJSON_GetStringValue(given);
    cJSON_ArrayForEach(each, given) {
        if (td_hub_is(td_json_member(td_json_root(each), "name"), "default"))
            text = cJSON_GetStringValue(td_json_member(td_json_root(each), "template").item);
    }
    TD_AUTO(td_drop) char *path = NULL;
    TD_AUTO(td_secret_drop) uint8_t *bytes = NULL;
    size_t len_bytes = text ? strlen(text) : 0;
    if (td_hub_has(folder, "chat_template.jinja")) {
        TD_TRY(td_hub_path(folder, "chat_template.jinja", &path));
        TD_TRY(td_file_read(path, MOST_TEMPLATE_BYTES, &bytes, &len_bytes));
        text = (const char *)bytes;
        TD_REQUIRE(td_utf8_valid(text, len_bytes), TD_EINVAL, "%s is not UTF-8", path);
    }
    TD_REQUIRE(!len_bytes || (*template = strndup(text, len_bytes)), TD_ENOMEM, "out of memory");
    return TD_OK;
}

/* What ends the assistant's turn ends a text too, whatever the settings say. */
static td_status read_chat(const char *folder, const td_tokenizer *tokenizer, td_model *model) {
    td_text_rules *text = &model->offer->text;
    TD_AUTO(td_json_drop) cJSON *settings = NULL;
    TD_AUTO(td_drop) char *template = NULL, *last = NULL;
    TD_TRY(td_hub_json_read(folder, "tokenizer_config.json", &settings));
    TD_TRY(read_template(folder, settings, &template));
    if (!template)
        return TD_OK;
    TD_TRY(td_chat_form_recognise(template, token_named(settings, "bos_token"),
                                  token_named(settings, "eos_token"), &text->chat));
    if (td_chat_form_check(&text->chat).code)
        return td_names_append(&model->warnings, td_error_text(), strlen(td_error_text()));
    const char *after = text->chat.texts[TD_CHAT_AFTER + TD_ROLE_ASSISTANT];
    TD_REQUIRE((last = strndup(after, strcspn(after, "\n"))), TD_ENOMEM, "out of memory");
    uint32_t id;
    return td_tokenizer_find_added(tokenizer, last, &id) ? add_end_id(text, id) : TD_OK;
}

td_status td_hub_speech_read(const td_hub_folder *folder, const char *tokenizer_path,
                             td_model *model) {
    td_text_rules *text = &model->offer->text;
    TD_AUTO(td_json_drop) cJSON *generation = NULL;
    TD_TRY(td_hub_json_read(folder->path, "generation_config.json", &generation));
    td_json ends = td_hub_setting(td_json_root(generation), "eos_token_id");
    TD_TRY(read_end_ids(
        ends.item ? ends : td_hub_setting(td_json_root(folder->config), "eos_token_id"), text));
    if (!tokenizer_path && !td_hub_has_tokenizer(folder->path))
        return TD_OK;

    const char *path = tokenizer_path ? tokenizer_path : folder->path;
    uint32_t vocabulary = model->offer->decoder->is.vocabulary;
    TD_AUTO(td_tokenizer_drop) td_tokenizer *tokenizer = NULL;
    TD_TRY(td_tokenizer_read_spelling(path, &tokenizer));
    TD_REQUIRE(td_tokenizer_id_count(tokenizer) <= vocabulary, TD_EINVAL,
               "%s: the tokeniser has %u ids, and the model only %u", path,
               td_tokenizer_id_count(tokenizer), vocabulary);
    const uint8_t *bytes = td_tokenizer_bytes(tokenizer, &text->tokenizer_bytes);
    TD_ALLOC(text->tokenizer, text->tokenizer_bytes);
    memcpy(text->tokenizer, bytes, text->tokenizer_bytes);
    return read_chat(folder->path, tokenizer, model);
}
