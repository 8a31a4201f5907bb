/* Idle devices take a part of each tile of squares, which are most of an evaluation's work, if
 * their links carry a ciphertext much faster than its own device squares one. So a run also gains
 * from more devices than it has plaintext moduli, or from a number that does not divide those. */
#ifndef TD_ENGINE_LEVELLED_HELPERS_H
#define TD_ENGINE_LEVELLED_HELPERS_H

#include "engine/levelled/network.h"

typedef struct td_helper td_helper;

/* Set the first five fields, and zero the rest. */
typedef struct {
    const td_network *network;
    const td_crowd *crowd;
    const uint64_t *keys; /* their wire */
    uint32_t plain;
    td_evaluation *report;
    td_helper *hired[TD_MAX_DEVICES]; /* by the crowd's device */
    bool failed[TD_MAX_DEVICES];      /* to start, and so are not asked again */
} td_helpers;

void td_helpers_clear(td_helpers *all);
bool td_helpers_are_hired(const td_helpers *all);

/* Gives back the devices that another evaluation has come for. */
void td_helpers_give_way(td_helpers *all);

/* A stage of squares or relinearisations, on arrays of the back end `owner` with its `keys`. */
TD_RESULT td_helpers_run(td_helpers *all, const td_stage *stage, const td_backend *owner,
                         const td_bfv_keys *keys, td_bfv_cts out, td_bfv_cts in);

#endif
