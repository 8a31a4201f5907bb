/* Checks on formats and graphs, and the local operators. */
#include "tests/support/check.h"

#include <math.h>

#include "models/graph/local.h"
#include "tests/support/sample_offer.h"
#include "tests/support/seeded.h"

static td_status check_format(uint32_t ring, uint32_t weight_bits, uint32_t activation_bits) {
    return td_format_check(&(td_format){
        .ring_bits = ring, .weight_bits = weight_bits, .activation_bits = activation_bits});
}

TEST(formats) {
    assert_ok(td_format_check(&TD_FORMAT_DEFAULT));
    assert_ok(check_format(32, 16, 13));
    assert_ok(check_format(32, 26, 0));
    assert_ok(check_format(64, 1, 60));
    td_format own = {.weight_bits = UINT32_MAX, .least_limit = 1};
    assert_ok(td_format_check(&own)); /* nothing computes with the bits of such a summary */
    own.protocol = TD_PROTOCOL_HE;
    assert_refused(td_format_check(&own), TD_EINVAL, "no limit");
    assert_refused(check_format(31, 8, 8), TD_EINVAL, "32 to 64");
    assert_refused(check_format(65, 8, 8), TD_EINVAL, "32 to 64");
    assert_refused(check_format(40, 0, 8), TD_EINVAL, "weight_bits");
    assert_refused(check_format(32, 16, 14), TD_EINVAL, "ring of 33");
    assert_refused(check_format(32, 27, 0), TD_EINVAL, "ring of 33");
    assert_refused(check_format(40, UINT32_MAX, UINT32_MAX), TD_EINVAL, "need a ring");
}

#define assert_breaks(change, code, words)                                                         \
    do {                                                                                           \
        TD_AUTO(td_offer_drop) td_offer *offer = sample_offer_new();                               \
        td_graph *graph = offer->graph;                                                            \
        td_node *nodes = graph->nodes;                                                             \
        assert_int_equal(nodes[0].op, TD_OP_INPUT);                                                \
        assert_ok(td_graph_check(graph));                                                          \
        change;                                                                                    \
        assert_refused(td_graph_check(graph), code, words);                                        \
    } while (0)

TEST(bad_nodes) {
    assert_breaks(nodes[SAMPLE_ADD].inputs[1] = SAMPLE_ADD, TD_EINVAL, "node 2: an input is not");
    assert_breaks(nodes[SAMPLE_MAX].input_count = 1, TD_EINVAL, "number of inputs");
    assert_breaks(nodes[SAMPLE_MAX].max.magnitude = 62, TD_EINVAL, "wider");
    assert_breaks(nodes[SAMPLE_MAX].op = (td_op)99, TD_EINVAL, "unknown operator");
    assert_breaks(nodes[SAMPLE_MAX].count = 33, TD_EINVAL, "another count");
    assert_breaks(nodes[SAMPLE_INPUT].count = 0, TD_ELIMIT, "must hold");
    assert_breaks(nodes[SAMPLE_INPUT].count = TD_MAX_TENSOR_COUNT + 1, TD_ELIMIT, "must hold");
    assert_breaks(nodes[SAMPLE_TRUNCATE].truncate.shift = 37, TD_EINVAL, "shift");
    assert_breaks(nodes[SAMPLE_CONCAT].concat.outer = 0, TD_EINVAL, "rows");
    assert_breaks(nodes[SAMPLE_CONCAT].concat.outer = 8, TD_EINVAL, "rows");
    assert_breaks(nodes[SAMPLE_CONCAT].count = 60, TD_EINVAL, "add up");
    assert_breaks(nodes[SAMPLE_MOVE].move.offsets[0] = 17, TD_EINVAL, "past the input");
    assert_breaks(nodes[SAMPLE_MOVE].move.offsets[0] = INT32_MAX, TD_EINVAL, "past the input");
    assert_breaks(nodes[SAMPLE_MOVE].move.offsets[9] = -2, TD_EINVAL, "below -1");
    assert_breaks(nodes[SAMPLE_MOVE].move.rank = 0, TD_EINVAL, "axes");
    assert_breaks(nodes[SAMPLE_MOVE].move.dims[0] = 2 + (1u << 28), TD_EINVAL, "axes");
}

