/* What the three placement policies share. Each gives work to the device that will finish it first,
 * and they differ in how they predict that:
 *
 *   by_size.c       the CPU or the cards, for a piece or a plain product: timings from the start
 *   pool.c          which card, for each of Cheetah's short calls: its backlog and recent speed
 *   reservations.c  which device, for a long evaluation that holds memory: the work reserved on it
 *
 * For another rank's device, the last two add the time on its link.
 */
#ifndef TD_ENGINE_DEVICES_CHOICE_H
#define TD_ENGINE_DEVICES_CHOICE_H

#include "he/backend.h"

#define TD_MAX_DEVICES 64

typedef struct {
    td_backend *backend;
    double speed;        /* a piece's to_apply a second, or just relative to the others' */
    uint64_t free_bytes; /* for weights or ciphertexts, beside its working memory */
    struct {
        double call_seconds, byte_seconds;
    } link;                /* to its rank; zeros on this host */
    td_throttle *throttle; /* of this host's CPU, where work waits before any back end sees it */
    const void *holder;    /* unless NULL, whose room the free bytes are; others have their own */
} td_device;

TD_SHARED bool td_device_is_remote(const td_device *device) {
    return device->link.call_seconds > 0;
}

/* With a margin, since work that is sent in vain costs more than work that is kept. */
TD_SHARED double td_link_delay(const td_device *device, double len_bytes) {
    return 1.25 * (device->link.call_seconds + len_bytes * device->link.byte_seconds);
}

/* The best of the devices that were considered; the first of them in a tie. */
typedef struct {
    bool found;
    size_t index;
    double delay;
} td_soonest;

TD_SHARED void td_soonest_consider(td_soonest *best, size_t index, double delay) {
    if (!best->found || delay < best->delay)
        *best = (td_soonest){true, index, delay};
}

/* Until new work would be done, behind a backlog. */
TD_SHARED double td_finish_delay(double backlog, double work, double speed) {
    return (backlog + work) / speed;
}

#endif
