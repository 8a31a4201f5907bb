#include "engine/cheetah/matmul.h"

#include <math.h>
#include <string.h>

#include "engine/cheetah/pieces.h"
#include "engine/cheetah/primitive.h"
#include "he/cheetah/noise.h"
#include "mpc/matmul.h"

/* A task's inputs and outputs come near this many values, as a piece of a layer's do. */
enum { TASK_VALUES = 1 << 19 };

enum { LEAST_DEGREE = 4096, MOST_JOINED_WEIGHTS = 1 << 21 };

/* A side's shape: its rows are the data owner's, and its columns the model owner's. */
static td_matmul side_shape(td_matmul part, uint32_t side) {
    return side ? (td_matmul){part.groups, part.columns, part.rows, part.inner} : part;
}

static uint32_t groups_a_task(td_matmul m, uint32_t digits) {
    double each = (double)digits * m.inner * (m.rows + m.columns) + 2.0 * m.rows * m.columns;
    uint32_t best = 1;
    for (uint32_t i = 1; i <= m.groups / i; i++) {
        const uint32_t divisors[] = {i, m.groups / i};
        for (size_t k = 0; m.groups % i == 0 && k < 2; k++)
            if (divisors[k] > best && divisors[k] * each <= 2 * TASK_VALUES)
                best = divisors[k];
    }
    return best;
}

static uint32_t norm_bits(uint32_t digit_bits, uint64_t fan_in) {
    return digit_bits - 1 + (td_ceil_log2(fan_in) + 1) / 2;
}

/* A group of a layer takes a polynomial of its own, however small it is. So small ones share, as
 * one with weights of zero between them. A single row is folded, and then takes two slots an
 * output. */
static uint32_t groups_joined(td_matmul m, uint32_t digits) {
    uint64_t slots = m.rows > 1 ? m.rows : 2 * (uint64_t)m.columns,
             planes = (uint64_t)digits * m.inner;
    uint64_t most = TD_MIN(LEAST_DEGREE / (slots * planes),
                           MOST_JOINED_WEIGHTS / (planes * m.columns * m.groups));
    uint32_t joined = (uint32_t)TD_MAX(TD_MIN(most, m.groups), UINT64_C(1));
    while (m.groups % joined)
        joined--;
    return joined;
}

static td_matmul_layers layers_for(td_matmul shape, uint32_t ring_bits, bool square,
                                   uint32_t gain) {
    td_matmul_layers l = {shape, .side_count = square ? 1 : 2};
    uint32_t norm;
    do {
        l.digit_bits = (uint32_t)td_ceil_div(ring_bits, ++l.digits);
        norm = norm_bits(l.digit_bits, (uint64_t)l.digits * l.part.inner);
    } while (norm > TD_WEIGHT_NORM_BITS);
    l.part.groups = groups_a_task(shape, l.digits);
    for (uint32_t side = 0; side < l.side_count; side++) {
        td_matmul m = side_shape(l.part, side);
        td_conv conv = {m.groups * l.digits * m.inner, m.groups * m.columns,
                        m.groups / groups_joined(m, l.digits), td_axis_pointwise(1),
                        td_axis_pointwise(m.rows)};
        l.sides[side] = (td_he_layer){conv, ring_bits, norm, gain, ring_bits < 64};
    }
    return l;
}

td_matmul_layers td_matmul_layers_of(const td_node *node, uint32_t gain) {
    return layers_for(node->matmul, node->ring_bits, td_node_is_square(node), gain);
}

/* The result is the sum of two sides, and goes into a circuit as it is. */
td_matmul_layers td_matmul_layers_given(td_matmul shape, uint32_t ring_bits, bool square) {
    td_matmul_layers l = layers_for(shape, ring_bits, square, 2);
    l.given = true;
    return l;
}

