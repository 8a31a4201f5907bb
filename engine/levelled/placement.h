/* Shares devices among evaluations. Each plaintext modulus of each run takes a seat on the device
 * that will finish it first, and nothing passes between seats. A device holds as many seats at once
 * as fit its memory, so that one receives while another computes. A program that fits no device is
 * cut between stages and spread over several. Any thread may call these. */
#ifndef TD_ENGINE_LEVELLED_PLACEMENT_H
#define TD_ENGINE_LEVELLED_PLACEMENT_H

#include "engine/levelled/network.h"

typedef struct td_seats td_seats;

TD_RESULT td_seats_new(td_seats **seats);
void td_seats_free(td_seats *seats);
TD_DEFINE_DROP(td_seats)

/* On the one device with the largest tiles that fit its free bytes, or on several, in this order,
 * with the smallest. Fails with TD_ELIMIT, stating the need. */
TD_RESULT td_network_place(const td_network *network, const td_device *devices, size_t count,
                           td_placement *placement);

/* On a CPU, in the smallest tiles. */
uint64_t td_network_least_bytes(const td_network *network);

typedef struct td_seat {
    td_placement placement;
    td_seats *seats;
    double work;
    struct td_seat *next;
} td_seat;

/* Waits its turn for the memory, or fails with TD_ECANCELLED on the run's `stop`. The devices' free
 * bytes include what the seats hold. Start with a zeroed seat, and leave it even on failure. */
TD_RESULT td_seat_take(td_seat *seat, td_seats *seats, const td_network_run *run,
                       const td_device *devices, size_t count);
void td_seat_leave(td_seat *seat);

#endif
