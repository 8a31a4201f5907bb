/* Products of additive shares mod 2^ring_bits, by Beaver's triples, whose cross terms come from OTs
 * as in Gilboa's multiplication (1999). Exact; semi-honest; both pass the same ring and count. */
#ifndef TD_MPC_MULTIPLY_H
#define TD_MPC_MULTIPLY_H

#include "mpc/material.h"
#include "mpc/party.h"

/* One party's shares of a block of triples with c = a b. */
typedef struct {
    td_square a, b, c;
} td_triples;

TD_SHARED size_t td_triples_blocks(size_t count) {
    return td_ceil_div(count, TD_BLOCK_VALUES);
}

/* A party's a is its OTs' random choices. As the sender of the OT for bit i of the other's a, it
 * says p0 - p1 + b in ring_bits - i bits.
 * Learns: b under the pad that was not chosen, so uniform bits.
 * Cost:   2 ring_bits OTs and ring_bits (ring_bits + 1) bits a triple; a flight for 64 blocks. */
TD_RESULT td_triples_make(td_party *me, td_ot_pair *ots, uint32_t ring_bits, td_triples *triples,
                          size_t blocks);

/* Both directions' bytes for a block, beside Ferret's own. */
TD_SHARED size_t td_triples_block_bytes(uint32_t ring_bits) {
    return (size_t)ring_bits * (ring_bits + 1) * TD_BLOCK_VALUES / 8;
}

/* In:     shares of x and y. Out: shares of x y. Spends and wipes the triples.
 * Learns: x - a and y - b, which are uniform.
 * Cost:   1 flight; 2 packed values each way. */
TD_RESULT td_multiply(td_party *me, uint32_t ring_bits, td_triples *triples, const uint64_t *x,
                      const uint64_t *y, uint64_t *out, size_t count);

#endif
