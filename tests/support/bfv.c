#include "tests/support/bfv.h"

#include <math.h>
#include <openssl/bn.h>

#include "he/bfv/engine.h"
#include "he/ring/primes.h"
#include "tests/support/seeded.h"

td_seed test_rig_seed(test_rig *rig) {
    td_seed seed;
    seeded_fill(&rig->seed, &seed, sizeof seed);
    return seed;
}

td_status test_rig_init(test_rig *rig, td_backend *backend, td_bfv_spec spec, td_bfv_key_set set,
                        size_t workspace_bytes) {
    *rig = (test_rig){.set = set, .seed = 7};
    td_seed seeds[2] = {test_rig_seed(rig)};
    seeds[1] = test_rig_seed(rig);
    TD_TRY(td_bfv_params_new(&spec, &rig->params));
    TD_TRY(td_bfv_new(backend, rig->params, workspace_bytes, 2, &rig->engine));
    TD_TRY(td_bfv_secret_new(rig->engine, &seeds[0], &rig->secret));
    TD_ALLOC(rig->keys_wire, td_bfv_keys_wire_bytes(&spec, &set) / 8);
    TD_TRY(td_bfv_keys_export(rig->secret, &set, &seeds[1], rig->keys_wire));
    return td_bfv_keys_import(rig->engine, &set, rig->keys_wire, &rig->keys);
}

void test_rig_clear(test_rig *rig) {
    while (rig->array_count)
        td_resident_free(rig->arrays[--rig->array_count]);
    td_resident_free(rig->keys);
    td_resident_free(rig->secret);
    free(rig->keys_wire);
    td_bfv_free(rig->engine);
    td_bfv_params_free(rig->params);
    *rig = (test_rig){0};
}

td_status test_rig_array(test_rig *rig, size_t count, uint32_t parts, uint32_t limbs,
                         td_bfv_cts *cts) {
    TD_REQUIRE(rig->array_count < TD_COUNT(rig->arrays), TD_ELIMIT, "too many arrays");
    return td_bfv_cts_new(rig->engine, count, parts, limbs, &rig->arrays[rig->array_count++], cts);
}

td_status test_rig_encrypt(test_rig *rig, td_bfv_cts cts, uint32_t plain, int64_t *slots) {
    for (size_t i = 0; i < cts.count * rig->params->n; i++)
        slots[i] = (int64_t)seeded_next(&rig->seed);
    slots[0] = INT64_MIN;
    slots[1] = INT64_MAX;
    td_seed seed = test_rig_seed(rig);
    TD_AUTO(td_drop) uint64_t *wire = NULL;
    TD_ALLOC(wire, cts.count * td_bfv_seeded_bytes(&rig->params->spec, cts.limbs) / 8);
    TD_TRY(td_bfv_encrypt(rig->secret, plain, cts.limbs, cts.count, slots, &seed, wire));
    return td_bfv_load_seeded(cts, wire);
}

td_status test_rig_store(const test_rig *rig, td_bfv_cts cts, uint64_t **wire, size_t *len_bytes) {
    *len_bytes = cts.count * td_bfv_wire_bytes(&rig->params->spec, cts.parts, cts.limbs);
    TD_ALLOC(*wire, *len_bytes / 8);
    return td_bfv_store(cts, *wire);
}

double test_bfv_noise(td_bfv_cts cts, const td_bfv_secret *secret, uint32_t plain) {
    const td_bfv_params *params = cts.engine->params;
    enum { SAMPLES = 512 };
    size_t n = params->n;
    td_bfv_span phase = {cts.engine->workspace, cts.limbs * n};
    TD_AUTO(td_drop) uint32_t *x = calloc(phase.pitch, sizeof *x);
    if (!x ||
        td_bfv_phase(td_bfv_slice(cts, 0, 1), (const td_bfv_key *)secret, phase,
                     td_bfv_shift(phase, phase.pitch))
            .code ||
        td_bfv_download(cts.engine, x, phase.words, phase.pitch).code)
        return NAN;
    BN_CTX *context = BN_CTX_new();
    BN_CTX_start(context);
    BIGNUM *q = BN_CTX_get(context), *value = BN_CTX_get(context), *term = BN_CTX_get(context);
    double sum = 0;
    for (size_t i = 0; i < n; i += n / SAMPLES) {
        BN_one(q);
        BN_zero(value);
        for (uint32_t l = 0; l < cts.limbs; l++) { /* Garner's recombination */
            uint64_t p = td_bfv_prime(params, params->spec.special_limbs + l)->p;
            uint64_t missing = x[l * n + i] + p - BN_mod_word(value, p);
            BN_copy(term, q);
            BN_mul_word(term, missing * td_invert_mod(BN_mod_word(q, p), p) % p);
            BN_add(value, value, term);
            BN_mul_word(q, p);
        }
        BN_mul_word(value, params->t[plain]);
        BN_mod(value, value, q, context);
        BN_sub(term, q, value);
        BIGNUM *distance = BN_cmp(term, value) < 0 ? term : value;
        int shift = BN_num_bits(q) - BN_num_bits(distance) + 50;
        BN_lshift(distance, distance, shift);
        BN_div(distance, NULL, distance, q, context);
        sum += exp2(2 * (log2((double)BN_get_word(distance)) - shift + 450));
    }
    BN_CTX_end(context);
    BN_CTX_free(context);
    return log2(sum / SAMPLES) / 2 - 450;
}

td_bfv_traffic test_team_received(const td_bfv_team *team) {
    td_bfv_traffic sum = {0};
    for (uint32_t m = 0; m < team->members; m++) {
        sum.direct_bytes += td_bfv_received(team->engines[m]).direct_bytes;
        sum.staged_bytes += td_bfv_received(team->engines[m]).staged_bytes;
    }
    return sum;
}
