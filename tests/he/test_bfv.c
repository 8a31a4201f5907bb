/* Levelled BFV on the CPU against arithmetic on slots, and its noise against big integers. */
#include <math.h>
#include <openssl/bn.h>

#include "base/bits.h"
#include "base/random.h"
#include "he/bfv/engine.h"
#include "he/bfv/noise.h"
#include "he/bfv/steps.h"
#include "he/cheetah/noise.h"
#include "tests/support/bfv.h"
#include "tests/support/check.h"
#include "tests/support/seeded.h"

enum { MAX_SLOTS = 3 << TD_BFV_MAX_LOG_N };

static td_backend *cpu;
static test_rig rig;
static int64_t x[MAX_SLOTS], y[MAX_SLOTS];
static uint64_t got[MAX_SLOTS];

static const td_bfv_spec SMALL = {12, 3, 0, 1, 20, 2}, MEDIUM = {13, 6, 1, 1, 30, 2};
static const td_bfv_key_set RELINEARISE = {.relinearise = true};

static void start(td_bfv_spec spec, td_bfv_key_set set) {
    test_rig_clear(&rig);
    assert_ok(test_rig_init(&rig, cpu, spec, set, 0));
}

static td_bfv_cts array(size_t count, uint32_t parts, uint32_t limbs) {
    td_bfv_cts cts;
    assert_ok(test_rig_array(&rig, count, parts, limbs, &cts));
    return cts;
}

/* All of these use the last plaintext modulus. */
static uint32_t plain(void) {
    return rig.params->spec.plains - 1;
}

static int64_t reduced(__int128 value) {
    return (int64_t)test_residue(value, rig.params->t[plain()]);
}

static td_bfv_cts fresh(size_t count, int64_t *slots) {
    td_bfv_cts cts = array(count, 2, rig.params->spec.limbs);
    assert_ok(test_rig_encrypt(&rig, cts, plain(), slots));
    return cts;
}

#define EACH_SLOT(cts, i) for (size_t i = 0; i < (cts).count * rig.params->n; i++)

static void assert_slots(td_bfv_cts cts, const int64_t *slots) {
    assert_ok(td_bfv_decrypt(cts, rig.secret, plain(), got));
    EACH_SLOT (cts, i)
        if (got[i] != (uint64_t)reduced(slots[i]))
            stop_test("slot %zu is wrong at degree %u", i, rig.params->n);
}

/* The slots are right, and the noise is below its estimate by at most `slack` bits. */
static void assert_holds(td_bfv_cts cts, const int64_t *slots, double estimate, double slack) {
    assert_slots(cts, slots);
    double noise = test_bfv_noise(cts, rig.secret, plain());
    if (!(noise <= estimate && noise >= estimate - slack))
        stop_test("the noise is 2^%.1f, and its estimate 2^%.1f", noise, estimate);
}

TEST(parameters_outside_the_standard_are_refused) {
    static const uint32_t table_bits[] = {109, 218, 438, 881};
    td_bfv_params *params = NULL;
    for (uint32_t log_n = 12; log_n <= 15; log_n++) {
        uint32_t most = table_bits[log_n - 12] / 30;
        assert_ok(td_bfv_spec_check(&(td_bfv_spec){log_n, most - 1, 1, 1, 20, 1}));
        assert_refused(td_bfv_params_new(&(td_bfv_spec){log_n, most, 1, 1, 20, 1}, &params),
                       TD_EINVAL, "128-bit");
    }
    static const struct {
        td_bfv_spec spec;
        const char *words;
    } bad[] = {{{11, 1, 0, 1, 20, 1}, "degree"},           {{16, 4, 0, 1, 20, 1}, "degree"},
               {{13, UINT32_MAX, 2, 2, 20, 1}, "128-bit"}, {{13, 0, 0, 1, 20, 1}, "no room"},
               {{13, 2, 0, 1, 60, 1}, "no room"},          {{13, 4, 0, 0, 20, 1}, "digits"},
               {{13, 4, 0, 4, 20, 1}, "digits"},           {{13, 4, 2, 1, 20, 1}, "digits"},
               {{13, 4, 0, 1, 61, 1}, "61 bits"},          {{13, 4, 0, 1, 20, 0}, "moduli"},
               {{15, 4, 0, 1, 20, 2}, "only 1 primes"}};
    for (size_t i = 0; i < TD_COUNT(bad); i++)
        assert_refused(td_bfv_params_new(&bad[i].spec, &params), TD_EINVAL, bad[i].words);
    assert_null(params);
}

