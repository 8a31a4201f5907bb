/* The CUDA back end gives the CPU back end's bytes. Without a GPU these are skipped, unless
 * TANDEM_REQUIRE_GPU is set. */
#include <stdio.h>

#include "gpu/gpu.h"
#include "tests/support/check.h"
#include "tests/support/layer.h"
#include "tests/support/seeded.h"

static td_backend *cpu, *cuda;

static void assert_same_words(const char *what, const td_tiling *t, const uint64_t *a,
                              const uint64_t *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a[i] != b[i])
            stop_test(
                "%s: word %zu of %zu differs (set %u, ring %u, kernel %ux%u, g 2^%u, pack 2^%u)",
                what, i, count, t->set, t->ring_bits, t->conv.y.kernel, t->conv.x.kernel, t->log_g,
                t->log_pack);
}

static void assert_same_layer(const test_layer *a, const test_layer *b) {
    td_piece first = td_tiling_piece(&a->tiling, 0);
    assert_same_words("request", &a->tiling, a->wire, b->wire, td_piece_request(&first).words);
    assert_same_words("wire", &a->tiling, a->wire, b->wire, a->wire_words);
    assert_same_words("masks", &a->tiling, a->drawn, b->drawn, a->in_count);
    for (int role = 0; role < 2; role++)
        assert_same_words(role ? "data owner's share" : "model owner's share", &a->tiling,
                          a->shares[role].values, b->shares[role].values, 2 * a->out_count);
}

static void make_keys(test_keys keys[2], uint32_t set) {
    if (!cuda)
        skip();
    assert_ok(test_keys_init(&keys[0], cpu, set));
    assert_ok(test_keys_init(&keys[1], cuda, set));
    assert_true(
        !memcmp(keys[0].keys_wire, keys[1].keys_wire, td_he_keys_bytes(&keys[0].params->c)));
}

static void compare(const test_keys keys[2], const td_tiling *t, uint64_t seed) {
    test_layer layers[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(test_layer_init(&layers[i], t, seed));
        assert_ok(test_layer_run(&layers[i], &keys[i], seed));
    }
    assert_same_layer(&layers[0], &layers[1]);

    TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
    assert_ok(cuda->weights_new(cuda, &t->layer, layers[1].weights, &weights));
    uint64_t *expected = layers[0].shares[1].values, *y = layers[1].shares[0].values;
    uint32_t shift = layers->shares->fractions ? 0 : TD_NOISY_BITS;
    assert_ok(cuda->product(cuda, weights, t->ring_bits, shift, t->batch, layers[1].mask, y));
    memset(expected, 0, 8 * layers->out_count);
    test_convolve(&t->layer, t->batch, layers[0].weights, layers[0].mask, expected);
    for (size_t i = 0; i < layers->out_count; i++)
        assert_int_equal((layers[0].shares[0].values[i] + (expected[i] << shift) - y[i]) &
                             td_low_mask(t->ring_bits + shift),
                         0);
    test_layer_clear(&layers[0]);
    test_layer_clear(&layers[1]);
}

TEST(random_layers_give_the_same_bytes_in_every_set) {
    for (uint32_t set = 0; set < TD_HE_SETS; set++) {
        test_keys keys[2];
        make_keys(keys, set);
        for (uint64_t i = 0, seed = set; i < 40; i++) {
            td_tiling t = test_random_tiling(set, &seed);
            compare(keys, &t, i);
        }
        test_keys_clear(&keys[0]);
        test_keys_clear(&keys[1]);
    }
}

TEST(planned_layers_give_the_same_bytes) {
    td_conv depthwise = test_conv(100, 100, 7, 3, 1, 1);
    depthwise.groups = 100;
    const struct {
        td_conv conv;
        uint32_t batch;
    } cases[] = {{test_conv(3, 8, 64, 7, 2, 3), 1},    {test_conv(3000, 530, 1, 1, 1, 0), 1},
                 {test_conv(1, 2, 28, 1, 1, 0), 600},  {test_conv(200, 9, 56, 1, 1, 0), 1},
                 {test_conv(400, 40, 14, 1, 1, 0), 1}, {depthwise, 1},
                 {test_conv(200, 3200, 1, 1, 1, 0), 1}};
    for (uint32_t set = 1; set <= 2; set++) {
        test_keys keys[2];
        make_keys(keys, set);
        for (size_t i = 0; i < TD_COUNT(cases); i++) {
            td_tiling t;
            assert_ok(test_tiling_plan(cases[i].conv, 32 + 12 * set, 19, cases[i].batch, &t));
            assert_int_equal(t.set, set);
            compare(keys, &t, i);
        }
        test_keys_clear(&keys[0]);
        test_keys_clear(&keys[1]);
    }
}

