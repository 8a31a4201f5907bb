/* `tandem bench`: prints what measure.c finds. */
#include <inttypes.h>
#include <malloc.h>
#include <math.h>
#include <string.h>

#include "base/json_builder.h"
#include "client/bench/measure.h"
#include "client/budget.h"
#include "client/commands/commands.h"
#include "client/operands.h"
#include "client/system.h"
#include "client/terminal.h"
#include "models/kind.h"

enum { MAX_LISTED_LAYERS = 200 };

static const struct {
    const char *key, *meaning;
    size_t offset;
} times[] = {
    {"setup_s", "starting both daemons, to a session", offsetof(td_figures, setup_s)},
    {"session_s", "starting the data owner alone, to a session", offsetof(td_figures, session_s)},
    {"first_s", "the session's first job", offsetof(td_figures, first_s)},
    {"cold_s", "a job with nothing prepared", offsetof(td_figures, cold_s)},
    {"ready_s", "a prepared job", offsetof(td_figures, ready_s)},
    {"sustained_s", "a job in a long run, preparation included", offsetof(td_figures, sustained_s)},
};

static double time_at(const td_figures *figures, size_t index) {
    return *(const double *)((const char *)figures + times[index].offset);
}

static const struct {
    const char *key, *meaning;
    size_t offset;
} token_figures[] = {
    {"first_token_s", "to a conversation's first token", offsetof(td_token_figures, first_token_s)},
    {"token_s", "each later token, preparation included", offsetof(td_token_figures, token_s)},
    {"token_bytes", "its traffic", offsetof(td_token_figures, token_bytes)},
    {"token_rounds", "its one-way flights", offsetof(td_token_figures, token_rounds)},
    {"tokens_per_s", "later tokens of all conversations", offsetof(td_token_figures, tokens_per_s)},
};

static double token_figure_at(const td_figures *figures, size_t index) {
    double value =
        *(const double *)((const char *)&figures->generation + token_figures[index].offset);
    return strstr(token_figures[index].key, "_s") ? round(value * 1e4) / 1e4 : round(value);
}

static const char *rounding_of(const td_description *model) {
    return model->format.rounding == TD_ROUNDING_FAST ? "fast" : "exact";
}

/* A daemon may hold a GPU and still place no layer on it. */
static const char *device_used(uint32_t gpu_layers) {
    return gpu_layers ? "cuda" : "cpu";
}

/* ---- JSON ---- */

static void put_party(td_json_builder *json, cJSON *object, const td_party_usage *party) {
    td_put_text(json, object, "device", device_used(party->gpu_layers + party->gpu_products));
    td_put_text(json, object, "device_name", party->state->device_name);
    td_put_count(json, object, "threads", party->state->threads);
    td_put_count(json, object, "gpu_layers", party->gpu_layers);
    td_put_count(json, object, "cpu_layers", party->cpu_layers);
    td_put_count(json, object, "gpu_products", party->gpu_products);
    td_put_count(json, object, "peak_rss_bytes", party->peak_rss_bytes);
    td_put_count(json, object, "peak_gpu_bytes", party->peak_gpu_bytes);
}

