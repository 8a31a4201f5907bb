/* Whole networks under levelled BFV, on models built by hand. The card's tests are skipped without
 * one, unless TANDEM_REQUIRE_GPU is set. */
#include <math.h>

#include "gpu/gpu.h"
#include "models/levelled/reference.h"
#include "tests/support/bfv.h"
#include "tests/support/check.h"
#include "tests/support/cluster.h"
#include "tests/support/exchange.h"
#include "tests/support/seeded.h"

enum { MAX_NODES = 16, BATCH = 5, TOP = 15 /* the input's largest integer */ };

typedef struct {
    td_node nodes[MAX_NODES];
    td_layer layers[MAX_NODES];
    uint32_t links[MAX_NODES][2];
    td_port ports[2];
    td_graph graph;
    td_offer offer;
    td_model model;
    td_network *network;
    td_backend *backends[4];
    test_cluster *cluster; /* unless NULL, all back ends but the first are its workers' */
    uint64_t *inputs;
    test_exchange exchange;
} fixture;

static int set_up(void **state) {
    fixture *b = *state = calloc(1, sizeof *b);
    for (size_t i = 0; i < TD_COUNT(b->backends); i++)
        assert_ok(td_backend_cpu_new(1 + i % 2, NULL, &b->backends[i]));
    b->graph =
        (td_graph){.format = {64, 4, 4, .protocol = TD_PROTOCOL_HE, .input_range = {-TOP, TOP}},
                   .input_count = 1,
                   .output_count = 1,
                   .nodes = b->nodes,
                   .inputs = b->ports,
                   .outputs = b->ports + 1};
    b->offer.graph = &b->graph;
    b->model = (td_model){.offer = &b->offer, .layers = b->layers};
    return 0;
}

static int tear_down(void **state) {
    fixture *b = *state;
    test_exchange_clear(&b->exchange);
    td_network_free(b->network);
    for (size_t i = 0; i < TD_COUNT(b->backends); i++)
        td_backend_free(b->backends[i]);
    test_cluster_free(b->cluster);
    for (size_t i = 0; i < MAX_NODES; i++) {
        free(b->layers[i].weights);
        free(b->layers[i].bias);
    }
    free(b->inputs);
    free(b);
    return 0;
}

static void add(fixture *b, td_node node) {
    uint32_t at = b->graph.node_count++;
    node.inputs = b->links[at];
    node.inputs[0] = node.inputs[1] = at - 1;
    node.input_count = node.op == TD_OP_MULTIPLY ? 2 : at > 0;
    if (node.op == TD_OP_LINEAR)
        node.count = (uint32_t)td_conv_out_count(&node.conv);
    else if (node.op == TD_OP_POOL)
        node.count = node.pool.channels * node.pool.y.out * node.pool.x.out;
    else if (node.op == TD_OP_MULTIPLY)
        node.count = b->nodes[at - 1].count;
    b->nodes[at] = node;
    b->ports[at > 0] =
        (td_port){.name = "x", .rank = 1, .dims = {node.count}, .tensor = at, .unit = 1};
}

static void add_square(fixture *b) {
    add(b, (td_node){.op = TD_OP_MULTIPLY});
}

static void add_dense(fixture *b, uint32_t width) {
    td_axis one = td_axis_pointwise(1);
    add(b, (td_node){.op = TD_OP_LINEAR,
                     .conv = {td_levelled_last(&b->graph)->count, width, 1, one, one}});
}

