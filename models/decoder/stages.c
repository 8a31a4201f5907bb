#include "models/decoder/stages.h"

#include <math.h>

#include "models/decoder/inverse.h"
#include "models/decoder/maximum.h"
#include "models/graph/matrix.h"

/* Gumbel noise at the highest temperature stays within +-2^this. */
enum { NOISE_MAGNITUDE = TD_LOGIT_BITS + 7, LEAST_ARGUMENT = 1 << 14 };

static const td_stage_format *format_of(const td_machine *m) {
    return &m->decoder->stages[m->stage];
}

static uint32_t ring_of(const td_machine *m, td_product_name name) {
    return td_decoder_product(m->decoder, m->stage, name).ring_bits;
}

/* A wider ring than is needed does no harm, and a circuit's result needs some room. */
static void cut(td_machine *m, td_cutting how, td_words x) {
    how.ring_bits = TD_MAX(how.ring_bits, how.cut.magnitude + 3);
    TD_MACHINE_DO(m, cut, how, x);
}

static td_words product(td_machine *m, td_product_name name, td_words x, td_words y) {
    td_product p = td_decoder_product(m->decoder, m->stage, name);
    size_t count = 0;
    for (uint32_t row = 0; row < m->row_count; row++)
        count += td_matmul_result_count(td_product_at(p, m->rows[row].slot + 1));
    td_words out = td_machine_take(m, count);
    TD_MACHINE_DO(m, product, name, x, y, out);
    return out;
}

static td_words layer(td_machine *m, td_product_name name, td_words x) {
    return product(m, name, x, (td_words){0});
}

/* Values [first, first + count) of each row. */
static td_words columns_of(td_machine *m, td_words x, size_t first, size_t count) {
    td_words part = td_machine_take(m, m->row_count * count);
    for (size_t row = 0; part.at && row < m->row_count; row++)
        for (size_t i = 0; i < count; i++)
            part.at[row * count + i] = x.at[row * (x.count / m->row_count) + first + i];
    return part;
}

static void copy(td_words to, td_words from) {
    for (size_t i = 0; i < td_live(from); i++)
        to.at[i] = from.at[i];
}

static td_words add_residual(td_machine *m, td_row_state state, uint32_t lift, td_words y) {
    for (size_t i = 0; i < td_live(y); i++)
        y.at[i] += state.residual.at[i] << (lift + m->point_bits);
    return y;
}

/* ---- Norms. The gains are in the next layer's weights, and the mean is out of the last's. ---- */

td_words td_stage_norm(td_machine *m, td_product_name name, td_row_state state, td_words x) {
    const td_decoder *d = m->decoder;
    bool attended = name == TD_PRODUCT_ATTENDED;
    const td_sum_format *sum = attended ? &format_of(m)->attended : &format_of(m)->fed;
    const td_product_name squaring = name + 1, scaling = name + 2, next = name + 3;
    cut(m, (td_cutting){sum->layer.cut, TD_WIDEST_NOISY_RING, .noisy = true}, x);
    copy(state.residual, x);

    /* Rounding may carry the largest value out of the range, so the cut has a bit more. */
    uint32_t magnitude = sum->layer.cut.magnitude;
    td_words coarse = td_machine_take(m, x.count);
    for (size_t i = 0; i < td_live(coarse); i++)
        coarse.at[i] = x.at[i];
    td_cut coarser = {magnitude + 1, TD_COARSER_BITS, magnitude + 1 - TD_COARSER_BITS};
    cut(m, (td_cutting){coarser, .ring_bits = ring_of(m, squaring)}, coarse);
    td_words squares = layer(m, squaring, coarse);
    for (size_t i = 0; i < td_live(squares); i++)
        squares.at[i] += td_public(m, sum->epsilon);

    td_inverse root = {
        .of_root = true,
        .numerator = ldexp(sqrt(d->is.width), (int)td_norm_factor_bits(d, sum)),
        .least = TD_MAX((uint64_t)d->is.width << TD_LEAST_SQUARE_BITS, (uint64_t)LEAST_ARGUMENT),
        .most = (UINT64_C(1) << td_squares_bits(d, sum)) - 1,
        .guards = true,
        .magnitude = ring_of(m, squaring) - 2,
        .ring_bits = ring_of(m, scaling)};
    td_words normed = product(m, scaling, x, td_machine_invert(m, &root, squares));
    cut(m, (td_cutting){td_norm_cut(d, sum), ring_of(m, next), .noisy = true}, normed);
    return normed;
}

