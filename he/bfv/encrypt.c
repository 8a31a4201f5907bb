/* Between the host and ciphertexts: encryption, decryption, plaintext operands and the wire. */
#include "he/bfv/engine.h"

typedef struct {
    const td_bfv *engine;
    const td_bfv_plain *plain;
    uint32_t limbs;
    uint64_t factor;
    const int64_t *in;
    uint64_t *out;
} slot_work;

static void encode_one(void *context, size_t index, void *scratch) {
    (void)scratch;
    const slot_work *w = context;
    size_t at = index * w->plain->n;
    td_bfv_encode(w->plain, w->in + at, w->factor, (int64_t *)w->engine->host.bytes + at);
}

static void decode_one(void *context, size_t index, void *scratch) {
    const slot_work *w = context;
    size_t n = w->plain->n;
    td_bfv_decode(w->engine->params, w->plain, w->limbs,
                  (const uint32_t *)w->engine->host.bytes + index * w->limbs * n, scratch,
                  w->out + index * n);
    td_wipe(scratch, n * sizeof *w->out);
}

/* Puts the slots' polynomials, times `factor` mod t, in `wide`. */
static td_status upload_slots(td_bfv *e, uint32_t plain, uint64_t factor, const int64_t *slots,
                              size_t count, td_bfv_span wide) {
    slot_work w = {e, &e->params->plains[plain], .factor = factor, .in = slots};
    TD_TRY(td_scratch_reserve(&e->host, 4 * count * wide.pitch));
    TD_TRY(td_workers_run(e->workers, &e->thread, 0, count, encode_one, &w));
    return td_bfv_upload(e, wide.words, e->host.bytes, count * wide.pitch);
}

/* b += round(Q m / t). */
static td_status add_message(td_bfv *e, td_bfv_batch batch, uint32_t plain, const int64_t *slots,
                             td_bfv_span wide, td_bfv_span b) {
    td_bfv_blend pass = {.out = b, .in = wide, .add = b, .wide = true};
    uint64_t factor = td_bfv_message_factors(e, plain, batch.limbs, pass.factors);
    TD_TRY(upload_slots(e, plain, factor, slots, batch.count, wide));
    return TD_BFV_PASS(e, blend, batch, &pass);
}

td_status td_bfv_encrypt(const td_bfv_secret *resident, uint32_t plain, uint32_t limbs,
                         size_t count, const int64_t *slots, const td_seed *seed, uint64_t *host) {
    const td_bfv_key *secret = (const td_bfv_key *)resident;
    td_bfv *e = secret->engine;
    TD_TRY(td_bfv_check((td_bfv_cts){e, NULL, count, 2, limbs}, 2));
    TD_TRY(td_bfv_check_plain(e, plain));
    size_t n = e->params->n, words = limbs * n;
    td_bfv_room room = td_bfv_room_for(e, 3 * words + 2 * n, count);
    td_bfv_span a = td_bfv_take(&room, words), b = td_bfv_take(&room, words);
    td_bfv_span wide = td_bfv_take(&room, 2 * n);
    td_bfv_span wire = td_bfv_take(&room, td_bfv_seeded_words(e, limbs));
    for (size_t at = 0; at < count; at += room.chunk) {
        td_bfv_batch batch = td_bfv_data(e, TD_MIN(count - at, room.chunk), 0, limbs);
        TD_TRY(td_bfv_seal(secret, batch, seed, at, wire, a, b));
        TD_TRY(add_message(e, batch, plain, slots + at * n, wide, b));
        TD_TRY(td_bfv_post(e, batch, wire, b, host, at));
    }
    return td_bfv_scrub(e, &room);
}

td_status td_bfv_add_plain(td_bfv_cts cts, uint32_t plain, const int64_t *slots) {
    td_bfv *e = cts.engine;
    TD_TRY(td_bfv_check(cts, 0));
    TD_TRY(td_bfv_check_plain(e, plain));
    size_t n = e->params->n;
    td_bfv_room room = td_bfv_room_for(e, 2 * n, cts.count);
    td_bfv_span wide = td_bfv_take(&room, 2 * n);
    for (size_t at = 0; at < cts.count; at += room.chunk) {
        td_bfv_cts some = td_bfv_slice(cts, at, TD_MIN(cts.count - at, room.chunk));
        TD_TRY(add_message(e, td_bfv_data(e, some.count, 0, cts.limbs), plain, slots + at * n, wide,
                           td_bfv_part(some, 0)));
    }
    return td_bfv_scrub(e, &room);
}

