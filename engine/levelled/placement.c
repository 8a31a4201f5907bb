#include "engine/levelled/placement.h"

#include <string.h>

#include "engine/levelled/limbs.h"

/* Ciphertexts in a tile that keep a device busy. */
enum { CARD_TILE = 256, CPU_TILE = 16 };

#define CARD_WORKSPACE_BYTES ((uint64_t)512 << 20)

static uint64_t stage_bytes(const td_program *p, uint32_t s, uint32_t count) {
    return count * td_bfv_held_bytes(&p->spec, p->stages[s].parts, p->stages[s].limbs);
}

/* Each device takes stages until it is full. Beside the rings that they read, it holds a tile for
 * its last stage to write. */
static bool fill_devices(const td_network *network, const td_device *devices, size_t count,
                         uint32_t target, td_placement *placement) {
    const td_program *p = &network->program;
    const td_tiles *tiles = &placement->tiles;
    td_tiles_cut(p, network->columns, target, &placement->tiles);
    placement->part_count = 0;
    placement->by_limb = false;
    uint32_t s = 0;
    for (const td_device *d = devices; d < devices + count && s < p->stage_count; d++) {
        td_placement_part part = {.backend = d->backend};
        if (td_network_on_card(d->backend))
            part.workspace_bytes = CARD_WORKSPACE_BYTES / CARD_TILE * target;
        uint64_t fixed = td_bfv_engine_bytes(&p->spec, part.workspace_bytes) +
                         td_bfv_keys_held_bytes(&p->spec, &network->key_set);
        for (uint64_t read = 0; s < p->stage_count; s++) {
            read += s ? stage_bytes(p, s - 1, tiles->ring[s - 1]) : 0;
            uint64_t ring_bytes = read + stage_bytes(p, s, tiles->tile[s]);
            if (fixed + ring_bytes > d->free_bytes)
                break;
            part.ring_bytes = ring_bytes;
            placement->part_of[s] = (uint8_t)placement->part_count;
        }
        part.bytes = fixed + part.ring_bytes;
        if (part.ring_bytes)
            placement->parts[placement->part_count++] = part;
    }
    return s == p->stage_count;
}

static bool fits(const td_network *network, const td_device *devices, size_t count,
                 td_placement *placement) {
    uint32_t target = td_network_on_card(devices->backend) ? CARD_TILE : CPU_TILE;
    for (target = count == 1 ? target : 1; target; target /= 4)
        if (fill_devices(network, devices, count, target, placement))
            return true;
    return false;
}

/* Each device takes limbs until it is full. */
static bool deal_limbs(const td_network *network, const td_device *devices, size_t count,
                       td_placement *placement) {
    const uint32_t limbs = network->program.spec.limbs;
    const td_tiles *tiles = &placement->tiles;
    td_tiles_cut(&network->program, network->columns, 1, &placement->tiles);
    memset(placement->part_of, 0, sizeof placement->part_of);
    placement->part_count = 0;
    placement->by_limb = true;
    uint32_t dealt = 0;
    for (size_t i = 0; i < count && placement->part_count < TD_BFV_MAX_MEMBERS; i++) {
        uint32_t own = limbs - dealt;
        while (own && td_limb_split_bytes(network, tiles, dealt, own) > devices[i].free_bytes)
            own--;
        if (own)
            placement->parts[placement->part_count++] = (td_placement_part){
                devices[i].backend, .bytes = td_limb_split_bytes(network, tiles, dealt, own),
                .limbs = own};
        dealt += own;
    }
    return dealt == limbs;
}

uint64_t td_network_least_bytes(const td_network *network) {
    td_backend cpu = {.kind = "cpu"};
    td_placement placement = {0};
    fill_devices(network, &(td_device){&cpu, 1, .free_bytes = UINT64_MAX}, 1, 1, &placement);
    return placement.parts->bytes;
}

td_status td_network_place(const td_network *network, const td_device *devices, size_t count,
                           td_placement *placement) {
    TD_REQUIRE(count, TD_EDEVICE, "no GPU is left");
    for (size_t i = 0; i < count; i++)
        if (fits(network, &devices[i], 1, placement))
            return TD_OK;
    if (count > 1 && (fits(network, devices, count, placement) ||
                      deal_limbs(network, devices, count, placement)))
        return TD_OK;
    double free_bytes = 0;
    for (size_t i = 0; i < count; i++)
        free_bytes += (double)devices[i].free_bytes;

    return td_fail(TD_ELIMIT,
                   "its ciphertexts need %.1f MiB even in the smallest tiles, and %s %.1f",
                   (double)td_network_least_bytes(network) / (1 << 20),
                   count > 1 ? "no cut between layers or limbs suits devices with"
                   : td_network_on_card(devices->backend) ? "the GPU has"
                                                          : "the budget (memory_mb) leaves",
                   free_bytes / (1 << 20));
}

static td_status place(td_reservation *reservation, const td_device *devices, size_t count) {
    td_held_placement *held = TD_CONTAINER(reservation, td_held_placement, reservation);
    TD_TRY(td_network_place(held->run->network, devices, count, &held->placement));
    reservation->claim_count = held->placement.part_count;
    for (size_t i = 0; i < reservation->claim_count; i++) {
        reservation->claims[i].backend = held->placement.parts[i].backend;
        reservation->claims[i].bytes = held->placement.parts[i].bytes;
    }
    /* A worker's CPU gains nothing from two moduli of a session at once, and the last one gets the
     * most help if it runs alone. */
    const bool takes_turns =
        count == 1 && td_device_is_remote(devices) && !td_network_on_card(devices->backend);
    reservation->claims->turn = takes_turns ? held->run->stop : NULL;
    return TD_OK;
}

static td_status beat(td_reservation *reservation) {
    return td_network_beat(TD_CONTAINER(reservation, td_held_placement, reservation)->run);
}

td_status td_placement_hold(td_held_placement *held, td_reservations *among,
                            const td_network_run *run, const td_device *devices, size_t count) {
    held->run = run;
    held->placement.crowd = (td_crowd){among, devices, count, NULL};
    const td_program *p = &run->network->program;
    held->reservation = (td_reservation){
        p->work / TD_MULTIPLY_ADDS_A_UNIT,
        (double)(td_program_request_bytes(p) + td_network_keys_bytes(run->network)), place,
        .waiting = beat};
    return td_reservation_begin(&held->reservation, among, devices, count);
}

void td_placement_release(td_held_placement *held) {
    td_reservation_end(&held->reservation);
}

bool td_placement_take_slot(td_placement *placement, td_throttle *throttle) {
    const td_device *first = placement->crowd.devices;
    while (first->backend != placement->parts->backend)
        first++;
    if (td_device_is_remote(first))
        placement->crowd.throttle = throttle;
    else
        td_throttle_enter(throttle, false);
    return !td_device_is_remote(first);
}
