#include "tests/support/exchange.h"

#include <pthread.h>
#include <string.h>

#include "base/random.h"

/* Writes or reads a block from its start. */
typedef struct {
    td_channel channel;
    uint8_t *bytes;
    size_t left_bytes;
} tape;

static td_status transfer(td_channel *channel, const void *out, size_t out_bytes, void *in,
                          size_t in_bytes) {
    tape *t = TD_CONTAINER(channel, tape, channel);
    TD_REQUIRE(out_bytes + in_bytes <= t->left_bytes, TD_EPEER, "past the end of a message");
    if (out_bytes)
        memcpy(t->bytes, out, out_bytes);
    else
        memcpy(in, t->bytes, in_bytes);
    t->bytes += out_bytes + in_bytes;
    t->left_bytes -= out_bytes + in_bytes;
    return TD_OK;
}

typedef struct {
    test_exchange *exchange;
    const td_device *devices; /* NULL for the data owner */
    size_t count;
    td_reservations *reservations;
    uint32_t plain;
    td_error error;
} lane;

static td_status work(const lane *l) {
    test_exchange *e = l->exchange;
    _Atomic uint64_t beats = 0;
    tape request = {{.transfer = transfer},
                    e->requests[l->plain],
                    td_program_request_bytes(&e->network->program)};
    td_network_run run = {e->network, e->batch, &request.channel, &e->stop, &beats};
    TD_AUTO(td_placement_release) td_held_placement held = {0};
    if (!l->devices) {
        TD_TRY(td_network_request(&run, e->backend, &e->secret, l->plain, e->inputs));
    } else {
        TD_TRY(td_placement_hold(&held, l->reservations, &run, l->devices, l->count));
        e->placements[l->plain] = held.placement;
        td_placement_take_slot(&held.placement, l->devices->throttle);
        td_status status = td_network_evaluate(&run, &held.placement, e->keys, l->plain, &e->seed,
                                               e->reply, &e->reports[l->plain]);
        td_throttle_leave();
        TD_TRY(status);
    }
    TD_REQUIRE(!request.left_bytes || e->stop || e->reports[l->plain].abandoned, TD_EINTERNAL,
               "a request is shorter than its stated size");
    return TD_OK;
}

static void *run_lane(void *argument) {
    lane *l = argument;
    td_error_save(&l->error, work(l));
    return NULL;
}

static td_status run_lanes(lane pattern) {
    uint32_t count = pattern.exchange->network->program.spec.plains, started = 0;
    TD_AUTO(td_drop) lane *lanes = NULL;
    pthread_t threads[TD_BFV_MAX_PLAINS];
    TD_ALLOC(lanes, count);
    for (; started < count; started++) {
        lanes[started] = pattern;
        lanes[started].plain = started;
        if (pthread_create(&threads[started], NULL, run_lane, &lanes[started]))
            break;
    }
    for (uint32_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    TD_REQUIRE(started == count, TD_ENOMEM, "cannot start a thread");
    for (uint32_t i = 0; i < count; i++)
        TD_TRY(td_error_raise(&lanes[i].error));
    return TD_OK;
}

td_status test_exchange_request(test_exchange *e) {
    const td_program *program = &e->network->program;
    TD_TRY(td_random_bytes(&e->secret, sizeof e->secret));
    TD_TRY(td_random_bytes(&e->seed, sizeof e->seed));
    TD_ALLOC(e->keys, td_network_keys_bytes(e->network) / 8);
    TD_ALLOC(e->reply, td_program_reply_bytes(program) / 8);
    for (uint32_t k = 0; k < program->spec.plains; k++)
        TD_ALLOC(e->requests[k], td_program_request_bytes(program));
    TD_TRY(td_network_keys(e->network, e->backend, &e->secret, e->keys));
    return run_lanes((lane){.exchange = e});
}

td_status test_exchange_evaluate(test_exchange *e, const td_device *devices, size_t count) {
    TD_AUTO(td_reservations_drop) td_reservations *reservations = NULL;
    TD_TRY(td_reservations_new(&reservations));
    memset(e->reply, 0, td_program_reply_bytes(&e->network->program));
    return run_lanes(
        (lane){.exchange = e, .devices = devices, .count = count, .reservations = reservations});
}

td_status test_exchange_results(test_exchange *e, uint32_t samples, uint64_t **integers) {
    const td_program *program = &e->network->program;
    tape reply = {{.transfer = transfer}, (uint8_t *)e->reply, td_program_reply_bytes(program)};
    td_network_run run = {.network = e->network, .batch = samples, .channel = &reply.channel};
    TD_ALLOC(*integers, (size_t)samples * td_levelled_last(program->graph)->count *
                            td_levelled_words(program->graph));
    return td_network_results(&run, e->backend, &e->secret, *integers);
}

void test_exchange_clear(test_exchange *e) {
    free(e->keys);
    free(e->reply);
    for (size_t k = 0; k < TD_COUNT(e->requests); k++)
        free(e->requests[k]);
}