td_status td_bfv_multiply_plain(td_bfv_cts cts, uint32_t plain, const int64_t *slots) {
    td_bfv *e = cts.engine;
    TD_TRY(td_bfv_check(cts, 0));
    TD_TRY(td_bfv_check_plain(e, plain));
    size_t n = e->params->n, words = cts.limbs * n;
    size_t operand_words = cts.limbs * td_bfv_operand_words(&e->params->spec);
    td_bfv_room room = td_bfv_room_for(e, 2 * n + words + operand_words, cts.count);
    td_bfv_span wide = td_bfv_take(&room, 2 * n), x = td_bfv_take(&room, words);
    td_bfv_dot pass = {.out = x, .operands = td_bfv_take(&room, operand_words), .outputs = 1};
    for (size_t at = 0; at < cts.count; at += room.chunk) {
        td_bfv_cts some = td_bfv_slice(cts, at, TD_MIN(cts.count - at, room.chunk));
        td_bfv_batch batch = td_bfv_data(e, some.count, 0, cts.limbs);
        TD_TRY(upload_slots(e, plain, 1, slots + at * n, some.count, wide));
        TD_TRY(td_bfv_blend_by(e, batch, (td_bfv_blend){.out = x, .in = wide, .wide = true}, 1));
        TD_TRY(TD_BFV_PASS(e, transform, batch, pass.operands, x));
        for (uint32_t part = 0; part < cts.parts; part++) {
            pass.in = td_bfv_part(some, part);
            TD_TRY(TD_BFV_PASS(e, dot, batch, &pass));
            TD_TRY(e->queue->ops->copy(e->queue, pass.in, x, words, some.count));
        }
    }
    return td_bfv_scrub(e, &room);
}

/* Adds u (b, a) + (e0, e1) to the ciphertexts, or unless `keep` replaces them by that. */
static td_status encrypt_zero(td_bfv_cts cts, const td_bfv_key *keys, const td_seed *seed,
                              bool keep) {
    td_bfv *e = cts.engine;
    TD_TRY(td_bfv_check_keys(keys, e, 0, cts.limbs));
    size_t words = td_bfv_polynomials(cts).pitch;
    td_bfv_room room = td_bfv_room_for(e, 3 * words, cts.count);
    td_bfv_dot pass = td_bfv_public_key(keys);
    pass.in = td_bfv_take(&room, words);
    pass.out = td_bfv_take(&room, 2 * words);
    for (size_t at = 0; at < cts.count; at += room.chunk) {
        td_bfv_cts some = td_bfv_slice(cts, at, TD_MIN(cts.count - at, room.chunk));
        td_bfv_batch batch = td_bfv_data(e, some.count, 0, cts.limbs);
        td_bfv_sample u = {.out = pass.in, .use = TD_STREAM_TERNARY, .first = (uint32_t)at};
        TD_TRY(td_bfv_draw(e, batch, u, seed));
        TD_TRY(TD_BFV_PASS(e, dot, batch, &pass));
        batch.count *= 2;
        td_bfv_sample errors = {
            .out = {pass.out.words, words}, .use = TD_STREAM_ERROR, .first = 2 * (uint32_t)at};
        TD_TRY(td_bfv_draw(e, batch, errors, seed));
        td_bfv_blend sum = {.out = td_bfv_polynomials(some), .in = errors.out};
        sum.add = keep ? sum.out : sum.add;
        TD_TRY(td_bfv_blend_by(e, batch, sum, 1));
    }
    return td_bfv_scrub(e, &room);
}

td_status td_bfv_encrypt_public(td_bfv_cts out, const td_bfv_keys *keys, uint32_t plain,
                                const int64_t *slots, const td_seed *seed) {
    TD_TRY(td_bfv_check(out, 2));
    TD_TRY(td_bfv_check_plain(out.engine, plain));
    TD_TRY(encrypt_zero(out, (const td_bfv_key *)keys, seed, false));
    return td_bfv_add_plain(out, plain, slots);
}

td_status td_bfv_flood(td_bfv_cts cts, const td_bfv_keys *keys, uint32_t plain,
                       const td_seed *seed) {
    td_bfv *e = cts.engine;
    TD_TRY(td_bfv_check(cts, 2));
    TD_TRY(td_bfv_check_plain(e, plain));
    td_bfv_sample pass = {.out = td_bfv_part(cts, 0),
                          .use = TD_STREAM_FLOOD,
                          .flood_bits = td_bfv_flood_bits(&e->params->spec, cts.limbs)};
    TD_REQUIRE(pass.flood_bits, TD_EINVAL, "%u limbs leave no room for a flood", cts.limbs);
    TD_TRY(encrypt_zero(cts, (const td_bfv_key *)keys, seed, true));
    return td_bfv_draw(e, td_bfv_data(e, cts.count, 0, cts.limbs), pass, seed);
}

