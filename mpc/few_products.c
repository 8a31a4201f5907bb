#include "mpc/few_products.h"

#include <string.h>

#include "mpc/bit_product.h"

/* Place i of all blocks serves bit i % ring_bits of product i / ring_bits. */
typedef struct {
    td_square square, bits;
    td_plane words[]; /* [block][ring_bits], and then both messages */
} workspace;

static void load(workspace *w, size_t block, uint32_t ring_bits, const uint64_t *x,
                 const uint64_t *y, size_t count) {
    for (size_t i = 0, at = block * TD_BLOCK_VALUES; i < TD_BLOCK_VALUES; i++, at++) {
        bool used = at < count * ring_bits;
        w->square.values[i] = used ? y[at / ring_bits] << at % ring_bits : 0;
        w->bits.values[i] = used ? x[at / ring_bits] >> at % ring_bits & 1 : 0;
    }
    td_square_transpose(&w->square, ring_bits);
    td_square_transpose(&w->bits, 1);
    memcpy(w->words + block * ring_bits, w->square.rows, ring_bits * sizeof(td_plane));
}

static void add_shares(workspace *w, size_t block, uint32_t ring_bits, uint64_t *out,
                       size_t count) {
    td_adder sum = {TD_NO_BITS};
    for (uint32_t i = 0; i < 64; i++)
        w->square.rows[i] =
            i < ring_bits ? td_adder_add(&sum, w->square.rows[i], w->bits.rows[i]) : TD_NO_BITS;
    td_square_transpose(&w->square, 64);
    size_t first = block * TD_BLOCK_VALUES;
    for (size_t at = first; at < TD_MIN(first + TD_BLOCK_VALUES, count * ring_bits); at++)
        out[at / ring_bits] += w->square.values[at - first];
}

td_status td_few_products(td_party *me, uint32_t ring_bits, td_plane *material, uint64_t *x,
                          const uint64_t *y, size_t count) {
    const td_supply supply = td_few_products_supply(ring_bits, count);
    const size_t said = supply.blocks * (ring_bits + 1);
    const size_t len_bytes = sizeof(workspace) + 3 * said * sizeof(td_plane);
    TD_TRY(td_scratch_reserve(&me->scratch, len_bytes));
    workspace *w = (workspace *)me->scratch.bytes;
    const td_bit_product first = {ring_bits, material,
                                  material + supply.blocks * td_sender_planes(&supply),
                                  w->words + said, w->words + 2 * said};
    td_bit_product at = first;
    for (size_t block = 0; block < supply.blocks; block++, td_product_next(&at)) {
        load(w, block, ring_bits, x, y, count);
        td_product_speak(&at, &(td_word){w->words + block * ring_bits, ring_bits, TD_NO_BITS},
                         w->bits.rows[0]);
    }
    TD_TRY(td_channel_exchange(me->channel, first.out, said * sizeof(td_plane), first.in,
                               said * sizeof(td_plane)));
    for (size_t i = 0; i < count; i++)
        x[i] *= y[i];
    at = first;
    for (size_t block = 0; block < supply.blocks; block++, td_product_next(&at)) {
        td_sender_share(&at, &(td_word){w->words + block * ring_bits, ring_bits, TD_NO_BITS},
                        w->square.rows);
        td_chooser_share(&at, w->bits.rows);
        add_shares(w, block, ring_bits, x, count);
    }
    td_wipe(w, len_bytes);
    td_wipe(material, td_supply_planes(&supply) * sizeof *material);
    return TD_OK;
}
