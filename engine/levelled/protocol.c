#include "engine/levelled/protocol.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

struct td_levelled_keys {
    td_levelled_keys *next;
    const td_network *network;
    td_seed secret; /* at the data owner */
    uint64_t *wire; /* at the model owner */
};

/* On the CPU, `host_bytes` is all that the ciphertexts may take. */
static size_t list_devices(const td_devices *devices, uint64_t host_bytes,
                           td_device list[TD_MAX_DEVICES]) {
    size_t count = td_devices_list(devices, list);
    if (count && list->backend == devices->backends[TD_ON_CPU])
        list->free_bytes = host_bytes;
    return count;
}

static td_status place(td_served *served, const td_devices *devices, uint64_t budget_bytes) {
    uint64_t reply_bytes = td_program_reply_bytes(&served->network->program);
    td_device list[TD_MAX_DEVICES];
    td_placement placement;
    size_t count = list_devices(devices, budget_bytes - TD_MIN(reply_bytes, budget_bytes), list);
    TD_TRY(td_network_place(served->network, list, count, &placement));
    if (list->backend == devices->backends[TD_ON_CPU])
        served->host_bytes = placement.parts->bytes;
    TD_REQUIRE(reply_bytes <= budget_bytes, TD_ELIMIT,
               "a reply takes %.1f MiB, and the budget (memory_mb) is %.1f",
               (double)reply_bytes / (1 << 20), (double)budget_bytes / (1 << 20));
    return TD_OK;
}

/* If neither flood fits, the error gives the need of the usual one. */
static td_status place_thinly(td_served *served, const td_devices *devices, uint64_t budget_bytes,
                              td_status refusal) {
    td_error usual;
    td_error_save(&usual, refusal);
    served->offer->graph->format.thin_flood = true;
    td_network_free(TD_TAKE(served->network));
    TD_TRY(td_network_new(served->offer->graph, served->model, &served->network));
    return place(served, devices, budget_bytes).code ? td_error_raise(&usual) : TD_OK;
}

td_status td_levelled_place(td_served *served, const td_devices *devices, uint64_t budget_bytes) {
    td_status status = place(served, devices, budget_bytes);
    if (status.code == TD_ELIMIT && !td_program_floods_thinly(&served->network->program))
        status = place_thinly(served, devices, budget_bytes, status);
    TD_TRY(status);
    const td_program *program = &served->network->program;
    if (td_program_floods_thinly(program))
        td_log(TD_LOG_WARNING,
               "model \"%s\": each run hides the weights only to a statistical distance of 2^%.0f, "
               "not 2^-%d, and the distances of runs add up; %s",
               served->offer->name, ceil(program->distance), TD_RUN_DISTANCE_BITS,
               program->graph->format.thin_flood
                   ? "raise \"memory_mb\", or use a card with more memory"
                   : "use fewer layers, or lower \"weight_bits\"");
    return TD_OK;
}

static td_status drop_if_failed(const td_worker *w, const td_backend *backend, td_status status) {
    if (status.code != TD_EDEVICE)
        return status;
    td_error error;
    td_error_save(&error, status);
    td_devices_drop(w->devices, backend);
    return td_error_raise(&error);
}

/* The data owner's work is light, so its devices simply take turns. */
static td_status pick_backend(const td_worker *w, uint32_t turn, td_backend **backend) {
    td_device list[TD_MAX_DEVICES];
    size_t count = td_devices_list(w->devices, list);
    TD_REQUIRE(count, TD_EDEVICE, "no GPU is left");
    *backend = list[turn % count].backend;
    return TD_OK;
}

/* ---- Keys ---- */

static const td_levelled_keys *find_keys(const td_levelled_keys *keys, const td_network *network) {
    while (keys && (keys->network->key_set.relinearise != network->key_set.relinearise ||
                    memcmp(&keys->network->program.spec, &network->program.spec,
                           sizeof network->program.spec) != 0))
        keys = keys->next;
    return keys;
}

