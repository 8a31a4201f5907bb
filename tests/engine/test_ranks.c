/* Cheetah on workers, and layers in slices. test_network.c has levelled BFV on them. The card's
 * test is skipped without one, unless TANDEM_REQUIRE_GPU is set. */
#include "engine/devices/pool.h"
#include "gpu/gpu.h"
#include "tests/support/check.h"
#include "tests/support/cluster.h"
#include "tests/support/layer.h"
#include "tests/support/seeded.h"

enum { SET = 1, RING = 44, LAYERS = 4 };

typedef struct {
    test_cluster *cluster;
    td_backend *cpu, *pool;
    test_keys cpu_keys, keys;
} fixture;

static int set_up(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    assert_ok(td_backend_cpu_new(1, NULL, &f->cpu));
    assert_ok(test_keys_init(&f->cpu_keys, f->cpu, SET));
    return 0;
}

static void close_pool(fixture *f) {
    test_keys_clear(&f->keys);
    f->keys = (test_keys){0};
    td_backend_free(TD_TAKE(f->pool));
}

static int tear_down(void **state) {
    fixture *f = *state;
    close_pool(f);
    test_cluster_free(f->cluster);
    test_keys_clear(&f->cpu_keys);
    td_backend_free(f->cpu);
    free(f);
    return 0;
}

static td_rank *worker(const fixture *f, size_t index) {
    return td_ranks_at(test_cluster_ranks(f->cluster), index);
}

/* This host has no room for weights, so it only plays the data owner. */
static void open_pool(fixture *f, uint64_t room_bytes) {
    td_device members[1 + TEST_MOST_WORKERS] = {{.speed = 1}};
    const size_t workers = td_ranks_count(test_cluster_ranks(f->cluster));
    assert_ok(td_backend_cpu_new(1, NULL, &members->backend));
    for (size_t i = 0; i < workers; i++) {
        assert_ok(test_cluster_device(f->cluster, i, &members[1 + i]));
        members[1 + i].free_bytes = room_bytes;
    }
    assert_ok(td_backend_pool_new(members, 1 + workers, &f->pool));
    assert_ok(test_keys_init(&f->keys, f->pool, SET));
}

static uint64_t weight_bytes(const td_conv *conv) {
    return conv->out_channels * td_conv_fan_in(conv) * sizeof(int32_t);
}

/* Onto what is there already. */
static void assert_product(const fixture *f, const test_layer *layer) {
    const td_tiling *t = &layer->tiling;
    TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
    TD_AUTO(td_drop) uint64_t *y = calloc(2 * layer->out_count, sizeof *y);
    uint64_t *plain = y + layer->out_count;
    for (size_t i = 0; i < layer->out_count; i++)
        y[i] = plain[i] = i;
    assert_ok(f->pool->weights_new(f->pool, &t->layer, layer->weights, &weights));
    assert_ok(f->pool->product(f->pool, weights, RING, 0, t->batch, layer->mask, y));
    test_convolve(&t->layer, t->batch, layer->weights, layer->mask, plain);
    for (size_t i = 0; i < layer->out_count; i++)
        assert_int_equal((y[i] - plain[i]) & td_low_mask(RING), 0);
}

static void assert_workers_give_the_same_bytes(fixture *f, bool on_cards) {
    uint64_t seed = 5;
    test_layer here[LAYERS], there[LAYERS];
    assert_ok(test_cluster_new(&(test_cluster_options){2, .on_cards = on_cards}, &f->cluster));
    open_pool(f, 1 << 20);
    for (size_t i = 0; i < LAYERS; i++) {
        const td_tiling tiling = test_random_tiling(SET, &seed);
        assert_ok(test_layer_init(&here[i], &tiling, i));
        assert_ok(test_layer_init(&there[i], &tiling, i));
        assert_ok(test_layer_run(&here[i], &f->cpu_keys, 1));
    }
    assert_ok(test_layers_run_at_once(there, LAYERS, &f->keys));
    for (size_t i = 0; i < LAYERS; i++) {
        assert_true(test_layers_agree(&here[i], &there[i]));
        assert_product(f, &there[i]);
        test_layer_clear(&here[i]);
        test_layer_clear(&there[i]);
    }
    assert_true(td_rank_count(worker(f, 0)).calls + td_rank_count(worker(f, 1)).calls >=
                (uint64_t)2 * LAYERS);
}

static void workers_give_this_hosts_bytes(void **state) {
    assert_workers_give_the_same_bytes(*state, false);
}

static void a_card_of_a_worker_gives_this_hosts_bytes(void **state) {
    unsigned cards;
    if (td_gpu_count(&cards).code) {
        assert_null(getenv("TANDEM_REQUIRE_GPU"));
        skip();
    }
    assert_workers_give_the_same_bytes(*state, true);
}

