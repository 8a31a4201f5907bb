/* Work over several devices: CPU back ends of unequal speed, and one card opened several times. The
 * card's tests are skipped without one, unless TANDEM_REQUIRE_GPU is set. */
#include <math.h>

#include "engine/devices/gauge.h"
#include "engine/devices/pool.h"
#include "gpu/gpu.h"
#include "tests/support/check.h"
#include "tests/support/layer.h"
#include "tests/support/seeded.h"

enum { LANES = 6 };

/* Lanes make calls of random sizes, one after the other, on a simulated clock. A device works off
 * its calls in order. Gives when each device finished, and what it did. */
static void simulate(const double *speeds, const double *rated, size_t count, uint64_t seed,
                     double *finished, double *done) {
    td_gauge gauges[4];
    struct {
        double ends, work;
        size_t device;
    } lanes[LANES] = {0};
    for (size_t i = 0; i < count; i++)
        gauges[i] = (td_gauge){.rated_speed = rated[i]};
    for (int call = 0; call < 300; call++) {
        size_t l = 0, best = 0;
        for (size_t i = 1; i < LANES; i++)
            l = lanes[i].ends < lanes[l].ends ? i : l;
        double now = lanes[l].ends, work = (double)seeded_between(&seed, 1, 10);
        if (lanes[l].work)
            td_gauge_end(&gauges[lanes[l].device], lanes[l].work, now);
        for (size_t i = 1; i < count; i++)
            if (td_gauge_delay(&gauges[i], work, now) < td_gauge_delay(&gauges[best], work, now))
                best = i;
        td_gauge_begin(&gauges[best], work, now);
        finished[best] = fmax(finished[best], now) + work / speeds[best];
        done[best] += work;
        lanes[l].ends = finished[best];
        lanes[l].work = work;
        lanes[l].device = best;
    }
}

TEST(devices_at_speeds_of_one_to_three_finish_together_however_they_were_rated) {
    static const double speeds[] = {1000, 3000},
                        ratings[][2] = {{1000, 3000}, {2000, 2000}, {3000, 1000}};
    for (uint64_t seed = 0; seed < 30; seed++) {
        double finished[2] = {0}, done[2] = {0};
        simulate(speeds, ratings[seed % 3], 2, seed, finished, done);
        assert_true(fabs(finished[0] / finished[1] - 1) < 0.1);
        assert_true(fabs(3 * done[0] / done[1] - 1) < 0.1);
    }
}

TEST(one_slow_call_does_not_bar_a_device_for_ever) {
    td_gauge gauge = {.rated_speed = 1000};
    td_gauge_begin(&gauge, 1, 0);
    td_gauge_end(&gauge, 1, 0.5);
    assert_true(td_gauge_delay(&gauge, 1, 0.6) > 0.4);
    assert_true(td_gauge_delay(&gauge, 1, 2) < 0.01);
}

/* ---- Real back ends ---- */

enum { RING = 44, SET = 1, LAYERS = 8, CHANNELS = 12, LAYER_BYTES = CHANNELS * CHANNELS * 9 * 4 };

static td_backend *cpu;
static test_keys cpu_keys;
static test_layer expected[LAYERS];

/* The third is rated so slow that it takes only what no other can. */
static td_backend *pool_of(bool cards, size_t count, uint64_t weight_bytes) {
    td_device members[4];
    for (size_t i = 0; i < count; i++) {
        unsigned threads = i % 2 ? 3 : 1;
        members[i] = (td_device){NULL, i == 2 ? 1e-3 : 1e6 * threads, .free_bytes = weight_bytes};
        if (!cards)
            assert_ok(td_backend_cpu_new(threads, NULL, &members[i].backend));
        else if (td_backend_cuda_new(0, 512 << 20, &members[i].backend).code) {
            assert_null(getenv("TANDEM_REQUIRE_GPU"));
            skip();
        }
    }
    td_backend *pool = NULL;
    assert_ok(td_backend_pool_new(members, count, &pool));
    return pool;
}