TEST(the_primes_are_distinct_and_as_large_as_the_bounds_assume) {
    for (uint32_t log_n = 12; log_n <= 15; log_n++) {
        td_bfv_spec spec = {log_n, td_bfv_secure_limbs(log_n), 0, 1, log_n % 2 ? 30 : 60, 3};
        TD_AUTO(td_bfv_params_drop) td_bfv_params *params = NULL;
        assert_ok(td_bfv_params_new(&spec, &params));
        BIGNUM *number = BN_new();
        double bits[2] = {0};
        for (uint32_t i = 0; i < params->primes + spec.plains; i++) {
            bool limb = i < params->primes;
            uint64_t p = limb ? td_bfv_prime(params, i)->p : params->t[i - params->primes];
            BN_set_word(number, p);
            assert_int_equal(BN_check_prime(number, NULL, NULL), 1);
            assert_int_equal(BN_num_bits(number), limb ? 30 : spec.plain_bits);
            assert_int_equal(p % (2 * params->n), 1);
            for (uint32_t j = 0; j < TD_MIN(i, params->primes); j++)
                assert_int_not_equal(p, td_bfv_prime(params, j)->p);
            bits[i >= spec.limbs] += limb ? log2((double)p) : 0;
        }
        BN_free(number);
        assert_true(bits[0] >= td_bfv_modulus_bits(spec.limbs));
        assert_true(bits[1] - 30 * td_bfv_auxiliary_limbs(&spec, spec.limbs) > -3);
    }
}

TEST(linear_operations_act_on_slots) {
    start(MEDIUM, (td_bfv_key_set){0});
    const td_bfv_spec *spec = &rig.params->spec;
    td_bfv_cts a = fresh(3, x), b = fresh(3, y);
    double noise = td_bfv_noise_fresh(spec, 6), other = td_bfv_noise_public(spec, 6);
    assert_holds(a, x, noise, 2);
    td_seed seed = test_rig_seed(&rig);
    assert_ok(td_bfv_encrypt_public(b, rig.keys, plain(), y, &seed));
    assert_holds(b, y, other, 2);

    assert_ok(td_bfv_scale(a, a, -1000));
    assert_ok(td_bfv_add(a, a, b));
    assert_ok(td_bfv_subtract(b, a, b));
    assert_ok(td_bfv_add_plain(b, plain(), y));
    EACH_SLOT (a, i)
        x[i] = reduced((__int128)x[i] * -1000 + y[i]);
    noise = td_bfv_noise_sum(td_bfv_noise_combine(spec, 6, noise, log2(1000)), other);
    assert_holds(a, x, noise, 3);
    assert_slots(b, x);

    assert_ok(td_bfv_multiply_plain(a, plain(), y));
    assert_ok(td_bfv_scale(a, a, INT64_MIN + 5));
    EACH_SLOT (a, i)
        x[i] = reduced((__int128)reduced((__int128)x[i] * y[i]) * (INT64_MIN + 5));
    assert_holds(a, x, td_bfv_noise_multiply_plain(spec, noise) + 63, 11);
}