td_status td_matmul_tile(td_matmul_plan *plan, double byte_cost, double *deviation) {
    *deviation = 0;
    for (uint32_t side = 0; side < plan->layers.side_count; side++) {
        TD_TRY(td_tiling_plan(&plan->layers.sides[side], 1, byte_cost, &plan->tilings[side]));
        *deviation += sqrt(td_noise_variance(&plan->tilings[side])) * 2 / plan->layers.side_count;
    }
    return TD_OK;
}

static size_t difference_count(const td_matmul_layers *l, uint32_t side) {
    return (l->digits - !l->given) * td_matmul_operand_count(l->part, side);
}

uint64_t td_matmul_prepared_bytes(const td_matmul_plan *plan) {
    uint64_t bytes = 0;
    for (uint32_t side = 0; side < plan->layers.side_count; side++) {
        const td_tiling *t = &plan->tilings[side];
        bytes += td_tiling_bytes(t) +
                 td_packed_bytes(difference_count(&plan->layers, side), t->ring_bits);
    }
    return bytes;
}

/* ---- Preparation ---- */

/* One side of one task. Its arrays lie in the worker's `room`. */
typedef struct {
    td_worker *worker;
    const td_matmul_layers *layers;
    const td_tiling *tiling;
    td_matmul shape;
    uint64_t *mask;    /* this party's, in the run: [group][row or column][inner] */
    td_he_share share; /* [group][column][row] */
    uint64_t *inputs;  /* the layer's: [group][digit][inner][row] */
    uint64_t *others;  /* [group][row][digit that is sent][inner] */
    uint64_t *wire;    /* those, packed */
    uint64_t *digits;  /* [group][column][digit that is sent][inner] */
    int32_t *weights;  /* [group][column][digit][inner], among the zeros for joined groups */
    size_t room_bytes;
} side_work;

static void side_work_wipe(side_work *w) {
    if (w->share.values)
        td_wipe(w->share.values, w->room_bytes);
}

static td_status lay_out(side_work *w) {
    const td_conv *conv = &w->tiling->layer;
    size_t ins = td_conv_in_count(conv), outs = td_conv_out_count(conv);
    size_t weights = conv->out_channels * td_conv_fan_in(conv);
    size_t digits = w->layers->digits * td_matmul_operand_count(w->shape, 1);
    w->room_bytes = 8 * (3 * ins + 2 * outs + digits) + 4 * weights;
    TD_TRY(td_scratch_reserve(&w->worker->room, w->room_bytes));
    w->share.values = (uint64_t *)w->worker->room.bytes;
    w->share.fractions = w->share.values + outs;
    w->inputs = w->share.fractions + outs;
    w->others = w->inputs + ins;
    w->wire = w->others + ins;
    w->digits = w->wire + ins;
    w->weights = (int32_t *)(w->digits + digits);
    return TD_OK;
}

static td_status encrypt_side(const side_work *w) {
    const td_matmul m = w->shape;
    const size_t digits = w->layers->digits, count = td_conv_in_count(&w->tiling->layer);
    TD_AUTO(td_mask_wipe) td_mask r = {.drawn = w->others, .drawn_bits = w->tiling->ring_bits};
    TD_TRY(td_random_bytes(&r.seed, sizeof r.seed));
    memset(r.drawn, 0, count * sizeof *r.drawn);
    for (uint32_t i = 0; i < w->tiling->pieces; i++) {
        td_piece piece = td_tiling_piece(w->tiling, i);
        TD_TRY(td_piece_request_product(w->worker, &piece, &r, w->share));
    }
    td_mask_expand(&r, 0, w->inputs, count);

    uint64_t *mask = w->mask, *other = w->others;
    for (size_t g = 0; g < m.groups; g++)
        for (size_t row = 0; row < m.rows; row++, mask += m.inner) {
            const uint64_t *in = w->inputs + g * digits * m.inner * m.rows + row;
            for (size_t k = 0; !w->layers->given && k < m.inner; k++, in += m.rows)
                mask[k] = *in;
            for (size_t j = !w->layers->given; j < digits; j++)
                for (size_t k = 0; k < m.inner; k++, in += m.rows)
                    *other++ = (mask[k] << j * w->layers->digit_bits) - *in;
        }
    size_t others = (size_t)(other - w->others);
    td_pack64(w->wire, w->others, others, w->tiling->ring_bits);
    return td_channel_send(w->worker->party.channel, w->wire,
                           td_packed_bytes(others, w->tiling->ring_bits));
}

