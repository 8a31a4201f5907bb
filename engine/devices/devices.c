#include "engine/devices/devices.h"

#include <pthread.h>
#include <string.h>

#include "base/log.h"
#include "engine/cluster/remote.h"
#include "engine/devices/ot_trial.h"
#include "engine/devices/pool.h"
#include "gpu/gpu.h"

td_status td_devices_params(td_devices *d, uint32_t set, const td_he_params **params) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    td_status status = d->params[set] ? TD_OK : td_he_params_new(set, &d->params[set]);
    *params = d->params[set];
    pthread_mutex_unlock(&lock);
    return status;
}

/* A card's streams, keys and calls take up to this much, or half of a small card. */
#define WORKING_BYTES (UINT64_C(2) << 30)

/* A card without the memory for OTs can still take layers. */
static td_status try_ots(const td_devices *d, td_backend *b, double *ots_a_second) {
    td_status status = d->ot_choice == TD_DEVICE_CPU ? TD_OK : td_ot_trial(b, ots_a_second);
    if (status.code != TD_ENOMEM || d->ot_choice == TD_DEVICE_CUDA)
        return status;
    td_log(TD_LOG_WARNING, "%s makes no OTs: %s", b->name, td_error_text());
    *ots_a_second = 0;
    return TD_OK;
}

/* Keeps the calibration of the fastest card. */
static td_status open_card(td_devices *d, td_card *tried, bool timed, td_device *card) {
    unsigned number = tried->number;
    TD_AUTO(td_backend_drop) td_backend *b = NULL;
    TD_TRY_IN(td_backend_cuda_new(number, 0, &b), "GPU %u", number);
    td_calibration measured[TD_PLACES];
    TD_TRY_IN(td_devices_try(d, b, timed, measured), "GPU %u (%s) failed its self-test", number,
              b->name);
    TD_TRY_IN(try_ots(d, b, &tried->ots_a_second), "GPU %u (%s) failed its self-test", number,
              b->name);
    double each = measured[TD_ON_GPU].encrypted[TD_MODEL_OWNER].each[0],
           best = d->calibration[TD_ON_GPU].encrypted[TD_MODEL_OWNER].each[0];
    if (!best || each < best)
        memcpy(d->calibration, measured, sizeof measured);
    td_log(TD_LOG_INFO, "using GPU %u (%s) with %llu MiB free", number, b->name,
           (unsigned long long)b->memory_bytes >> 20);
    *card = (td_device){.speed = 1 / TD_MAX(each, 1e-12),
                        .free_bytes = b->memory_bytes - TD_MIN(b->memory_bytes / 2, WORKING_BYTES)};
    card->backend = TD_TAKE(b);
    return TD_OK;
}

/* Those that are to be a pool. */
typedef struct {
    td_device items[TD_MAX_DEVICES];
    size_t count;
} members;

static void members_clear(members *all) {
    while (all->count)
        td_backend_free(all->items[--all->count].backend);
}

/* Takes every card that works, of those listed or else of all. */
static td_status open_gpus(td_devices *d, const td_device_request *request, members *cards) {
    unsigned count;
    td_status status = td_gpu_count(&count);
    if (count && request->card_count)
        count = (unsigned)request->card_count;
    bool timed = request->choice == TD_DEVICE_AUTO || count > 1 || request->times_cards || d->ranks;
    for (unsigned i = 0; i < count && i < TD_MAX_DEVICES; i++) {
        td_card *card = &d->cards[d->card_count++];
        card->number = request->card_count ? request->cards[i] : i;
        status = open_card(d, card, timed, &cards->items[cards->count]);
        if (status.code)
            td_log(TD_LOG_WARNING, "%s", td_error_text());
        else
            card->backend = cards->items[cards->count++].backend;
    }
    return cards->count ? TD_OK : status;
}

static td_status open_own(td_devices *d, const td_device_request *request, members *cards) {
    if (request->choice == TD_DEVICE_CUDA) {
        TD_TRY_IN(open_gpus(d, request, cards),
                  "\"device\" is \"cuda\" (\"auto\" would use the CPU instead)");
        td_backend_free(TD_TAKE(d->backends[TD_ON_CPU]));
        d->cpu = NULL;
    } else if (request->ot_choice == TD_DEVICE_CUDA) {
        TD_TRY_IN(open_gpus(d, request, cards),
                  "\"ot_device\" is \"cuda\" (\"auto\" would use the CPU instead)");
    } else if (request->choice == TD_DEVICE_AUTO) {
        td_status opened = open_gpus(d, request, cards);
        if (opened.code)
            td_log(opened.code == TD_EUNSUPPORTED ? TD_LOG_WARNING : TD_LOG_INFO,
                   "not using a GPU: %s", td_error_text());
    }
    return TD_OK;
}

