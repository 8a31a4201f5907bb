#include "engine/levelled/protocol.h"

#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"
#include "engine/levelled/placement.h"
#include "engine/levelled/plan.h"

/* A served model's `own`. */
typedef struct {
    td_network *network;
    uint64_t host_bytes; /* that a run evaluates in, unless cards do */
} levelled_model;

typedef struct session_keys {
    struct session_keys *next;
    const td_network *network;
    td_seed secret; /* at the data owner */
    uint64_t *wire; /* at the model owner */
} session_keys;

static levelled_model *model_of(const td_served *served) {
    return served->own;
}

/* ---- Models ---- */

/* On the CPU, `host_bytes` is all that the ciphertexts may take. */
static size_t list_devices(const td_devices *devices, uint64_t host_bytes,
                           td_device list[TD_MAX_DEVICES]) {
    size_t count = td_devices_list(devices, list);
    if (count && list->backend == devices->cpu)
        list->free_bytes = host_bytes;
    return count;
}

static td_status place(td_served *served, const td_devices *devices, uint64_t budget_bytes) {
    uint64_t reply_bytes = td_program_reply_bytes(&model_of(served)->network->program);
    td_device list[TD_MAX_DEVICES];
    td_placement placement;
    size_t count = list_devices(devices, budget_bytes - TD_MIN(reply_bytes, budget_bytes), list);
    TD_TRY(td_network_place(model_of(served)->network, list, count, &placement));
    if (placement.parts->backend == devices->cpu)
        model_of(served)->host_bytes = placement.parts->bytes;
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
    td_network_free(TD_TAKE(model_of(served)->network));
    TD_TRY(td_network_new(served->offer->graph, served->model, &model_of(served)->network));
    return place(served, devices, budget_bytes).code ? td_error_raise(&usual) : TD_OK;
}

