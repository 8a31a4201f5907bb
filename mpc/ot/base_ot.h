/* 128 random OTs in each direction (Chou and Orlandi 2015, on P-256 with SHA-256). Semi-honest.
 * In:     each party's 128 choice bits.
 * Out:    pairs[i][0..1] as the sender; chosen[i], the peer's pairs[i][choice i], as the receiver.
 * Learns: uniform points.
 * Cost:   2 flights, 129 points each way. */
#ifndef TD_MPC_OT_BASE_OT_H
#define TD_MPC_OT_BASE_OT_H

#include "base/chacha.h"
#include "base/channel.h"
#include "mpc/ot/block.h"

#define TD_BASE_OTS 128

typedef struct {
    td_seed pairs[TD_BASE_OTS][2], chosen[TD_BASE_OTS];
} td_base_ots;

TD_RESULT td_base_ots_run(td_channel *channel, td_block choices, td_base_ots *ots);

#endif
