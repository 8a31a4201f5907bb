#include "engine/levelled/helpers.h"

#include <math.h>

/* Ciphertexts that one helper takes of a tile. */
enum { MOST_SHARE = 32 };

/* For a byte's way through this host's staging. */
static const double copy_seconds = 0.2e-9;

struct td_helper {
    td_reservation reservation;
    td_bfv *engine;
    td_bfv_keys *keys;
    td_resident *memory;
    uint32_t *words;
    td_bfv_cts in, out; /* its share of the present tile */
    size_t first;
};

static void dismiss(td_helper **hired) {
    td_helper *h = TD_TAKE(*hired);
    if (!h)
        return;
    td_resident_free(h->memory);
    td_resident_free(h->keys);
    td_bfv_free(h->engine);
    td_reservation_end(&h->reservation);
    free(h);
}

void td_helpers_clear(td_helpers *all) {
    for (size_t i = 0; i < TD_COUNT(all->hired); i++)
        dismiss(&all->hired[i]);
}

void td_helpers_give_way(td_helpers *all) {
    for (size_t i = 0; i < all->crowd->count; i++)
        if (all->hired[i] && td_reservation_is_contested(&all->hired[i]->reservation))
            dismiss(&all->hired[i]);
}

bool td_helpers_are_hired(const td_helpers *all) {
    bool any = false;
    for (size_t i = 0; i < TD_COUNT(all->hired); i++)
        any |= all->hired[i] != NULL;
    return any;
}

static size_t array_bytes(const td_bfv_spec *spec) {
    return MOST_SHARE * td_bfv_held_bytes(spec, 5, spec->limbs);
}

static td_status start(const td_helpers *all, td_backend *backend, td_helper *h) {
    const td_network *network = all->network;
    TD_TRY(td_bfv_new(backend, network->params, 0, 1, &h->engine));
    TD_TRY(td_bfv_keys_import(h->engine, &network->key_set, all->keys, &h->keys));
    return td_bfv_memory_new(h->engine, array_bytes(&network->program.spec), &h->memory, &h->words);
}

static void hire(td_helpers *all, size_t index) {
    const td_device *device = &all->crowd->devices[index];
    const td_bfv_spec *spec = &all->network->program.spec;
    const uint64_t len_bytes = td_bfv_engine_bytes(spec, 0) + array_bytes(spec) +
                               td_bfv_keys_held_bytes(spec, &all->network->key_set);
    if (len_bytes > device->free_bytes || !(all->hired[index] = calloc(1, sizeof(td_helper))))
        return;
    td_helper *h = all->hired[index];
    if (!td_reservation_borrow(&h->reservation, all->crowd->among, device->backend, len_bytes) ||
        (all->failed[index] = start(all, device->backend, h).code))
        dismiss(&all->hired[index]);
}

/* For its share of a tile, and at first for its keys too, over all of the stage. */
static bool pays(const td_helpers *all, const td_stage *stage, const td_device *owner,
                 const td_device *helper, size_t share) {
    const td_program *p = &all->network->program;
    const double each_bytes = (double)td_bfv_held_bytes(
        &p->spec, stage->parts + (stage->kind == TD_STAGE_SQUARE ? 2 : 3), stage->limbs);
    const double len_bytes =
        (double)share * (each_bytes + (double)td_network_keys_bytes(all->network) /
                                          p->graph->nodes[stage->node].count);
    const double saved_seconds =
        (double)share * td_program_product_work(p, stage) / TD_MULTIPLY_ADDS_A_UNIT / owner->speed;
    return share && len_bytes * copy_seconds + td_link_delay(owner, len_bytes) +
                            td_link_delay(helper, len_bytes) <
                        0.75 * saved_seconds;
}