static td_status draw_mask(const side_work *w) {
    TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
    TD_TRY(td_random_bytes(&seed, sizeof seed));
    td_random_stream(&seed, 0, 0, w->mask, td_matmul_operand_count(w->shape, 1) * sizeof *w->mask);
    return TD_OK;
}

/* Cuts the mask into digits with a sign. Leaves those that meet a difference in `digits`. */
static void cut_mask(const side_work *w) {
    const td_matmul m = w->shape;
    const size_t digits = w->layers->digits, vectors = (size_t)m.groups * m.columns;
    const uint32_t bits = w->layers->digit_bits;
    const size_t fan_in = td_conv_fan_in(&w->tiling->layer), own = digits * m.inner;
    memset(w->weights, 0, vectors * fan_in * sizeof *w->weights);
    const uint64_t *mask = w->mask, half = UINT64_C(1) << (bits - 1);
    uint64_t *met = w->digits, halves = 0;
    for (size_t j = 0; j < digits; j++)
        halves += half << j * bits;
    for (size_t v = 0; v < vectors; v++, mask += m.inner) {
        int32_t *weight = w->weights + v * fan_in + v / m.columns * own % fan_in;
        for (size_t j = 0; j < digits; j++, weight += m.inner) {
            for (size_t k = 0; k < m.inner; k++)
                weight[k] = (int32_t)(((mask[k] + halves) >> j * bits & td_low_mask(bits)) - half);
            for (size_t k = 0; (j || w->layers->given) && k < m.inner; k++)
                *met++ = (uint64_t)weight[k];
        }
    }
}

static void residents_clear(td_he_weights *(*weights)[TD_PLACES]) {
    for (td_place place = 0; place < TD_PLACES; place++)
        td_resident_free((*weights)[place]);
}

static td_status apply_side(const side_work *w) {
    const td_matmul m = w->shape;
    TD_AUTO(residents_clear) td_he_weights *weights[TD_PLACES] = {0};
    if (!w->layers->given)
        TD_TRY(draw_mask(w));
    cut_mask(w);
    for (uint32_t i = 0; i < w->tiling->pieces; i++) {
        td_piece piece = td_tiling_piece(w->tiling, i);
        td_place place = td_devices_place_piece(w->worker->devices, TD_MODEL_OWNER, &piece);
        if (!weights[place])
            TD_TRY(td_devices_brief_weights_new(w->worker->devices, place, &w->tiling->layer,
                                                w->weights, &weights[place]));
        TD_TRY(td_piece_apply(w->worker, place, weights[place], &piece, w->share));
    }

    td_matmul plain = {m.groups, m.columns, m.rows,
                       (w->layers->digits - !w->layers->given) * m.inner};
    size_t others = td_matmul_operand_count(plain, 1);
    TD_TRY(td_channel_receive(w->worker->party.channel, w->wire,
                              td_packed_bytes(others, w->tiling->ring_bits)));
    td_unpack64(w->others, w->wire, others, w->tiling->ring_bits);
    TD_DISPATCH(td_matrix_product)(plain, w->digits, w->others, w->share.values);
    return TD_OK;
}

