#include "client/bench/timeline.h"

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/json_builder.h"
#include "base/memory.h"

#define MAX_TRACE_BYTES ((size_t)1 << 30)

static bool has_text(const cJSON *event, const char *key, const char *text) {
    const char *value = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(event, key));
    return value && !strcmp(value, text);
}

/* NaN if it is absent. */
static double number_at(const cJSON *event, const char *key) {
    return cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(event, key));
}

static void replace_number(td_json_builder *merged, cJSON *event, const char *key, double value) {
    cJSON_DeleteItemFromObjectCaseSensitive(event, key);
    td_put_number(merged, event, key, value);
}

/* Returns whether it was a span inside the window. */
static bool copy_event(td_json_builder *merged, cJSON *events, const cJSON *event, size_t pid,
                       double start_us, double end_us) {
    double from = number_at(event, "ts"), to = from + number_at(event, "dur");
    bool inside = has_text(event, "ph", "X") && from < end_us && to > start_us;
    if (!inside && !(has_text(event, "ph", "M") && has_text(event, "name", "thread_name")))
        return false;
    cJSON *copy = td_put(merged, events, NULL, cJSON_Duplicate(event, true));
    replace_number(merged, copy, "pid", (double)pid);
    if (inside) {
        from = fmax(from, start_us);
        replace_number(merged, copy, "ts", round((from - start_us) * 1e3) / 1e3);
        replace_number(merged, copy, "dur", round((fmin(to, end_us) - from) * 1e3) / 1e3);
    }
    return inside;
}

static td_status copy_source(td_json_builder *merged, cJSON *events,
                             const td_timeline_source *source, size_t pid, double start,
                             double end) {
    TD_AUTO(td_secret_drop) uint8_t *text = NULL;
    TD_AUTO(td_json_drop) cJSON *root = NULL;
    size_t len_bytes;
    TD_TRY(td_file_read(source->path, MAX_TRACE_BYTES, &text, &len_bytes));
    TD_TRY(td_json_parse((const char *)text, len_bytes, &root));
    const cJSON *given = cJSON_GetObjectItemCaseSensitive(root, "traceEvents");
    TD_REQUIRE(cJSON_IsArray(given), TD_EINVAL, "it has no list of traceEvents");

    cJSON *title = td_put_object(merged, events, NULL);
    td_put_text(merged, title, "name", "process_name");
    td_put_text(merged, title, "ph", "M");
    td_put_count(merged, title, "pid", pid);
    td_put_text(merged, td_put_object(merged, title, "args"), "name", source->process_name);
    size_t spans = 0;
    for (const cJSON *event = given->child; event; event = event->next)
        spans += copy_event(merged, events, event, pid, start * 1e6, end * 1e6);
    TD_REQUIRE(spans, TD_ELIMIT, "later work pushed the job out of it; use --only cold");
    return TD_OK;
}

td_status td_timeline_merge(const td_timeline_source *sources, size_t count, double start,
                            double end, const char *path) {
    TD_AUTO(td_json_builder_clear) td_json_builder merged = td_json_builder_start();
    cJSON *events = td_put_array(&merged, merged.root, "traceEvents");
    for (size_t i = 0; i < count; i++)
        TD_TRY_IN(copy_source(&merged, events, &sources[i], i + 1, start, end), "the %s's trace",
                  sources[i].process_name);
    TD_TRY(td_json_builder_check(&merged));
    return td_json_write(path, merged.root);
}
