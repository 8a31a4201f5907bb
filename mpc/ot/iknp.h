/* Correlated OTs in both directions from base OTs (Ishai, Kilian, Nissim, Petrank 2003).
 * Semi-honest; both parties pass the same count, a multiple of 64.
 * Out:    a fresh delta and `sent` as the sender; `received`, with random choices, as the receiver.
 * Learns: the peer's choices under 128 pads that it cannot compute.
 * Cost:   the base OTs, then 1 flight of 16 bytes an OT each way. */
#ifndef TD_MPC_OT_IKNP_H
#define TD_MPC_OT_IKNP_H

#include "base/channel.h"
#include "mpc/ot/block.h"

TD_RESULT td_iknp_run(td_channel *channel, size_t count, td_block *delta, td_block *sent,
                      td_block *received);

#endif
