/* Products of a few additive shares mod 2^ring_bits, where a block of triples would be mostly
 * waste. Each cross term is Gilboa's: one party's bits choose among the other's word, moved up by
 * their places (mpc/bit_product.h). Exact; semi-honest; both pass the same ring and count. In:
 * shares of x and y. Out: shares of x y, in place of x. Learns: words under the pads, and bits
 * under the choices, of OTs that are used once. Cost:   1 flight; for a product ring_bits OTs and
 * ring_bits (ring_bits + 1) bits each way. */
#ifndef TD_MPC_FEW_PRODUCTS_H
#define TD_MPC_FEW_PRODUCTS_H

#include "mpc/material.h"
#include "mpc/party.h"

TD_SHARED td_supply td_few_products_supply(uint32_t ring_bits, size_t count) {
    return (td_supply){1, ring_bits, td_ceil_div(count * ring_bits, TD_BLOCK_VALUES)};
}

/* Spends and wipes `material`. */
TD_RESULT td_few_products(td_party *me, uint32_t ring_bits, td_plane *material, uint64_t *x,
                          const uint64_t *y, size_t count);

#endif
