/* Silent random OT in one direction: Ferret (Yang, Weng, Lan, Zhang, Wang 2020) with regular noise
 * from Half-Trees (Guo et al., ePrint 2022/1431). Semi-honest.
 *
 * A round turns 2^log_k + trees * depth correlated OTs into trees * 2^depth, and its first outputs
 * feed the next. Trees are expanded one at a time as OTs are taken, so nothing large is stored. The
 * receiver's noise position is its base OTs' random choices, so it sends nothing.
 * Learns: the receiver sees each level's sum under a base OT's key.
 * Cost:   depth - 1 blocks a tree, from the sender. */
#ifndef TD_MPC_OT_FERRET_H
#define TD_MPC_OT_FERRET_H

#include "base/channel.h"
#include "base/memory.h"
#include "mpc/ot/kernels.h"

typedef struct {
    uint32_t trees, log_k, depth;
} td_lpn_set;

/* emp-ot's regular-noise sets for 128 bits. The second sends half as much and needs twice the
 * cache. */
#define TD_LPN_SETS 2
extern const td_lpn_set td_lpn_sets[TD_LPN_SETS];

/* What the sender writes, on average. */
double td_ferret_bytes_an_ot(unsigned lpn_set);

typedef struct td_ferret td_ferret;

/* Both directions, for one thread. */
typedef struct {
    td_ferret *sender, *receiver;
} td_ot_pair;

/* From base OTs, with a fresh delta. */
TD_RESULT td_ot_pair_init(td_ot_pair *pair, td_channel *channel, unsigned lpn_set);
/* Seeds pairs for other threads from disjoint parts of this one's output. They share its delta, and
 * each direction of each has public AES keys of its own, so no two hash with the same tweak and
 * key. */
TD_RESULT td_ot_pair_fork(td_ot_pair *parent, td_channel *channel, td_ot_pair *children,
                          size_t count);
void td_ot_pair_clear(td_ot_pair *pair);

/* Quads that the sender writes, and the receiver needs, for the next `runs` calls below. */
size_t td_ferret_message_quads(const td_ferret *ferret, size_t runs);

/* TD_OT_RUN random OTs with 64-bit pads. The sender gets both pads. The receiver gets the pad that
 * it chose, and its choice as 0 or 1. Moves *message past what it wrote or read. */
void td_ferret_take(td_ferret *ferret, td_quad **message, uint64_t *first, uint64_t *second);

#endif
