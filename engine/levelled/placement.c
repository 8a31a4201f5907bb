#include "engine/levelled/placement.h"

#include <math.h>
#include <pthread.h>

/* Ciphertexts in a tile that keep a device busy. */
enum { CARD_TILE = 256, CPU_TILE = 16 };

enum { STOP_CHECK_NS = 100 * 1000 * 1000 };

#define CARD_WORKSPACE_BYTES ((uint64_t)512 << 20)

struct td_seats {
    pthread_mutex_t lock;
    pthread_cond_t left;
    td_seat *first; /* in order of arrival, those that wait too */
};

/* ---- Placements ---- */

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

uint64_t td_network_least_bytes(const td_network *network) {
    td_backend cpu = {.kind = "cpu"};
    td_placement placement = {0};
    fill_devices(network, &(td_device){&cpu, 1, UINT64_MAX}, 1, 1, &placement);
    return placement.parts->bytes;
}

td_status td_network_place(const td_network *network, const td_device *devices, size_t count,
                           td_placement *placement) {
    TD_REQUIRE(count, TD_EDEVICE, "no GPU is left");
    for (size_t i = 0; i < count; i++)
        if (fits(network, &devices[i], 1, placement))
            return TD_OK;
    if (fits(network, devices, count, placement))
        return TD_OK;
    double free_bytes = 0;
    for (size_t i = 0; i < count; i++)
        free_bytes += (double)devices[i].free_bytes;

    return td_fail(TD_ELIMIT,
                   "its ciphertexts need %.1f MiB even in the smallest tiles, and %s %.1f",
                   (double)td_network_least_bytes(network) / (1 << 20),
                   !td_network_on_card(devices->backend) ? "the budget (memory_mb) leaves"
                   : count == 1                          ? "the GPU has"
                                                         : "no cut between layers suits GPUs with",
                   free_bytes / (1 << 20));
}

/* ---- Seats ---- */

td_status td_seats_new(td_seats **seats) {
    TD_ALLOC(*seats, 1);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&(*seats)->left, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&(*seats)->lock, NULL);
    return TD_OK;
}

void td_seats_free(td_seats *seats) {
    if (!seats)
        return;
    pthread_cond_destroy(&seats->left);
    pthread_mutex_destroy(&seats->lock);
    free(seats);
}

typedef struct {
    uint64_t bytes;
    double work;
} claim;

/* Of the seats before `end`. */
static claim claims_on(const td_seats *seats, const td_seat *end, const td_backend *backend) {
    claim sum = {0};
    for (const td_seat *seat = seats->first; seat != end; seat = seat->next) {
        for (size_t i = 0; i < seat->placement.part_count; i++) {
            if (seat->placement.parts[i].backend == backend) {
                sum.bytes += seat->placement.parts[i].bytes;
                sum.work += seat->work / (double)seat->placement.part_count;
            }
        }
    }
    return sum;
}

static td_status choose(td_seat *seat, const td_seats *seats, const td_network *network,
                        const td_device *devices, size_t count) {
    double soonest = INFINITY;
    for (const td_device *d = devices; d < devices + count; d++) {
        double delay = (claims_on(seats, NULL, d->backend).work + seat->work) / d->speed;
        td_placement placement;
        if (delay < soonest && fits(network, d, 1, &placement)) {
            soonest = delay;
            seat->placement = placement;
        }
    }
    return soonest < INFINITY ? TD_OK : td_network_place(network, devices, count, &seat->placement);
}

/* Earlier seats count even while they wait, so that small ones cannot starve a large one. */
static bool has_room(const td_seat *seat, const td_device *devices, size_t count) {
    for (const td_device *d = devices; d < devices + count; d++) {
        uint64_t before = claims_on(seat->seats, seat, d->backend).bytes;
        uint64_t with = claims_on(seat->seats, seat->next, d->backend).bytes;
        if (with > before && with > d->free_bytes)
            return false;
    }
    return true;
}

static td_seat **link_to(td_seats *seats, const td_seat *seat) {
    td_seat **link = &seats->first;
    while (*link != seat)
        link = &(*link)->next;
    return link;
}

static td_status queue(td_seat *seat, td_seats *seats, const td_network_run *run,
                       const td_device *devices, size_t count) {
    seat->work = run->network->program.work;
    TD_TRY(choose(seat, seats, run->network, devices, count));
    seat->seats = seats;
    *link_to(seats, NULL) = seat;
    while (!has_room(seat, devices, count)) {
        TD_TRY(td_network_beat(run));
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec += (until.tv_nsec + STOP_CHECK_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + STOP_CHECK_NS) % 1000000000;
        pthread_cond_timedwait(&seats->left, &seats->lock, &until);
    }
    return TD_OK;
}

td_status td_seat_take(td_seat *seat, td_seats *seats, const td_network_run *run,
                       const td_device *devices, size_t count) {
    td_throttle_pause();
    pthread_mutex_lock(&seats->lock);
    td_status status = queue(seat, seats, run, devices, count);
    pthread_mutex_unlock(&seats->lock);
    td_throttle_resume();
    return status;
}

void td_seat_leave(td_seat *seat) {
    td_seats *seats = TD_TAKE(seat->seats);
    if (!seats)
        return;
    pthread_mutex_lock(&seats->lock);
    *link_to(seats, seat) = TD_TAKE(seat->next);
    pthread_cond_broadcast(&seats->left);
    pthread_mutex_unlock(&seats->lock);
}
