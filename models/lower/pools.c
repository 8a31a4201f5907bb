/* Max pools as moves and comparisons, and average pools as scaled sums. */
#include "models/lower/draft.h"

#include <math.h>

#define ALL_PADDING "a window lies wholly in the padding"

/* The taps [first, end) of a window. */
typedef struct {
    int64_t first, end;
} tap_range;

static int64_t tap_position(const td_axis *axis, int64_t window, int64_t tap) {
    return window * axis->stride + tap * axis->dilation - axis->pad;
}

static int64_t taps_before(const td_axis *axis, uint32_t window, int64_t position) {
    int64_t distance = position - tap_position(axis, window, 0);
    return distance > 0 ? TD_MIN((distance - 1) / axis->dilation + 1, axis->kernel) : 0;
}

static tap_range taps_on_input(const td_axis *axis, uint32_t window) {
    return (tap_range){taps_before(axis, window, 0), taps_before(axis, window, axis->in)};
}

/* Windows along one axis of a tensor shaped `dims`. */
typedef struct {
    td_tensor tensor;
    size_t dims[3];
    int along;
    td_axis axis;
} windows;

/* Gathers taps [first, first + count) of every window, tap after tap along the axis. A tap in the
 * padding repeats the nearest one on the input, which leaves the maximum as it is. */
static td_status gather_taps(td_builder *builder, const windows *w, uint32_t first, uint32_t count,
                             td_tensor *y) {
    const td_axis *axis = &w->axis;
    if (axis->kernel == 1 && axis->stride == 1 && !axis->pad && axis->out == axis->in) {
        *y = w->tensor;
        return TD_OK;
    }
    size_t dims[3] = {w->dims[0], w->dims[1], w->dims[2]};
    const size_t steps[3] = {dims[1] * dims[2], dims[2], 1};
    dims[w->along] = (size_t)count * axis->out;
    TD_TRY(td_draft_move(builder, w->tensor, 3, dims, y));
    int32_t *offset = builder->drafts[*y].node.move.offsets;
    for (int d = 0; d < 3; d++) {
        for (size_t i = 0; i < dims[d]; i++) {
            int64_t position = (int64_t)i;
            if (d == w->along) {
                uint32_t window = (uint32_t)(i % axis->out);
                int64_t tap = first + (int64_t)(i / axis->out);
                tap_range real = taps_on_input(axis, window);
                TD_REQUIRE(real.first < real.end, TD_EINVAL, ALL_PADDING);
                position =
                    tap_position(axis, window, TD_MIN(TD_MAX(tap, real.first), real.end - 1));
            }
            *offset++ = (int32_t)(position * (int64_t)steps[d]);
        }
    }
    return TD_OK;
}

/* The maximum over the first `count` taps: count - 1 comparisons a window, in at most
 * 2 log2(count) steps. */
static td_status reduce_taps(td_builder *builder, const windows *w, uint32_t count, td_tensor *y) {
    if (count == 1)
        return gather_taps(builder, w, 0, 1, y);
    uint32_t half = count / 2;
    td_tensor pair[2];
    if (count % 2) {
        TD_TRY(reduce_taps(builder, w, count - 1, &pair[0]));
        TD_TRY(gather_taps(builder, w, count - 1, 1, &pair[1]));
    } else {
        TD_TRY(gather_taps(builder, w, 0, half, &pair[0]));
        TD_TRY(gather_taps(builder, w, half, half, &pair[1]));
    }
    TD_TRY(td_draft_max(builder, pair, builder->drafts[pair[0]].facts, y));
    if (count % 2)
        return TD_OK;

    uint32_t out = w->axis.out;
    windows stacked = *w;
    stacked.tensor = *y;
    stacked.axis =
        (td_axis){.in = half * out, .out = out, .kernel = half, .stride = 1, .dilation = out};
    stacked.dims[w->along] = stacked.axis.in;
    return reduce_taps(builder, &stacked, half, y);
}

static double comparisons(const td_axis *first, const td_axis *second) {
    return ((first->kernel - 1.0) * second->in + (second->kernel - 1.0) * second->out) * first->out;
}

td_status td_builder_max_pool(td_builder *builder, td_tensor x, uint32_t channels,
                              const td_axis axes[2], td_tensor *y) {
    windows w = {.dims = {channels, axes[0].in, axes[1].in}};
    TD_TRY(td_draft_settle(builder, x, 0, y));
    int first = comparisons(&axes[1], &axes[0]) < comparisons(&axes[0], &axes[1]);
    for (int pass = 0; pass < 2; pass++) {
        w.tensor = *y;
        w.along = 1 + (first ^ pass);
        w.axis = axes[first ^ pass];
        TD_TRY(reduce_taps(builder, &w, w.axis.kernel, y));
        w.dims[w.along] = w.axis.out;
    }
    return TD_OK;
}