static td_status print_json(const td_options *options, const td_description *model,
                            const td_figures *figures, const cJSON *layers) {
    TD_AUTO(td_json_builder_clear) td_json_builder json = td_json_builder_start();
    cJSON *root = json.root;
    const td_party_usage *a = &figures->parties[TD_TRIAL_MODEL_OWNER];
    const td_party_usage *b = &figures->parties[TD_TRIAL_DATA_OWNER];
    td_put_text(&json, root, "model", model->name);
    td_put_count(&json, root, "batch", figures->batch);
    if (figures->tokens)
        td_put_count(&json, root, "tokens", figures->tokens);
    td_put_count(&json, root, "repeat", figures->repeat);
    td_put_text(&json, root, "link", options->link ? options->link : "loopback");
    td_put_text(&json, root, "rounding", rounding_of(model));
    for (size_t i = 0; i < TD_COUNT(times); i++) /* cJSON prints NaN as null */
        td_put_number(&json, root, times[i].key, round(time_at(figures, i) * 1e6) / 1e6);
    td_put_number(&json, root, "samples_per_s", figures->batch / figures->sustained_s);
    for (size_t i = 0; options->generate && i < TD_COUNT(token_figures); i++)
        td_put_number(&json, root, token_figures[i].key, token_figure_at(figures, i));
    td_put_count(&json, root, "bytes", figures->cost.bytes);
    td_put_count(&json, root, "online_bytes", figures->cost.online_bytes);
    td_put_count(&json, root, "rounds", figures->cost.rounds);
    td_put_count(&json, root, "peak_rss_bytes", TD_MAX(a->peak_rss_bytes, b->peak_rss_bytes));
    td_put_count(&json, root, "peak_gpu_bytes", TD_MAX(a->peak_gpu_bytes, b->peak_gpu_bytes));
    td_put_text(&json, root, "device",
                device_used(a->gpu_layers + a->gpu_products + b->gpu_layers + b->gpu_products));
    td_put_count(&json, root, "threads", TD_MAX(a->state->threads, b->state->threads));
    put_party(&json, td_put_object(&json, root, "model_owner"), a);
    put_party(&json, td_put_object(&json, root, "data_owner"), b);
    td_put(&json, root, "layers", cJSON_Duplicate(layers, true));
    return td_json_builder_print(&json);
}

/* ---- Text ---- */

static double number_at(const cJSON *layer, const char *key) {
    return fmax(cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(layer, key)), 0);
}

static const char *kind_of(const cJSON *layer) {
    const char *kind = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(layer, "kind"));
    return kind ? kind : "";
}

/* Of one layer, or with `by_kind` of all from it on that have its kind. */
static void print_row(const cJSON *first, bool by_kind) {
    static const char *const keys[] = {"prepare_seconds", "evaluate_seconds", "prepare_bytes",
                                       "online_bytes", "rounds"};
    double sums[TD_COUNT(keys)] = {0}, count = 0;
    for (const cJSON *layer = first; layer; layer = by_kind ? layer->next : NULL) {
        if (strcmp(kind_of(layer), kind_of(first)) != 0)
            continue;
        count++;
        for (size_t i = 0; i < TD_COUNT(keys); i++)
            sums[i] += number_at(layer, keys[i]);
    }
    char prepare[TD_BYTES_TEXT_BYTES], online[TD_BYTES_TEXT_BYTES];
    printf("%5.0f  %-10s %11.2f %11.2f %12s %12s %8.0f\n",
           by_kind ? count : number_at(first, "node"), kind_of(first), 1e3 * sums[0], 1e3 * sums[1],
           td_bytes_text((uint64_t)sums[2], prepare), td_bytes_text((uint64_t)sums[3], online),
           sums[4]);
}

static void print_layers(const cJSON *layers) {
    bool by_kind = cJSON_GetArraySize(layers) > MAX_LISTED_LAYERS;
    printf("%5s  %-10s %11s %11s %12s %12s %8s\n", by_kind ? "nodes" : "node", "kind", "prepare ms",
           "evaluate ms", "prepare", "online", "flights");
    for (const cJSON *layer = layers->child; layer; layer = layer->next) {
        const cJSON *first = by_kind ? layers->child : layer;
        while (strcmp(kind_of(first), kind_of(layer)) != 0)
            first = first->next;
        if (first == layer)
            print_row(layer, by_kind);
    }
    if (by_kind)
        puts("       These are sums by kind; --json has each node.");
}

static void print_party(td_trial_party party, const td_party_usage *usage) {
    char host[TD_BYTES_TEXT_BYTES], device[TD_BYTES_TEXT_BYTES];
    printf("%-12s %s, %u thread%s; linear layers: %u on the GPU, %u on the CPU; ",
           td_trial_party_title(party), usage->state->device_name, usage->state->threads,
           usage->state->threads == 1 ? "" : "s", usage->gpu_layers, usage->cpu_layers);
    if (party == TD_TRIAL_MODEL_OWNER)
        printf("plain products on the GPU: %u; ", usage->gpu_products);
    printf("peak %s host, %s GPU\n", td_bytes_text(usage->peak_rss_bytes, host),
           td_bytes_text(usage->peak_gpu_bytes, device));
}