TEST(bad_geometry) {
    assert_breaks(nodes[SAMPLE_LINEAR].conv.groups = 0, TD_EINVAL, "groups");
    assert_breaks(nodes[SAMPLE_LINEAR].conv.groups = 3, TD_EINVAL, "groups");
    assert_breaks(nodes[SAMPLE_LINEAR].conv.x.in = 5, TD_EINVAL, "geometry");
    assert_breaks(nodes[SAMPLE_LINEAR].conv.out_channels += 1u << 28, TD_EINVAL, "geometry");
    assert_breaks(nodes[SAMPLE_LINEAR].conv.y.stride = 0, TD_EINVAL, "zero");
    assert_breaks(nodes[SAMPLE_LINEAR].conv.y.dilation = 1u << 31, TD_ELIMIT, "dilation");
    assert_breaks(nodes[SAMPLE_LINEAR].conv.y.pad = UINT32_MAX, TD_ELIMIT, "padded");
    assert_breaks(nodes[SAMPLE_POOL].pool.x.kernel = UINT32_MAX, TD_ELIMIT, "padded");
    assert_breaks(nodes[SAMPLE_POOL].pool.channels = 1, TD_EINVAL, "geometry");
}

TEST(bad_ports) {
    assert_breaks(graph->inputs->tensor = SAMPLE_ADD, TD_EINVAL, "pair up");
    assert_breaks(graph->inputs->unit = 0, TD_EINVAL, "unit");
    assert_breaks(graph->inputs->unit = NAN, TD_EINVAL, "unit");
    assert_breaks(graph->inputs->name[0] = '\xff', TD_EINVAL, "UTF-8");
    assert_breaks(graph->inputs->type = TD_TYPES, TD_EINVAL, "type");
    assert_breaks(graph->outputs->tensor = SAMPLE_NODES, TD_EINVAL, "no such tensor");
    assert_breaks(graph->outputs->dims[0] = 5, TD_EINVAL, "shape");
    assert_breaks(graph->outputs->rank = TD_MAX_RANK + 1, TD_EINVAL, "axes");
    assert_breaks(graph->outputs->finish_size = 0, TD_EINVAL, "finish");
    assert_breaks(graph->outputs->finish_inner = 5, TD_EINVAL, "finish");
}

TEST(endless_pool) {
    const td_axis axis = {1, 4096, 4096, 1, 1, 4095};
    td_node nodes[] = {
        {.op = TD_OP_INPUT, .count = 1},
        {TD_OP_POOL, 1u << 24, 1, (uint32_t[]){0}, .pool = {1, axis, axis, (uint32_t[]){0}}}};
    td_port port = {.name = (char[]){"x"}, .unit = 1};
    td_graph graph = {TD_FORMAT_DEFAULT, 2, 1, 1, nodes, &port, .outputs = &port};
    assert_refused(td_graph_check(&graph), TD_ELIMIT, "too large");
}

/* One value of one sample, straight from the definitions in graph.h. */
static uint64_t defined_value(const td_graph *graph, const td_node *node, uint64_t *const *tensors,
                              size_t sample, size_t i) {
    const uint64_t *in = tensors[node->inputs[0]] + sample * graph->nodes[node->inputs[0]].count;
    if (node->op == TD_OP_ADD)
        return in[i] - (tensors[node->inputs[1]][sample * node->count + i] << 16) + 7;
    if (node->op == TD_OP_MOVE) {
        const int32_t *tables = node->move.offsets;
        int32_t a = tables[i / 16], b = tables[2 + i / 4 % 4], c = tables[6 + i % 4];
        return a < 0 || b < 0 || c < 0 ? 0 : in[a + b + c];
    }
    if (node->op == TD_OP_POOL) {
        const td_axis y = node->pool.y, x = node->pool.x;
        uint64_t sum = 0;
        for (size_t tap = 0; tap < y.kernel * x.kernel; tap++) {
            size_t iy = i / x.out % y.out * y.stride + tap / x.kernel * y.dilation - y.pad;
            size_t ix = i % x.out * x.stride + tap % x.kernel * x.dilation - x.pad;
            sum += iy < y.in && ix < x.in ? in[(i / x.out / y.out * y.in + iy) * x.in + ix] : 0;
        }
        return sum * node->pool.scale[i % (y.out * x.out)];
    }
    size_t outer = node->concat.outer, row = i / (node->count / outer);
    size_t column = i % (node->count / outer);
    for (const uint32_t *input = node->inputs;; input++) {
        size_t length = graph->nodes[*input].count / outer;
        if (column < length)
            return tensors[*input][(sample * outer + row) * length + column];
        column -= length;
    }
}

