/* Where one plaintext modulus of one run is evaluated. Nothing passes between moduli. A program
 * that fits no device is cut between stages and spread over several. If even one stage's operands
 * and keys fit none, it is split by limb. */
#ifndef TD_ENGINE_LEVELLED_PLACEMENT_H
#define TD_ENGINE_LEVELLED_PLACEMENT_H

#include "engine/devices/reservations.h"
#include "engine/levelled/network.h"

/* On the one device with the largest tiles that fit its free bytes, or on several, in this order,
 * with the smallest. Fails with TD_ELIMIT, stating the need. */
TD_RESULT td_network_place(const td_network *network, const td_device *devices, size_t count,
                           td_placement *placement);

/* On a CPU, in the smallest tiles. */
uint64_t td_network_least_bytes(const td_network *network);

typedef struct {
    td_placement placement;
    td_reservation reservation;
    const td_network_run *run;
} td_held_placement;

/* As td_reservation_begin; it fails with TD_ECANCELLED on the run's `stop`. The devices must
 * outlive it. Start with a zeroed one, and release it even after a failure. */
TD_RESULT td_placement_hold(td_held_placement *held, td_reservations *among,
                            const td_network_run *run, const td_device *devices, size_t count);
void td_placement_release(td_held_placement *held);

/* For a held one, on a thread without a compute slot. Takes one, and returns true, if its first
 * device is this host's. A thread that only feeds other ranks takes one when it helps them. */
bool td_placement_take_slot(td_placement *placement, td_throttle *throttle);

#endif
