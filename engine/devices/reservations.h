/* Shares devices among long evaluations that hold memory. Each reserves the device that will finish
 * it first. A device holds as many at once as fit its memory, so that one receives while another
 * computes, and one that fits no device is spread over several. Any thread may call these. */
#ifndef TD_ENGINE_DEVICES_RESERVATIONS_H
#define TD_ENGINE_DEVICES_RESERVATIONS_H

#include "engine/devices/choice.h"

typedef struct td_reservations td_reservations;

TD_RESULT td_reservations_new(td_reservations **reservations);
void td_reservations_free(td_reservations *all);
TD_DEFINE_DROP(td_reservations)

/* Its owner sets the first four fields, and zeroes the rest. */
typedef struct td_reservation td_reservation;
struct td_reservation {
    double work, len_bytes; /* as a td_device counts it; and what a link would carry */
    /* Sets the claims that it would make on these devices, or fails if it does not fit them. */
    td_status (*place)(td_reservation *reservation, const td_device *devices, size_t count);
    /* Called now and then during a wait, which a failure ends. */
    td_status (*waiting)(td_reservation *reservation);

    struct {
        const td_backend *backend;
        uint64_t bytes;
        const void *holder; /* the device's, which `place` need not set */
        const void *turn;   /* first claims with the same one wait for each other, unless NULL */
    } claims[TD_MAX_DEVICES];
    size_t claim_count;

    td_reservations *among;
    td_reservation *next;
};

/* Waits its turn for the memory. The devices' free bytes include what the reservations hold. End it
 * even after a failure. */
TD_RESULT td_reservation_begin(td_reservation *reservation, td_reservations *among,
                               const td_device *devices, size_t count);
void td_reservation_end(td_reservation *reservation);

/* Reserves a device for a zeroed reservation if it has no other, to help with one's own work. */
bool td_reservation_borrow(td_reservation *reservation, td_reservations *among,
                           const td_backend *backend, uint64_t len_bytes);
/* Whether another has come for the borrowed device, which should then be given back. */
bool td_reservation_is_contested(const td_reservation *reservation);

#endif