td_status td_bfv_phase(td_bfv_cts in, const td_bfv_key *secret, td_bfv_span phase,
                       td_bfv_span spare) {
    td_bfv_batch batch = td_bfv_data(in.engine, in.count, 0, in.limbs);
    td_bfv_span sum = td_bfv_part(in, in.parts - 1);
    for (uint32_t part = in.parts - 1; part--; sum = phase) {
        TD_TRY(td_bfv_times_secret(secret, batch, spare, sum, false));
        td_bfv_blend pass = {.out = phase, .in = spare, .add = td_bfv_part(in, part)};
        TD_TRY(td_bfv_blend_by(in.engine, batch, pass, 1));
    }
    return TD_OK;
}

td_status td_bfv_decrypt(td_bfv_cts in, const td_bfv_secret *resident, uint32_t plain,
                         uint64_t *slots) {
    const td_bfv_key *secret = (const td_bfv_key *)resident;
    td_bfv *e = in.engine;
    TD_TRY(td_bfv_check(in, 0));
    TD_TRY(td_bfv_check_plain(e, plain));
    TD_REQUIRE(secret->engine == e, TD_EINVAL, "the secret belongs to another engine");
    size_t n = e->params->n, words = in.limbs * n;
    td_bfv_room room = td_bfv_room_for(e, 2 * words, in.count);
    td_bfv_span phase = td_bfv_take(&room, words), spare = td_bfv_take(&room, words);
    TD_TRY(td_scratch_reserve(&e->host, 4 * room.chunk * words));
    for (size_t at = 0; at < in.count; at += room.chunk) {
        td_bfv_cts some = td_bfv_slice(in, at, TD_MIN(in.count - at, room.chunk));
        TD_TRY(td_bfv_phase(some, secret, phase, spare));
        TD_TRY(td_bfv_download(e, e->host.bytes, phase.words, some.count * words));
        slot_work w = {e, &e->params->plains[plain], in.limbs, .out = slots + at * n};
        TD_TRY(td_workers_run(e->workers, &e->thread, 8 * n, some.count, decode_one, &w));
    }
    return td_bfv_scrub(e, &room);
}

/* Stores to `to`, or else loads from `from`. */
static td_status move_wire(td_bfv_cts cts, uint64_t *to, const uint64_t *from, bool seeded) {
    td_bfv *e = cts.engine;
    TD_TRY(td_bfv_check(cts, seeded ? 2 : 0));
    size_t packed_words = td_bfv_wire_bytes(&e->params->spec, 1, cts.limbs) / 4;
    size_t words = seeded ? td_bfv_seeded_words(e, cts.limbs) : cts.parts * packed_words;
    td_bfv_room room = td_bfv_room_for(e, words, cts.count);
    td_bfv_span wire = td_bfv_take(&room, words), packed = {wire.words, packed_words};
    for (size_t at = 0; at < cts.count; at += room.chunk) {
        td_bfv_cts some = td_bfv_slice(cts, at, TD_MIN(cts.count - at, room.chunk));
        td_bfv_batch batch = td_bfv_data(e, some.count * (seeded ? 1 : cts.parts), 0, cts.limbs);
        if (to) {
            TD_TRY(TD_BFV_PASS(e, pack, batch, packed, td_bfv_polynomials(some)));
            TD_TRY(td_bfv_download(e, to + at * words / 2, wire.words, some.count * words));
            continue;
        }
        TD_TRY(td_bfv_upload(e, wire.words, from + at * words / 2, some.count * words));
        TD_TRY(seeded ? td_bfv_unseal(e, batch, wire, 0, td_bfv_part(some, 0), td_bfv_part(some, 1))
                      : TD_BFV_PASS(e, unpack, batch, td_bfv_polynomials(some), packed));
    }
    return TD_OK;
}

td_status td_bfv_store(td_bfv_cts in, uint64_t *wire) {
    return move_wire(in, wire, NULL, false);
}

td_status td_bfv_load(td_bfv_cts out, const uint64_t *wire) {
    return move_wire(out, NULL, wire, false);
}

td_status td_bfv_load_seeded(td_bfv_cts out, const uint64_t *wire) {
    return move_wire(out, NULL, wire, true);
}
