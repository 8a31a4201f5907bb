/* The model owner's evaluation of a "he" model at a full batch, for scripts/bench_levelled.py.
 *
 *   bench_levelled MODEL INPUT.bin OUTPUT.bin DEVICE CHECKED [PARTS MB]
 *
 * The float32 samples of INPUT.bin are repeated until they fill the slots, and the first output
 * goes to OUTPUT.bin as float32. The time runs from requests in memory to a reply in memory.
 * CHECKED slots, evenly spaced, must equal the integer reference. With PARTS, it evaluates again
 * with the first card opened that many times, MB each, and the reply must be the same bytes.
 * Under mpirun it uses the workers, as tandemd would. */
#include <stdio.h>
#include <string.h>
#include <uv.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/workers.h"
#include "engine/cluster/launch.h"
#include "engine/devices/devices.h"
#include "gpu/gpu.h"
#include "models/graph/values.h"
#include "models/levelled/reference.h"
#include "tests/support/exchange.h"

#define CPU_BYTES ((uint64_t)16 << 30)

typedef struct {
    td_description *description;
    td_model *model;
    td_network *network;
    td_devices devices;
    td_device parts[TD_MAX_DEVICES];
    test_exchange exchange;
    uint64_t *inputs, *integers;
    size_t checked;
    atomic_size_t exact;
} bench;

static void bench_clear(bench *b) {
    free(b->inputs);
    free(b->integers);
    test_exchange_clear(&b->exchange);
    for (size_t i = 0; i < TD_MAX_DEVICES; i++)
        td_backend_free(b->parts[i].backend);
    td_devices_clear(&b->devices);
    td_network_free(b->network);
    td_model_free(b->model);
    td_description_free(b->description);
}

static td_status read_inputs(bench *b, const char *path) {
    const td_graph *graph = b->model->offer->graph;
    size_t len_bytes, count = graph->nodes->count, slots = b->network->params->n;
    TD_AUTO(td_secret_drop) uint8_t *bytes = NULL;
    TD_AUTO(td_drop) double *reals = NULL;
    TD_TRY(td_file_read(path, SIZE_MAX / 4, &bytes, &len_bytes));
    size_t samples = len_bytes / (count * sizeof(float));
    TD_REQUIRE(samples, TD_EINVAL, "%s holds no sample", path);
    TD_ALLOC(reals, count);
    TD_ALLOC(b->inputs, slots * count);
    for (size_t s = 0; s < slots; s++) {
        td_elements_load(td_type_element(TD_TYPE_FP32), bytes + s % samples * count * sizeof(float),
                         count, reals);
        TD_TRY(td_values_encode(&graph->format, graph->inputs, reals, 1, b->inputs + s * count));
    }
    return TD_OK;
}

static size_t sample_words(const td_graph *graph) {
    return (size_t)td_levelled_last(graph)->count * td_levelled_words(graph);
}

static void check_slot(void *context, size_t index, void *expected) {
    bench *b = context;
    const td_graph *graph = b->model->offer->graph;
    size_t slot = (index + 1) * b->exchange.batch / b->checked - 1, words = sample_words(graph);
    b->exact +=
        !td_levelled_integers(b->model, b->inputs + slot * graph->nodes->count, expected).code &&
        !memcmp(expected, b->integers + slot * words, 8 * words);
}

static td_status check(bench *b) {
    TD_AUTO(td_workers_drop) td_workers *workers = NULL;
    TD_AUTO(td_scratch_clear) td_scratch scratch = {0};
    TD_TRY(td_workers_new(b->devices.threads, NULL, false, &workers));
    TD_TRY(td_workers_run(workers, &scratch, 8 * sample_words(b->model->offer->graph), b->checked,
                          check_slot, b));
    TD_REQUIRE(b->exact == b->checked, TD_EINTERNAL, "only %zu of %zu slots equal the reference",
               (size_t)b->exact, b->checked);
    return TD_OK;
}

static td_status write_outputs(const bench *b, const char *path) {
    const td_graph *graph = b->model->offer->graph;
    size_t count = (size_t)b->exchange.batch * td_levelled_last(graph)->count;
    uint32_t words = td_levelled_words(graph);
    TD_AUTO(td_drop) uint64_t *ring = NULL;
    TD_AUTO(td_drop) double *reals = NULL;
    TD_ALLOC(ring, count);
    TD_ALLOC(reals, count);
    for (size_t i = 0; i < count; i++)
        ring[i] = td_levelled_word(b->integers + i * words, words);
    td_values_decode(&graph->format, graph->outputs, ring, b->exchange.batch, reals);
    count = b->exchange.batch * td_port_count(graph->outputs);
    td_elements_store(td_type_element(TD_TYPE_FP32), reals, count, ring);
    return td_file_write(path, ring, count * sizeof(float), 0644);
}

