#include "mpc/multiply.h"

#include <string.h>

#include "base/bits.h"
#include "base/random.h"

enum { FLIGHT_BLOCKS = 64, WORDS_A_BIT = TD_BLOCK_VALUES / 64 };

typedef struct {
    td_square first, second, said;
} squares;

/* Leaves c = -(the sum of p0 2^i). Returns the end of what it wrote to `wire`. */
static uint64_t *send_block(td_ferret *ferret, td_quad **message, uint32_t ring_bits, squares *s,
                            td_triples *t, uint64_t *wire) {
    memset(&t->c, 0, sizeof t->c);
    for (uint32_t bit = 0; bit < ring_bits; bit++) {
        td_ferret_take(ferret, message, s->first.values, s->second.values);
        for (int i = 0; i < 64; i++) {
            s->said.rows[i] = s->first.rows[i] - s->second.rows[i] + t->b.rows[i];
            t->c.rows[i] -= s->first.rows[i] << bit;
        }
        td_pack64(wire, s->said.values, TD_BLOCK_VALUES, ring_bits - bit);
        wire += (size_t)WORDS_A_BIT * (ring_bits - bit);
    }
    return wire;
}

/* For the choice r, p_r + r (p0 - p1 + b) is p0 + r b. */
static const uint64_t *receive_block(td_ferret *ferret, td_quad **message, uint32_t ring_bits,
                                     squares *s, td_triples *t, const uint64_t *wire) {
    memset(&t->a, 0, sizeof t->a);
    for (uint32_t bit = 0; bit < ring_bits; bit++) {
        td_ferret_take(ferret, message, s->first.values, s->second.values);
        td_unpack64(s->said.values, wire, TD_BLOCK_VALUES, ring_bits - bit);
        wire += (size_t)WORDS_A_BIT * (ring_bits - bit);
        for (int i = 0; i < 64; i++) {
            t->a.rows[i] |= s->second.rows[i] << bit;
            t->c.rows[i] += (s->first.rows[i] + (s->said.rows[i] & -s->second.rows[i])) << bit;
        }
    }
    for (size_t i = 0; i < TD_BLOCK_VALUES; i++)
        t->c.values[i] += t->a.values[i] * t->b.values[i];
    return wire;
}

static td_status make_flight(td_party *me, td_ot_pair *ots, uint32_t ring_bits, squares *s,
                             td_triples *triples, size_t blocks) {
    size_t quads = td_ferret_message_quads(ots->sender, blocks * ring_bits);
    size_t len_bytes = quads * sizeof(td_quad) + blocks * td_triples_block_bytes(ring_bits) / 2;
    TD_TRY(td_scratch_reserve(&me->scratch, 2 * len_bytes));
    td_quad *out = (td_quad *)me->scratch.bytes, *in = (td_quad *)(me->scratch.bytes + len_bytes);
    TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
    TD_TRY(td_random_bytes(&seed, sizeof seed));

    td_quad *message = out;
    uint64_t *said = (uint64_t *)(out + quads);
    for (size_t i = 0; i < blocks; i++) {
        td_random_stream(&seed, i, 0, &triples[i].b, sizeof triples[i].b);
        said = send_block(ots->sender, &message, ring_bits, s, &triples[i], said);
    }
    TD_TRY(td_channel_exchange(me->channel, out, len_bytes, in, len_bytes));
    const uint64_t *heard = (const uint64_t *)(in + quads);
    for (size_t i = 0; i < blocks; i++)
        heard = receive_block(ots->receiver, &in, ring_bits, s, &triples[i], heard);
    return TD_OK;
}

td_status td_triples_make(td_party *me, td_ot_pair *ots, uint32_t ring_bits, td_triples *triples,
                          size_t blocks) {
    squares s;
    td_status status = TD_OK;
    for (size_t at = 0; at < blocks && !status.code; at += FLIGHT_BLOCKS)
        status = make_flight(me, ots, ring_bits, &s, triples + at,
                             TD_MIN(blocks - at, (size_t)FLIGHT_BLOCKS));
    td_wipe(&s, sizeof s);
    return status;
}

/* With d = x - a and e = y - b in the open, x y = d e + d b + e a + c. */
td_status td_multiply(td_party *me, uint32_t ring_bits, td_triples *triples, const uint64_t *x,
                      const uint64_t *y, uint64_t *out, size_t count) {
    size_t words = td_packed_bytes(count, ring_bits) / 8;
    TD_TRY(td_scratch_reserve(&me->scratch, 4 * words * sizeof *x));
    uint64_t *sent = (uint64_t *)me->scratch.bytes, *heard = sent + 2 * words;
    uint64_t d[TD_BLOCK_VALUES], e[TD_BLOCK_VALUES];
    for (size_t at = 0; at < count; at += TD_BLOCK_VALUES) {
        const td_triples *t = &triples[at / TD_BLOCK_VALUES];
        size_t run = TD_MIN(count - at, (size_t)TD_BLOCK_VALUES), word = at * ring_bits / 64;
        for (size_t i = 0; i < run; i++) {
            d[i] = x[at + i] - t->a.values[i];
            e[i] = y[at + i] - t->b.values[i];
        }
        td_pack64(sent + word, d, run, ring_bits);
        td_pack64(sent + words + word, e, run, ring_bits);
    }
    td_wipe(d, sizeof d); /* their bits above the ring are not masked */
    td_wipe(e, sizeof e);
    TD_TRY(td_channel_exchange(me->channel, sent, 16 * words, heard, 16 * words));

    uint64_t own = me->role == TD_MODEL_OWNER;
    for (size_t at = 0; at < count; at += TD_BLOCK_VALUES) {
        td_triples *t = &triples[at / TD_BLOCK_VALUES];
        size_t run = TD_MIN(count - at, (size_t)TD_BLOCK_VALUES), word = at * ring_bits / 64;
        td_unpack64(d, heard + word, run, ring_bits);
        td_unpack64(e, heard + words + word, run, ring_bits);
        for (size_t i = 0; i < run; i++) {
            uint64_t a = t->a.values[i], b = t->b.values[i];
            uint64_t open_d = d[i] + x[at + i] - a, open_e = e[i] + y[at + i] - b;
            out[at + i] = open_d * (own * open_e + b) + open_e * a + t->c.values[i];
        }
        td_wipe(t, sizeof *t);
    }
    return TD_OK;
}