/* With `sign`, one weight of each output takes all of the gain. Else all share it with a bias. */
static void fill_layer(fixture *b, uint32_t index, uint64_t *seed, int sign) {
    td_sums sums = td_levelled_sums(&b->nodes[index]);
    td_layer *layer = &b->layers[index];
    int32_t gain = (int32_t)td_levelled_gain(&b->graph, index), each = gain / (int)(sums.terms + 1);
    uint32_t words = td_levelled_words(&b->graph);
    layer->bias_run = index == 1 ? 1 : sums.positions;
    size_t biases = b->nodes[index].count / layer->bias_run;
    layer->weights = calloc((size_t)sums.channels * sums.terms, sizeof *layer->weights);
    layer->bias = calloc(biases * words, sizeof *layer->bias);
    for (size_t i = 0; i < (size_t)sums.channels * sums.terms; i++)
        layer->weights[i] =
            sign ? (i % sums.terms ? 0 : sign * gain) : (int32_t)seeded_between(seed, -each, each);
    for (size_t i = 0; !sign && i < biases; i++)
        td_wide_from_real(layer->bias + i * words,
                          trunc(td_levelled_bound(&b->graph, index - 1)) *
                              (double)seeded_between(seed, -each, each),
                          words);
}

static void finish(fixture *b, int sign) {
    uint64_t seed = 3;
    assert_ok(td_graph_check(&b->graph));
    for (uint32_t i = 1; i < b->graph.node_count; i++)
        if (b->nodes[i].op == TD_OP_LINEAR)
            fill_layer(b, i, &seed, sign);
    assert_ok(td_network_new(&b->graph, &b->model, &b->network));
    size_t count = b->nodes->count;
    b->inputs = calloc(BATCH * count, sizeof *b->inputs);
    for (size_t i = 0; i < BATCH * count; i++)
        b->inputs[i] = (uint64_t)(i < count ? TOP : seeded_between(&seed, -TOP, TOP));
    b->exchange = (test_exchange){
        .network = b->network, .backend = *b->backends, .batch = BATCH, .inputs = b->inputs};
}

/* Groups, padding, a stride that skips the last row, a pool whose scales differ, and a move. */
static void build_convolutions(fixture *b) {
    static uint32_t scales[] = {1, 1, 2, 3};
    static int32_t offsets[] = {0, 1, 2, 3, 4, -1, 0};
    add(b, (td_node){.op = TD_OP_INPUT, .count = 2 * 9 * 2});
    add(b,
        (td_node){.op = TD_OP_LINEAR, .conv = {2, 2, 2, {9, 4, 3, 2, 1, 1}, {2, 2, 2, 1, 1, 1}}});
    add_square(b);
    add(b,
        (td_node){.op = TD_OP_POOL, .pool = {2, {4, 2, 2, 2, 1, 0}, {2, 2, 2, 1, 1, 0}, scales}});
    add(b, (td_node){.op = TD_OP_MOVE, .count = 12, .move = {2, {4, 3}, offsets}});
    add_dense(b, 2);
    finish(b, 0);
}

static void list_devices(const fixture *b, uint64_t each_bytes, td_device devices[4]) {
    for (size_t i = 0; i < TD_COUNT(b->backends); i++)
        devices[i] = (td_device){b->backends[i], 1 + (double)(i % 2), each_bytes,
                                 .link.call_seconds = b->cluster && i ? 1e-6 : 0};
}

static void evaluate(fixture *b, size_t count, uint64_t each_bytes) {
    td_device devices[4];
    list_devices(b, each_bytes, devices);
    assert_ok(test_exchange_evaluate(&b->exchange, devices, count));
}

/* Returns the first integer. */
static double assert_exact(fixture *b) {
    size_t words = (size_t)td_levelled_last(&b->graph)->count * td_levelled_words(&b->graph);
    uint64_t expected[64 * TD_WIDE_WORDS];
    TD_AUTO(td_drop) uint64_t *integers = NULL;
    assert_ok(test_exchange_request(&b->exchange));
    evaluate(b, 1, UINT64_MAX);
    assert_ok(test_exchange_results(&b->exchange, BATCH, &integers));
    for (size_t s = 0; s < BATCH; s++) {
        assert_ok(td_levelled_integers(&b->model, b->inputs + s * b->nodes->count, expected));
        assert_memory_equal(integers + s * words, expected, 8 * words);
    }
    return td_wide_real(integers, td_levelled_words(&b->graph));
}

