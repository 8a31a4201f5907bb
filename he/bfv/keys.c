/* The secret, and the keys made from it. Those are RLWE samples (b, a) mod QP with b = e - a s. The
 * first is the public key. Then come the digits of each key that switches from some s' to s: they
 * add P s' / weight (td_bfv_digit_weight) on each limb of the digit. */
#include <string.h>

#include "base/random.h"
#include "he/bfv/engine.h"
#include "he/ring/primes.h"

enum { SEED_WORDS = sizeof(td_seed) / 4 };

static size_t sample_count(const td_bfv_spec *spec, const td_bfv_key_set *set) {
    return 1 + ((size_t)set->relinearise + set->rotations) * td_bfv_digits(spec, spec->limbs);
}

size_t td_bfv_keys_wire_bytes(const td_bfv_spec *spec, const td_bfv_key_set *set) {
    return sample_count(spec, set) * td_bfv_seeded_bytes(spec, spec->special_limbs + spec->limbs);
}

size_t td_bfv_keys_held_bytes(const td_bfv_spec *spec, const td_bfv_key_set *set) {
    return sample_count(spec, set) * 2 * (spec->special_limbs + spec->limbs) * 4 *
           td_bfv_operand_words(spec);
}

size_t td_bfv_seeded_words(const td_bfv *e, uint32_t limbs) {
    return td_bfv_seeded_bytes(&e->params->spec, limbs) / 4;
}

static td_status check_set(const td_bfv_key_set *set) {
    TD_REQUIRE(set->rotations <= TD_BFV_MAX_ROTATIONS, TD_EINVAL,
               "%u rotation keys are more than %d", set->rotations, TD_BFV_MAX_ROTATIONS);
    return TD_OK;
}

static void key_destroy(td_resident *resident) {
    td_resident_free(((td_bfv_key *)resident)->memory);
    free(resident);
}

static td_status key_new(td_bfv *e, td_bfv_batch limbs, size_t words, td_resident **resident) {
    td_bfv_key *key;
    TD_ALLOC(key, 1);
    *key = (td_bfv_key){.base = {key_destroy}, .engine = e, .limbs = limbs};
    *resident = &key->base;
    return td_bfv_memory_new(e, 4 * words, &key->memory, &key->words);
}

static size_t operand_pitch(const td_bfv_key *key) {
    return key->limbs.limbs * td_bfv_operand_words(&key->engine->params->spec);
}

static td_bfv_span coefficients_of(const td_bfv_key *secret) {
    return (td_bfv_span){secret->words + operand_pitch(secret), 0};
}

td_status td_bfv_secret_new(td_bfv *e, const td_seed *seed, td_bfv_secret **secret) {
    const td_bfv_spec *spec = &e->params->spec;
    td_bfv_batch all = {1, 0, 0, spec->special_limbs + spec->limbs};
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_TRY(key_new(e, all, all.limbs * (td_bfv_operand_words(spec) + e->params->n), &made));
    td_bfv_key *key = (td_bfv_key *)made;
    td_bfv_span s = coefficients_of(key);
    TD_TRY(td_bfv_draw(e, all, (td_bfv_sample){.out = s, .use = TD_STREAM_TERNARY}, seed));
    TD_TRY(TD_BFV_PASS(e, transform, all, (td_bfv_span){key->words, 0}, s));
    TD_TRY(td_bfv_wait(e));
    *secret = TD_TAKE(made);
    return TD_OK;
}

td_status td_bfv_draw(td_bfv *e, td_bfv_batch batch, td_bfv_sample pass, const td_seed *seed) {
    pass.seed = *seed;
    td_status drawn = TD_BFV_PASS(e, sample, batch, &pass);
    td_seed_wipe(&pass.seed);
    return drawn;
}

td_status td_bfv_times_secret(const td_bfv_key *secret, td_bfv_batch batch, td_bfv_span out,
                              td_bfv_span in, bool negate) {
    td_bfv *e = secret->engine;
    uint32_t *s = secret->words + batch.first * td_bfv_operand_words(&e->params->spec);
    td_bfv_dot pass = {.out = out, .in = in, .operands = {s, 0}, .outputs = 1, .negate = negate};
    return TD_BFV_PASS(e, dot, batch, &pass);
}

