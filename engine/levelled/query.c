/* The data owner's side of engine/levelled/network.h. */

#include "base/random.h"
#include "engine/levelled/network.h"
#include "engine/levelled/residues.h"

/* On a card, this holds a chunk of a request at the usual sizes. */
#define WORKSPACE_BYTES ((size_t)64 << 20)

typedef struct {
    td_bfv *engine;
    td_bfv_secret *secret;
} key_holder;

static void key_holder_clear(key_holder *h) {
    td_resident_free(h->secret);
    td_bfv_free(h->engine);
}

static td_status key_holder_init(key_holder *h, const td_network *network, td_backend *backend,
                                 const td_seed *secret) {
    size_t workspace_bytes = td_network_on_card(backend) ? WORKSPACE_BYTES : 0;
    TD_TRY(td_bfv_new(backend, network->params, workspace_bytes, 1, &h->engine));
    return td_bfv_secret_new(h->engine, secret, &h->secret);
}

td_status td_network_keys(const td_network *network, td_backend *backend, const td_seed *secret,
                          uint64_t *wire) {
    TD_AUTO(key_holder_clear) key_holder h = {0};
    TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
    TD_TRY(key_holder_init(&h, network, backend, secret));
    TD_TRY(td_random_bytes(&seed, sizeof seed));
    return td_bfv_keys_export(h.secret, &network->key_set, &seed, wire);
}

/* Turns `count` values, from the place `first` on, from rows into slots. */
static void fill_slots(const td_network_run *run, const uint64_t *inputs, uint32_t first,
                       uint32_t count, int64_t *slots) {
    const td_graph *graph = run->network->program.graph;
    size_t values = graph->nodes->count, n = run->network->params->n;
    size_t channels = td_program_channels(graph, 0), value_at[TD_REQUEST_CHUNK];
    for (size_t i = 0, place = first; i < count; i++, place++)
        value_at[i] = place % channels * (values / channels) + place / channels;
    for (size_t sample = 0; sample < run->batch; sample++)
        for (size_t i = 0; i < count; i++)
            slots[i * n + sample] = (int64_t)inputs[sample * values + value_at[i]];
}

td_status td_network_request(const td_network_run *run, td_backend *backend, const td_seed *secret,
                             uint32_t plain, const uint64_t *inputs) {
    const td_program *program = &run->network->program;
    size_t each_bytes = td_bfv_seeded_bytes(&program->spec, program->spec.limbs);
    TD_AUTO(key_holder_clear) key_holder h = {0};
    TD_AUTO(td_secret_drop) int64_t *slots = NULL;
    TD_AUTO(td_drop) uint64_t *wire = NULL;
    TD_TRY(key_holder_init(&h, run->network, backend, secret));
    TD_ALLOC_SECRET(slots, (size_t)TD_REQUEST_CHUNK * td_program_slots(program));
    TD_ALLOC(wire, TD_REQUEST_CHUNK * each_bytes / 8);

    for (uint32_t at = 0, total = program->graph->nodes->count; at < total; at++) {
        uint64_t follows = !*run->stop;
        TD_TRY(td_channel_send(run->channel, &follows, sizeof follows));
        if (!follows)
            break;
        if (at % TD_REQUEST_CHUNK == 0) {
            uint32_t count = TD_MIN(total - at, TD_REQUEST_CHUNK);
            TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
            TD_TRY(td_random_bytes(&seed, sizeof seed));
            fill_slots(run, inputs, at, count, slots);
            TD_TRY(td_bfv_encrypt(h.secret, plain, program->spec.limbs, count, slots, &seed, wire));
            td_throttle_yield();
        }
        TD_TRY(td_channel_send(run->channel, wire + at % TD_REQUEST_CHUNK * each_bytes / 8,
                               each_bytes));
    }
    return TD_OK;
}

td_status td_network_results(const td_network_run *run, td_backend *backend, const td_seed *secret,
                             uint64_t *integers) {
    const td_program *program = &run->network->program;
    uint32_t plains = program->spec.plains, words = td_levelled_words(program->graph);
    size_t n = td_program_slots(program), values = td_levelled_last(program->graph)->count;
    size_t value_bytes = plains * td_program_result_bytes(program);
    TD_AUTO(key_holder_clear) key_holder h = {0};
    TD_AUTO(td_resident_drop) td_resident *memory = NULL;
    TD_AUTO(td_secret_drop) uint64_t *slots = NULL;
    TD_AUTO(td_drop) uint64_t *wire = NULL;
    td_bfv_cts cts;
    td_crt crt;
    TD_TRY(key_holder_init(&h, run->network, backend, secret));
    TD_TRY(td_bfv_cts_new(h.engine, plains, 2, program->stages[program->stage_count - 1].limbs,
                          &memory, &cts));
    TD_ALLOC_SECRET(slots, plains * n);
    TD_ALLOC(wire, value_bytes / 8);
    td_crt_init(&crt, run->network->params, words);

    for (size_t value = 0; value < values; value++) {
        TD_TRY(td_channel_receive(run->channel, wire, value_bytes));
        TD_TRY(td_bfv_load(cts, wire));
        for (uint32_t k = 0; k < plains; k++)
            TD_TRY(td_bfv_decrypt(td_bfv_slice(cts, k, 1), h.secret, k, slots + k * n));
        for (size_t sample = 0; sample < run->batch; sample++)
            td_crt_join(&crt, slots + sample, n, integers + (sample * values + value) * words);
    }
    return TD_OK;
}
