#include "daemon/edition.h"

td_stock *td_stock_hold(td_stock *stock) {
    stock->references++;
    return stock;
}

void td_stock_release(td_stock *stock) {
    if (!stock || --stock->references)
        return;
    td_served_free(stock->served);
    cJSON_Delete(stock->entry);
    free(stock);
}

static void stock_drop(td_stock **stock) {
    td_stock_release(*stock);
}

static bool same_source(const td_stock *a, const td_stock *b) {
    return a->file.st_ino == b->file.st_ino && a->file.st_size == b->file.st_size &&
           a->file.st_mtim.tv_sec == b->file.st_mtim.tv_sec &&
           a->file.st_mtim.tv_nsec == b->file.st_mtim.tv_nsec &&
           cJSON_Compare(a->entry, b->entry, true);
}

/* The file is examined before it is read, so one that changes meanwhile is read again next time. */
static td_status load_model(const td_description *description, const td_edition *previous,
                            td_devices *devices, uint64_t budget_bytes, td_stock **loaded) {
    TD_AUTO(stock_drop) td_stock *stock = NULL;
    TD_ALLOC(stock, 1);
    stock->references = 1;
    TD_TRY(td_description_to_json(description, &stock->entry));
    const td_names *labels = &description->labels; /* which may come from a file of their own */
    if (labels->count)
        TD_REQUIRE(cJSON_AddItemToObject(stock->entry, "labels as read",
                                         cJSON_CreateStringArray((const char *const *)labels->items,
                                                                 (int)labels->count)),
                   TD_ENOMEM, "out of memory");
    bool present = !stat(description->file, &stock->file);
    for (size_t i = 0; present && previous && i < previous->config->model_count; i++) {
        if (same_source(stock, previous->models[i])) {
            *loaded = td_stock_hold(previous->models[i]);
            return TD_OK;
        }
    }
    TD_TRY(td_served_load(description, devices, budget_bytes, &stock->served));
    *loaded = TD_TAKE(stock);
    return TD_OK;
}

td_status td_edition_new(const td_config *config, const td_edition *previous, td_devices *devices,
                         uint64_t budget_bytes, td_edition **made) {
    TD_AUTO(td_edition_drop) td_edition *edition = NULL;
    TD_ALLOC(edition, 1);
    edition->config = config;
    TD_TRY(td_config_tls(config, &edition->tls));
    TD_ALLOC(edition->models, config->model_count);
    for (size_t i = 0; i < config->model_count; i++)
        TD_TRY_IN(
            load_model(config->models[i], previous, devices, budget_bytes, &edition->models[i]),
            "model \"%s\"", config->models[i]->name);
    *made = TD_TAKE(edition);
    return TD_OK;
}

void td_edition_free(td_edition *edition) {
    if (!edition)
        return;
    for (size_t i = 0; edition->models && i < edition->config->model_count; i++)
        td_stock_release(edition->models[i]);
    free(edition->models);
    td_tls_free(edition->tls);
    td_config_free(edition->owned);
    free(edition);
}
