#include "daemon/snapshot.h"

#include "base/file.h"
#include "base/log.h"
#include "daemon/revision.h"
#include "daemon/stamp.h"
#include "daemon/state.h"
#include "models/formats/doubts.h"
#include "models/onnx/import.h"

td_loaded_model *td_loaded_model_hold(td_loaded_model *model) {
    model->references++;
    return model;
}

void td_loaded_model_release(td_loaded_model *model) {
    if (!model || --model->references)
        return;
    td_served_free(model->served);
    cJSON_Delete(model->entry);
    free(model);
}

static void loaded_model_drop(td_loaded_model **model) {
    td_loaded_model_release(*model);
}

static bool same_source(const td_loaded_model *a, const td_loaded_model *b) {
    return a->stamp && a->stamp == b->stamp && cJSON_Compare(a->entry, b->entry, true);
}

/* From the longest down, since a plan that does not fit is the quicker to make. */
static void warn_of_lengths(td_served *model, uint64_t budget_bytes) {
    td_token_limits limits = td_token_limits_of(model->offer);
    uint32_t fitting = model->offer->decoder ? 0 : limits.length_count;
    td_error why = {0};
    for (; fitting > 1; fitting--) {
        td_status status = td_served_check_budget(
            td_served_at_length(model, limits.lengths[fitting - 1]), budget_bytes);
        if (!status.code)
            break;
        td_error_save(&why, status);
    }
    if (why.code)
        td_log(TD_LOG_WARNING,
               "model \"%s\": texts of over %u tokens will be refused. At %u tokens, %s",
               model->offer->name, limits.lengths[fitting - 1], limits.lengths[fitting], why.text);
}

static void log_node(const char *line) {
    td_log(TD_LOG_ERROR, "%s", line);
}

td_status td_log_unsupported(const td_description *description, td_status loading) {
    return td_onnx_tell_unsupported(description, loading, log_node);
}

td_status td_admit_model(const td_model *model) {
    TD_TRY(td_model_check_servable(model));
    td_doubts doubts = td_model_doubts(model);
    for (uint32_t i = 0; i < doubts.count; i++)
        td_log(TD_LOG_WARNING, "model \"%s\": %s", model->offer->name, doubts.items[i].text);
    return TD_OK;
}

static td_status load_model(const td_description *description, const td_snapshot *previous,
                            const td_revision_key *key, td_devices *devices, uint64_t budget_bytes,
                            td_loaded_model **loaded) {
    TD_AUTO(loaded_model_drop) td_loaded_model *model = NULL;
    TD_ALLOC(model, 1);
    model->references = 1;
    TD_TRY(td_description_to_json(description, &model->entry));
    const td_names *labels = &description->labels; /* which may come from a file of their own */
    if (labels->count)
        TD_REQUIRE(cJSON_AddItemToObject(model->entry, "labels as read",
                                         cJSON_CreateStringArray((const char *const *)labels->items,
                                                                 (int)labels->count)),
                   TD_ENOMEM, "out of memory");
    model->stamp = td_source_stamp(description);
    for (size_t i = 0; previous && i < previous->config->model_count; i++) {
        if (same_source(model, previous->models[i])) {
            *loaded = td_loaded_model_hold(previous->models[i]);
            return TD_OK;
        }
    }
    if (td_is_folder(description->file) || description->tokenizer)
        td_log(TD_LOG_INFO, "loading model \"%s\"", description->name);
    TD_TRY(td_log_unsupported(description,
                              td_served_load(description, devices, budget_bytes, &model->served)));
    TD_TRY(td_admit_model(model->served->model));
    TD_TRY(td_revision_stamp(key, description, model->served));
    TD_REQUIRE(td_source_stamp(description) == model->stamp, TD_EIO, "%s changed while it was read",
               description->file);
    warn_of_lengths(model->served, budget_bytes);
    *loaded = TD_TAKE(model);
    return TD_OK;
}

td_status td_snapshot_new(const td_config *config, const td_snapshot *previous, td_devices *devices,
                          uint64_t budget_bytes, td_snapshot **made) {
    TD_AUTO(td_snapshot_drop) td_snapshot *snapshot = NULL;
    TD_ALLOC(snapshot, 1);
    snapshot->config = config;
    TD_TRY(td_config_tls(config, &snapshot->tls));
    TD_TRY(td_state_make(config->state));
    TD_AUTO(td_revision_key_wipe) td_revision_key key = {{0}};
    TD_TRY(td_revision_key_load(config, snapshot->tls, &key));
    TD_ALLOC(snapshot->models, config->model_count);
    for (size_t i = 0; i < config->model_count; i++)
        TD_TRY_IN(load_model(config->models[i], previous, &key, devices, budget_bytes,
                             &snapshot->models[i]),
                  "model \"%s\"", config->models[i]->name);
    *made = TD_TAKE(snapshot);
    return TD_OK;
}

void td_snapshot_free(td_snapshot *snapshot) {
    if (!snapshot)
        return;
    for (size_t i = 0; snapshot->models && i < snapshot->config->model_count; i++)
        td_loaded_model_release(snapshot->models[i]);
    free(snapshot->models);
    td_ledger_free(snapshot->ledger);
    td_tls_free(snapshot->tls);
    td_config_free(snapshot->owned);
    free(snapshot);
}