td_status td_bfv_seal(const td_bfv_key *secret, td_bfv_batch batch, const td_seed *seed,
                      size_t first, td_bfv_span wire, td_bfv_span a, td_bfv_span b) {
    td_bfv *e = secret->engine;
    TD_AUTO(td_drop) td_seed *seeds = NULL;
    TD_ALLOC(seeds, batch.count);
    td_random_stream(seed, td_stream(TD_STREAM_PUBLIC, 0), first * sizeof *seeds, seeds,
                     batch.count * sizeof *seeds);
    TD_TRY(td_bfv_upload(e, b.words, seeds, batch.count * SEED_WORDS));
    TD_TRY(e->queue->ops->copy(e->queue, wire, (td_bfv_span){b.words, SEED_WORDS}, SEED_WORDS,
                               batch.count));
    td_bfv_sample uniform = {.out = a, .use = TD_STREAM_UNIFORM, .seeds = wire};
    TD_TRY(TD_BFV_PASS(e, sample, batch, &uniform));
    TD_TRY(td_bfv_times_secret(secret, batch, b, a, true));
    return td_bfv_draw(e, batch,
                       (td_bfv_sample){.out = b, .use = TD_STREAM_ERROR, .first = (uint32_t)first},
                       seed);
}

td_status td_bfv_post(td_bfv *e, td_bfv_batch batch, td_bfv_span wire, td_bfv_span b,
                      uint64_t *host, size_t first) {
    TD_TRY(TD_BFV_PASS(e, pack, batch, td_bfv_shift(wire, SEED_WORDS), b));
    return td_bfv_download(e, host + first * wire.pitch / 2, wire.words, batch.count * wire.pitch);
}

td_status td_bfv_unseal(td_bfv *e, td_bfv_batch batch, td_bfv_span wire, uint32_t skipped,
                        td_bfv_span b, td_bfv_span a) {
    TD_TRY(TD_BFV_PASS(e, unpack, batch, b, td_bfv_shift(wire, td_bfv_seeded_words(e, skipped))));
    td_bfv_sample uniform = {.out = a, .use = TD_STREAM_UNIFORM, .seeds = wire};
    return TD_BFV_PASS(e, sample, batch, &uniform);
}

/* Adds s' to b, for sample `index` of the keys. `other` has room for s'. */
static td_status carry(const td_bfv_key *secret, const td_bfv_key_set *set, size_t index,
                       td_bfv_span b, td_bfv_span other) {
    td_bfv *e = secret->engine;
    const td_bfv_params *params = e->params;
    const td_bfv_spec *spec = &params->spec;
    uint32_t digits = td_bfv_digits(spec, spec->limbs), key = (uint32_t)(index - 1) / digits;
    uint32_t first = (uint32_t)(index - 1) % digits * spec->digit_limbs;
    td_bfv_batch digit = td_bfv_data(e, 1, first, TD_MIN(spec->digit_limbs, spec->limbs - first));
    td_bfv_blend pass = {
        .out = td_bfv_shift(b, (size_t)digit.first * params->n),
        .in = td_bfv_shift(coefficients_of(secret), (size_t)digit.first * params->n)};
    pass.add = pass.out;
    if (set->relinearise && key == 0) {
        TD_TRY(td_bfv_times_secret(secret, digit, other, pass.in, false));
        pass.in = other;
    } else {
        pass.galois = td_bfv_galois_inverse(params->n, set->steps[key - set->relinearise]);
    }
    for (uint32_t k = 0; k < digit.limbs; k++) {
        const td_prime *prime = td_bfv_prime(params, digit.first + k);
        uint64_t p = prime->p, weight = td_bfv_digit_weight(params, first + k, digit.first + k);
        uint64_t special = td_bfv_product_mod(params, 0, spec->special_limbs, TD_BFV_NO_PRIME, p);
        pass.factors[k] =
            td_bfv_raise((uint32_t)td_multiply_mod(special, td_invert_mod(weight, p), p), prime);
    }
    return TD_BFV_PASS(e, blend, digit, &pass);
}

td_status td_bfv_keys_export(const td_bfv_secret *resident, const td_bfv_key_set *set,
                             const td_seed *seed, uint64_t *host) {
    TD_TRY(check_set(set));
    const td_bfv_key *secret = (const td_bfv_key *)resident;
    td_bfv *e = secret->engine;
    td_bfv_batch batch = secret->limbs;
    size_t count = sample_count(&e->params->spec, set), words = (size_t)batch.limbs * e->params->n;
    td_bfv_room room = td_bfv_room_for(e, 3 * words, count);
    td_bfv_span a = td_bfv_take(&room, words), b = td_bfv_take(&room, words);
    td_bfv_span wire = td_bfv_take(&room, td_bfv_seeded_words(e, batch.limbs));
    for (size_t at = 0; at < count; at += batch.count) {
        batch.count = TD_MIN(count - at, room.chunk);
        TD_TRY(td_bfv_seal(secret, batch, seed, at, wire, a, b));
        for (size_t i = at ? 0 : 1; i < batch.count; i++)
            TD_TRY(carry(secret, set, at + i, td_bfv_shift(b, i * words), a));
        TD_TRY(td_bfv_post(e, batch, wire, b, host, at));
    }
    return td_bfv_scrub(e, &room);
}