/* ---- Results ---- */

static void build_deep(fixture *b) {

    add(b, (td_node){.op = TD_OP_INPUT, .count = 1});
    for (int i = 0; i < 3; i++) {
        add_dense(b, 1);
        add_square(b);
    }
    add_dense(b, 2);
    finish(b, -1);
}

static void the_worst_case_does_not_wrap(void **state) {
    fixture *b = *state;
    build_deep(b);
    assert_true(b->network->program.spec.plains > 1);
    double bound = td_levelled_bound(&b->graph, b->graph.node_count - 1);
    assert_true(fabs(assert_exact(b) / bound + 1) < 1e-12);
}

static void squares_may_come_first_and_last(void **state) {
    fixture *b = *state;
    add(b, (td_node){.op = TD_OP_INPUT, .count = 2});
    add_square(b);
    add_square(b);
    finish(b, 0);
    assert_true(assert_exact(b) == TOP * TOP * TOP * TOP);
}

/* The least that one device must have. */
static uint64_t least_room(const fixture *b) {
    td_device device = {*b->backends, 1, .free_bytes = UINT64_MAX};
    td_placement placement;
    while (!td_network_place(b->network, &device, 1, &placement).code)
        device.free_bytes = placement.parts->bytes - 1;
    assert_non_null(strstr(td_error_text(), "even in the smallest tiles"));
    return device.free_bytes + 1;
}

static void assert_split_agrees(fixture *b, size_t count, uint64_t each_bytes) {
    size_t reply_bytes = td_program_reply_bytes(&b->network->program);
    TD_AUTO(td_drop) void *before = memcpy(malloc(reply_bytes), b->exchange.reply, reply_bytes);
    evaluate(b, count, each_bytes);
    assert_memory_equal(b->exchange.reply, before, reply_bytes);
}

/* The most that each of four devices may have, for no cut between layers to suit them. */
static uint64_t room_for_limbs(const fixture *b) {
    td_device devices[4];
    td_placement placement = {0};
    for (uint64_t each_bytes = least_room(b); !placement.by_limb; each_bytes -= each_bytes / 64) {
        list_devices(b, each_bytes, devices);
        assert_ok(td_network_place(b->network, devices, 4, &placement));
    }
    return devices->free_bytes;
}

static void assert_every_split_agrees(fixture *b) {
    const td_placement *placement = b->exchange.placements;
    uint64_t least = least_room(b);
    size_t ct_bytes =
        td_bfv_held_bytes(&b->network->program.spec, 2, b->network->program.spec.limbs);
    const struct {
        size_t devices;
        uint64_t each_bytes;
    } splits[] = {{1, least}, {2, UINT64_MAX}, {2, least - 1}, {4, least - 12 * ct_bytes}};
    for (size_t i = 0; i < TD_COUNT(splits); i++) {
        assert_split_agrees(b, splits[i].devices, splits[i].each_bytes);
        bool spread = splits[i].each_bytes < least;
        assert_int_equal(placement->part_count > 1, spread);
        assert_int_equal(b->exchange.reports->exchanged_bytes > 0, spread);
    }
    assert_split_agrees(b, 4, UINT64_MAX);
    uint64_t helped = 0;
    for (size_t k = 0; k < b->network->program.spec.plains; k++)
        helped += b->exchange.reports[k].helped;
    assert_true(helped > 0);
    assert_split_agrees(b, 4, room_for_limbs(b));
    assert_true(placement->by_limb && placement->part_count > 1);
}

static void require_card(void) {
    unsigned cards;
    if (td_gpu_count(&cards).code) {
        assert_null(getenv("TANDEM_REQUIRE_GPU"));
        skip();
    }
}

static void take_cards(fixture *b) {
    for (size_t i = 0; i < TD_COUNT(b->backends); i++) {
        td_backend_free(TD_TAKE(b->backends[i]));
        assert_ok(td_backend_cuda_new(0, (uint64_t)4 << 30, &b->backends[i]));
    }
}