td_status td_levelled_keys_add(td_levelled_keys **list, td_worker *w, const td_network *network) {
    if (find_keys(*list, network))
        return TD_OK;
    td_levelled_keys *keys;
    TD_ALLOC_SECRET(keys, 1);
    *keys = (td_levelled_keys){.next = *list, .network = network};
    *list = keys;
    size_t len_bytes = td_network_keys_bytes(network);
    TD_AUTO(td_drop) uint64_t *wire = NULL;
    TD_ALLOC(wire, len_bytes / 8);
    if (w->party.role == TD_MODEL_OWNER) {
        keys->wire = TD_TAKE(wire);
        return td_channel_receive(w->party.channel, keys->wire, len_bytes);
    }
    td_backend *backend;
    TD_TRY(pick_backend(w, 0, &backend));
    TD_TRY(td_random_bytes(&keys->secret, sizeof keys->secret));
    TD_TRY(drop_if_failed(w, backend, td_network_keys(network, backend, &keys->secret, wire)));
    return td_channel_send(w->party.channel, wire, len_bytes);
}

void td_levelled_keys_free(td_levelled_keys *keys) {
    for (td_levelled_keys *next; keys; keys = next) {
        next = keys->next;
        free(keys->wire);
        td_secret_free(keys);
    }
}

/* ---- Tasks ---- */

/* The data owner breaks off a cancelled run; the model owner stops only with its session. */
static td_network_run network_run(td_worker *w, td_run *run) {
    return (td_network_run){run->served->network, run->plan->key.batch, w->party.channel,
                            w->party.role == TD_DATA_OWNER ? &run->stopped : w->stopping,
                            &run->beats};
}

static uint64_t *reply_of(const td_run *run) {
    return (uint64_t *)(run->block->bytes + run->plan->reply_at);
}

/* On the CPU a run has its own room in the budget, which holds one seat. Cards are shared, and so
 * is the CPU when it has to stand in for them. */
static td_status evaluate(td_worker *w, td_run *run, const uint64_t *keys, uint32_t plain) {
    td_network_run own = network_run(w, run);
    td_device list[TD_MAX_DEVICES];
    size_t count = list_devices(
        w->devices, run->seats ? run->served->host_bytes : run->block->budget->limit_bytes, list);
    TD_AUTO(td_seat_leave) td_seat seat = {0};
    TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
    TD_TRY(td_seat_take(&seat, run->seats ? run->seats : w->devices->seats, &own, list, count));
    if (run->seats)
        seat.placement.parts->rings = (uint32_t *)(run->block->bytes + run->plan->tensor_bytes);
    TD_TRY(td_random_bytes(&seed, sizeof seed));
    td_evaluation report;
    td_status status =
        td_network_evaluate(&own, &seat.placement, keys, plain, &seed, reply_of(run), &report);
    return drop_if_failed(w, report.failed, status);
}

td_status td_levelled_request(td_worker *w, td_run *run, uint32_t plain) {
    const td_levelled_keys *keys = find_keys(w->keyring->levelled, run->served->network);
    if (w->party.role == TD_MODEL_OWNER)
        return evaluate(w, run, keys->wire, plain);
    td_network_run own = network_run(w, run);
    td_backend *backend;
    TD_TRY(pick_backend(w, plain, &backend));
    return drop_if_failed(w, backend,
                          td_network_request(&own, backend, &keys->secret, plain, run->tensors[0]));
}

td_status td_levelled_reply(td_worker *w, td_run *run) {
    const td_network *network = run->served->network;
    if (w->party.role == TD_MODEL_OWNER)
        return td_channel_send(w->party.channel, reply_of(run),
                               td_program_reply_bytes(&network->program));
    const td_graph *graph = run->plan->graph;
    const td_seed *secret = &find_keys(w->keyring->levelled, network)->secret;
    td_network_run own = network_run(w, run);
    td_backend *backend;
    TD_TRY(pick_backend(w, 0, &backend));
    TD_TRY(drop_if_failed(w, backend, td_network_results(&own, backend, secret, reply_of(run))));

    size_t values = td_levelled_last(graph)->count;
    uint32_t words = td_levelled_words(graph);
    uint64_t *to = run->results;
    for (size_t sample = 0; sample < own.batch; sample++) {
        run->in_range[sample] = true;
        for (uint32_t port = 0; port < graph->output_count; port++)
            for (size_t i = sample * values; i < (sample + 1) * values; i++)
                *to++ = td_levelled_word(reply_of(run) + i * words, words);
    }
    return TD_OK;
}
