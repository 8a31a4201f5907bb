#include "engine/cluster/remote.h"

#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "he/cheetah/compact.h"

/* Keys or weights, which the worker knows by the id of the call that brought them. */
typedef struct {
    td_resident base;
    td_rank *rank;
    uint64_t id;
    td_conv conv;
} held;

static td_parcel parcel_for(const td_backend *b, td_call_kind kind, const void *body,
                            size_t body_bytes, const void *bulk, size_t bulk_bytes) {
    return (td_parcel){{.kind = kind,
                        .device = ((const td_remote_backend *)b)->device,
                        .body_bytes = body_bytes,
                        .bulk_bytes = bulk_bytes},
                       .body = (void *)body,
                       .bulk = (void *)bulk};
}

static td_rank *rank_of(const td_backend *b) {
    return ((const td_remote_backend *)b)->rank;
}

/* ---- What it holds ---- */

static void forget(td_resident *resident) {
    held *h = (held *)resident;
    const td_parcel parcel = {{.kind = TD_CALL_FORGET, .body_bytes = sizeof h->id}, .body = &h->id};
    uint64_t id;
    td_status ignored = h->id ? td_rank_tell(h->rank, &parcel, &id) : TD_OK;
    (void)ignored;
    free(h);
}

static td_status held_new(td_backend *b, td_resident **made) {
    held *h;
    TD_ALLOC(h, 1);
    *h = (held){{forget}, .rank = rank_of(b)};
    *made = &h->base;
    return TD_OK;
}

/* A session does not wait for its keys to cross a link that it may never use. */
static td_status keys_import(td_backend *b, const td_he_params *params, const td_seed *uniform,
                             const uint64_t *wire, td_he_keys **keys) {
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_TRY(held_new(b, &made));
    const td_keys_call body = {params->c.set, *uniform};
    const td_parcel parcel =
        parcel_for(b, TD_CALL_KEYS, &body, sizeof body, wire, td_he_keys_bytes(&params->c));
    TD_TRY(td_rank_tell(rank_of(b), &parcel, &((held *)made)->id));
    *keys = TD_TAKE(made);
    return TD_OK;
}

static td_status weights_new(td_backend *b, const td_conv *conv, const int32_t *values,
                             td_he_weights **weights) {
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_TRY(held_new(b, &made));
    td_rank_call call = {
        .parcel = parcel_for(b, TD_CALL_WEIGHTS, conv, sizeof *conv, values,
                             conv->out_channels * td_conv_fan_in(conv) * sizeof *values)};
    td_status status = td_rank_ask(rank_of(b), &call);
    ((held *)made)->id = call.parcel.head.id;
    ((held *)made)->conv = *conv;
    TD_TRY(status);
    *weights = TD_TAKE(made);
    return TD_OK;
}

/* ---- Work ---- */

static td_status ask_on_a_line(td_backend *b, td_parcel parcel, size_t count, uint64_t **words) {
    TD_ALLOC_SECRET(*words, count);
    td_rank_call call = {parcel, .bulk = *words, .bulk_bytes = count * sizeof **words};
    TD_TRY(td_rank_take_line(rank_of(b), &call.parcel.head.line));
    td_status status = td_rank_ask(rank_of(b), &call);
    td_rank_give_line(rank_of(b), call.parcel.head.line);
    return status;
}

static td_status apply(td_backend *b, const td_he_keys *keys, const td_he_weights *weights,
                       const td_piece *piece, const td_seed *seed, const uint64_t *request,
                       uint64_t *reply, td_he_share share) {
    const size_t reply_words = td_piece_reply(piece).words, count = td_piece_output_count(piece);
    td_apply_call body = {((const held *)keys)->id, ((const held *)weights)->id, *piece, *seed,
                          share.fractions != NULL};
    td_rank_await_told(rank_of(b), body.keys);
    TD_AUTO(td_secret_drop) uint64_t *words = NULL;
    td_status status = ask_on_a_line(b,
                                     parcel_for(b, TD_CALL_APPLY, &body, sizeof body, request,
                                                td_piece_request(piece).words * sizeof *request),
                                     reply_words + (count << body.has_fractions), &words);
    td_seed_wipe(&body.seed);
    TD_TRY(status);
    memcpy(reply, words, reply_words * sizeof *reply);
    td_compact_scatter(piece, words + reply_words, 0, count, share);
    return TD_OK;
}

static td_status product(td_backend *b, const td_he_weights *weights, uint32_t ring_bits,
                         uint32_t shift, uint32_t batch, const uint64_t *x, uint64_t *y) {
    const held *layer = (const held *)weights;
    const td_product_call body = {layer->id, ring_bits, shift, batch};
    const size_t count = batch * td_conv_out_count(&layer->conv);
    TD_AUTO(td_secret_drop) uint64_t *terms = NULL;
    TD_TRY(ask_on_a_line(b,
                         parcel_for(b, TD_CALL_PRODUCT, &body, sizeof body, x,
                                    batch * td_conv_in_count(&layer->conv) * sizeof *x),
                         count, &terms));
    for (size_t i = 0; i < count; i++)
        y[i] += terms[i];
    return TD_OK;
}

static uint64_t peak_device_bytes(td_backend *b) {
    (void)b;
    return 0;
}

static void destroy(td_backend *b) {
    free(b);
}

td_status td_remote_device_new(td_rank *rank, uint32_t index, td_device *device) {
    const td_rank_offer *offer = &rank->offer;
    td_remote_backend *b;
    TD_ALLOC(b, 1);
    *b = (td_remote_backend){{.kind = offer->devices[index].is_card ? "cuda" : "cpu",
                              .keys_import = keys_import,
                              .weights_new = weights_new,
                              .apply = apply,
                              .product = product,
                              .bfv = &td_remote_bfv_ops,
                              .peak_device_bytes = peak_device_bytes,
                              .destroy = destroy},
                             rank,
                             index};
    snprintf(b->base.name, sizeof b->base.name, "%.127s of rank %u", offer->devices[index].name,
             rank->number);
    *device = (td_device){&b->base, offer->devices[index].speed, offer->devices[index].free_bytes,
                          .link = {rank->call_seconds, rank->byte_seconds}};
    return TD_OK;
}
