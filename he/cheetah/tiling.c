#include "he/cheetah/tiling.h"

#include <math.h>
#include <string.h>

/* A piece stays below the first size where it can, and one tile of one group below the second.
 * Both count polynomials, and bound a back end's working memory. */
enum { PIECE_POLYNOMIALS = 96, MAX_POLYNOMIALS = 320 };

/* The microseconds of work that a byte weighs. The first is its time at 400 Mbit/s; on eight cores
 * and a link of 3 Gbit/s the balance is the same. The second lies between what suits eight cores
 * and what suits a GPU at 400 Mbit/s. */
#define BYTE_COST 0.02
#define FAR_BYTE_COST 1.0

static uint32_t gcd(uint32_t a, uint32_t b) {
    while (b) {
        uint32_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static td_tiled_axis tile_axis(const td_axis *axis, uint32_t strips) {
    uint32_t common = gcd(axis->stride, axis->dilation);
    td_tiled_axis a;
    a.phases = TD_MIN(axis->kernel, axis->stride / common);
    a.taps = (uint32_t)td_ceil_div(axis->kernel, a.phases);
    a.spacing = axis->dilation / common;
    a.out = (uint32_t)td_ceil_div(axis->out, strips);
    a.extent = a.out + (a.taps - 1) * a.spacing;
    return a;
}

static bool cut_pieces(td_tiling *t) {
    uint32_t groups = t->conv.groups;
    uint64_t group_results = td_ceil_div(t->group_outputs, 1u << t->log_pack);
    if (t->group_inputs > MAX_POLYNOMIALS || group_results > MAX_POLYNOMIALS)
        return false;
    uint64_t fit = TD_MAX(PIECE_POLYNOMIALS / TD_MAX(t->group_inputs, group_results), UINT64_C(1));
    if (fit < groups) /* a power of two, so that whole results fill up */
        fit = UINT64_C(1) << (td_ceil_log2(fit + 1) - 1);
    t->piece_groups = (uint32_t)TD_MIN(fit, groups);

    uint64_t results = td_ceil_div((uint64_t)t->piece_groups * t->group_outputs, 1u << t->log_pack);
    uint64_t tile_size = TD_MAX((uint64_t)t->piece_groups * t->group_inputs, results);
    uint64_t runs = td_ceil_div(t->tiles, TD_MAX(PIECE_POLYNOMIALS / tile_size, UINT64_C(1)));
    t->piece_tiles = (uint32_t)td_ceil_div(t->tiles, runs);
    t->group_runs = (uint32_t)td_ceil_div(groups, fit);
    uint64_t pieces = td_ceil_div(t->tiles, t->piece_tiles) * t->group_runs;
    t->pieces = (uint32_t)pieces;
    return pieces <= INT32_MAX;
}

static bool is_dense(const td_conv *conv) {
    td_axis one = td_axis_pointwise(1);
    return !memcmp(&conv->y, &one, sizeof one) && !memcmp(&conv->x, &one, sizeof one);
}

static bool can_fold(const td_conv *conv, uint32_t fold) {
    return fold == 1 || (is_dense(conv) && conv->out_channels / conv->groups % fold == 0);
}

bool td_tiling_make(const td_he_constants *c, const td_conv *layer, uint32_t batch, uint32_t fold,
                    uint32_t strips, uint32_t log_g, uint32_t log_pack, td_tiling *t) {
    if (!can_fold(layer, fold))
        return false;
    memset(t, 0, sizeof *t);
    t->layer = t->conv = *layer;
    t->fold = fold;
    if (fold > 1) {
        t->conv.out_channels /= fold;
        t->conv.x = (td_axis){1, fold, fold, 1, 1, fold - 1};
    }
    const td_conv *conv = &t->conv;
    t->batch = batch;
    t->log_n = c->log_n;
    t->ring_bits = c->ring_bits;
    t->data_limbs = c->data_limbs;
    t->log_g = log_g;
    t->log_pack = log_pack;
    t->y = tile_axis(&conv->y, 1);
    t->x = tile_axis(&conv->x, strips);
    t->strips = (uint32_t)td_ceil_div(conv->x.out, t->x.out);
    t->planes = conv->in_channels / conv->groups * t->y.phases * t->x.phases;
    t->group_inputs = (uint32_t)td_ceil_div(t->planes, 1u << log_g);
    t->group_outputs = conv->out_channels / conv->groups;

    uint64_t halo = (uint64_t)(t->y.extent - t->y.out) * t->x.extent + t->x.extent - t->x.out;
    uint32_t slots = c->n >> log_g;
    if (halo >= slots || (double)batch * t->strips * t->y.extent * t->x.extent > INT32_MAX)
        return false;
    t->halo = (uint32_t)halo;
    t->step = slots - t->halo;
    t->signal = (uint64_t)batch * t->strips * t->y.extent * t->x.extent;
    t->tiles = (uint32_t)td_ceil_div(t->signal - halo, t->step);
    return cut_pieces(t);
}

td_piece td_tiling_piece(const td_tiling *t, uint32_t index) {
    uint32_t group_runs = t->group_runs;
    td_piece p = {.t = *t};
    p.first_tile = index / group_runs * t->piece_tiles;
    p.tiles = TD_MIN(t->piece_tiles, t->tiles - p.first_tile);
    p.first_group = index % group_runs * t->piece_groups;
    p.groups = TD_MIN(t->piece_groups, t->conv.groups - p.first_group);
    p.tile_inputs = p.groups * t->group_inputs;
    p.tile_leaves = p.groups * t->group_outputs;
    p.tile_results = (uint32_t)td_ceil_div(p.tile_leaves, 1u << t->log_pack);

    uint64_t start = (uint64_t)p.first_tile * t->step, end = start + (uint64_t)p.tiles * t->step;
    uint64_t sample_slots = t->signal / t->batch;
    p.first_sample = (uint32_t)(start / sample_slots);
    p.samples =
        (uint32_t)td_ceil_div(TD_MIN(end + t->halo, t->signal), sample_slots) - p.first_sample;
    p.first_output = td_outputs_before(t, start);
    p.outputs = (uint32_t)(td_outputs_before(t, end) - p.first_output);
    return p;
}

td_piece_work td_piece_count(const td_piece *p) {
    const td_tiling *t = &p->t;
    td_piece_work work = {0};
    work.inputs = (double)p->tiles * p->tile_inputs;
    work.products = (double)p->tiles * p->tile_leaves * t->group_inputs;
    work.layers = work.products * td_weight_log_degree(t);
    for (uint32_t level = 1; level <= t->log_pack; level++)
        work.switches += (double)p->tiles * (double)td_ceil_div(p->tile_leaves, 1u << level);
    work.results = (double)p->tiles * p->tile_results;
    work.bytes = (double)(td_piece_request_bytes(p) + 8 * td_piece_reply(p).words);
    return work;
}

double td_work_to_apply(const td_piece_work *w) {
    return 100 * w->inputs + 8 * w->products + 3 * w->layers + 280 * w->switches + 400 * w->results;
}

double td_work_to_encrypt(const td_piece_work *w) {
    return 100 * w->inputs + 100 * w->results;
}

static double piece_cost(const td_tiling *t, uint32_t index, double byte_cost) {
    td_piece piece = td_tiling_piece(t, index);
    td_piece_work w = td_piece_count(&piece);
    return byte_cost * w.bytes + td_work_to_apply(&w) + td_work_to_encrypt(&w);
}

static double tiling_cost(const td_tiling *t, double byte_cost) {
    uint32_t group_runs = t->group_runs;
    double tile_runs = (double)td_ceil_div(t->tiles, t->piece_tiles), cost = 0;
    for (uint32_t last_tiles = 0; last_tiles < 2; last_tiles++) {
        uint32_t first = last_tiles ? t->pieces - group_runs : 0;
        double run = (group_runs - 1) * piece_cost(t, first, byte_cost) +
                     piece_cost(t, first + group_runs - 1, byte_cost);
        cost += (last_tiles ? 1 : tile_runs - 1) * run;
    }
    return cost;
}

static td_status plan(const td_he_constants *c, const td_conv *conv, uint32_t batch,
                      double byte_cost, td_tiling *tiling) {
    double best = INFINITY;
    bool dense = is_dense(conv); /* then it has one strip; else it has no fold */
    for (uint32_t cut = 1; dense ? cut < c->n && can_fold(conv, cut) : cut < 2 * conv->x.out;
         cut *= 2) {
        for (uint32_t log_g = 0; log_g <= c->log_n; log_g++) {
            for (uint32_t log_pack = 0; log_pack <= TD_MIN(log_g, (uint32_t)TD_HE_MAX_LOG_PACK);
                 log_pack++) {
                td_tiling t;
                if (!td_tiling_make(c, conv, batch, dense ? cut : 1, dense ? 1 : cut, log_g,
                                    log_pack, &t))
                    continue;
                double cost = tiling_cost(&t, byte_cost);
                if (cost < best) {
                    best = cost;
                    *tiling = t;
                }
            }
        }
    }
    TD_REQUIRE(best < INFINITY, TD_ELIMIT,
               "a layer of %u to %u channels with a %ux%u kernel is too large to encrypt at a "
               "batch of %u",
               conv->in_channels, conv->out_channels, conv->y.kernel, conv->x.kernel, batch);
    return TD_OK;
}

td_status td_tiling_plan(const td_he_constants *c, const td_conv *conv, uint32_t batch,
                         td_tiling *tiling) {
    return plan(c, conv, batch, BYTE_COST, tiling);
}

td_status td_tiling_plan_far(const td_he_constants *c, const td_conv *conv, uint32_t batch,
                             td_tiling *tiling) {
    return plan(c, conv, batch, is_dense(conv) ? FAR_BYTE_COST : BYTE_COST, tiling);
}

void td_piece_scatter(const td_piece *piece, const uint64_t *values, size_t begin, size_t end,
                      uint64_t *tensor) {
    const td_tiling *t = &piece->t;
    const td_conv *conv = &t->conv;
    size_t plane = (size_t)conv->y.out * conv->x.out;
    uint32_t width = t->strips == 1 ? (uint32_t)plane : t->x.out; /* of a run that stays together */
    uint32_t rows = t->strips == 1 ? 1 : t->y.out;
    for (size_t at = begin, run; at < end; at += run) {
        size_t channel = (size_t)piece->first_group * t->group_outputs + at / piece->outputs;
        size_t output = at % piece->outputs, j = piece->first_output + output;
        size_t row = j / width, strip = row / rows, x = strip % t->strips * width + j % width;
        run = TD_MIN(TD_MIN(width - j % width, piece->outputs - output), end - at);

        size_t limit = t->strips == 1 ? plane : conv->x.out; /* the last strip may overhang */
        if (x < limit)
            memcpy(tensor + (strip / t->strips * conv->out_channels + channel) * plane +
                       row % rows * conv->x.out + x,
                   values + (at - begin), TD_MIN(run, limit - x) * sizeof *values);
    }
}
