/* Silent random OT in one direction: Ferret (Yang, Weng, Lan, Zhang, Wang 2020) with regular noise
 * from Half-Trees (Guo et al., ePrint 2022/1431). Semi-honest.
 *
 * A round turns 2^log_k + trees * depth correlated OTs into trees * 2^depth, and its first outputs
 * feed the next. Trees are expanded one at a time as OTs are taken, so nothing large is stored. The
 * receiver's noise position is its base OTs' random choices, so it sends nothing.
 * Learns: the receiver sees each level's sum under a base OT's key.
 * Cost:   depth - 1 blocks a tree, from the sender.
 *
 * Why the AES keys change. The receiver knows x and, from a level's sum or a spent pad, H(x ^
 * delta). One AES call tests a guess of some x ^ delta against every such value under that key, so
 * q values under one key cut the search for delta's 127 secret bits to 2^127 / q. Hence each tree
 * has a key of its own (q = 4 * (depth - 1): 2^121.8 or more), and so has each run of pads (q =
 * TD_OT_RUN: 2^118), however long the session lasts. */
#ifndef TD_MPC_OT_FERRET_H
#define TD_MPC_OT_FERRET_H

#include "base/channel.h"
#include "base/memory.h"
#include "mpc/ot/kernels.h"

typedef struct {
    uint32_t trees, log_k, depth;
} td_lpn_set;

/* emp-ot's sets ferret_b9 and ferret_b10, against which the best known attacks cost 2^144.2 and
 * 2^141.3 (its docs/lpn-security.md at 0cfe228). All three numbers matter: more trees are weaker,
 * since they give an attacker more equations. The second sends about half as much and needs twice
 * the cache. */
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