/* ---- Attention ---- */

/* What is padding moves beyond the table's reach of all that the scores can be. */
static void mask_padding(const td_machine *m, uint32_t magnitude, td_words scores) {
    uint64_t *score = scores.at;
    for (const td_token_row *row = m->rows;
         score && m->adds_private && row < m->rows + m->row_count; row++)
        for (uint32_t head = 0; head < m->decoder->is.heads; head++, score++)
            for (uint32_t slot = 0; slot < row->slot; slot++)
                *score++ -= (uint64_t)(3 - 3 * row->counts[slot]) << magnitude;
}

static td_words exponentials(td_machine *m, td_words queries) {
    const td_cut to_scores = format_of(m)->scores;
    const uint32_t heads = m->decoder->is.heads, magnitude = to_scores.magnitude + 2;
    td_words x = layer(m, TD_PRODUCT_SCORES, queries);
    cut(m,
        (td_cutting){to_scores, magnitude + TD_MAXIMUM_SPARE_BITS, .noisy = true, .by_slot = true},
        x);
    mask_padding(m, to_scores.magnitude, x);
    td_words peaks = td_machine_maximum(m, x, heads, 0, magnitude);
    uint64_t *score = x.at, last = td_public(m, td_low_mask(TD_POWER_INDEX_BITS));
    for (size_t list = 0; score && list < td_live(peaks); list++)
        for (uint32_t slot = 0; slot <= m->rows[list / heads].slot; slot++)
            *score++ += last - peaks.at[list];
    cut(m, (td_cutting){{magnitude + 1, 0, magnitude + 1}, .relu = true}, x);
    TD_MACHINE_DO(m, look_up, TD_TABLE_POWERS, ring_of(m, TD_PRODUCT_MIX), x);
    return x;
}

static td_words inverse_sums(td_machine *m, td_words powers) {
    const td_decoder *d = m->decoder;
    td_words sums = td_machine_take(m, (size_t)m->row_count * d->is.heads);
    const uint64_t *power = powers.at;
    for (size_t list = 0; power && list < td_live(sums); list++)
        for (uint32_t slot = 0; slot <= m->rows[list / d->is.heads].slot; slot++)
            sums.at[list] += *power++;
    uint32_t slots = 0;
    for (uint32_t row = 0; row < m->row_count; row++)
        slots = TD_MAX(slots, m->rows[row].slot + 1);
    uint64_t most = ((uint64_t)TD_MIN(slots, d->is.context) << TD_POWER_BITS) - 1;
    td_inverse reciprocal = {
        .numerator = ldexp(1, (int)(td_mix_scale_cut(d, m->stage).shift + TD_POWER_BITS)),
        .least = td_low_mask(TD_POWER_BITS),
        .most = most,
        .magnitude = td_ceil_log2(most),
        .ring_bits = ring_of(m, TD_PRODUCT_MIX_SCALE)};
    return td_machine_invert(m, &reciprocal, sums);
}

td_words td_stage_attend(td_machine *m, td_row_state state) {
    const td_decoder *d = m->decoder;
    td_words powers = exponentials(m, state.queries), factors = inverse_sums(m, powers);
    td_words x = layer(m, TD_PRODUCT_MIX, powers);
    cut(m, (td_cutting){td_mix_cut(d, m->stage), ring_of(m, TD_PRODUCT_MIX_SCALE), .noisy = true},
        x);
    x = product(m, TD_PRODUCT_MIX_SCALE, x, factors);
    cut(m,
        (td_cutting){td_mix_scale_cut(d, m->stage), ring_of(m, TD_PRODUCT_ATTENDED), .noisy = true},
        x);
    return add_residual(m, state, format_of(m)->attended.lift, layer(m, TD_PRODUCT_ATTENDED, x));
}

/* ---- The feed-forward half ---- */

static td_words embed(td_machine *m) {
    const td_decoder_sizes *is = &m->decoder->is;
    size_t size = td_decoder_product(m->decoder, 0, TD_PRODUCT_FED).shape.inner;
    td_words ones = td_machine_take(m, m->row_count * size);
    for (size_t row = 0; ones.at && m->adds_private && row < m->row_count; row++) {
        uint32_t token = m->rows[row].token, position = is->vocabulary + m->rows[row].position;
        for (uint32_t i = 0; i < size; i++)
            ones.at[row * size + i] = (uint64_t)(i == token) + (i == position);
    }
    return layer(m, TD_PRODUCT_FED, ones);
}