static void assert_same_results(const test_keys *keys) {
    test_layer layers[LAYERS];
    for (size_t i = 0; i < LAYERS; i++)
        assert_ok(test_layer_init(&layers[i], &expected[i].tiling, i));
    assert_ok(test_layers_run_at_once(layers, LAYERS, keys));
    for (size_t i = 0; i < LAYERS; i++) {
        test_layer *got = &layers[i];
        assert_true(test_layers_agree(got, &expected[i]));
        test_layer_clear(got);
    }
}

static td_status multiply(td_backend *pool, const td_he_weights *weights, const test_layer *layer) {
    TD_AUTO(td_drop) uint64_t *y = NULL;
    TD_ALLOC(y, layer->out_count);
    TD_AUTO(td_drop) uint64_t *plain = NULL;
    TD_ALLOC(plain, layer->out_count);
    TD_TRY(pool->product(pool, weights, RING, 0, 1, layer->mask, y));
    test_convolve(&layer->tiling.layer, 1, layer->weights, layer->mask, plain);
    for (size_t i = 0; i < layer->out_count; i++)
        assert_int_equal((y[i] - plain[i]) & td_low_mask(RING), 0);
    return TD_OK;
}

/* The layers fit the members together, and no fewer of them. */
static void check_every_split(bool cards) {
    for (size_t count = 1; count <= 4; count *= 2) {
        uint64_t room_bytes = LAYERS / count * LAYER_BYTES;
        TD_AUTO(td_backend_drop) td_backend *pool = pool_of(cards, count, room_bytes);
        test_keys keys;
        assert_ok(test_keys_init(&keys, pool, SET));
        assert_same_results(&keys);
        test_keys_clear(&keys);

        td_he_weights *weights[LAYERS], *excess = NULL;
        const td_conv *conv = &expected->tiling.conv;
        for (size_t i = 0; i < LAYERS; i++)
            assert_ok(pool->weights_new(pool, conv, expected[i].weights, &weights[i]));
        assert_refused(pool->weights_new(pool, conv, expected->weights, &excess), TD_ELIMIT,
                       "no device has more");
        td_pool_use before[TD_MAX_DEVICES], after[TD_MAX_DEVICES];
        td_pool_describe(pool, before);
        for (size_t i = 0; i < LAYERS; i++) {
            assert_ok(multiply(pool, weights[i], &expected[i]));
            td_resident_free(weights[i]);
        }
        assert_int_equal(td_pool_describe(pool, after), count);
        for (size_t i = 0; i < count; i++) {
            assert_int_equal(before[i].weight_bytes, room_bytes);
            assert_int_equal(after[i].weight_bytes, 0);
            assert_int_equal(after[i].calls - before[i].calls, LAYERS / count);
        }
    }
}

TEST(every_split_over_cpus_gives_the_same_bytes_and_their_memories_add_up) {
    check_every_split(false);
}

TEST(every_split_over_logical_cards_gives_the_same_bytes_and_their_memories_add_up) {
    check_every_split(true);
}

TEST(a_card_keeps_to_its_budget_and_stays_in_use) {
    TD_AUTO(td_backend_drop) td_backend *pool = pool_of(true, 1, UINT64_MAX);
    td_conv conv = test_conv(12000, 12000, 1, 1, 1, 0);
    TD_AUTO(td_drop) int32_t *values = calloc((size_t)12000 * 12000, sizeof *values);
    TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
    assert_refused(pool->weights_new(pool, &conv, values, &weights), TD_ENOMEM, "of its 512");
    assert_ok(pool->weights_new(pool, &expected->tiling.conv, expected->weights, &weights));
    assert_ok(multiply(pool, weights, expected));
}