/* Where only a thin flood fits, this changes the offer to that and warns. */
static td_status find_room(td_served *served, const td_devices *devices, uint64_t budget_bytes) {
    td_status status = place(served, devices, budget_bytes);
    if (status.code == TD_ELIMIT && !td_program_floods_thinly(&model_of(served)->network->program))
        status = place_thinly(served, devices, budget_bytes, status);
    TD_TRY(status);
    const td_program *program = &model_of(served)->network->program;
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

static td_status load(td_served *served, td_devices *devices, uint64_t budget_bytes) {
    const td_graph *graph = served->offer->graph;
    TD_REQUIRE((served->own = calloc(1, sizeof(levelled_model))), TD_ENOMEM, "out of memory");
    for (uint32_t i = 0; i < graph->node_count; i++)
        served->layers[td_devices_best(devices)] += graph->nodes[i].op == TD_OP_LINEAR;
    TD_TRY(td_network_new(graph, served->model, &model_of(served)->network));
    if (!served->model)
        return TD_OK;
    TD_TRY(find_room(served, devices, budget_bytes));
    return td_served_check_budget(served, budget_bytes);
}

static void unload(td_served *served) {
    td_network_free(model_of(served)->network);
    free(served->own);
}

static uint32_t largest_batch(const td_served *served) {
    return td_program_slots(&model_of(served)->network->program);
}

static td_status make_plan(const td_served *served, td_plan_key key, uint64_t limit_bytes,
                           uint64_t *needed_bytes, td_plan **plan) {
    return td_levelled_plan_new(&model_of(served)->network->program,
                                served->model ? TD_MODEL_OWNER : TD_DATA_OWNER,
                                model_of(served)->host_bytes, key, limit_bytes, needed_bytes, plan);
}

/* ---- Devices ---- */

static td_status drop_if_failed(const td_worker *w, const td_backend *backend, td_status status) {
    if (status.code != TD_EDEVICE)
        return status;
    td_error error;
    td_error_save(&error, status);
    td_devices_drop(w->devices, backend);
    return td_error_raise(&error);
}

/* The data owner's work is light, so its own devices simply take turns. */
static td_status pick_backend(const td_worker *w, uint32_t turn, td_backend **backend) {
    td_device list[TD_MAX_DEVICES];
    size_t count = td_devices_list(w->devices, list);
    while (count && td_device_is_remote(&list[count - 1]))
        count--;
    TD_REQUIRE(count, TD_EDEVICE, "no GPU is left");
    *backend = list[turn % count].backend;
    return TD_OK;
}

/* ---- Keys ---- */

static const session_keys *find_keys(const session_keys *keys, const td_network *network) {
    while (keys && (keys->network->key_set.relinearise != network->key_set.relinearise ||
                    memcmp(&keys->network->program.spec, &network->program.spec,
                           sizeof network->program.spec) != 0))
        keys = keys->next;
    return keys;
}

static td_status add_keys(void **list, td_worker *w, const td_served *served) {
    const td_network *network = model_of(served)->network;
    if (find_keys(*list, network))
        return TD_OK;
    session_keys *keys;
    TD_ALLOC_SECRET(keys, 1);
    *keys = (session_keys){.next = *list, .network = network};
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

static uint64_t keys_bytes(const td_served *served) {
    return td_network_keys_bytes(model_of(served)->network);
}

static void free_keys(void *list) {
    for (session_keys *keys = list, *next; keys; keys = next) {
        next = keys->next;
        free(keys->wire);
        td_secret_free(keys);
    }
}

/* ---- Runs ---- */

/* A run's `own` is the reservations of the room that it has in the budget, if it has any. */
static td_status start_run(td_run *run) {
    td_reservations *room = NULL;
    if (model_of(run->served)->host_bytes)
        TD_TRY(td_reservations_new(&room));
    run->own = room;
    return TD_OK;
}

static bool end_run(td_run *run) {
    td_reservations_free(run->own);
    return !run->evaluations_begun;
}

static td_network_run network_run(td_worker *w, td_run *run) {
    return (td_network_run){model_of(run->served)->network, run->plan->key.batch, w->party.channel,
                            w->stop, w->beats};
}

static uint64_t *reply_of(const td_run *run) {
    return (uint64_t *)(run->block->bytes + ((const td_levelled_plan *)run->plan->own)->reply_at);
}

/* On the CPU a run has its own room in the budget, which holds one evaluation. Cards are shared,
 * and so is the CPU when it has to stand in for them. */
static td_status evaluate(td_worker *w, td_run *run, const uint64_t *keys, uint32_t plain) {
    const td_devices *devices = w->devices;
    td_network_run own = network_run(w, run);
    td_device list[TD_MAX_DEVICES];
    const bool stands_in = !run->own && devices->pool == devices->backends[TD_ON_GPU];
    size_t count = list_devices(
        devices, stands_in ? run->block->budget->limit_bytes : model_of(run->served)->host_bytes,
        list);
    list->holder = count && run->own && list->backend == devices->cpu ? run : NULL;
    TD_AUTO(td_placement_release) td_held_placement held = {0};
    TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
    td_throttle_leave();
    TD_TRY(td_placement_hold(&held, run->own && !devices->ranks ? run->own : devices->reservations,
                             &own, list, count));
    td_placement_part *first = held.placement.parts;
    *devices->own_evaluations += td_placement_take_slot(&held.placement, devices->throttle);
    if (run->own && first->backend == devices->cpu)
        first->rings = (uint32_t *)(run->block->bytes + run->plan->tensor_bytes);
    TD_TRY(td_random_bytes(&seed, sizeof seed));
    td_evaluation report;
    td_status status =
        td_network_evaluate(&own, &held.placement, keys, plain, &seed, reply_of(run), &report);
    return drop_if_failed(w, report.failed, status);
}

static td_status request(td_worker *w, td_run *run, uint32_t plain) {
    const session_keys *keys =
        find_keys(w->keyring->of[TD_PROTOCOL_HE], model_of(run->served)->network);
    if (w->party.role == TD_MODEL_OWNER)
        return evaluate(w, run, keys->wire, plain);
    td_network_run own = network_run(w, run);
    td_backend *backend;
    TD_TRY(pick_backend(w, plain, &backend));
    return drop_if_failed(w, backend,
                          td_network_request(&own, backend, &keys->secret, plain, run->tensors[0]));
}

static td_status reply(td_worker *w, td_run *run) {
    const td_network *network = model_of(run->served)->network;
    if (w->party.role == TD_MODEL_OWNER)
        return td_channel_send(w->party.channel, reply_of(run),
                               td_program_reply_bytes(&network->program));
    const td_graph *graph = run->plan->graph;
    const td_seed *secret = &find_keys(w->keyring->of[TD_PROTOCOL_HE], network)->secret;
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

static td_status run_task(const td_task *task) {
    return task->step == TD_STEP_REQUEST ? request(task->worker, task->run, task->part)
                                         : reply(task->worker, task->run);
}

const td_protocol_ops td_levelled_ops = {
    .flat_cost = true,
    .untimed_steps = true,
    .evaluates_on_cards = true,
    .load = load,
    .unload = unload,
    .largest_batch = largest_batch,
    .plan = make_plan,
    .free_plan = free,
    .cost = td_levelled_cost,
    .traffic = td_levelled_traffic,
    .add_keys = add_keys,
    .free_keys = free_keys,
    .keys_bytes = keys_bytes,
    .start_run = start_run,
    .end_run = end_run,
    .run_task = run_task,
};