/* ---- Slices ---- */

static void a_layer_larger_than_any_worker_is_right_in_slices(void **state) {
    fixture *f = *state;
    uint64_t seed = 1;
    size_t folded = 0, packed = 0, tiled = 0;
    assert_ok(test_cluster_new(&(test_cluster_options){.workers = 2}, &f->cluster));
    for (size_t tried = 0; folded < 2 || packed < 3 || tiled < 3;) {
        const td_tiling t = test_random_tiling(SET, &seed);
        const uint32_t rows = t.fold << t.log_pack;
        const bool is_new = (folded < 2 && t.fold > 1) || (packed < 3 && t.log_pack) ||
                            (tiled < 3 && t.tiles > 1 && t.batch > 1);
        if (!is_new || t.layer.groups > 1 || t.layer.out_channels <= 2 * rows)
            continue;
        folded += t.fold > 1;
        packed += t.log_pack > 0;
        tiled += t.tiles > 1 && t.batch > 1;
        open_pool(f, weight_bytes(&t.layer) - 1);
        test_layer layer;
        assert_ok(test_layer_init(&layer, &t, tried++));
        assert_ok(test_layer_run(&layer, &f->keys, 1));
        TD_AUTO(td_drop) double *errors = test_layer_errors(&layer);
        for (size_t i = 0; i < layer.out_count; i++)
            assert_near(errors[i], 0, 0.5 / t.gain);
        assert_product(f, &layer);
        test_layer_clear(&layer);
        close_pool(f);
    }
}

/* With weights of zero, a reply is nothing but its randomness. */
static void each_slice_is_masked_afresh(void **state) {
    enum { CHANNELS = 4, SIDE = 4, EACH = SIDE * SIDE };
    fixture *f = *state;
    const td_he_layer public = {test_conv(2, CHANNELS, SIDE, 1, 1, 0), RING, 10, 1, true};
    td_tiling t;
    test_layer layer;
    assert_true(td_tiling_make(&public, 1, (td_tiling_choice){SET, 1, 1, 1, 0}, &t));
    assert_ok(test_cluster_new(&(test_cluster_options){.workers = 2}, &f->cluster));
    open_pool(f, weight_bytes(&t.layer) / 2);
    assert_ok(test_layer_init(&layer, &t, 0));
    memset(layer.weights, 0, weight_bytes(&t.layer));
    assert_ok(test_layer_run(&layer, &f->keys, 1));
    const uint64_t *share = layer.shares->values;
    for (size_t i = 0; i < layer.out_count; i++) {
        assert_int_not_equal(share[i], 0);
        for (size_t other = i % EACH; other < i; other += EACH)
            assert_int_not_equal(share[i], share[other]);
    }
    test_layer_clear(&layer);
}

static void weights_beyond_all_workers_together_are_refused(void **state) {
    fixture *f = *state;
    const td_conv conv = test_conv(2, 16, 1, 1, 1, 0);
    const int32_t values[2 * 16] = {0};
    td_he_weights *weights = NULL;
    assert_ok(test_cluster_new(&(test_cluster_options){.workers = 2}, &f->cluster));
    open_pool(f, sizeof values / 2 - 1);
    assert_refused(f->pool->weights_new(f->pool, &conv, values, &weights), TD_ELIMIT,
                   "no device has more");
}

/* ---- Loss ---- */

static void a_silent_worker_fails_its_calls_and_all_later_ones(void **state) {
    fixture *f = *state;
    assert_ok(test_cluster_new(&(test_cluster_options){2, .silence_seconds = 3}, &f->cluster));
    td_ranks *ranks = test_cluster_ranks(f->cluster);
    td_rank_call echo = {.parcel.head.kind = TD_CALL_ECHO};
    assert_ok(td_rank_ask(worker(f, 1), &echo));
    assert_ok(td_ranks_check(ranks, INFINITY));
    test_cluster_silence(f->cluster, 1);
    assert_refused(td_rank_ask(worker(f, 1), &echo), TD_EDEVICE, "rank 2 has died or stalled");
    assert_refused(td_rank_ask(worker(f, 0), &echo), TD_EDEVICE, "rank 2 has died or stalled");
    assert_refused(td_ranks_check(ranks, INFINITY), TD_EDEVICE, "rank 2");
}

#define WITH_HOST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_HOST(workers_give_this_hosts_bytes),
        WITH_HOST(a_card_of_a_worker_gives_this_hosts_bytes),
        WITH_HOST(a_layer_larger_than_any_worker_is_right_in_slices),
        WITH_HOST(each_slice_is_masked_afresh),
        WITH_HOST(weights_beyond_all_workers_together_are_refused),
        WITH_HOST(a_silent_worker_fails_its_calls_and_all_later_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
