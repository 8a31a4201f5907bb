/* `tandem bench`: prints what measure.c finds. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json_builder.h"
#include "client/bench/measure.h"
#include "client/commands/commands.h"
#include "client/system.h"
#include "client/terminal.h"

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
    td_put_count(&json, root, "repeat", figures->repeat);
    td_put_text(&json, root, "link", options->link ? options->link : "loopback");
    td_put_text(&json, root, "rounding", rounding_of(model));
    for (size_t i = 0; i < TD_COUNT(times); i++) /* cJSON prints NaN as null */
        td_put_number(&json, root, times[i].key, round(time_at(figures, i) * 1e6) / 1e6);
    td_put_number(&json, root, "samples_per_s", figures->batch / figures->sustained_s);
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

static void print_layers(const cJSON *layers) {
    printf("%5s  %-10s %11s %11s %12s %12s %8s\n", "node", "kind", "prepare ms", "evaluate ms",
           "prepare", "online", "flights");
    for (const cJSON *layer = layers->child; layer; layer = layer->next) {
        char prepare[TD_BYTES_TEXT_BYTES], online[TD_BYTES_TEXT_BYTES];
        const char *kind = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(layer, "kind"));
        printf("%5.0f  %-10s %11.2f %11.2f %12s %12s %8.0f\n", number_at(layer, "node"),
               kind ? kind : "", 1e3 * number_at(layer, "prepare_seconds"),
               1e3 * number_at(layer, "evaluate_seconds"),
               td_bytes_text((uint64_t)number_at(layer, "prepare_bytes"), prepare),
               td_bytes_text((uint64_t)number_at(layer, "online_bytes"), online),
               number_at(layer, "rounds"));
    }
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
    printf(": batch %u, %s rounding, %s, medians of %u\n", figures->batch, rounding_of(model),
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
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        print_party(party, &figures->parties[party]);
}

td_status td_command_bench(const td_options *options) {
    TD_AUTO(td_description_drop) td_description *model = NULL;
    TD_AUTO(td_figures_clear) td_figures figures = {0};
    TD_AUTO(td_json_drop) cJSON *layers = NULL;
    TD_TRY(td_check_writable(options->trace));
    TD_TRY(td_trial_open_model(options->operands[0], options, &model));
    td_trial_assume_range(model);
    TD_TRY(td_measure(options, model, &figures));
    TD_TRY_IN(td_json_parse(figures.layer_costs, strlen(figures.layer_costs), &layers),
              "the daemon's layer_costs");
    if (options->json)
        return print_json(options, model, &figures, layers);
    print_text(options, model, &figures, layers);
    return TD_OK;
}
