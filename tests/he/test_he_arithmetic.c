/* The scheme's arithmetic against its definitions, and its noise against the bounds. */
#include <math.h>

#include "he/cheetah/coefficient.h"
#include "he/cheetah/cpu.h"
#include "he/cheetah/noise.h"
#include "tests/support/check.h"
#include "tests/support/layer.h"
#include "tests/support/seeded.h"

#define N ((size_t)1 << TD_HE_LOG_N)

#define assert_near(value, expected, tolerance)                                                    \
    do {                                                                                           \
        if (!(fabs((value) - (expected)) <= (tolerance)))                                          \
            stop_test("%s is %g, not %g", #value, (double)(value), (double)(expected));            \
    } while (0)

typedef struct {
    _Alignas(64) uint32_t at[N];
} limb;

static td_backend *cpu;
static test_keys keys40;

static uint32_t prime_of(uint32_t l) {
    return keys40.params->c.limbs[l].prime.p;
}

static limb random_limb(uint64_t *seed, uint64_t below) {
    limb x;
    for (size_t i = 0; i < N; i++)
        x.at[i] = (uint32_t)(seeded_next(seed) % below);
    return x;
}

/* Reduced. */
static limb transform(uint32_t l, limb x, uint32_t layers) {
    const td_he_params *params = keys40.params;
    td_ntt()->forward(params, l, x.at, 0, N, layers);
    for (size_t i = 0; i < N; i++) {
        assert_true(x.at[i] / 4 < prime_of(l));
        x.at[i] %= prime_of(l);
    }
    return x;
}

/* ---- Polynomials ---- */

static uint32_t schoolbook_coefficient(const limb *x, const limb *y, size_t k, uint32_t p) {
    unsigned __int128 plus = 0, minus = 0;
    for (size_t i = 0; i <= k; i++)
        plus += (uint64_t)x->at[i] * y->at[k - i];
    for (size_t i = k + 1; i < N; i++)
        minus += (uint64_t)x->at[i] * y->at[N + k - i];
    return (uint32_t)((plus % p + p - minus % p) % p);
}

static limb ntt_product(uint32_t l, const limb *x, const limb *y) {
    const td_he_params *params = keys40.params;
    limb product = *x, factor = transform(l, *y, TD_HE_LOG_N);
    td_ntt()->scale(params, l, factor.at, params->c.limbs[l].prime.word);
    td_ntt()->forward(params, l, product.at, 0, N, TD_HE_LOG_N);
    td_ntt()->multiply(params, l, product.at, factor.at);
    td_ntt()->backward(params, l, product.at);
    td_ntt()->scale(params, l, product.at, params->c.limbs[l].n_inverse);
    return product;
}

/* Every coefficient on the first limb, and a spread of them on the others. */
TEST(ntt_products_equal_schoolbook_negacyclic_ones_on_every_instruction_set) {
    uint64_t seed = 1;
    for (uint32_t i = 0; i < 2 * TD_HE_LIMBS; i++) {
        uint32_t l = i % TD_HE_LIMBS, p = prime_of(l);
        limb x = random_limb(&seed, 4 * (uint64_t)p), y = random_limb(&seed, 4 * (uint64_t)p);
        for (size_t j = 0; i >= TD_HE_LIMBS && j < N; j++)
            x.at[j] = 4 * p - 1;
        td_isa_limit(TD_ISA_PORTABLE);
        limb portable = ntt_product(l, &x, &y);
        for (size_t j = i; j < N; j += i ? 61 : 1)
            assert_int_equal(portable.at[j], schoolbook_coefficient(&x, &y, j, p));
        for (td_isa isa = TD_ISA_AVX2; isa <= td_isa_supported(); isa++) {
            td_isa_limit(isa);
            limb product = ntt_product(l, &x, &y);
            assert_true(!memcmp(&product, &portable, sizeof product));
        }
    }
}

TEST(copies_of_a_short_polynomial_stand_in_for_the_first_layers) {
    uint64_t seed = 2;
    for (td_isa isa = TD_ISA_PORTABLE; isa <= td_isa_supported(); isa++) {
        td_isa_limit(isa);
        for (uint32_t layers = 0; layers < TD_HE_LOG_N; layers++) {
            uint32_t l = layers % TD_HE_LIMBS;
            limb padded = random_limb(&seed, prime_of(l)), copies = padded;
            for (size_t degree = (size_t)1 << layers, i = degree; i < N; i++) {
                padded.at[i] = 0;
                copies.at[i] = copies.at[i - degree];
            }
            padded = transform(l, padded, TD_HE_LOG_N);
            copies = transform(l, copies, layers);
            assert_true(!memcmp(&padded, &copies, sizeof copies));
        }
    }
}

TEST(automorphisms_substitute_a_power_of_x) {
    uint64_t seed = 3;
    for (td_isa isa = TD_ISA_PORTABLE; isa <= td_isa_supported(); isa++) {
        td_isa_limit(isa);
        for (uint32_t level = 0; level < TD_HE_LOG_N; level++) {
            uint32_t l = level % TD_HE_LIMBS, p = prime_of(l);
            limb x = random_limb(&seed, p), expected, got;
            for (size_t i = 0; i < N; i++) {
                size_t exponent = i * (1 + (N >> level)) % (2 * N);
                expected.at[exponent % N] = exponent < N ? x.at[i] : p - x.at[i];
            }
            expected = transform(l, expected, TD_HE_LOG_N);
            x = transform(l, x, TD_HE_LOG_N);
            td_cpu_kernels()->permute(keys40.params, l, level, got.at, x.at, NULL);
            assert_true(!memcmp(&got, &expected, sizeof got));
        }
    }
}

/* ---- Lazy reduction ---- */

enum { EDGES = 24 };

/* Both ends of [0, below), both sides of each multiple of p in it, and random values. */
static uint64_t edge(size_t i, uint64_t below, uint32_t p, uint64_t *seed) {
    if (i < 3)
        return below - 1 - i;
    return (i < 18 ? (i / 3 - 1) * p + below + i % 3 - 1 : seeded_next(seed)) % below;
}

static void assert_lazy(uint32_t got, uint64_t expected, uint32_t p, uint32_t multiple) {
    assert_true(got < (uint64_t)multiple * p);
    assert_int_equal(got % p, expected % p);
}

static void check_bounds(const td_prime *prime, size_t i, size_t j, uint64_t w, uint64_t *seed) {
    const uint32_t p = prime->p;
    const uint64_t word = UINT64_C(1) << 32, twice = 2 * (uint64_t)p;
    td_factor f = {(uint32_t)w, (uint32_t)((w << 32) / p)};

    uint32_t any = (uint32_t)edge(i, word, p, seed), low = (uint32_t)edge(j, word, p, seed);
    assert_lazy(td_mod_mul_lazy(any, f, p), any * w, p, 2);
    assert_lazy(td_mod_mul(any, f, p), any * w, p, 1);
    assert_lazy(td_mod_wide_lazy(any * word + low, prime), any * word + low, p, 4);

    uint64_t sum = edge(i, 3 * (uint64_t)p, p, seed) * word + low;
    uint32_t divided = td_mod_montgomery_lazy(sum, prime);
    assert_true(divided < 2 * twice);
    assert_int_equal(divided * word % p, sum % p);

    uint64_t a = edge(i, 2 * twice, p, seed), b = edge(j, 2 * twice, p, seed);
    uint32_t x = (uint32_t)a, y = (uint32_t)b;
    assert_lazy(td_mod_finish(x, p), a, p, 1);
    td_mod_forward(&x, &y, f, p);
    assert_lazy(x, a + b * w, p, 4);
    assert_lazy(y, a + b * (p - w), p, 4);

    x = (uint32_t)(a %= twice);
    y = (uint32_t)(b %= twice);
    assert_lazy(td_mod_fold(x, p), a, p, 1);
    td_mod_backward(&x, &y, f, p);
    assert_lazy(x, a + b, p, 2);
    assert_lazy(y, (a + twice - b) * w, p, 2);
}

TEST(lazy_results_keep_their_bounds_at_extreme_inputs) {
    uint64_t seed = 4;
    for (uint32_t l = 0; l < TD_HE_LIMBS; l++) {
        const td_prime *prime = &keys40.params->c.limbs[l].prime;
        for (size_t i = 0; i < (size_t)EDGES * EDGES * EDGES; i++)
            check_bounds(prime, i % EDGES, i / EDGES % EDGES,
                         edge(i / EDGES / EDGES, prime->p, prime->p, &seed), &seed);
    }
}

/* ---- Samplers ---- */

enum { POLYNOMIALS = 32 };

/* Within five standard deviations. */
static void assert_frequency(size_t count, size_t samples, double probability) {
    double mean = (double)samples * probability;
    assert_near((double)count, mean, 5 * sqrt(mean * (1 - probability)) + 1);
}

static void count_small(td_stream_use use, int32_t largest, size_t *counts) {
    static int32_t samples[2 * N];
    for (uint32_t polynomial = 0; polynomial < POLYNOMIALS; polynomial++) {
        td_cpu_sample_small(keys40.params, &(td_seed){{5}}, use, polynomial, samples);
        for (size_t i = 0; i < N; i++) {
            assert_true(abs(samples[i]) <= largest);
            counts[samples[i] + largest]++;
        }
    }
}

TEST(secrets_are_uniformly_ternary_and_errors_binomial) {
    size_t ternary[3] = {0}, errors[2 * TD_ERROR_COINS + 1] = {0};
    count_small(TD_STREAM_TERNARY, 1, ternary);
    for (size_t i = 0; i < TD_COUNT(ternary); i++)
        assert_frequency(ternary[i], POLYNOMIALS * N, 1.0 / 3);

    count_small(TD_STREAM_ERROR, TD_ERROR_COINS, errors);
    double probability = exp2(-2 * TD_ERROR_COINS);
    for (int heads = 0; heads <= 2 * TD_ERROR_COINS; heads++) {
        assert_frequency(errors[heads], POLYNOMIALS * N, probability);
        probability *= (2.0 * TD_ERROR_COINS - heads) / (heads + 1);
    }
}

TEST(residues_are_uniform_and_below_their_prime) {
    enum { BINS = 16 };
    for (uint32_t l = 0; l < TD_HE_LIMBS; l++) {
        size_t high[BINS] = {0}, low[BINS] = {0};
        for (uint32_t polynomial = 0; polynomial < POLYNOMIALS; polynomial++) {
            limb x;
            td_cpu_sample_uniform(keys40.params, &(td_seed){{6}}, polynomial, l, x.at);
            for (size_t i = 0; i < N; i++) {
                assert_true(x.at[i] < prime_of(l));
                high[(uint64_t)x.at[i] * BINS / prime_of(l)]++;
                low[x.at[i] % BINS]++;
            }
        }
        for (size_t bin = 0; bin < BINS; bin++) {
            assert_frequency(high[bin], POLYNOMIALS * N, 1.0 / BINS);
            assert_frequency(low[bin], POLYNOMIALS * N, 1.0 / BINS);
        }
    }
}

/* ---- Parameters, and what they guarantee ---- */

TEST(weak_or_unsupported_parameters_are_refused) {
    td_he_params *params = NULL;
    assert_refused(td_he_params_new(TD_HE_LOG_N, 31, &params), TD_EINVAL, "outside 32 to 64");
    assert_refused(td_he_params_new(TD_HE_LOG_N, 65, &params), TD_EINVAL, "outside 32 to 64");
    static const uint32_t degrees[] = {0, 10, 12, 16, 40};
    for (size_t i = 0; i < TD_COUNT(degrees); i++)
        assert_refused(td_he_params_new(degrees[i], 40, &params), TD_EINVAL, "128-bit security");
    assert_null(params);
    assert_true(td_he_modulus_bits(&keys40.params->c, 0, TD_HE_LIMBS) <= 218);
}

static void add_layer(td_noise_account *account, const td_he_constants *c, td_conv conv) {
    td_tiling t;
    assert_ok(td_tiling_plan(c, &conv, 1, &t));
    td_noise_add_layer(account, c, &t);
}

static td_noise_account resnet50_account(const td_he_constants *c) {
    static const uint32_t blocks[] = {3, 4, 6, 3};
    td_noise_account account = {0};
    add_layer(&account, c, test_conv(3, 64, 224, 7, 2, 3));
    for (uint32_t stage = 0, in = 64, size = 56; stage < TD_COUNT(blocks); stage++) {
        for (uint32_t block = 0, width = 64 << stage; block < blocks[stage]; block++) {
            uint32_t stride = stage && !block ? 2 : 1;
            if (!block)
                add_layer(&account, c, test_conv(in, 4 * width, size, 1, stride, 0));
            add_layer(&account, c, test_conv(in, width, size, 1, 1, 0));
            add_layer(&account, c, test_conv(width, width, size, 3, stride, 1));
            size /= stride;
            in = 4 * width;
            add_layer(&account, c, test_conv(width, in, size, 1, 1, 0));
        }
    }
    add_layer(&account, c, test_conv(2048, 1000, 1, 1, 1, 0));
    return account;
}

TEST(resnet50_meets_the_statistical_bound_on_the_narrowest_margins) {
    static const uint32_t rings[] = {32, 40, 41, 64};
    for (size_t i = 0; i < TD_COUNT(rings); i++) {
        TD_AUTO(td_he_params_drop) td_he_params *params = NULL;
        assert_ok(td_he_params_new(TD_HE_LOG_N, rings[i], &params));
        td_noise_account account = resnet50_account(&params->c);
        print_message("ResNet-50, ring %u: distance 2^%.1f, failure 2^%.1f\n", rings[i],
                      log2(account.distance), log2(account.failure));
        assert_ok(td_noise_check(&account));
        assert_true(account.distance > 0 && account.failure > 0);
    }
}

TEST(a_job_that_misses_a_bound_is_refused) {
    td_he_constants c = keys40.params->c;
    c.ring_bits = 64; /* under a modulus that was sized for 40 */
    td_noise_account account = resnet50_account(&c);
    assert_refused(td_noise_check(&account), TD_ELIMIT, "would hide the weights only");

    assert_ok(td_noise_check(&(td_noise_account){0x1p-40, 0x1p-40}));
    assert_refused(td_noise_check(&(td_noise_account){0x1p-39, 0}), TD_ELIMIT, "of 2^-39.0");
    assert_refused(td_noise_check(&(td_noise_account){0, 0x1p-39}), TD_ELIMIT, "would fail");
}

/* ---- Measured noise ---- */

/* A matrix product with one input polynomial and one full result, and the request for it. */
typedef struct {
    const test_keys *keys;
    test_layer layer;
    td_piece piece;
    td_result result;
    uint64_t *expected;
} experiment;

/* With `copies`, each output is one of the inputs; else the weights' norm is near the limit. */
static experiment experiment_new(const test_keys *keys, uint32_t log_g, uint32_t log_pack,
                                 bool copies) {
    td_conv conv = {1u << log_g, 1u << log_pack, 1, td_axis_pointwise(1),
                    td_axis_pointwise(N >> log_g)};
    td_tiling t;
    assert_true(td_tiling_make(&keys->params->c, &conv, 1, 1, 1, log_g, log_pack, &t));
    experiment e = {.keys = keys, .piece = td_tiling_piece(&t, 0)};
    e.result = td_piece_result(&e.piece, 0);
    assert_ok(test_layer_init(&e.layer, &t, log_pack));
    for (size_t i = 0; copies && i < (size_t)conv.in_channels * conv.out_channels; i++)
        e.layer.weights[i] = i >> log_g == i % conv.in_channels;
    e.expected = calloc(e.layer.out_count, sizeof *e.expected);
    test_convolve(&conv, 1, e.layer.weights, e.layer.mask, e.expected);
    assert_ok(cpu->encrypt(cpu, keys->secret, &e.piece, &e.layer.mask_seed, &(td_seed){{7}},
                           e.layer.wire));
    return e;
}

static void experiment_clear(experiment *e) {
    test_layer_clear(&e->layer);
    free(e->expected);
}

static size_t exponent_of(const experiment *e, size_t output) {
    return td_leaf_exponent(&e->piece.t, (uint32_t)(output / e->result.outputs)) +
           td_output_exponent(&e->piece, &e->result, output % e->result.outputs);
}

/* Mod qP, in the NTT domain. */
typedef struct {
    limb b[TD_HE_LIMBS], a[TD_HE_LIMBS];
} ciphertext;

static void load_request(const experiment *e, ciphertext *input) {
    const td_he_params *params = e->keys->params;
    td_input in = td_piece_input(&e->piece, 0);
    td_seed public_seed;
    memcpy(&public_seed, e->layer.wire, sizeof public_seed);
    for (uint32_t l = 0; l < params->c.data_limbs; l++) {
        const uint64_t *sent = e->layer.wire + in.word + l * in.limb_words;
        for (uint32_t i = 0; i < N; i++)
            input->b[l].at[td_input_exponent(&e->piece.t, i / in.planes, i % in.planes)] =
                (uint32_t)td_packed_get(sent, i, TD_PRIME_BITS);
        td_ntt()->forward(params, l, input->b[l].at, 0, N, TD_HE_LOG_N);
        td_cpu_sample_uniform(params, &public_seed, 0, l, input->a[l].at);
        td_ntt()->scale(params, l, input->b[l].at, params->c.limbs[l].lift[e->piece.t.log_pack]);
        td_ntt()->scale(params, l, input->a[l].at, params->c.limbs[l].lift[e->piece.t.log_pack]);
    }
}

static void multiply_leaf(const experiment *e, const ciphertext *input, uint32_t leaf,
                          ciphertext *out) {
    const td_he_params *params = e->keys->params;
    const td_tiling *t = &e->piece.t;
    int32_t weights[N] = {0};
    for (uint32_t term = 0, exponent; term < td_weight_terms(t, 0); term++) {
        int32_t source = td_weight_term(t, 0, term, &exponent);
        weights[exponent] = e->layer.weights[leaf * t->planes + (uint32_t)source];
    }
    memset(out, 0, sizeof *out);
    for (uint32_t l = 0; l < t->data_limbs; l++) {
        td_cpu_transform_small(params, l, weights, out->b[l].at);
        out->a[l] = out->b[l];
        td_ntt()->multiply(params, l, out->b[l].at, input->b[l].at);
        td_ntt()->multiply(params, l, out->a[l].at, input->a[l].at);
    }
}

/* The packed result before the flood. The stack holds a node for each set bit of `leaf`. */
static ciphertext *multiply_and_pack(const experiment *e) {
    static ciphertext input, stack[TD_HE_MAX_LOG_PACK + 1];
    static limb scratch[TD_CPU_MERGE_LIMBS];
    load_request(e, &input);
    for (uint32_t leaf = 0, depth = 0; leaf < e->result.leaves; leaf++) {
        multiply_leaf(e, &input, leaf, &stack[depth++]);
        for (uint32_t level = 0; leaf >> level & 1; level++, depth--)
            td_cpu_merge((const td_cpu_key *)e->keys->keys, e->piece.t.log_g - 1 - level,
                         (uint32_t *)&stack[depth - 2], (uint32_t *)&stack[depth - 1],
                         (uint32_t *)scratch);
    }
    return stack;
}

/* x - message / t, centred, times q. */
static double noise_of(const td_he_constants *c, td_torus x, uint64_t message) {
    uint64_t minus = (0 - message) << (64 - c->ring_bits), carry = 0;
    x.columns[4] += (uint32_t)minus;
    x.columns[5] += minus >> 32;
    for (int i = 0; i < 6; i++, carry >>= 32)
        x.columns[i] = (uint32_t)(carry += x.columns[i]);
    double value = (int32_t)x.columns[5];
    for (int i = 4; i >= 0; i--)
        value = value * 0x1p32 + (double)x.columns[i];
    return value * exp2(td_he_modulus_bits(c, 0, c->data_limbs) - 192);
}

typedef struct {
    double mean, mean_size, deviation;
} statistics;

static statistics measure_noise(const test_keys *keys, uint32_t log_g, uint32_t log_pack,
                                bool copies) {
    const td_he_params *params = keys->params;
    experiment e = experiment_new(keys, log_g, log_pack, copies);
    ciphertext *x = multiply_and_pack(&e);
    for (uint32_t l = 0; l < TD_HE_LIMBS; l++) {
        td_ntt()->multiply(params, l, x->a[l].at,
                           ((const td_cpu_key *)keys->secret)->words + l * N);
        for (size_t i = 0; i < N; i++)
            x->b[l].at[i] += x->a[l].at[i];
        td_ntt()->backward(params, l, x->b[l].at);
    }
    statistics s = {0};
    for (size_t i = 0, count = e.layer.out_count; i < count; i++) {
        td_torus phase = td_he_to_torus(&params->c, (const uint32_t *)x + exponent_of(&e, i), N);
        double noise = noise_of(&params->c, phase, e.expected[i]);
        s.mean += noise / (double)count;
        s.mean_size += fabs(noise) / (double)count;
        s.deviation += noise * noise / (double)count;
    }
    s.deviation = sqrt(s.deviation);
    experiment_clear(&e);
    return s;
}

TEST(a_request_has_errors_of_the_stated_width) {
    statistics s = measure_noise(&keys40, 0, 0, true);
    print_message("request: sigma %.3f\n", s.deviation);
    assert_near(s.mean, 0, 0.15);
    assert_near(s.deviation, 3.25, 0.1);
}

/* b + a s of the public key, on one limb. Without an error it would give the secret away. */
TEST(the_keys_have_errors_of_the_stated_width) {
    const td_he_params *params = keys40.params;
    limb b, as;
    td_seed public_seed;
    uint32_t key = td_he_key_count(&params->c) - 1;
    memcpy(&public_seed, keys40.keys_wire, sizeof public_seed);
    td_unpack32(b.at, keys40.keys_wire + td_he_key_word(&params->c, key, 0), N, TD_PRIME_BITS);
    td_cpu_sample_uniform(params, &public_seed, key, 0, as.at);
    td_ntt()->multiply(params, 0, as.at, ((const td_cpu_key *)keys40.secret)->words);
    for (size_t i = 0; i < N; i++)
        b.at[i] += as.at[i];
    td_ntt()->backward(params, 0, b.at);
    td_ntt()->scale(params, 0, b.at, params->c.limbs[0].n_inverse);
    double variance = 0;
    for (size_t i = 0; i < N; i++)
        variance += pow((double)((b.at[i] + 100) % prime_of(0)) - 100, 2) / N;
    assert_near(sqrt(variance), 3.24, 0.1);
}

static void check_noise(const test_keys *keys, uint32_t log_pack, bool copies, double slack) {
    const td_he_constants *c = &keys->params->c;
    double bound = td_noise_bound(c, copies ? 1 : exp2(TD_WEIGHT_NORM_BITS), log_pack);
    double measured = measure_noise(keys, TD_MAX(log_pack, 2u), log_pack, copies).mean_size;
    print_message("ring %u, %3u packed, norm 2^%-2d: noise 2^%.2f, bound 2^%.2f\n", c->ring_bits,
                  1u << log_pack, copies ? 0 : TD_WEIGHT_NORM_BITS, log2(measured), log2(bound));
    assert_true(measured < bound && measured > bound / slack);
}

/* Unit weights leave only the key switches, which the bound takes at their worst. */
TEST(noise_before_the_flood_is_just_below_the_bound) {
    test_keys keys64;
    assert_ok(test_keys_init(&keys64, cpu, 64));
    const test_keys *both[] = {&keys40, &keys64};
    for (size_t i = 0; i < TD_COUNT(both); i++) {
        check_noise(both[i], 0, false, 1.5);
        check_noise(both[i], 4, false, 1.5);
        check_noise(both[i], TD_HE_MAX_LOG_PACK, false, 4);
        check_noise(both[i], 4, true, 0x1p14);
    }
    test_keys_clear(&keys64);
}

/* ---- Replies ---- */

static uint64_t *apply(experiment *e, uint32_t seed) {
    TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
    uint64_t *reply = calloc(td_piece_reply(&e->piece).words, sizeof *reply);
    assert_ok(cpu->weights_new(cpu, &e->piece.t.conv, e->layer.weights, &weights));
    assert_ok(cpu->apply(cpu, e->keys->keys, weights, &e->piece, &(td_seed){{seed}}, e->layer.wire,
                         reply, e->layer.model_share));
    return reply;
}

/* With TD_HE_A_EXTRA_BITS bits after the point. */
static uint64_t reply_value(const uint64_t *high, const uint64_t *low, size_t i,
                            uint32_t extra_bits) {
    return td_packed_get(high, i, 40) << TD_HE_A_EXTRA_BITS |
           td_packed_get(low, i, extra_bits) << (TD_HE_A_EXTRA_BITS - extra_bits);
}

static void read_secret(int64_t secret[N]) {
    limb s;
    for (size_t i = 0; i < N; i++)
        s.at[i] = 1;
    td_ntt()->multiply(keys40.params, 0, s.at, ((const td_cpu_key *)keys40.secret)->words);
    td_ntt()->backward(keys40.params, 0, s.at);
    td_ntt()->scale(keys40.params, 0, s.at, keys40.params->c.limbs[0].n_inverse);
    for (size_t i = 0; i < N; i++)
        secret[i] = (int64_t)((s.at[i] + 1) % prime_of(0)) - 1;
}

TEST(a_reply_is_flooded_over_a_quarter_of_a_unit_each_way) {
    static int64_t secret[N];
    static uint64_t a[N];
    experiment e = experiment_new(&keys40, 4, 2, false);
    uint64_t *reply = apply(&e, 8);
    td_reply layout = td_piece_reply(&e.piece);
    read_secret(secret);
    for (size_t i = 0; i < N; i++)
        a[i] = reply_value(reply, reply + layout.a_low, i, TD_HE_A_EXTRA_BITS);

    size_t count = e.layer.out_count, quarters[4] = {0};
    double variance = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t x =
            reply_value(reply + layout.b_high, reply + layout.b_low, i, TD_HE_B_EXTRA_BITS) -
            ((e.expected[i] - e.layer.model_share[i]) << TD_HE_A_EXTRA_BITS);
        for (size_t j = 0, k = exponent_of(&e, i); j < N; j++)
            x += a[j] * (uint64_t)(j <= k ? secret[k - j] : -secret[N + k - j]);
        double error = ldexp((double)td_signed(x, 40 + TD_HE_A_EXTRA_BITS), -TD_HE_A_EXTRA_BITS);
        assert_near(error, 0, 0.45);
        quarters[(error >= -0.125) + (error >= 0) + (error >= 0.125)]++;
        variance += error * error / (double)count;
    }
    for (size_t i = 0; i < TD_COUNT(quarters); i++)
        assert_frequency(quarters[i], count, 0.25);

    /* The flood, the rounding of b, and the roundings of a times the secret. */
    double expected =
        (0.25 + exp2(-2 * TD_HE_B_EXTRA_BITS) + 2.0 * N / 3 * exp2(-2 * TD_HE_A_EXTRA_BITS)) / 12;
    assert_near(variance, expected, expected / 10);
    free(reply);
    experiment_clear(&e);
}