TEST(the_plain_product_is_the_same_on_pinned_memory) {
    if (!cuda)
        skip();
    td_conv conv = test_conv(20, 70, 30, 3, 1, 1);
    size_t in_count = td_conv_in_count(&conv), out_count = td_conv_out_count(&conv);
    size_t words = in_count + 2 * out_count,
           weight_count = conv.out_channels * td_conv_fan_in(&conv);
    TD_AUTO(td_secret_drop) uint64_t *x = td_secret_alloc(words, sizeof *x);
    TD_AUTO(td_drop) int32_t *values = calloc(weight_count, sizeof *values);
    uint64_t seed = 4, *y = x + in_count, *expected = y + out_count;
    seeded_fill(&seed, x, words * sizeof *x);
    seeded_fill(&seed, values, weight_count * sizeof *values);
    memcpy(expected, y, out_count * sizeof *y);
    test_convolve(&conv, 1, values, x, expected);

    TD_AUTO(td_resident_drop) td_resident *pin = NULL;
    TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
    assert_ok(cuda->pin(cuda, x, words * sizeof *x, &pin));
    assert_ok(cuda->weights_new(cuda, &conv, values, &weights));
    assert_ok(cuda->product(cuda, weights, 64, 0, 1, x, y));
    assert_memory_equal(y, expected, out_count * sizeof *y);
}

/* Weights of one size follow each other, so each takes the memory that the last gave back. */
TEST(dense_products_of_a_few_samples_are_exact) {
    if (!cuda)
        skip();
    enum { INPUTS = 333, OUTPUTS = 77, MOST = 10 };
    static uint64_t x[MOST * INPUTS], y[MOST * OUTPUTS], expected[MOST * OUTPUTS];
    static int32_t values[OUTPUTS * INPUTS];
    td_conv conv = test_conv(INPUTS, OUTPUTS, 1, 1, 1, 0);
    for (uint64_t batch = 1, seed = 5; batch < MOST; batch++) {
        seeded_fill(&seed, x, sizeof x);
        seeded_fill(&seed, y, sizeof y);
        seeded_fill(&seed, values, sizeof values);
        memcpy(expected, y, sizeof y);
        test_convolve(&conv, (uint32_t)batch, values, x, expected);
        TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
        assert_ok(cuda->weights_new(cuda, &conv, values, &weights));
        assert_ok(cuda->product(cuda, weights, 64, 0, (uint32_t)batch, x, y));
        assert_memory_equal(y, expected, sizeof y);
    }
}

TEST(more_callers_than_streams_get_their_own_results) {
    test_keys keys[2];
    make_keys(keys, 1);
    test_layer layers[10];
    for (uint64_t i = 0, seed = 99; i < TD_COUNT(layers); i++) {
        td_tiling t = test_random_tiling(1, &seed);
        assert_ok(test_layer_init(&layers[i], &t, i));
    }
    assert_ok(test_layers_run_at_once(layers, TD_COUNT(layers), &keys[1]));
    for (size_t i = 0; i < TD_COUNT(layers); i++) {
        test_layer expected;
        assert_ok(test_layer_init(&expected, &layers[i].tiling, i));
        assert_ok(test_layer_run(&expected, &keys[0], 1));
        assert_same_layer(&expected, &layers[i]);
        test_layer_clear(&expected);
        test_layer_clear(&layers[i]);
    }
    test_keys_clear(&keys[0]);
    test_keys_clear(&keys[1]);
}

TEST(a_card_that_is_not_there_is_refused_with_the_reason) {
    td_backend *none = NULL;
    assert_int_equal(td_backend_cuda_new(4096, 0, &none).code, TD_EDEVICE);
    assert_true(strstr(td_error_text(), "GPU") || strstr(td_error_text(), "CUDA"));
}

int main(void) {
    if (td_backend_cpu_new(4, NULL, &cpu).code)
        return 1;
    if (td_backend_cuda_new(0, 0, &cuda).code) {
        printf("No GPU: %s\n", td_error_text());
        if (getenv("TANDEM_REQUIRE_GPU"))
            return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_layers_give_the_same_bytes_in_every_set),
        cmocka_unit_test(planned_layers_give_the_same_bytes),
        cmocka_unit_test(the_plain_product_is_the_same_on_pinned_memory),
        cmocka_unit_test(dense_products_of_a_few_samples_are_exact),
        cmocka_unit_test(more_callers_than_streams_get_their_own_results),
        cmocka_unit_test(a_card_that_is_not_there_is_refused_with_the_reason),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    td_backend_free(cuda);
    td_backend_free(cpu);
    return failed;
}