/* Adds the side, or for a square twice the side, to the node's share. */
static void add_side(const side_work *w, uint32_t side, td_he_share to) {
    const td_matmul m = w->shape;
    const size_t row_step = side ? 1 : m.columns, column_step = side ? m.rows : 1;
    const uint64_t times = 2 / w->layers->side_count;
    for (size_t g = 0, from = 0; g < m.groups; g++)
        for (size_t column = 0; column < m.columns; column++)
            for (size_t row = 0; row < m.rows; row++, from++) {
                size_t at = g * m.rows * m.columns + row * row_step + column * column_step;
                uint64_t whole = times * w->share.values[from];
                uint64_t fraction = times * w->share.fractions[from];
                uint64_t before = side ? to.values[at] : 0;
                if (to.fractions) {
                    fraction += side ? to.fractions[at] : 0;
                    to.values[at] = before + whole + (fraction >> TD_NOISY_BITS);
                    to.fractions[at] = fraction & td_low_mask(TD_NOISY_BITS);
                } else {
                    to.values[at] = before + (whole << TD_NOISY_BITS) + fraction;
                }
            }
}

td_status td_matmul_prepare(td_worker *worker, const td_matmul_plan *plan, uint64_t *const masks[2],
                            td_he_share share) {
    const td_matmul_layers *layers = &plan->layers;
    bool encrypts = worker->party.role == TD_DATA_OWNER;
    for (uint32_t side = 0; side < layers->side_count; side++) {
        TD_AUTO(side_work_wipe)
        side_work w = {worker, layers, &plan->tilings[side], side_shape(layers->part, side),
                       .mask = masks[encrypts ? side : layers->side_count - 1 - side]};
        TD_TRY(lay_out(&w));
        TD_TRY(encrypts ? encrypt_side(&w) : apply_side(&w));
        add_side(&w, side, share);
    }
    return TD_OK;
}

static uint64_t *masks_of(const td_run *run, const td_operation *operation, uint32_t which,
                          size_t group) {
    const td_matmul *m = &operation->node->matmul;
    return (uint64_t *)(run->block->bytes + operation->matmul->masks_at[which]) +
           group * m->inner * (which ? m->columns : m->rows);
}

static td_status prepare(const td_task *task, const td_operation *operation) {
    const td_matmul_plan *plan = operation->matmul;
    const td_matmul_layers *layers = &plan->layers;
    size_t group = (size_t)task->part * layers->part.groups;
    size_t first = group * layers->part.rows * layers->part.columns;
    td_he_share share = td_layer_share(task->run, operation);
    share = (td_he_share){share.values + first, share.fractions ? share.fractions + first : NULL};
    uint64_t *masks[2] = {0};
    for (uint32_t which = 0; which < layers->side_count; which++)
        masks[which] = masks_of(task->run, operation, which, group);
    return td_matmul_prepare(task->worker, plan, masks, share);
}

/* ---- Evaluation ---- */

static td_matmul shape_of(const td_operation *operation, size_t values) {
    td_matmul shape = operation->node->matmul;
    shape.groups = (uint32_t)(values / shape.rows / shape.columns);
    return shape;
}

static td_status evaluate(const td_slice *slice) {
    const td_operation *operation = slice->operation;
    const td_node *node = operation->node;
    td_matmul before = shape_of(operation, slice->first);
    td_matmul_inputs inputs = {shape_of(operation, slice->count), node->ring_bits,
                               .operand_count = operation->matmul->layers.side_count};
    for (uint32_t which = 0; which < inputs.operand_count; which++) {
        inputs.operands[which] =
            slice->run->tensors[node->inputs[which]] + td_matmul_operand_count(before, which);
        inputs.masks[which] = masks_of(slice->run, operation, which, before.groups);
    }
    return td_matmul_finish(&slice->worker->party, &inputs, td_fraction_bits(operation),
                            td_slice_output(slice));
}

static td_cost cost(const td_operation *operation, size_t values) {
    return (td_cost){.online_bytes = 2 * td_matmul_bytes(shape_of(operation, values),
                                                         operation->node->ring_bits,
                                                         operation->matmul->layers.side_count),
                     .rounds = 1};
}

const td_primitive td_matmul_primitive = {TD_STEP_MATMUL, .filled_early = true, .prepare = prepare,
                                          .evaluate = evaluate, .cost = cost};
