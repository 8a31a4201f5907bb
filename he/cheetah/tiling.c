#include "he/cheetah/tiling.h"

#include <string.h>

#include "he/cheetah/noise.h"

/* A piece stays below the first size where it can, and one tile of one group below the second.
 * Both count coefficients, and bound a back end's working memory. */
enum { PIECE_COEFFICIENTS = TD_PIECE_MAX_TILES << 12, MAX_COEFFICIENTS = 320 << 13 };

static uint32_t gcd(uint32_t a, uint32_t b) {
    while (b) {
        uint32_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Slot u holds the inputs from u * stride - pad to `reach` further on. */
static void find_inner(const td_axis *axis, td_tiled_axis *a) {
    uint64_t reach = (uint64_t)(a->phases - 1) * axis->dilation, last = axis->in - 1 + axis->pad;
    uint64_t end = last < reach ? 0 : TD_MIN((last - reach) / axis->stride + 1, a->extent);
    a->first_inner = (uint32_t)td_ceil_div(axis->pad, axis->stride);
    a->inner = end > a->first_inner ? (uint32_t)end - a->first_inner : 0;
}

static td_tiled_axis tile_axis(const td_axis *axis, uint32_t strips) {
    uint32_t common = gcd(axis->stride, axis->dilation);
    td_tiled_axis a = {0};
    a.phases = TD_MIN(axis->kernel, axis->stride / common);
    a.taps = (uint32_t)td_ceil_div(axis->kernel, a.phases);
    a.spacing = axis->dilation / common;
    a.out = (uint32_t)td_ceil_div(axis->out, strips);
    a.extent = a.out + (a.taps - 1) * a.spacing;
    return a;
}

static bool cut_pieces(td_tiling *t) {
    uint32_t groups = t->conv.groups, most = MAX_COEFFICIENTS >> t->log_n;
    uint64_t usual = PIECE_COEFFICIENTS >> t->log_n;
    uint64_t group_results = td_ceil_div(t->group_outputs, 1u << t->log_pack);
    if (t->group_inputs > most || group_results > most)
        return false;
    uint64_t fit = TD_MAX(usual / TD_MAX(t->group_inputs, group_results), UINT64_C(1));
    if (fit < groups) /* a power of two, so that whole results fill up */
        fit = UINT64_C(1) << (td_ceil_log2(fit + 1) - 1);
    t->piece_groups = (uint32_t)TD_MIN(fit, groups);

    uint64_t results = td_ceil_div((uint64_t)t->piece_groups * t->group_outputs, 1u << t->log_pack);
    uint64_t tile_size = TD_MAX((uint64_t)t->piece_groups * t->group_inputs, results);
    uint64_t runs = td_ceil_div(t->tiles, TD_MAX(usual / tile_size, UINT64_C(1)));
    t->piece_tiles = (uint32_t)td_ceil_div(t->tiles, runs);
    t->group_runs = (uint32_t)td_ceil_div(groups, fit);
    uint64_t pieces = td_ceil_div(t->tiles, t->piece_tiles) * t->group_runs;
    t->pieces = (uint32_t)pieces;
    return pieces <= INT32_MAX;
}

bool td_tiling_make(const td_he_layer *layer, uint32_t batch, td_tiling_choice choice,
                    td_tiling *t) {
    if (!td_conv_can_fold(&layer->conv, choice.fold))
        return false;
    *t = (td_tiling){.layer = layer->conv,
                     .conv = layer->conv,
                     .fold = choice.fold,
                     .batch = batch,
                     .set = choice.set,
                     .log_n = td_he_sets[choice.set].log_n,
                     .ring_bits = layer->ring_bits,
                     .norm_bits = layer->norm_bits,
                     .gain = layer->gain,
                     .log_g = choice.log_g,
                     .log_pack = choice.log_pack};
    if (t->fold > 1) {
        t->conv.out_channels /= t->fold;
        t->conv.x = (td_axis){1, t->fold, t->fold, 1, 1, t->fold - 1};
    }
    const td_conv *conv = &t->conv;
    t->y = tile_axis(&conv->y, 1);
    t->x = tile_axis(&conv->x, choice.strips);
    t->strips = (uint32_t)td_ceil_div(conv->x.out, t->x.out);
    if (layer->draws_masks && t->strips == 1) { /* strips overlap */
        find_inner(&conv->y, &t->y);
        find_inner(&conv->x, &t->x);
    }
    t->planes = conv->in_channels / conv->groups * t->y.phases * t->x.phases;
    t->group_inputs = (uint32_t)td_ceil_div(t->planes, 1u << t->log_g);
    t->group_outputs = conv->out_channels / conv->groups;

    uint64_t halo = (uint64_t)(t->y.extent - t->y.out) * t->x.extent + t->x.extent - t->x.out;
    uint32_t slots = 1u << t->log_n >> t->log_g;
    if (halo >= slots || (double)batch * t->strips * t->y.extent * t->x.extent > INT32_MAX)
        return false;
    t->halo = (uint32_t)halo;
    t->step = slots - t->halo;
    t->signal = (uint64_t)batch * t->strips * t->y.extent * t->x.extent;
    t->tiles = (uint32_t)td_ceil_div(t->signal - halo, t->step);
    return cut_pieces(t) && td_noise_choose_bits(t);
}

td_piece td_tiling_outline(const td_tiling *t, uint32_t index) {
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
    p.slots = (p.tiles - 1) * (t->step + t->halo) + td_tile_slots(t, p.first_tile + p.tiles - 1);
    uint32_t middle = p.first_tile + p.tiles / 2;
    p.own_before[p.tiles] =
        TD_MIN(p.tiles * td_own_before(t, middle, td_tile_slots(t, middle)), p.slots);
    return p;
}

td_piece td_tiling_piece(const td_tiling *t, uint32_t index) {
    td_piece p = td_tiling_outline(t, index);
    for (uint32_t i = 0, tile = p.first_tile; i < p.tiles; i++, tile++)
        p.own_before[i + 1] = p.own_before[i] + td_own_before(t, tile, td_tile_slots(t, tile));
    return p;
}

uint32_t td_decrypt_limbs(const td_tiling *t) {
    uint32_t bits = t->ring_bits + t->reply_bits + t->log_n + 2;
    return (uint32_t)td_ceil_div(bits, td_he_sets[t->set].prime_bits);
}

void td_input_keep_masks(const td_piece *piece, const td_input *in, const uint64_t *drawn,
                         size_t *scratch, uint64_t *masks) {
    const td_tiling *t = &piece->t;
    size_t *offsets = scratch, width = t->conv.x.in;
    for (uint32_t slot = 0; in->own_slots && slot < in->slots; slot++) {
        td_slot_place place = td_input_slot(t, in, slot);
        td_source s = td_slot_source(piece, in->tile, slot);
        if (place.own)
            offsets[place.rank] = s.base + (size_t)s.y * width + (size_t)s.x;
    }
    size_t first = piece->first_sample * td_conv_in_count(&t->conv);
    for (uint32_t plane = 0; in->own_slots && plane < in->planes; plane++) {
        td_source s = td_plane_source(t, in, plane);
        size_t base = first + s.base + (size_t)((ptrdiff_t)s.y * (ptrdiff_t)width + s.x);
        for (uint32_t i = 0; i < in->own_slots; i++)
            masks[base + offsets[i]] = *drawn++;
    }
}

static void move_outputs(const td_piece *piece, uint64_t *values, size_t begin, size_t end,
                         uint64_t *tensor, bool takes) {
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
        if (x >= limit)
            continue;
        uint64_t *place = tensor + (strip / t->strips * conv->out_channels + channel) * plane +
                          row % rows * conv->x.out + x;
        size_t len_bytes = TD_MIN(run, limit - x) * sizeof *values;
        memcpy(takes ? values + (at - begin) : place, takes ? place : values + (at - begin),
               len_bytes);
        if (takes)
            memset(place, 0, len_bytes);
    }
}

void td_piece_scatter(const td_piece *piece, const uint64_t *values, size_t begin, size_t end,
                      uint64_t *tensor) {
    move_outputs(piece, (uint64_t *)values, begin, end, tensor, false);
}

void td_piece_take(const td_piece *piece, uint64_t *tensor, uint64_t *values) {
    move_outputs(piece, values, 0, td_piece_output_count(piece), tensor, true);
}