/* One ReLU gives both signs of the gates, and the other half too, which is lifted above zero. */
static td_words activate(td_machine *m, td_words expanded) {
    const td_decoder_sizes *is = &m->decoder->is;
    const td_stage_format *f = format_of(m);
    const size_t inner = is->inner, count = m->row_count * inner;
    const uint32_t magnitude = f->expand.cut.magnitude;
    const uint32_t ring_bits = is->gates ? td_cut_ring(f->gated) : ring_of(m, TD_PRODUCT_FED);
    const uint64_t lift = td_public(m, UINT64_C(1) << (magnitude - 1));
    td_words all = td_machine_take(m, (2 + is->gates) * count);
    td_words above = td_words_part(all, 0, count), index = td_words_part(all, count, count);
    td_words other = td_words_part(all, 2 * count, is->gates * count);
    for (size_t row = 0, at = 0; all.at && row < m->row_count; row++) {
        const uint64_t *gate = expanded.at + (row * inner << is->gates);
        for (size_t i = 0; i < inner; i++, at++) {
            above.at[at] = gate[i];
            index.at[at] = 0 - gate[i];
            if (is->gates)
                other.at[at] = gate[inner + i] + (lift << (f->expand.cut.shift + m->point_bits));
        }
    }
    cut(m, (td_cutting){f->expand.cut, ring_bits, .relu = true, .noisy = true}, all);

    const uint64_t last = td_public(m, td_low_mask(is->curve_bits) << is->curve_shift);
    for (size_t i = 0; i < td_live(index); i++)
        index.at[i] = last - above.at[i] - index.at[i];
    cut(m, (td_cutting){{magnitude, is->curve_shift, magnitude - is->curve_shift}, .relu = true},
        index);
    TD_MACHINE_DO(m, look_up, TD_TABLE_CURVE, ring_bits, index);
    for (size_t i = 0; i < td_live(above); i++)
        above.at[i] -= index.at[i];
    if (!is->gates)
        return above;

    for (size_t i = 0; i < td_live(other); i++)
        other.at[i] -= lift;
    TD_MACHINE_DO(m, multiply, ring_bits, above, other);
    cut(m, (td_cutting){f->gated, .ring_bits = ring_of(m, TD_PRODUCT_FED)}, above);
    return above;
}

td_words td_stage_feed(td_machine *m, td_row_state state, td_words normed) {
    if (!m->stage)
        return embed(m);
    td_words x = activate(m, layer(m, TD_PRODUCT_EXPAND, normed));
    return add_residual(m, state, format_of(m)->fed.lift, layer(m, TD_PRODUCT_FED, x));
}

/* ---- Queries, keys and values ---- */

/* The position is secret, so its bits choose by arithmetic among the powers of one turn. */
static void find_rotation(const double *turn, uint32_t position, int64_t *cosine, int64_t *sine) {
    double c = 1, s = 0, power_c = turn[0], power_s = turn[1];
    for (uint32_t bit = 1; bit < TD_MAX_CONTEXT; bit *= 2, position /= 2) {
        double set = (int)(position & 1), by_c = set * power_c + (1 - set), by_s = set * power_s;
        double next_c = c * by_c - s * by_s, square_c = power_c * power_c - power_s * power_s;
        s = c * by_s + s * by_c;
        c = next_c;
        power_s *= 2 * power_c;
        power_c = square_c;
    }
    const int64_t one = 1 << TD_ROTATION_BITS;
    *cosine = (int64_t)((c + 2) * (double)one + 0.5) - 2 * one;
    *sine = (int64_t)((s + 2) * (double)one + 0.5) - 2 * one;
}

/* Turns the first `heads` heads of each row. (a + ib)(c + is) takes three products: c (a + b),
 * a (s - c) and b (c + s). */