/* A flood with gaps would have the right size, and leave the noise readable in its low bits. */
TEST(every_bit_of_a_flood_is_a_random_one) {
    const td_he_constants *c = &keys40.params->c;
    td_torus none = {{0}};
    td_he_flood(c, &none, (uint32_t[6]){0});
    for (uint32_t bit = 0; bit < 191 - c->ring_bits; bit++) {
        uint32_t random[6] = {0};
        td_torus x = {{0}}, expected = none;
        expected.columns[bit / 32] += random[bit / 32] = 1u << bit % 32;
        assert_int_equal(td_he_flood(c, &x, random), 0);
        assert_memory_equal(&x, &expected, sizeof x);
    }
}

/* Without a fresh encryption of zero, `a` would be the request's times the weights. */
TEST(the_seed_changes_all_of_a_reply_and_of_the_share) {
    experiment e = experiment_new(&keys40, 4, 2, false);
    uint64_t *first = apply(&e, 9);
    memcpy(e.layer.data_share, e.layer.model_share, 8 * e.layer.out_count);
    uint64_t *second = apply(&e, 10);
    size_t differing_bits = 0;
    for (size_t i = 0; i < N; i++)
        differing_bits += (size_t)__builtin_popcountll(td_packed_get(first, i, 40) ^
                                                       td_packed_get(second, i, 40));
    assert_frequency(differing_bits, 40 * N, 0.5);

    differing_bits = 0;
    for (size_t i = 0; i < e.layer.out_count; i++)
        differing_bits += (size_t)__builtin_popcountll(
            (e.layer.data_share[i] ^ e.layer.model_share[i]) & td_low_mask(40));
    assert_frequency(differing_bits, 40 * e.layer.out_count, 0.5);
    free(first);
    free(second);
    experiment_clear(&e);
}

