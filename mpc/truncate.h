/* Truncation, ReLU and the range guard in one step, on additive shares; with a
 * shift of 0 it is a comparison and a selection. Semi-honest; both pass the same circuit and count.
 * In:     shares of x.
 * Out:    shares of y = floor(x / 2^shift + 1/2), or of max(y, 0) with `relu`. With `fast`, y is
 *         x / 2^shift rounded up with the probability of its fraction, given a uniform share.
 *         With `step`, y is 1 for x >= 0 and else 0. With a guard, guard_bits planes of flags for
 *         each block; the parties' flags of a value are equal just if it is in range.
 * Learns: choices and tables under the pads of OTs that are used once, so uniform bits.
 * Cost:   circuit->flights exchanges. A ReLU from 46 bits to 46, with a shift of 16 and a magnitude
 *         of 22, takes 56 OTs and 44 bytes a value in 16 flights as a ripple; 70 OTs and 48 bytes
 *         in 8 flights as a tree. Counts are rounded up to a multiple of 1024. */
#ifndef TD_MPC_TRUNCATE_H
#define TD_MPC_TRUNCATE_H

#include "mpc/circuit.h"
#include "mpc/party.h"

/* Spends and wipes `material`, which td_circuit_supplies describes. `out` may be `in`. *flags lies
 * in the party's scratch memory, and is good until that is next used. */
typedef td_status td_truncate_fn(td_party *me, const td_circuit *circuit, td_plane *material,
                                 const uint64_t *in, uint64_t *out, size_t count,
                                 const td_plane **flags);
__attribute__((warn_unused_result)) td_truncate_fn td_truncate;
TD_DECLARE_VARIANTS(td_truncate_fn, td_truncate);

/* Shares of max(a, b) = b + relu(a - b), with a circuit for ReLU of their difference. */
TD_RESULT td_maximum(td_party *me, const td_circuit *circuit, td_plane *material, const uint64_t *a,
                     const uint64_t *b, uint64_t *out, size_t count);

#endif