static void take_workers(fixture *b, bool on_cards) {
    assert_ok(test_cluster_new(&(test_cluster_options){3, .on_cards = on_cards}, &b->cluster));
    for (size_t i = 1; i < TD_COUNT(b->backends); i++) {
        td_device device;
        td_backend_free(TD_TAKE(b->backends[i]));
        assert_ok(test_cluster_device(b->cluster, i - 1, &device));
        b->backends[i] = device.backend;
    }
}

static void every_split_gives_the_same_reply(void **state) {
    build_convolutions(*state);
    assert_exact(*state);
    assert_every_split_agrees(*state);
}

static void workers_give_the_same_reply_in_every_split(void **state) {
    build_convolutions(*state);
    assert_exact(*state);
    take_workers(*state, false);
    assert_every_split_agrees(*state);
}

static void limbs_may_be_dropped_while_they_are_split(void **state) {
    fixture *b = *state;
    build_deep(b);
    assert_exact(b);
    assert_split_agrees(b, 4, room_for_limbs(b));
    assert_true(b->exchange.placements->by_limb);
}

static void a_card_gives_the_cpus_reply_in_every_split(void **state) {
    require_card();
    build_convolutions(*state);
    assert_exact(*state);
    take_cards(*state);
    assert_every_split_agrees(*state);
    take_workers(*state, true);
    assert_every_split_agrees(*state);
}

/* ---- What the data owner sees ---- */

static void build_dense(fixture *b) {
    add(b, (td_node){.op = TD_OP_INPUT, .count = 3});
    add_dense(b, 1);
    finish(b, 0);
}

static void slots_past_the_batch_are_masked_afresh(void **state) {
    enum { SEEN = BATCH + 20 };
    fixture *b = *state;
    uint64_t *integers[2];
    build_dense(b);
    assert_exact(b);
    assert_ok(test_exchange_results(&b->exchange, SEEN, &integers[0]));
    b->exchange.seed = (td_seed){{1}};
    evaluate(b, 1, UINT64_MAX);
    assert_ok(test_exchange_results(&b->exchange, SEEN, &integers[1]));
    size_t alike = 0; /* each by a chance of 2^-19 at most */
    for (size_t s = BATCH; s < SEEN; s++)
        alike += integers[0][s] == integers[1][s];
    assert_memory_equal(integers[0], integers[1], sizeof(uint64_t) * BATCH);
    assert_in_range(alike, 0, 2);
    free(integers[0]);
    free(integers[1]);
}

static void slots_past_the_batch_are_uniform_over_the_plaintext_modulus(void **state) {
    enum { STRETCH = 512 };
    fixture *b = *state;
    TD_AUTO(td_drop) uint64_t *integers = NULL;
    build_dense(b);
    assert_exact(b);
    uint32_t slots = td_program_slots(&b->network->program);
    assert_true(b->network->program.spec.plains == 1 && td_levelled_words(&b->graph) == 1);
    assert_ok(test_exchange_results(&b->exchange, slots, &integers));
    for (uint32_t end = slots; end > BATCH + STRETCH; end -= STRETCH) {
        double size = 0, odd = 0; /* with deviations of 0.0064 and 0.022 */
        for (const uint64_t *x = integers + end - STRETCH; x < integers + end; x++) {
            size += fabs((double)(int64_t)*x) / (double)b->network->params->t[0] / STRETCH;
            odd += (double)(*x & 1) / STRETCH;
        }
        assert_true(fabs(size - 0.25) < 0.045 && fabs(odd - 0.5) < 0.16);
    }
}

