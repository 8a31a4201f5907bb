/* Builds a JSON object without a check at each step: a failed allocation is remembered, later steps
 * accept its NULL, and td_json_builder_check reports it. */
#ifndef TD_BASE_JSON_BUILDER_H
#define TD_BASE_JSON_BUILDER_H

#include "base/json.h"

typedef struct {
    cJSON *root;
    bool failed;
} td_json_builder;

td_json_builder td_json_builder_start(void);
void td_json_builder_clear(td_json_builder *document);

/* Each adds a value under `key` of an object, or with a NULL key at the end of an array. */
cJSON *td_put(td_json_builder *document, cJSON *parent, const char *key, cJSON *owned_value);
cJSON *td_put_object(td_json_builder *document, cJSON *parent, const char *key);
cJSON *td_put_array(td_json_builder *document, cJSON *parent, const char *key);
void td_put_number(td_json_builder *document, cJSON *parent, const char *key, double value);
void td_put_count(td_json_builder *document, cJSON *parent, const char *key, uint64_t value);
void td_put_bool(td_json_builder *document, cJSON *parent, const char *key, bool value);
/* Adds nothing for NULL. Text that is not UTF-8 gets question marks for its other than ASCII bytes.
 */
void td_put_text(td_json_builder *document, cJSON *parent, const char *key, const char *text);

TD_RESULT td_json_builder_check(const td_json_builder *document);

/* One line on standard output. */
TD_RESULT td_json_builder_print(const td_json_builder *document);

#endif