td_status td_bfv_keys_import_limbs(td_bfv *e, uint32_t first, uint32_t limbs,
                                   const td_bfv_key_set *set, const uint64_t *host,
                                   td_bfv_keys **keys) {
    TD_TRY(check_set(set));
    const td_bfv_spec *spec = &e->params->spec;
    const uint32_t special = spec->special_limbs;
    td_bfv_batch held = {0, special, special + first, special + limbs};
    size_t count = sample_count(spec, set), n = e->params->n, words = held.limbs * n;
    size_t pitch = held.limbs * td_bfv_operand_words(spec);
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_TRY(key_new(e, held, 2 * count * pitch, &made));
    td_bfv_key *key = (td_bfv_key *)made;
    key->set = *set;

    size_t wire_words = td_bfv_seeded_words(e, special + spec->limbs);
    td_bfv_room room = td_bfv_room_for(e, 2 * words + wire_words, count);
    td_bfv_span b = td_bfv_take(&room, 2 * words), a = td_bfv_shift(b, words);
    td_bfv_span wire = td_bfv_take(&room, wire_words);
    for (size_t at = 0, take; at < count; at += take) {
        take = TD_MIN(count - at, room.chunk);
        TD_TRY(td_bfv_upload(e, wire.words, host + at * wire_words / 2, take * wire_words));
        TD_TRY(td_bfv_unseal(e, (td_bfv_batch){take, 0, 0, special}, wire, 0, b, a));
        TD_TRY(td_bfv_unseal(e, td_bfv_data(e, take, first, limbs), wire, special + first,
                             td_bfv_shift(b, special * n), td_bfv_shift(a, special * n)));
        held.count = 2 * take;
        TD_TRY(TD_BFV_PASS(e, transform, held, (td_bfv_span){key->words + 2 * at * pitch, pitch},
                           (td_bfv_span){b.words, words}));
    }
    *keys = TD_TAKE(made);
    return TD_OK;
}

td_status td_bfv_keys_import(td_bfv *e, const td_bfv_key_set *set, const uint64_t *wire,
                             td_bfv_keys **keys) {
    return td_bfv_keys_import_limbs(e, 0, e->params->spec.limbs, set, wire, keys);
}

td_status td_bfv_check_keys(const td_bfv_key *keys, const td_bfv *e, uint32_t first,
                            uint32_t limbs) {
    td_bfv_batch held = keys->limbs;
    TD_REQUIRE(keys->engine == e, TD_EINVAL, "the keys belong to another engine");
    TD_REQUIRE(!limbs || (held.first == held.special + first && held.limbs >= held.special + limbs),
               TD_EINVAL, "the keys are for other limbs");
    return TD_OK;
}

td_bfv_dot td_bfv_public_key(const td_bfv_key *keys) {
    size_t special = keys->limbs.special * td_bfv_operand_words(&keys->engine->params->spec);
    return (td_bfv_dot){
        .operands = {keys->words + special, 0}, .operand_pitch = operand_pitch(keys), .outputs = 2};
}

td_status td_bfv_find_key(const td_bfv_key *keys, const int32_t *step, td_bfv_dot *pass) {
    const td_bfv_key_set *set = &keys->set;
    const td_bfv_params *params = keys->engine->params;
    size_t key = 0;
    if (step) {
        uint32_t galois = td_bfv_galois_inverse(params->n, *step);
        while (key < set->rotations && td_bfv_galois_inverse(params->n, set->steps[key]) != galois)
            key++;
        TD_REQUIRE(key < set->rotations, TD_ENOTFOUND, "there is no key for a rotation by %d",
                   *step);
        key += set->relinearise;
    }
    TD_REQUIRE(step || set->relinearise, TD_ENOTFOUND, "there is no key for relinearisation");
    size_t sample = 1 + key * td_bfv_digits(&params->spec, params->spec.limbs);
    *pass = (td_bfv_dot){.operands = {keys->words + 2 * sample * operand_pitch(keys), 0},
                         .operand_pitch = operand_pitch(keys),
                         .outputs = 2};
    return TD_OK;
}
