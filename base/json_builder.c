#include "base/json_builder.h"

#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

td_json_builder td_json_builder_start(void) {
    cJSON *root = cJSON_CreateObject();
    return (td_json_builder){.root = root, .failed = !root};
}

void td_json_builder_clear(td_json_builder *document) {
    cJSON_Delete(document->root);
    *document = (td_json_builder){0};
}

cJSON *td_put(td_json_builder *document, cJSON *parent, const char *key, cJSON *owned_value) {
    if (key ? cJSON_AddItemToObject(parent, key, owned_value)
            : cJSON_AddItemToArray(parent, owned_value))
        return owned_value;
    cJSON_Delete(owned_value);
    document->failed = true;
    return NULL;
}

cJSON *td_put_object(td_json_builder *document, cJSON *parent, const char *key) {
    return td_put(document, parent, key, cJSON_CreateObject());
}

cJSON *td_put_array(td_json_builder *document, cJSON *parent, const char *key) {
    return td_put(document, parent, key, cJSON_CreateArray());
}

void td_put_number(td_json_builder *document, cJSON *parent, const char *key, double value) {
    td_put(document, parent, key, cJSON_CreateNumber(value));
}

void td_put_count(td_json_builder *document, cJSON *parent, const char *key, uint64_t value) {
    td_put_number(document, parent, key, (double)value);
}

void td_put_bool(td_json_builder *document, cJSON *parent, const char *key, bool value) {
    td_put(document, parent, key, cJSON_CreateBool(value));
}

void td_put_text(td_json_builder *document, cJSON *parent, const char *key, const char *text) {
    cJSON *string = text ? td_put(document, parent, key, cJSON_CreateString(text)) : NULL;
    if (!string || td_utf8_valid(text, strlen(text)))
        return;
    for (char *at = string->valuestring; *at; at++)
        if (*at & 0x80)
            *at = '?';
}

td_status td_json_builder_check(const td_json_builder *document) {
    TD_REQUIRE(!document->failed, TD_ENOMEM, "out of memory");
    return TD_OK;
}

td_status td_json_builder_print(const td_json_builder *document) {
    TD_TRY(td_json_builder_check(document));
    char *text = cJSON_PrintUnformatted(document->root);
    TD_REQUIRE(text, TD_ENOMEM, "out of memory");
    puts(text);
    cJSON_free(text);
    return TD_OK;
}