static td_status add_rank(td_rank *rank, members *all) {
    for (uint32_t i = 0; i < rank->offer.device_count; i++) {
        TD_REQUIRE(all->count < TD_MAX_DEVICES, TD_ELIMIT, "the ranks have more than %d devices",
                   TD_MAX_DEVICES);
        td_device *device = &all->items[all->count];
        TD_TRY(td_remote_device_new(rank, i, device));
        all->count++;
        td_log(TD_LOG_INFO,
               "using %s on %.63s, with %llu MiB, %.2g times as fast as this host, over a link of "
               "%.0f Mbit/s and %.2f ms",
               device->backend->name, rank->offer.host,
               (unsigned long long)device->free_bytes >> 20, device->speed / all->items->speed,
               8e-6 / rank->byte_seconds, 1e3 * rank->call_seconds);
    }
    return TD_OK;
}

static td_status open_pool(td_devices *d, members *all) {
    const td_place place = all->count ? TD_ON_GPU : TD_ON_CPU;
    if (!all->count && !d->ranks)
        return TD_OK;
    if (!all->count) {
        *all->items = (td_device){d->cpu, .free_bytes = UINT64_MAX, .throttle = d->throttle};
        TD_TRY(td_devices_rate_cpu(d, &all->items->speed));
        d->backends[TD_ON_CPU] = NULL;
        all->count = 1;
    }
    for (size_t i = 0; i < td_ranks_count(d->ranks); i++)
        TD_TRY(add_rank(td_ranks_at(d->ranks, i), all));
    const size_t count = all->count;
    all->count = 0;
    TD_TRY(td_backend_pool_new(all->items, count, &d->pool));
    d->backends[place] = d->pool;
    return TD_OK;
}

td_status td_devices_init(td_devices *d, const td_device_request *request) {
    TD_AUTO(members_clear) members all = {0};
    d->threads = request->threads;
    d->ot_choice = request->ot_choice;
    TD_TRY(request->ranks.transport ? td_ranks_new(&request->ranks, &d->ranks) : TD_OK);
    TD_ALLOC(d->own_evaluations, 1);
    TD_TRY(td_throttle_new(d->threads, &d->throttle));
    TD_TRY(td_reservations_new(&d->reservations));
    TD_TRY(td_backend_cpu_new(d->threads, d->throttle, &d->cpu));
    d->backends[TD_ON_CPU] = d->cpu;
    TD_TRY(open_own(d, request, &all));
    TD_TRY(open_pool(d, &all));
    for (td_place place = 0; place < TD_PLACES; place++)
        if (d->backends[place])
            td_log(TD_LOG_INFO, "linear layers can run on %s (%s)", d->backends[place]->kind,
                   d->backends[place]->name);
    return TD_OK;
}

void td_devices_clear(td_devices *d) {
    for (td_place place = 0; place < TD_PLACES; place++)
        td_backend_free(d->backends[place]);
    for (size_t i = 0; i < TD_COUNT(d->params); i++)
        td_he_params_free(d->params[i]);
    td_ranks_free(d->ranks);
    free((void *)d->own_evaluations);
    td_reservations_free(d->reservations);
    td_throttle_free(d->throttle);
}

td_place td_devices_best(const td_devices *d) {
    td_backend *cards = d->backends[TD_ON_GPU];
    return cards && (!d->backends[TD_ON_CPU] || td_pool_describe(cards, NULL)) ? TD_ON_GPU
                                                                               : TD_ON_CPU;
}

td_status td_devices_brief_weights_new(const td_devices *d, td_place place, const td_conv *conv,
                                       const int32_t *values, td_he_weights **weights) {
    td_backend *b = d->backends[place];
    return (b == d->pool ? td_pool_brief_weights_new : b->weights_new)(b, conv, values, weights);
}

uint64_t td_devices_own_calls(const td_devices *d) {
    td_pool_use uses[TD_MAX_DEVICES] = {0};
    uint64_t calls = *d->own_evaluations;
    if (d->pool)
        td_pool_describe(d->pool, uses);
    for (const td_pool_use *u = uses; u < uses + TD_MAX_DEVICES; u++)
        calls += td_device_is_remote(&u->member) ? 0 : u->calls;
    return calls;
}

size_t td_devices_list(const td_devices *d, td_device list[TD_MAX_DEVICES]) {
    if (d->backends[td_devices_best(d)] != d->pool) {
        *list = (td_device){d->cpu, 1, .free_bytes = UINT64_MAX};
        return 1;
    }
    td_pool_use uses[TD_MAX_DEVICES] = {0};
    size_t count = 0;
    if (!td_pool_describe(d->pool, uses))
        return 0;
    for (const td_pool_use *u = uses; u < uses + TD_MAX_DEVICES && u->member.backend; u++) {
        list[count] = u->member;
        list[count].free_bytes -= TD_MIN(u->weight_bytes, u->member.free_bytes);
        count += !u->dropped;
    }
    return count;
}

void td_devices_drop(const td_devices *d, const td_backend *backend) {
    td_pool_use uses[TD_MAX_DEVICES] = {0};
    if (d->pool)
        td_pool_describe(d->pool, uses);
    for (size_t i = 0; backend && i < TD_MAX_DEVICES; i++)
        if (uses[i].member.backend == backend)
            td_pool_drop(d->pool, i);
}

bool td_devices_card_works(const td_devices *d, const td_card *card) {
    td_device list[TD_MAX_DEVICES];
    size_t count = td_devices_list(d, list);
    while (count && list[count - 1].backend != card->backend)
        count--;
    return count;
}