/* Gives each helper its views, and returns how many ciphertexts are left for the owner. */
static size_t deal(td_helpers *all, const td_stage *stage, const td_device *owner, td_bfv_cts out,
                   td_bfv_cts in) {
    const td_device *devices = all->crowd->devices;
    bool joins[TD_MAX_DEVICES] = {0};
    double speeds = owner->speed;
    for (size_t i = 0; i < all->crowd->count; i++) {
        size_t share = (size_t)((double)in.count * devices[i].speed / (speeds + devices[i].speed));
        if (all->failed[i] || !pays(all, stage, owner, &devices[i], share))
            continue;
        if (!all->hired[i])
            hire(all, i);
        speeds += (joins[i] = all->hired[i]) ? devices[i].speed : 0;
    }
    size_t left = in.count;
    for (size_t i = 0; i < all->crowd->count; i++) {
        td_helper *h = all->hired[i];
        size_t share = joins[i] ? (size_t)lround((double)in.count * devices[i].speed / speeds) : 0;
        if (!h)
            continue;
        share = TD_MIN(TD_MIN(share, left - 1), (size_t)MOST_SHARE);
        h->first = left -= share;
        h->in = (td_bfv_cts){h->engine, h->words, share, in.parts, in.limbs};
        h->out = (td_bfv_cts){h->engine, td_bfv_slice(h->in, share, 0).words, share, out.parts,
                              out.limbs};
    }
    return left;
}

/* A card or a rank only starts here, and this host's CPU has finished when it returns. */
static td_status compute(const td_helpers *all, const td_stage *stage, const td_device *device,
                         const td_bfv_keys *keys, td_bfv_cts out, td_bfv_cts in) {
    const bool takes_slot = device && device->throttle && all->crowd->throttle;
    if (takes_slot)
        td_throttle_enter(all->crowd->throttle, false);
    td_status status = stage->kind == TD_STAGE_SQUARE
                           ? td_bfv_multiply(out, in, in, all->plain, out.parts == 2 ? keys : NULL)
                           : td_bfv_relinearise(out, in, keys);
    if (takes_slot)
        td_throttle_leave();
    return !status.code && device && td_device_is_remote(device) ? td_bfv_wait(out.engine) : status;
}

typedef enum { SEND, COMPUTE_ELSEWHERE, COMPUTE_HERE, FETCH } phase;

static td_status run_phase(const td_helpers *all, phase now, const td_stage *stage, td_bfv_cts out,
                           td_bfv_cts in) {
    for (size_t i = 0; i < all->crowd->count; i++) {
        const td_helper *h = all->hired[i];
        const td_device *device = &all->crowd->devices[i];
        if (!h || !h->in.count)
            continue;
        if (now == SEND) {
            TD_TRY(td_bfv_copy(h->in, td_bfv_slice(in, h->first, h->in.count)));
        } else if (now == FETCH) {
            TD_TRY(td_bfv_copy(td_bfv_slice(out, h->first, h->in.count), h->out));
            all->report->helped += h->in.count;
        } else if (now == (device->throttle ? COMPUTE_HERE : COMPUTE_ELSEWHERE)) {
            TD_TRY(compute(all, stage, device, h->keys, h->out, h->in));
        }
    }
    return TD_OK;
}

td_status td_helpers_run(td_helpers *all, const td_stage *stage, const td_backend *backend,
                         const td_bfv_keys *keys, td_bfv_cts out, td_bfv_cts in) {
    const td_device *owner = NULL;
    for (size_t i = 0; i < all->crowd->count; i++)
        owner = all->crowd->devices[i].backend == backend ? &all->crowd->devices[i] : owner;
    if (!owner || all->crowd->count == 1)
        return compute(all, stage, NULL, keys, out, in);
    const size_t own = deal(all, stage, owner, out, in);
    TD_TRY(run_phase(all, SEND, stage, out, in));
    TD_TRY(run_phase(all, COMPUTE_ELSEWHERE, stage, out, in));
    TD_TRY(compute(all, stage, owner, keys, td_bfv_slice(out, 0, own), td_bfv_slice(in, 0, own)));
    TD_TRY(run_phase(all, COMPUTE_HERE, stage, out, in));
    return run_phase(all, FETCH, stage, out, in);
}