static void print_text(const td_options *options, const td_description *model,
                       const td_figures *figures, const cJSON *layers) {
    char text[TD_BYTES_TEXT_BYTES];
    print_layers(layers);
    putchar('\n');
    td_print_text(stdout, model->name);
    printf(": batch %u", figures->batch);
    if (figures->tokens)
        printf(" of %u tokens", figures->tokens);
    printf(", %s rounding, %s, medians of %u\n", rounding_of(model),
           options->link ? options->link : "loopback", figures->repeat);
    for (size_t i = 0; i < TD_COUNT(times); i++)
        if (!isnan(time_at(figures, i)))
            printf("%-12s %8.3f s  %s\n", times[i].key, time_at(figures, i), times[i].meaning);
    if (!isnan(figures->sustained_s))
        printf("%-12s %10.4g  in that long run\n", "samples/s",
               figures->batch / figures->sustained_s);
    printf("%-12s %10s  both directions, preparation included\n", "bytes",
           td_bytes_text(figures->cost.bytes, text));
    printf("%-12s %10s  evaluation alone\n", "online_bytes",
           td_bytes_text(figures->cost.online_bytes, text));
    printf("%-12s %10" PRIu64 "  evaluation's one-way flights\n", "rounds", figures->cost.rounds);
    for (size_t i = 0; options->generate && i < TD_COUNT(token_figures); i++)
        if (!isnan(token_figure_at(figures, i)))
            printf("%-13s %9.10g  %s\n", token_figures[i].key, token_figure_at(figures, i),
                   token_figures[i].meaning);
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        print_party(party, &figures->parties[party]);
}

/* A transformer needs this look for its formats and its memory, and a pipeline for its categories.
 * Whatever else is wrong with a model, its daemon says. */
static td_status open_model(const td_options *options, td_description **model,
                            uint32_t *memory_mb) {
    TD_AUTO(td_operands_clear) td_operands operands = {0};
    TD_TRY(td_trial_open_model(options->operands[0], options, model));
    td_trial_assume_range(*model);
    td_kind kind = td_kind_of((*model)->file);
    bool generates;
    TD_TRY(td_trial_generates(*model, &generates));
    *memory_mb = generates ? td_budget_for_decoder(options) : options->memory_mb;
    if (generates || (*model)->protocol != TD_PROTOCOL_CHEETAH || kind == TD_KIND_LIGHTGBM ||
        kind == TD_KIND_XGBOOST || kind == TD_KIND_UBJSON)
        return TD_OK;
    td_status status = td_operands_init(&operands, options, false);
    TD_TRY(kind == TD_KIND_HUB ? status : TD_OK);
    if (status.code)
        return TD_OK;
    TD_TRY(td_operands_check_tokens(&operands, options));
    (*model)->publish_categories |= operands.model->categories.required;
    if (!td_model_attends(operands.model))
        return TD_OK;
    td_description_free(*model);
    *model = TD_TAKE(operands.description);
    return td_budget_for(operands.model, TD_MAX(options->batch, 1u), options, memory_mb);
}

td_status td_command_bench(const td_options *options) {
    TD_AUTO(td_description_drop) td_description *model = NULL;
    TD_AUTO(td_figures_clear) td_figures figures = {0};
    TD_AUTO(td_json_drop) cJSON *layers = NULL;
    TD_TRY(td_check_writable(options->trace));
    uint32_t memory_mb;
    TD_TRY(open_model(options, &model, &memory_mb));
    malloc_trim(0); /* a daemon's peak includes what it is forked with */
    TD_TRY(td_measure(options, model, memory_mb, &figures));
    TD_TRY_IN(td_json_parse(figures.layer_costs, strlen(figures.layer_costs), &layers),
              "the daemon's layer_costs");
    if (options->json)
        return print_json(options, model, &figures, layers);
    print_text(options, model, &figures, layers);
    return TD_OK;
}