/* With weights of zero there is no noise but the flood's, and no second part but a fresh one. */
static void a_reply_is_flooded_and_rerandomised(void **state) {
    fixture *b = *state;
    build_dense(b);
    memset(b->layers[1].weights, 0, 3 * sizeof(int32_t));
    assert_exact(b);
    const td_program *program = &b->network->program;
    size_t zeros = 0;
    for (size_t i = 0; i < td_program_result_bytes(program) / 8; i++)
        zeros += !b->exchange.reply[i];
    assert_int_equal(zeros, 0);

    TD_AUTO(test_rig_clear) test_rig rig = {0};
    TD_AUTO(td_resident_drop) td_bfv_secret *secret = NULL;
    td_bfv_cts reply;
    assert_ok(test_rig_init(&rig, *b->backends, program->spec, b->network->key_set, 0));
    assert_ok(td_bfv_secret_new(rig.engine, &b->exchange.secret, &secret));
    assert_ok(test_rig_array(&rig, 1, 2, program->stages[program->stage_count - 1].limbs, &reply));
    assert_ok(td_bfv_load(reply, b->exchange.reply));
    double noise = test_bfv_noise(reply, secret, 0);
    assert_true(noise > -5 && noise < -2.5);
}

/* Takes one value through the stages, with all of each gain on one weight. */
static void the_noise_before_the_flood_is_within_its_bound(void **state) {
    fixture *b = *state;
    build_deep(b);
    const td_program *program = &b->network->program;
    TD_AUTO(test_rig_clear) test_rig rig = {0};
    TD_AUTO(td_drop) int64_t *slots = calloc(td_program_slots(program), sizeof *slots);
    td_bfv_cts in, out;
    assert_ok(test_rig_init(&rig, *b->backends, program->spec, b->network->key_set, 0));
    assert_ok(test_rig_array(&rig, 1, 2, program->spec.limbs, &in));
    assert_ok(test_rig_encrypt(&rig, in, 0, slots));
    for (const td_stage *s = program->stages + 1; s->kind != TD_STAGE_REPLY; s++, in = out) {
        assert_ok(test_rig_array(&rig, 1, s->parts, s->limbs, &out));
        if (s->kind == TD_STAGE_SUM)
            assert_ok(td_bfv_scale(out, in, (int64_t)td_levelled_gain(&b->graph, s->node)));
        else if (s->kind == TD_STAGE_SQUARE)
            assert_ok(td_bfv_multiply(out, in, in, 0, s->parts == 2 ? rig.keys : NULL));
        else if (s->kind == TD_STAGE_RELINEARISE)
            assert_ok(td_bfv_relinearise(out, in, rig.keys));
        else
            assert_ok(td_bfv_drop_limbs(out, in));
    }
    double noise = test_bfv_noise(in, rig.secret, 0);
    assert_true(in.limbs < program->spec.limbs && program->distance <= -60);
    assert_true(noise <= program->noise && noise > program->noise - 16);
}

static void a_flood_is_thin_only_on_request(void **state) {
    fixture *b = *state;
    td_program usual, thin;
    add(b, (td_node){.op = TD_OP_INPUT, .count = 3});
    add_dense(b, 1);
    add_square(b);
    assert_ok(td_program_choose(&b->graph, &usual));
    b->graph.format.thin_flood = true;
    assert_ok(td_program_choose(&b->graph, &thin));
    assert_true(usual.distance <= -60 && !td_program_floods_thinly(&usual));
    assert_true(thin.distance <= -40 && td_program_floods_thinly(&thin));
}

static void a_request_can_be_broken_off_but_not_garbled(void **state) {
    fixture *b = *state;
    td_device cpu = {*b->backends, 1, .free_bytes = UINT64_MAX};
    build_dense(b);
    b->exchange.stop = true;
    assert_ok(test_exchange_request(&b->exchange));
    assert_refused(test_exchange_evaluate(&b->exchange, &cpu, 1), TD_ECANCELLED, "stopped");
    b->exchange.stop = false;
    evaluate(b, 1, UINT64_MAX);
    assert_true(b->exchange.reports->abandoned);
    *b->exchange.requests[0] = 2;
    assert_refused(test_exchange_evaluate(&b->exchange, &cpu, 1), TD_EPEER, "malformed");
}

/* ---- Reservations ---- */