/* Multiplies, then squares while the estimates allow, dropping limbs as a network would. */
static void multiply_down(td_bfv_spec spec, size_t count, int depth) {
    start(spec, RELINEARISE);
    td_bfv_cts a = fresh(count, x), b = fresh(count, y), wide = array(count, 3, spec.limbs);
    double noise = td_bfv_noise_fresh(&spec, a.limbs);
    for (int level = 1; level <= depth; level++) {
        EACH_SLOT (a, i)
            x[i] = reduced((__int128)x[i] * (level == 1 ? y[i] : x[i]));
        noise = td_bfv_noise_multiply(&spec, a.limbs, noise, noise);
        if (level == 1) {
            assert_ok(td_bfv_multiply(wide, a, b, plain(), NULL));
            assert_holds(wide, x, noise, 8);
            assert_ok(td_bfv_relinearise(a, wide, rig.keys));
        } else {
            assert_ok(td_bfv_multiply(a, a, a, plain(), rig.keys));
        }
        noise = td_bfv_noise_key_switch(&spec, a.limbs, noise);
        assert_holds(a, x, noise, 4 + 4 * level);
        b.limbs = a.limbs - 1;
        noise = td_bfv_noise_drop(&spec, b.limbs, noise);
        assert_ok(td_bfv_drop_limbs(b, a));
        a.limbs = b.limbs;
        assert_ok(td_bfv_copy(a, b));
        assert_holds(a, x, noise, 4 + 4 * level);
    }
}

TEST(products_act_on_slots_at_every_degree) {
    multiply_down(SMALL, 3, 1);
    multiply_down(MEDIUM, 3, 2);
    multiply_down((td_bfv_spec){13, 7, 0, 3, 20, 1}, 1, 2);
    multiply_down((td_bfv_spec){14, 12, 2, 2, 60, 2}, 1, 3);
    multiply_down((td_bfv_spec){15, 29, 0, 3, 60, 1}, 1, 2);
}

TEST(rotations_move_slots_along_their_rows) {
    static const td_bfv_spec specs[] = {{12, 2, 1, 1, 20, 1}, {13, 5, 2, 2, 40, 1}};
    td_bfv_key_set set = {false, 4, {1, -3, 1000, TD_BFV_SWAP_ROWS}};
    for (size_t s = 0; s < TD_COUNT(specs); s++) {
        start(specs[s], set);
        td_bfv_cts a = fresh(2, x), b = array(2, 2, a.limbs);
        size_t row = rig.params->n / 2;
        double noise =
            td_bfv_noise_key_switch(&specs[s], a.limbs, td_bfv_noise_fresh(&specs[s], a.limbs));
        for (size_t r = 0; r < set.rotations; r++) {
            int32_t step = set.steps[r];
            EACH_SLOT (a, i)
                y[i] = x[step == TD_BFV_SWAP_ROWS ? i ^ row : i - i % row + (i + step) % row];
            assert_ok(td_bfv_rotate(b, a, step, rig.keys));
            assert_holds(b, y, noise, 5);
        }
        assert_refused(td_bfv_rotate(b, a, 2, rig.keys), TD_ENOTFOUND, "rotation by 2");
        assert_refused(td_bfv_multiply(b, a, a, 0, rig.keys), TD_ENOTFOUND, "relinearisation");
    }
}

static void check_layer(uint32_t positions, uint32_t filters, uint32_t terms, int32_t largest) {
    enum { INPUTS = 5 };
    start(SMALL, (td_bfv_key_set){0});
    size_t n = rig.params->n;
    td_bfv_cts in = fresh(INPUTS, x), out = array((size_t)positions * filters, 2, in.limbs);
    int32_t *sources = calloc((size_t)positions * terms, 4);
    int32_t *weights = calloc((size_t)filters * (terms + 1), 4);
    int64_t *bias = calloc(filters, 8);
    for (size_t i = 0; i < (size_t)positions * terms; i++)
        sources[i] = (int32_t)seeded_between(&rig.seed, -1, INPUTS - 1);
    for (size_t i = 0; i < (size_t)filters * (terms + 1); i++)
        weights[i] = i < terms ? -largest : (int32_t)seeded_between(&rig.seed, -largest, largest);
    seeded_fill(&rig.seed, bias, 8 * (size_t)filters);
    td_bfv_layer layer = {positions, filters, terms, 1,       positions, terms + 1,
                          sources,   weights, bias,  plain(), false};
    assert_ok(td_bfv_combine(out, in, &layer));
    layer.accumulate = true;
    layer.bias = NULL;
    assert_ok(td_bfv_combine(out, in, &layer));
    for (size_t at = 0; at < out.count; at++) {
        size_t p = at % positions, f = at / positions;
        __int128 gains[INPUTS + 1] = {0};
        for (size_t k = 0; k < terms; k++)
            gains[sources[p * terms + k] + 1] += 2 * (int64_t)weights[f * (terms + 1) + k];
        for (size_t i = 0; i < n; i++) {
            __int128 sum = bias[f];
            for (size_t source = 0; source < INPUTS; source++)
                sum += gains[source + 1] * x[source * n + i];
            y[i] = reduced(sum);
        }
        assert_slots(td_bfv_slice(out, at, 1), y);
    }
    free(sources);
    free(weights);
    free(bias);
}