static void rotate(td_machine *m, td_cut to_turned, uint32_t ring_bits, size_t heads, td_words x) {
    const size_t half = m->decoder->is.head_size / 2, pairs = m->row_count * heads * half;
    const size_t pitch = x.count / m->row_count;
    td_words values = td_machine_take(m, 3 * pairs), factors = td_machine_take(m, 3 * pairs);
    for (size_t row = 0, at = 0; factors.at && row < m->row_count; row++)
        for (size_t i = 0; i < half; i++) {
            int64_t c = 0, s = 0;
            if (m->adds_private)
                find_rotation(m->decoder->turns + 2 * i, m->rows[row].position, &c, &s);
            for (size_t head = 0; head < heads; head++, at++) {
                const uint64_t *a = x.at + row * pitch + 2 * head * half + i, b = a[half];
                values.at[at] = *a + b, factors.at[at] = (uint64_t)c;
                values.at[pairs + at] = b, factors.at[pairs + at] = (uint64_t)(-c - s);
                values.at[2 * pairs + at] = *a, factors.at[2 * pairs + at] = (uint64_t)(s - c);
            }
        }
    TD_MACHINE_DO(m, multiply, td_cut_ring(to_turned), values, factors);
    td_words turned = td_words_part(values, pairs, 2 * pairs);
    for (size_t i = 0; i < td_live(turned); i++)
        turned.at[i] += values.at[i < pairs ? i : i - pairs];
    cut(m, (td_cutting){to_turned, .ring_bits = ring_bits}, turned);
    for (size_t row = 0, at = 0; turned.at && row < m->row_count; row++)
        for (size_t i = 0; i < half; i++)
            for (size_t head = 0; head < heads; head++, at++) {
                uint64_t *a = x.at + row * pitch + 2 * head * half + i;
                a[0] = turned.at[at];
                a[half] = turned.at[pairs + at];
            }
}

void td_stage_project(td_machine *m, td_row_state state, td_words normed) {
    const td_decoder *d = m->decoder;
    const td_cut to_heads = format_of(m)->project.cut;
    td_words x = layer(m, TD_PRODUCT_PROJECT, normed);
    cut(m, (td_cutting){to_heads, TD_WIDEST_NOISY_RING, .noisy = true}, x);
    if (d->is.rotates) {
        td_cut to_turned = {TD_ROTATION_BITS + to_heads.magnitude + 1, TD_ROTATION_BITS,
                            to_heads.magnitude + 1};
        rotate(m, to_turned, TD_WIDEST_NOISY_RING, d->is.heads + d->is.key_heads, x);
    }
    copy(state.queries, columns_of(m, x, 0, td_query_width(d)));
    td_words keys_and_values = columns_of(m, x, td_query_width(d), 2 * td_key_width(d));
    TD_MACHINE_DO(m, append, keys_and_values);
}

/* ---- The result ---- */

uint32_t td_result_ring(const td_decoder *d) {
    return d->is.reveals_scores ? d->stages[d->is.blocks].project.cut.magnitude + 1
                                : td_token_bits(d);
}

/* A logit's lowest bits say whose it is, such that the first of equal ones wins. */
static td_words pick(td_machine *m, td_words normed) {
    const td_decoder *d = m->decoder;
    const td_cut to_logits = format_of(m)->project.cut;
    const uint32_t low = td_token_bits(d), size = d->is.vocabulary;
    const uint32_t magnitude = TD_MAX(to_logits.magnitude, (uint32_t)NOISE_MAGNITUDE) + 1;
    td_words x = columns_of(m, layer(m, TD_PRODUCT_PROJECT, normed), 0, size);
    cut(m,
        (td_cutting){to_logits, d->is.reveals_scores ? 0 : magnitude + TD_MAXIMUM_SPARE_BITS,
                     .noisy = true},
        x);
    if (d->is.reveals_scores)
        return x;
    TD_MACHINE_DO(m, perturb, x);
    for (size_t row = 0; x.at && row < m->row_count; row++)
        for (uint64_t *logit = x.at + row * size, i = 0; i < size; i++)
            logit[i] = (logit[i] << low) + td_public(m, ~i & td_low_mask(low));
    return td_machine_maximum(m, x, 1, size, magnitude + low);
}

td_words td_stage_run(td_machine *m, td_row_state state) {
    td_words normed = {0};
    if (m->stage)
        normed = td_stage_norm(m, TD_PRODUCT_ATTENDED, state, td_stage_attend(m, state));
    normed = td_stage_norm(m, TD_PRODUCT_FED, state, td_stage_feed(m, state, normed));
    if (m->stage == m->decoder->is.blocks)
        return pick(m, normed);
    td_stage_project(m, state, normed);
    return (td_words){0};
}