TEST(local_operators_fill_exactly_their_range) {
    enum { SAMPLES = 3, ROOM = SAMPLES * 56 + 1 };
    TD_AUTO(td_offer_drop) td_offer *offer = sample_offer_new();
    const td_graph *graph = offer->graph;
    uint64_t seed = 1, storage[SAMPLE_NODES][ROOM], *tensors[SAMPLE_NODES];
    for (uint32_t n = 0; n < SAMPLE_NODES; n++)
        tensors[n] = storage[n];

    for (uint32_t n = 0; n < SAMPLE_NODES; n++) {
        const td_node *node = &graph->nodes[n];
        size_t total = td_op_describe(node->op).local ? SAMPLES * node->count : 0;
        uint64_t expected[ROOM];
        seeded_fill(&seed, storage, sizeof storage);
        for (size_t i = 0; i < total; i++)
            expected[i] = defined_value(graph, node, tensors, i / node->count, i % node->count);
        for (size_t begin = 0; begin < total; begin++) {
            for (size_t end = begin; end <= total; end++) {
                uint64_t wanted[ROOM];
                memset(wanted, 0xee, sizeof wanted);
                memcpy(storage[n], wanted, sizeof wanted);
                memcpy(wanted + begin, expected + begin, (end - begin) * sizeof *wanted);
                td_local_run(graph, (td_layer[SAMPLE_NODES]){0}, n, tensors, begin, end);
                if (memcmp(storage[n], wanted, sizeof wanted) != 0)
                    stop_test("node %u differs on [%zu, %zu)", n, begin, end);
            }
        }
    }
}

TEST(sums_and_constants_are_right_on_every_instruction_set) {
    enum { COUNT = 35, TOTAL = 3 * COUNT, RUN = 7 };
    td_node nodes[] = {{.op = TD_OP_INPUT, .count = COUNT},
                       {.op = TD_OP_CONSTANT, .count = COUNT},
                       {TD_OP_ADD, COUNT, 3, (uint32_t[]){0, 1, 0},
                        .add = {(int64_t[]){-3, 5, INT64_C(1) << 40}, -9}}};
    const td_graph graph = {.node_count = TD_COUNT(nodes), .nodes = nodes};
    uint64_t seed = 2, bias[COUNT / RUN], storage[3][TOTAL],
             *tensors[] = {storage[0], storage[1], storage[2]};
    const td_layer layers[TD_COUNT(nodes)] = {[1] = {.bias = bias, .bias_run = RUN}};
    for (td_isa isa = TD_ISA_PORTABLE; isa <= td_isa_supported(); isa++) {
        td_isa_limit(isa);
        for (size_t cut = 0; cut <= TOTAL; cut++) {
            uint64_t owner = cut % 2;
            seeded_fill(&seed, storage, sizeof storage);
            seeded_fill(&seed, bias, sizeof bias);
            for (uint32_t n = 1; n < TD_COUNT(nodes); n++) {
                td_local_run(&graph, owner ? layers : NULL, n, tensors, cut, TOTAL);
                td_local_run(&graph, owner ? layers : NULL, n, tensors, 0, cut);
            }
            for (size_t i = 0; i < TOTAL; i++)
                assert_int_equal(storage[2][i], (storage[0][i] << 40) - 3 * storage[0][i] +
                                                    owner * (5 * bias[i % COUNT / RUN] - 9));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(formats),
        cmocka_unit_test(bad_nodes),
        cmocka_unit_test(bad_geometry),
        cmocka_unit_test(bad_ports),
        cmocka_unit_test(endless_pool),
        cmocka_unit_test(sums_and_constants_are_right_on_every_instruction_set),
        cmocka_unit_test(local_operators_fill_exactly_their_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
