/* Linear layers on the CPU back end, against schoolbook arithmetic and across instruction sets. */
#include "base/cpu.h"
#include "tests/support/check.h"
#include "tests/support/layer.h"
#include "tests/support/seeded.h"

static td_backend *cpu;

static void assert_shares_add_up(const test_layer *layer) {
    const td_tiling *t = &layer->tiling;
    uint64_t *expected = calloc(layer->out_count, sizeof *expected);
    test_convolve(&t->layer, t->batch, layer->weights, layer->mask, expected);
    for (size_t i = 0; i < layer->out_count; i++)
        if ((layer->model_share[i] + layer->data_share[i] - expected[i]) &
            td_low_mask(t->ring_bits))
            stop_test("output %zu of %zu is wrong (g 2^%u, pack 2^%u, %u strips, %u tiles)", i,
                      layer->out_count, t->log_g, t->log_pack, t->strips, t->tiles);
    free(expected);
}

static void check_tiling(const test_keys *keys, const td_tiling *t, uint64_t seed) {
    test_layer layer;
    assert_ok(test_layer_init(&layer, t, seed));
    assert_ok(test_layer_run(&layer, keys, seed));
    assert_shares_add_up(&layer);
    test_layer_clear(&layer);
}

TEST(random_layers_equal_the_schoolbook_product_on_every_ring) {
    static const uint32_t rings[][2] = {{40, 40}, {32, 4}, {41, 4}, {53, 4}, {64, 8}};
    for (size_t r = 0; r < TD_COUNT(rings); r++) {
        test_keys keys;
        assert_ok(test_keys_init(&keys, cpu, rings[r][0]));
        for (uint64_t i = 0, seed = r; i < rings[r][1]; i++) {
            td_tiling t = test_random_tiling(&keys.params->c, &seed);
            check_tiling(&keys, &t, i);
        }
        test_keys_clear(&keys);
    }
}

TEST(planned_layers_equal_the_schoolbook_product) {
    td_conv depthwise = test_conv(100, 100, 7, 3, 1, 1), wide = test_conv(1, 1, 3, 3, 1, 1);
    depthwise.groups = 100;
    wide.x.in = wide.x.out = 9000; /* a row is longer than a polynomial */
    const struct {
        td_conv conv;
        uint32_t batch;
    } cases[] = {{test_conv(3, 8, 64, 7, 2, 3), 1},
                 {test_conv(300, 530, 1, 1, 1, 0), 2},
                 {test_conv(1, 2, 28, 1, 1, 0), 600},
                 {depthwise, 1},
                 {wide, 1},
                 {test_conv(200, 3200, 1, 1, 1, 0), 1}};
    test_keys keys;
    assert_ok(test_keys_init(&keys, cpu, 40));
    uint32_t most_pieces = 0, most_strips = 0, most_fold = 0;
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        td_tiling t;
        assert_ok(td_tiling_plan(&keys.params->c, &cases[i].conv, cases[i].batch, &t));
        check_tiling(&keys, &t, i);
        most_pieces = TD_MAX(most_pieces, t.pieces);
        most_strips = TD_MAX(most_strips, t.strips);
        most_fold = TD_MAX(most_fold, t.fold);
    }
    assert_true(most_pieces > 1 && most_strips > 1 && most_fold > 1);
    test_keys_clear(&keys);
}