TEST(layers_are_weighted_sums_of_slots) {
    check_layer(3, 2, 2, INT32_MAX);
    check_layer(1, 67, 50, 1000);
    check_layer(1, 1, 16390, 1 << 17); /* more than a block of terms */
}

TEST(a_flooded_reply_decrypts_and_its_noise_is_the_flood) {
    start((td_bfv_spec){13, 6, 0, 1, 43, 1}, RELINEARISE);
    const td_bfv_spec *spec = &rig.params->spec;
    td_bfv_cts a = fresh(2, x), b = array(2, 2, 6), reply = array(2, 2, td_bfv_reply_limbs(spec));
    assert_ok(td_bfv_copy(b, a));
    td_seed seed = test_rig_seed(&rig);
    assert_ok(td_bfv_flood(a, rig.keys, 0, &seed));
    assert_true(td_bfv_flood_distance(spec, 6, td_bfv_noise_fresh(spec, 6), 2) <
                -TD_STATISTICAL_BITS);
    /* Uniform within 1/8, as t and Q are both just below powers of two. */
    assert_true(fabs(test_bfv_noise(a, rig.secret, 0) - log2(0.125 / sqrt(3))) < 0.15);
    assert_ok(td_bfv_drop_limbs(reply, a));
    assert_int_equal(reply.limbs, 2);
    assert_slots(reply, x);

    /* What was added to the second parts is of full size, and differs between ciphertexts. */
    assert_ok(td_bfv_subtract(b, a, b));
    const uint32_t *first = b.words + 6 * rig.params->n, *second = first + 12 * rig.params->n;
    size_t small = 0, alike = 0;
    for (size_t i = 0; i < rig.params->n; i++) {
        small += first[i] < 1 << 20;
        alike += labs((long)first[i] - second[i]) < 1 << 20;
    }
    assert_true(small < 50 && alike < 50);
}

/* A flood with gaps would have the right size, and leave the noise readable in its low bits. */
TEST(a_flood_is_one_integer_of_all_its_random_words) {
    enum { BITS = 100, LIMBS = 6, N = 1 << 13 };
    static uint32_t words[4][N];
    start((td_bfv_spec){13, LIMBS, 0, 1, 43, 1}, RELINEARISE);
    td_bfv_cts zero = fresh(1, x);
    assert_ok(td_bfv_subtract(zero, zero, zero));
    td_seed seed = test_rig_seed(&rig);
    td_bfv_batch batch = td_bfv_data(rig.engine, 1, 0, LIMBS);
    td_bfv_sample flood = {.out = td_bfv_part(zero, 0), .use = TD_STREAM_FLOOD, .flood_bits = BITS};
    assert_ok(td_bfv_draw(rig.engine, batch, flood, &seed));
    for (uint32_t w = 0; w < TD_COUNT(words); w++)
        td_random_stream(&seed, td_bfv_flood_stream(0, w), 0, words[w], sizeof words[w]);
    for (size_t i = 0; i < N; i++) {
        __int128 value = td_signed(words[0][i], BITS % 32);
        for (size_t w = 1; w < TD_COUNT(words); w++)
            value = value * (INT64_C(1) << 32) + words[w][i];
        for (uint32_t l = 0; l < LIMBS; l++)
            assert_int_equal(zero.words[(size_t)l * N + i],
                             test_residue(value, td_bfv_prime(rig.params, l)->p));
    }
}