static void reservations_follow_speed_and_wait_for_memory(void **state) {
    enum { EVALUATIONS = 40 };
    fixture *b = *state;
    build_dense(b);
    atomic_bool stop = true;
    _Atomic uint64_t beats = 0;
    td_network_run run = {b->network, 1, NULL, &stop, &beats};
    td_device devices[] = {{b->backends[0], 1, .free_bytes = UINT64_MAX},
                           {b->backends[1], 3, .free_bytes = UINT64_MAX}};
    TD_AUTO(td_reservations_drop) td_reservations *reservations = NULL;
    TD_AUTO(td_drop) td_held_placement *held = calloc(EVALUATIONS, sizeof *held);
    assert_ok(td_reservations_new(&reservations));
    size_t on_slow = 0;
    for (size_t i = 0; i < EVALUATIONS; i++) {
        assert_ok(td_placement_hold(&held[i], reservations, &run, devices, 2));
        on_slow += held[i].placement.parts->backend == devices->backend;
    }
    assert_int_equal(on_slow, EVALUATIONS / 4);
    for (size_t i = 0; i < EVALUATIONS; i++)
        td_placement_release(&held[i]);

    /* The fast one is too small, and the slow one holds one evaluation. To wait is to meet `stop`.
     */
    devices[0].free_bytes = least_room(b);
    devices[1].free_bytes = devices[0].free_bytes - 1;
    assert_ok(td_placement_hold(&held[0], reservations, &run, devices, 2));
    assert_ptr_equal(held->placement.parts->backend, devices->backend);
    assert_refused(td_placement_hold(&held[1], reservations, &run, devices, 2), TD_ECANCELLED,
                   "stopped");
    td_placement_release(&held[1]);
    td_placement_release(&held[0]);
    assert_ok(td_placement_hold(&held[1], reservations, &run, devices, 2));
    td_placement_release(&held[1]);
}

/* ---- A peer's graph ---- */

static void a_graph_must_be_a_chain_within_bounds(void **state) {
    fixture *b = *state;
    add(b, (td_node){.op = TD_OP_INPUT, .count = 1});
    for (int i = 0; i < 7; i++)
        add_square(b);
    assert_ok(td_graph_check(&b->graph));
    b->links[2][1] = 0;
    assert_refused(td_graph_check(&b->graph), TD_EINVAL, "node 2 is no link");
    b->links[2][1] = 1;
    b->graph.format.input_range[1] = NAN;
    assert_refused(td_graph_check(&b->graph), TD_EINVAL, "do not suit");
    b->graph.format.input_range[1] = INFINITY;
    assert_refused(td_graph_check(&b->graph), TD_EUNSUPPORTED, "too narrow");
    b->graph.format.input_range[1] = TOP;
    add_square(b);
    assert_refused(td_graph_check(&b->graph), TD_EUNSUPPORTED, "too deep");
}

#define WITH_MODEL(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_MODEL(the_worst_case_does_not_wrap),
        WITH_MODEL(squares_may_come_first_and_last),
        WITH_MODEL(every_split_gives_the_same_reply),
        WITH_MODEL(workers_give_the_same_reply_in_every_split),
        WITH_MODEL(limbs_may_be_dropped_while_they_are_split),
        WITH_MODEL(a_card_gives_the_cpus_reply_in_every_split),
        WITH_MODEL(slots_past_the_batch_are_masked_afresh),
        WITH_MODEL(slots_past_the_batch_are_uniform_over_the_plaintext_modulus),
        WITH_MODEL(a_reply_is_flooded_and_rerandomised),
        WITH_MODEL(the_noise_before_the_flood_is_within_its_bound),
        WITH_MODEL(a_flood_is_thin_only_on_request),
        WITH_MODEL(a_request_can_be_broken_off_but_not_garbled),
        WITH_MODEL(reservations_follow_speed_and_wait_for_memory),
        WITH_MODEL(a_graph_must_be_a_chain_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
