#include "engine/devices/slices.h"

#include <string.h>

#include "base/random.h"

typedef struct {
    td_resident base;
    td_conv conv;
    uint32_t rows, count;
    td_he_weights *of[];
} slices;

/* Up to half of the room, so that they pack well. */
uint32_t td_slice_rows(const td_conv *conv, uint64_t room_bytes) {
    const uint64_t row_bytes = td_conv_fan_in(conv) * sizeof(int32_t);
    if (conv->out_channels * row_bytes <= room_bytes || conv->groups > 1 || row_bytes > room_bytes)
        return 0;
    uint32_t rows = 1;
    while (4 * (uint64_t)rows * row_bytes <= room_bytes)
        rows *= 2;
    return rows;
}

bool td_slices_suit(uint32_t rows, const td_piece *piece) {
    return rows % (piece->t.fold << piece->t.log_pack) == 0;
}

static td_conv conv_of(const slices *s, uint32_t index) {
    td_conv conv = s->conv;
    conv.out_channels = TD_MIN(s->rows, conv.out_channels - index * s->rows);
    return conv;
}

static void destroy(td_resident *resident) {
    slices *s = (slices *)resident;
    for (uint32_t i = 0; i < s->count; i++)
        td_resident_free(s->of[i]);
    free(s);
}

bool td_slices_are(const td_he_weights *weights) {
    return weights->destroy == destroy;
}

td_status td_slices_new(td_backend *pool, const td_conv *conv, const int32_t *values, uint32_t rows,
                        td_he_weights **weights) {
    const uint32_t count = (uint32_t)td_ceil_div(conv->out_channels, rows);
    slices *s = calloc(1, sizeof *s + count * sizeof(td_he_weights *));
    TD_REQUIRE(s, TD_ENOMEM, "out of memory");
    *s = (slices){{destroy}, *conv, rows, count};
    TD_AUTO(td_resident_drop) td_resident *made = &s->base;
    for (uint32_t i = 0; i < count; i++) {
        td_conv own = conv_of(s, i);
        TD_TRY(pool->weights_new(pool, &own, values + (size_t)i * rows * td_conv_fan_in(conv),
                                 &s->of[i]));
    }
    *weights = TD_TAKE(made);
    return TD_OK;
}

/* The same request, for only these channels. */
static td_piece piece_of(const td_piece *whole, uint32_t channels) {
    td_piece p = *whole;
    p.t.layer.out_channels = channels;
    p.tile_leaves = p.t.group_outputs = p.t.conv.out_channels = channels / p.t.fold;
    p.tile_results = (uint32_t)td_ceil_div(p.tile_leaves, 1u << p.t.log_pack);
    return p;
}

/* Both arrays of a reply lie [tile][result]. */
static void merge_reply(const td_piece *whole, const td_piece *part, size_t first_result,
                        const uint64_t *from, uint64_t *reply) {
    const size_t n = (size_t)1 << whole->t.log_n;
    for (int low = 0; low < 2; low++) {
        const size_t each = n * (low ? whole->t.reply_bits : whole->t.ring_bits) / 64;
        for (size_t tile = 0; tile < whole->tiles; tile++)
            memcpy(reply + (low ? td_piece_reply(whole).low : 0) +
                       (tile * whole->tile_results + first_result) * each,
                   from + (low ? td_piece_reply(part).low : 0) + tile * part->tile_results * each,
                   part->tile_results * each * sizeof *reply);
    }
}

td_status td_slices_apply(td_backend *pool, const td_compact_call *call, uint64_t *reply,
                          td_he_share share) {
    const slices *s = (const slices *)call->weights;
    const td_piece *whole = call->piece;
    TD_REQUIRE(td_slices_suit(s->rows, whole), TD_ELIMIT,
               "a layer is larger than any card, and for this batch a single result is too; with "
               "\"device\": \"auto\" the CPU would take it");
    const td_piece largest = piece_of(whole, s->rows);
    const size_t reply_words = td_piece_reply(&largest).words;
    TD_AUTO(td_scratch_clear) td_scratch room = {0};
    TD_AUTO(td_secret_drop) uint64_t *words = NULL;
    TD_ALLOC_SECRET(words, reply_words + 2 * td_piece_output_count(&largest));
    for (uint32_t i = 0; i < s->count; i++) {
        TD_AUTO(td_seed_wipe) td_seed seed = td_seed_derive(call->seed, i);
        const td_piece part = piece_of(whole, conv_of(s, i).out_channels);
        const td_compact_call own = {call->keys, s->of[i],      &part,
                                     &seed,      call->request, call->has_fractions};
        TD_TRY(td_compact_apply(pool, &own, &room, words, words + reply_words));
        merge_reply(whole, &part, (size_t)i * largest.tile_results, words, reply);
        td_compact_scatter(whole, words + reply_words, i * td_piece_output_count(&largest),
                           td_piece_output_count(&part), share);
    }
    return TD_OK;
}

td_status td_slices_product(td_backend *pool, const td_he_weights *weights, uint32_t ring_bits,
                            uint32_t shift, uint32_t batch, const uint64_t *x, uint64_t *y) {
    const slices *s = (const slices *)weights;
    const td_conv first = conv_of(s, 0);
    const size_t pitch = td_conv_out_count(&s->conv), most = td_conv_out_count(&first);
    TD_AUTO(td_secret_drop) uint64_t *terms = NULL;
    TD_ALLOC_SECRET(terms, batch * most);
    for (uint32_t i = 0; i < s->count; i++) {
        const size_t count = TD_MIN(most, pitch - i * most);
        memset(terms, 0, batch * count * sizeof *terms);
        TD_TRY(pool->product(pool, s->of[i], ring_bits, shift, batch, x, terms));
        for (size_t sample = 0; sample < batch; sample++)
            for (size_t k = 0; k < count; k++)
                y[sample * pitch + i * most + k] += terms[sample * count + k];
    }
    return TD_OK;
}