TEST(any_bytes_load_as_reduced_ciphertexts_and_keys) {
    start(SMALL, RELINEARISE);
    td_bfv_cts a = array(1, 2, 3);
    size_t n = rig.params->n;
    memset(got, 0xff, sizeof got);
    memset(rig.keys_wire, 0xff, td_bfv_keys_wire_bytes(&SMALL, &rig.set));
    TD_AUTO(td_resident_drop) td_bfv_keys *keys = NULL;
    assert_ok(td_bfv_keys_import(rig.engine, &rig.set, rig.keys_wire, &keys));
    for (int step = 0; step < 3; step++) {
        assert_ok(step == 0   ? td_bfv_load_seeded(a, got)
                  : step == 1 ? td_bfv_load(a, got)
                              : td_bfv_multiply(a, a, a, 0, keys));
        for (size_t i = 0; i < 6 * n; i++)
            assert_true(a.words[i] < td_bfv_prime(rig.params, i / n % 3)->p);
    }
    assert_ok(td_bfv_store(a, got));
    assert_int_equal(td_packed_get(got, 6 * n - 1, 30), a.words[6 * n - 1]);
    assert_int_equal(got[td_bfv_wire_bytes(&SMALL, 2, 3) / 8], UINT64_MAX);
}

TEST(arrays_that_do_not_fit_an_operation_are_refused) {
    start(SMALL, RELINEARISE);
    td_bfv_cts a = array(3, 2, 3), wide = array(3, 3, 3), low = array(3, 2, 2);
    td_bfv_cts one = td_bfv_slice(a, 0, 1), two = td_bfv_slice(a, 1, 2);
    assert_refused(td_bfv_add(a, a, wide), TD_EINVAL, "3 parts");
    assert_refused(td_bfv_add(a, a, low), TD_EINVAL, "2 limbs");
    assert_refused(td_bfv_scale(two, td_bfv_slice(a, 0, 2), 2), TD_EINVAL, "overlaps");
    assert_refused(td_bfv_multiply(wide, a, a, 0, rig.keys), TD_EINVAL, "3 parts");
    assert_refused(td_bfv_multiply(wide, a, a, 2, NULL), TD_EINVAL, "plaintext modulus 2");
    assert_refused(td_bfv_relinearise(a, wide, NULL), TD_EINVAL, "needs keys");
    assert_refused(td_bfv_drop_limbs(a, low), TD_EINVAL, "dropped");
    int32_t sources[] = {0, 1, 0}, weights[] = {INT32_MIN, INT32_MIN, 0};
    td_bfv_layer layer = {1, 1, 3, 1, 1, 3, sources, weights, NULL, 0, false};
    assert_refused(td_bfv_combine(two, one, &layer), TD_ERANGE, "reads ciphertext 1 of 1");
    assert_refused(td_bfv_combine(one, two, &layer), TD_ERANGE, "2^32");
    assert_refused(td_bfv_combine(one, a, &layer), TD_EINVAL, "overlaps");
    layer = (td_bfv_layer){2, 1, 1, 1, 1, 1, sources, weights, NULL, 0, false};
    assert_refused(td_bfv_combine(one, two, &layer), TD_ERANGE, "writes outside");
}

int main(void) {
    if (td_backend_cpu_new(2, NULL, &cpu).code)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parameters_outside_the_standard_are_refused),
        cmocka_unit_test(the_primes_are_distinct_and_as_large_as_the_bounds_assume),
        cmocka_unit_test(linear_operations_act_on_slots),
        cmocka_unit_test(products_act_on_slots_at_every_degree),
        cmocka_unit_test(rotations_move_slots_along_their_rows),
        cmocka_unit_test(layers_are_weighted_sums_of_slots),
        cmocka_unit_test(a_flooded_reply_decrypts_and_its_noise_is_the_flood),
        cmocka_unit_test(a_flood_is_one_integer_of_all_its_random_words),
        cmocka_unit_test(any_bytes_load_as_reduced_ciphertexts_and_keys),
        cmocka_unit_test(arrays_that_do_not_fit_an_operation_are_refused),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    test_rig_clear(&rig);
    td_backend_free(cpu);
    return failed;
}