int main(void) {
    if (td_backend_cpu_new(1, NULL, &cpu).code || test_keys_init(&keys40, cpu, 40).code)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ntt_products_equal_schoolbook_negacyclic_ones_on_every_instruction_set),
        cmocka_unit_test(copies_of_a_short_polynomial_stand_in_for_the_first_layers),
        cmocka_unit_test(automorphisms_substitute_a_power_of_x),
        cmocka_unit_test(lazy_results_keep_their_bounds_at_extreme_inputs),
        cmocka_unit_test(secrets_are_uniformly_ternary_and_errors_binomial),
        cmocka_unit_test(residues_are_uniform_and_below_their_prime),
        cmocka_unit_test(weak_or_unsupported_parameters_are_refused),
        cmocka_unit_test(resnet50_meets_the_statistical_bound_on_the_narrowest_margins),
        cmocka_unit_test(a_job_that_misses_a_bound_is_refused),
        cmocka_unit_test(a_request_has_errors_of_the_stated_width),
        cmocka_unit_test(the_keys_have_errors_of_the_stated_width),
        cmocka_unit_test(noise_before_the_flood_is_just_below_the_bound),
        cmocka_unit_test(a_reply_is_flooded_over_a_quarter_of_a_unit_each_way),
        cmocka_unit_test(every_bit_of_a_flood_is_a_random_one),
        cmocka_unit_test(the_seed_changes_all_of_a_reply_and_of_the_share),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    test_keys_clear(&keys40);
    td_backend_free(cpu);
    return failed;
}