td_status td_draft_pool(td_builder *builder, td_tensor x, uint32_t channels, const td_axis axes[2],
                        td_facts facts, td_tensor *y) {
    double positions = (double)axes[0].out * axes[1].out;
    uint64_t one = UINT64_C(1) << (facts.bits - builder->drafts[x].facts.bits);
    TD_TRY(td_draft_add(builder, TD_OP_POOL, channels * positions, &x, 1, facts, y));
    td_pool *pool = &builder->drafts[*y].node.pool;
    *pool = (td_pool){.channels = channels, .y = axes[0], .x = axes[1]};
    TD_TRY(td_draft_reserve_table(builder, (size_t)positions, one));
    TD_ALLOC(pool->scale, (size_t)positions);
    return TD_OK;
}

static double divisor_of(const td_pool *pool, const uint32_t *end_pads, uint32_t position) {
    const td_axis *axes[2] = {&pool->y, &pool->x};
    const uint32_t window[2] = {position / pool->x.out, position % pool->x.out};
    double divisor = 1;
    for (int i = 0; i < 2; i++) {
        tap_range taps = taps_on_input(axes[i], window[i]);
        if (end_pads)
            taps = (tap_range){0, taps_before(axes[i], window[i], axes[i]->in + end_pads[i])};
        divisor *= (double)(taps.end - taps.first);
    }
    return divisor;
}

/* One divisor for all needs no more bits than its own, since the factor makes up for the rest. */
static td_status choose_scale_bits(td_builder *builder, td_tensor *x, const td_pool *pool,
                                   double least, double most, int *bits) {
    enum { DIVISOR_BITS = 11, SCALE_BITS = 31 };
    *bits = (int)builder->format.weight_bits;
    if (builder->mode != TD_LOWER_EACH_TENSOR)
        return TD_OK;
    int fewest = (int)td_ceil_log2((uint64_t)most) + (least < most ? DIVISOR_BITS : 0);
    int padding =
        1 + (int)td_ceil_log2((uint64_t)ceil((double)pool->y.kernel * pool->x.kernel / least));
    *bits = TD_MIN(*bits, TD_WIDEST_BITS - padding - td_draft_reach_bits(builder, *x));
    *bits = TD_MIN(TD_MAX(*bits, fewest), SCALE_BITS);
    return td_draft_make_room(builder, *x, (uint32_t)TD_MIN(*bits + padding, TD_MOST_WIDTH), x);
}

td_status td_builder_average_pool(td_builder *builder, td_tensor x, uint32_t channels,
                                  const td_axis axes[2], const uint32_t *end_pads, td_tensor *y) {
    /* Where divisors differ, no one factor can make up for their rounding. */
    const double max_error = 0x1p-5;
    const td_pool shape = {.y = axes[0], .x = axes[1]};
    TD_TRY(td_draft_reserve(builder, (double)axes[0].out * axes[1].out));
    uint32_t positions = axes[0].out * axes[1].out;
    double least = INFINITY, most = 1, error = 0;
    for (uint32_t i = 0; i < positions; i++) {
        least = fmin(least, divisor_of(&shape, end_pads, i));
        most = fmax(most, divisor_of(&shape, end_pads, i));
    }
    TD_REQUIRE(least > 0, TD_EINVAL, ALL_PADDING);

    int bits;
    TD_TRY(td_draft_settle(builder, x, 1, &x));
    TD_TRY(choose_scale_bits(builder, &x, &shape, least, most, &bits));
    td_facts facts = builder->drafts[x].facts;
    facts.bits += bits;
    TD_TRY(td_draft_pool(builder, x, channels, axes, facts, y));
    td_draft *draft = &builder->drafts[*y];
    double one = ldexp(1, bits);
    for (uint32_t i = 0; i < positions; i++) {
        double divisor = divisor_of(&shape, end_pads, i), scale = fmax(rint(one / divisor), 1);
        TD_REQUIRE(scale <= UINT32_MAX, TD_ERANGE,
                   "an average needs fewer \"weight_bits\" in the model's \"format\"");
        draft->node.pool.scale[i] = (uint32_t)scale;
        error = fmax(error, fabs(scale * divisor / one - 1));
    }
    TD_REQUIRE(least == most || error <= max_error, TD_ERANGE,
               "its windows are too large to divide by; raise \"weight_bits\" in the model's "
               "\"format\"");
    if (least == most)
        draft->facts.factor *= one / (most * draft->node.pool.scale[0]);
    else
        draft->scale_error = error / (1 - error);
    return TD_OK;
}