static td_status broken_apply(td_backend *b, const td_he_keys *keys, const td_he_weights *weights,
                              const td_piece *piece, const td_seed *seed, const uint64_t *request,
                              uint64_t *reply, td_he_share share) {
    (void)b, (void)keys, (void)weights, (void)piece, (void)seed, (void)request;
    *reply = *share.values = 1;
    return td_fail(TD_EDEVICE, "the card fell off the bus");
}

static td_status broken_product(td_backend *b, const td_he_weights *weights, uint32_t ring_bits,
                                uint32_t shift, uint32_t batch, const uint64_t *x, uint64_t *y) {
    (void)b, (void)weights, (void)ring_bits, (void)shift, (void)batch, (void)x;
    *y = 1;
    return td_fail(TD_EDEVICE, "the card fell off the bus");
}

TEST(a_device_that_fails_is_dropped_and_the_rest_go_on) {
    TD_AUTO(td_backend_drop) td_backend *pool = pool_of(false, 3, (uint64_t)LAYERS * LAYER_BYTES);
    td_pool_use uses[TD_MAX_DEVICES];
    td_pool_describe(pool, uses);
    test_keys keys;
    assert_ok(test_keys_init(&keys, pool, SET));
    uses[0].member.backend->apply = uses[1].member.backend->apply = broken_apply;
    assert_same_results(&keys);
    assert_int_equal(td_pool_describe(pool, uses), 1);
    assert_false(uses[2].dropped);
    test_keys_clear(&keys);
}

TEST(a_layer_whose_only_copy_is_lost_moves_to_another_device) {
    TD_AUTO(td_backend_drop) td_backend *pool = pool_of(false, 2, LAYER_BYTES);
    td_pool_use uses[TD_MAX_DEVICES];
    td_pool_describe(pool, uses);
    TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
    td_he_weights *other = NULL;
    assert_ok(pool->weights_new(pool, &expected->tiling.conv, expected[0].weights, &weights));
    assert_ok(pool->weights_new(pool, &expected->tiling.conv, expected[1].weights, &other));
    td_resident_free(other);
    uses[0].member.backend->product = broken_product;
    assert_refused(multiply(pool, weights, expected), TD_EDEVICE, "off the bus");
    assert_ok(multiply(pool, weights, expected));
    uses[1].member.backend->product = broken_product;
    assert_refused(multiply(pool, weights, expected), TD_EDEVICE, "off the bus");
    assert_refused(multiply(pool, weights, expected), TD_EDEVICE, "every device has failed");
}

static td_status compute_expected(void) {
    TD_TRY(td_backend_cpu_new(1, NULL, &cpu));
    TD_TRY(test_keys_init(&cpu_keys, cpu, SET));
    td_conv conv = test_conv(CHANNELS, CHANNELS, 10, 3, 1, 1);
    td_tiling tiling;
    TD_TRY(test_tiling_plan(conv, RING, 19, 1, &tiling));
    for (size_t i = 0; i < LAYERS; i++) {
        TD_TRY(test_layer_init(&expected[i], &tiling, i));
        TD_TRY(test_layer_run(&expected[i], &cpu_keys, 1));
    }
    return TD_OK;
}

int main(void) {
    if (compute_expected().code)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_at_speeds_of_one_to_three_finish_together_however_they_were_rated),
        cmocka_unit_test(one_slow_call_does_not_bar_a_device_for_ever),
        cmocka_unit_test(every_split_over_cpus_gives_the_same_bytes_and_their_memories_add_up),
        cmocka_unit_test(
            every_split_over_logical_cards_gives_the_same_bytes_and_their_memories_add_up),
        cmocka_unit_test(a_card_keeps_to_its_budget_and_stays_in_use),
        cmocka_unit_test(a_device_that_fails_is_dropped_and_the_rest_go_on),
        cmocka_unit_test(a_layer_whose_only_copy_is_lost_moves_to_another_device),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < LAYERS; i++)
        test_layer_clear(&expected[i]);
    test_keys_clear(&cpu_keys);
    td_backend_free(cpu);
    return failed;
}
