/* The proof that no value wraps unseen, against trying every value. */
#include "tests/support/check.h"

#include "models/graph/bounds.h"
#include "models/graph/local.h"
#include "tests/support/sample_offer.h"
#include "tests/support/seeded.h"

/* A layer with the given bounds, and then a truncation. */
typedef struct {
    td_node nodes[3];
    uint32_t links[2];
    td_port ports[2];
    td_graph graph;
} chain;

static void chain_init(chain *c, td_bounds layer, uint32_t shift, uint32_t magnitude, bool guard) {
    const td_axis one = td_axis_pointwise(1);
    *c = (chain){
        {{.op = TD_OP_INPUT, .count = 1},
         {TD_OP_LINEAR, 1, 1, &c->links[0], .conv = {1, 1, 1, one, one}},
         {TD_OP_TRUNCATE, 1, 1, &c->links[1], .truncate = {shift, magnitude, .guard = guard}}},
        {0, 1},
        {{.name = "x", .unit = 1, .magnitude = 5}, {.name = "y", .unit = 1, .tensor = 2}},
        {TD_FORMAT_DEFAULT, 3, 1, 1, c->nodes, &c->ports[0], .outputs = &c->ports[1]}};
    td_node_state(&c->nodes[1], layer);
}

/* Whether any value of the bounds, rounded down or up, is out of range and looks otherwise. */
static bool one_hides(td_bounds b, uint32_t shift, uint32_t magnitude, uint32_t ring_bits) {
    int64_t limit = INT64_C(1) << magnitude;
    for (int64_t x = (int64_t)b.low; x <= b.high; x++)
        for (int64_t up = 0; up <= (x % (1 << shift) != 0); up++) {
            int64_t value = (x >> shift) + up;
            int64_t seen = td_signed((uint64_t)value, ring_bits - shift);
            if (value != seen && seen >= -limit && seen < limit)
                return true;
        }
    return false;
}

TEST(a_guards_ring_is_the_least_in_which_nothing_hides) {
    for (uint32_t shift = 0; shift < 3; shift++)
        for (uint32_t magnitude = 1; magnitude < 4; magnitude++)
            for (int64_t end = -300; end <= 300; end++) {
                td_bounds b = {TD_MIN(end, 0), TD_MAX(end, 0)};
                chain c;
                chain_init(&c, b, shift, magnitude, true);
                assert_ok(td_graph_check(&c.graph));
                uint32_t ring_bits = c.nodes[1].ring_bits;
                assert_int_equal(ring_bits, shift + magnitude + 1 + c.nodes[2].guard_bits);
                assert_int_equal(c.nodes[0].ring_bits, ring_bits);
                assert_false(c.graph.uncertain || one_hides(b, shift, magnitude, ring_bits));
                assert_true(c.nodes[2].guard_bits == 1 ||
                            one_hides(b, shift, magnitude, ring_bits - 1));
            }
}

TEST(a_guard_that_needs_over_64_bits_is_marked) {
    chain c;
    chain_init(&c, td_bounds_of_magnitude(63), 16, 46, true);
    assert_ok(td_graph_check(&c.graph));
    assert_true(!c.graph.uncertain && c.nodes[1].ring_bits == 64);
    chain_init(&c, td_bounds_of_magnitude(64), 16, 22, true);
    assert_ok(td_graph_check(&c.graph));
    assert_true(c.graph.uncertain == &c.nodes[2] && c.nodes[1].ring_bits == 64);
}

TEST(what_has_no_guard_must_provably_fit) {
    chain c;
    chain_init(&c, (td_bounds){-32, 28}, 2, 3, false);
    assert_ok(td_graph_check(&c.graph));
    chain_init(&c, (td_bounds){-32, 29}, 2, 3, false);
    assert_refused(td_graph_check(&c.graph), TD_EINVAL, "node 2: its input has no guard");
    chain_init(&c, (td_bounds){-33, 28}, 2, 3, false);
    assert_refused(td_graph_check(&c.graph), TD_EINVAL, "node 2: its input has no guard");
    chain_init(&c, td_bounds_of_magnitude(64), 2, 3, true);
    c.ports[1].tensor = 1;
    assert_refused(td_graph_check(&c.graph), TD_EINVAL, "output 0: it has no guard");

    TD_AUTO(td_offer_drop) td_offer *offer = sample_offer_new();
    offer->graph->nodes[SAMPLE_MAX].max.magnitude--;
    assert_refused(td_graph_check(offer->graph), TD_EINVAL, "no guard");
}

static td_bounds any_bounds(uint64_t *seed) {
    int64_t low = seeded_between(seed, -1000, 1000);
    return (td_bounds){low, low + seeded_between(seed, 0, 1000)};
}

TEST(bounds_hold_whatever_a_local_node_or_a_product_makes) {
    enum { ROOM = 56 };
    TD_AUTO(td_offer_drop) td_offer *offer = sample_offer_new();
    const td_graph *graph = offer->graph;
    uint64_t seed = 4, storage[SAMPLE_NODES][ROOM], *tensors[SAMPLE_NODES];
    td_bounds bounds[SAMPLE_NODES];
    for (int round = 0; round < 2000; round++) {
        for (uint32_t n = 0; n < SAMPLE_NODES; n++) {
            bounds[n] = any_bounds(&seed);
            tensors[n] = storage[n];
            for (size_t i = 0; i < ROOM; i++)
                storage[n][i] = (uint64_t)(seeded_next(&seed) % 2 ? bounds[n].low : bounds[n].high);
        }
        td_bounds b =
            td_node_bounds(&(td_node){TD_OP_MULTIPLY, 1, 2, .inputs = (uint32_t[]){0, 1}}, bounds);
        int64_t product = (int64_t)(storage[0][0] * storage[1][0]);
        assert_true(product >= b.low && product <= b.high);

        uint32_t n = (uint32_t)round % SAMPLE_NODES;
        if (!td_op_describe(graph->nodes[n].op).local)
            continue;
        b = td_node_bounds(&graph->nodes[n], bounds);
        td_local_run(graph, (td_layer[SAMPLE_NODES]){0}, n, tensors, 0, graph->nodes[n].count);
        for (size_t i = 0; i < graph->nodes[n].count; i++)
            assert_true((int64_t)storage[n][i] >= b.low && (int64_t)storage[n][i] <= b.high);
    }
}

TEST(huge_terms_do_not_cancel) {
    __int128 huge = (__int128)1 << 99;
    td_bounds bounds[] = {{huge, huge}};
    td_node sum = {TD_OP_ADD, 1, 2, (uint32_t[]){0, 0}, .add = {(int64_t[]){8, -4}, 0}};
    assert_true(td_bounds_magnitude(td_node_bounds(&sum, bounds)) > 64);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_guards_ring_is_the_least_in_which_nothing_hides),
        cmocka_unit_test(a_guard_that_needs_over_64_bits_is_marked),
        cmocka_unit_test(what_has_no_guard_must_provably_fit),
        cmocka_unit_test(bounds_hold_whatever_a_local_node_or_a_product_makes),
        cmocka_unit_test(huge_terms_do_not_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