static td_status evaluate(bench *b, const char *key, const td_device *devices, size_t count) {
    double start = td_clock_seconds();
    TD_TRY(test_exchange_evaluate(&b->exchange, devices, count));
    uint64_t exchanged_bytes = 0, held_bytes = 0;
    const td_placement *placement = b->exchange.placements;
    for (uint32_t k = 0; k < b->network->program.spec.plains; k++)
        exchanged_bytes += b->exchange.reports[k].exchanged_bytes;
    for (size_t i = 0; i < placement->part_count; i++)
        held_bytes += placement->parts[i].bytes;
    printf("\"%s\": {\"seconds\": %.4f, \"held_bytes\": %llu, \"devices\": %zu, "
           "\"exchanged_bytes\": %llu}, ",
           key, td_clock_seconds() - start, (unsigned long long)held_bytes, placement->part_count,
           (unsigned long long)exchanged_bytes);
    return TD_OK;
}

static td_status evaluate_split(bench *b, size_t count, uint64_t each_bytes) {
    size_t reply_bytes = td_program_reply_bytes(&b->network->program);
    TD_AUTO(td_drop) uint64_t *first = TD_TAKE(b->exchange.reply);
    TD_ALLOC(b->exchange.reply, reply_bytes / 8);
    TD_REQUIRE(count <= TD_MAX_DEVICES, TD_EINVAL, "at most %d parts", TD_MAX_DEVICES);
    for (size_t i = 0; i < count; i++) {
        b->parts[i] = (td_device){NULL, 1, .free_bytes = each_bytes};
        TD_TRY(td_backend_cuda_new(0, each_bytes + (256 << 20), &b->parts[i].backend));
    }
    TD_TRY(evaluate(b, "split", b->parts, count));
    TD_REQUIRE(!memcmp(first, b->exchange.reply, reply_bytes), TD_EINTERNAL,
               "the reply differs when the work is split");
    return TD_OK;
}

static td_status run(bench *b, int argc, char **argv) {
    td_device_request request = {.choice = strcmp(argv[4], "cuda") ? TD_DEVICE_CPU : TD_DEVICE_CUDA,
                                 .threads = uv_available_parallelism()};
    td_device list[TD_MAX_DEVICES];
    request.ranks = (td_ranks_options){NULL, request.choice == TD_DEVICE_CPU, TD_LOG_WARNING,
                                       .silence_seconds = 60, .stall_seconds = 300};
    TD_TRY(td_description_open(argv[1], &b->description));
    TD_REQUIRE(b->description->protocol == TD_PROTOCOL_HE, TD_EINVAL, "%s is not for \"he\"",
               argv[1]);
    TD_TRY(td_model_load(b->description, &b->model));
    TD_TRY(td_network_new(b->model->offer->graph, b->model, &b->network));
    TD_TRY(read_inputs(b, argv[2]));
    TD_TRY(td_launch_join_as_daemon(&request.ranks.transport));
    TD_TRY(td_devices_init(&b->devices, &request));
    size_t count = td_devices_list(&b->devices, list);
    if (request.choice == TD_DEVICE_CPU) { /* one modulus at a time, as in a daemon */
        td_placement placement;
        list->free_bytes = CPU_BYTES;
        TD_TRY(td_network_place(b->network, list, 1, &placement));
        list->free_bytes = placement.parts->bytes;
    }

    const td_program *program = &b->network->program;
    b->exchange = (test_exchange){.network = b->network,
                                  .backend = list->backend,
                                  .batch = td_program_slots(program),
                                  .inputs = b->inputs};
    b->checked = TD_MIN(strtoul(argv[5], NULL, 10), b->exchange.batch);
    TD_TRY(test_exchange_request(&b->exchange));
    printf("{");
    TD_TRY(evaluate(b, "whole", list, count));
    TD_TRY(test_exchange_results(&b->exchange, b->exchange.batch, &b->integers));
    TD_TRY(check(b));
    if (argc == 8)
        TD_TRY(evaluate_split(b, strtoul(argv[6], NULL, 10), strtoull(argv[7], NULL, 10) << 20));
    printf("\"device\": \"%s\", \"devices\": %zu, \"slots\": %u, \"limbs\": %u, \"moduli\": %u, "
           "\"modulus_bits\": %u, \"bound_bits\": %u, \"distance_bits\": %.1f, \"exact\": %zu}\n",
           list->backend->name, count, b->exchange.batch,
           program->spec.limbs + program->spec.special_limbs, program->spec.plains,
           program->spec.plain_bits,
           td_levelled_bits(program->graph, program->graph->node_count - 1), program->distance,
           (size_t)b->exact);
    return write_outputs(b, argv[3]);
}

int main(int argc, char **argv) {
    if (argc != 6 && argc != 8) {
        fputs("usage: bench_levelled MODEL INPUT.bin OUTPUT.bin cpu|cuda CHECKED [PARTS MB]\n",
              stderr);
        return 2;
    }
    TD_AUTO(bench_clear) bench b = {0};
    if (!run(&b, argc, argv).code)
        return 0;
    fprintf(stderr, "bench_levelled: %s\n", td_error_text());
    return 1;
}