static int compare_words(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static size_t count_repeats(uint64_t *words, size_t count) {
    size_t repeats = 0;
    qsort(words, count, sizeof *words, compare_words);
    for (size_t i = 1; i < count; i++)
        repeats += words[i] == words[i - 1];
    return repeats;
}

/* With weights of zero, a reply is nothing but its re-randomisers, shares and floods. */
TEST(no_two_results_or_channels_share_any_randomness) {
    test_keys keys;
    test_layer layer;
    td_tiling t;
    td_conv conv = test_conv(2, 8, 70, 1, 1, 0);
    assert_ok(test_keys_init(&keys, cpu, 64));
    assert_true(td_tiling_make(&keys.params->c, &conv, 1, 1, 1, 1, 1, &t));
    td_piece piece = td_tiling_piece(&t, 0);
    assert_true(piece.tiles > 1 && piece.tile_results > 1);
    assert_ok(test_layer_init(&layer, &t, 1));
    memset(layer.weights, 0, sizeof *layer.weights * conv.in_channels * conv.out_channels);
    assert_ok(test_layer_run(&layer, &keys, 1));
    assert_int_equal(count_repeats(layer.model_share, layer.out_count), 0);
    uint64_t *reply = layer.wire + td_piece_request_bytes(&piece) / 8;
    assert_int_equal(count_repeats(reply, td_piece_reply(&piece).words), 0);
    test_layer_clear(&layer);
    test_keys_clear(&keys);
}

TEST(a_layer_that_cannot_be_tiled_is_refused) {
    TD_AUTO(td_he_params_drop) td_he_params *params = NULL;
    assert_ok(td_he_params_new(TD_HE_LOG_N, 40, &params));
    td_conv conv = test_conv(1, 1, 100, 100, 1, 0);
    td_tiling t;
    assert_refused(td_tiling_plan(&params->c, &conv, 1, &t), TD_ELIMIT, "100x100 kernel");
}

static void run_on(td_isa isa, uint32_t ring_bits, uint64_t seed, test_keys *keys,
                   test_layer *layer) {
    td_isa_limit(isa);
    assert_ok(test_keys_init(keys, cpu, ring_bits));
    td_tiling t = test_random_tiling(&keys->params->c, &seed);
    assert_ok(test_layer_init(layer, &t, seed));
    assert_ok(test_layer_run(layer, keys, seed));
}

TEST(every_instruction_set_gives_the_portable_bytes) {
    if (td_isa_supported() == TD_ISA_PORTABLE)
        skip();
    for (uint64_t seed = 0; seed < 4; seed++) {
        uint32_t ring_bits = seed ? 40 : 64;
        test_keys keys[2];
        test_layer layers[2];
        run_on(TD_ISA_PORTABLE, ring_bits, seed, &keys[0], &layers[0]);
        for (td_isa isa = TD_ISA_AVX2; isa <= td_isa_supported(); isa++) {
            run_on(isa, ring_bits, seed, &keys[1], &layers[1]);
            assert_true(!memcmp(keys[0].keys_wire, keys[1].keys_wire,
                                td_he_keys_bytes(&keys[0].params->c)));
            assert_true(!memcmp(layers[0].wire, layers[1].wire, 8 * layers[0].wire_words));
            assert_shares_add_up(&layers[1]);
            test_layer_clear(&layers[1]);
            test_keys_clear(&keys[1]);
        }
        test_layer_clear(&layers[0]);
        test_keys_clear(&keys[0]);
    }
}

TEST(the_plain_product_equals_the_schoolbook_one_on_every_instruction_set) {
    TD_AUTO(td_he_params_drop) td_he_params *params = NULL;
    assert_ok(td_he_params_new(TD_HE_LOG_N, 40, &params));
    for (uint64_t i = 0, seed = 7; i < 60; i++) {
        td_isa_limit((td_isa)(i % 3));
        uint32_t ring_bits = i % 2 ? 52 : 64;
        td_tiling t = test_random_tiling(&params->c, &seed);
        td_conv large = test_conv(40, 600, 5, 3, 1, 1);
        if (i < 6)
            assert_ok(td_tiling_plan(&params->c, &large, 2, &t));
        test_layer layer;
        assert_ok(test_layer_init(&layer, &t, i));
        seeded_fill(&seed, layer.model_share, 8 * layer.out_count);
        memcpy(layer.data_share, layer.model_share, 8 * layer.out_count);

        TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
        assert_ok(cpu->weights_new(cpu, &t.layer, layer.weights, &weights));
        assert_ok(cpu->product(cpu, weights, ring_bits, t.batch, layer.mask, layer.model_share));
        test_convolve(&t.layer, t.batch, layer.weights, layer.mask, layer.data_share);
        for (size_t j = 0; j < layer.out_count; j++)
            assert_int_equal((layer.model_share[j] - layer.data_share[j]) & td_low_mask(ring_bits),
                             0);
        test_layer_clear(&layer);
    }
    td_isa_limit(td_isa_supported());
}

int main(void) {
    if (td_backend_cpu_new(2, NULL, &cpu).code)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_layers_equal_the_schoolbook_product_on_every_ring),
        cmocka_unit_test(planned_layers_equal_the_schoolbook_product),
        cmocka_unit_test(no_two_results_or_channels_share_any_randomness),
        cmocka_unit_test(a_layer_that_cannot_be_tiled_is_refused),
        cmocka_unit_test(every_instruction_set_gives_the_portable_bytes),
        cmocka_unit_test(the_plain_product_equals_the_schoolbook_one_on_every_instruction_set),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    td_backend_free(cpu);
    return failed;
}
