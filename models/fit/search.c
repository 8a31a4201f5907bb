#include "models/fit/search.h"

#include <math.h>

enum { WIDEST_RING = 64, GUARD_BITS = 2, MAX_ROUNDS = 8 };

/* For each of the two roundings, once a format has to change anyway. */
#define WANTED_ERROR (TD_DRIFT_TOLERANCE / 10)

bool td_format_same_bits(const td_format *a, const td_format *b) {
    return a->ring_bits == b->ring_bits && a->weight_bits == b->weight_bits &&
           a->activation_bits == b->activation_bits;
}

void td_fit_clear(td_fit *fit) {
    td_model_free(fit->model);
    td_drift_clear(&fit->drift);
    *fit = (td_fit){0};
}

/* ---- A format that holds the weights. The importer's TD_ERANGE says that one does not. ---- */

static td_status load(const td_description *description, td_format format, td_model **model) {
    td_description changed = *description;
    changed.format = format;

    td_model_free(TD_TAKE(*model));
    return td_model_load(&changed, model);
}

/* Moves *bits, a field of *format with which the model loads, as near to `bad` as it still does. */
static td_status bisect(const td_description *description, td_format *format, uint32_t *bits,
                        uint32_t bad) {
    TD_AUTO(td_model_drop) td_model *model = NULL;
    uint32_t good = *bits;
    while (good + 1 < bad || bad + 1 < good) {
        *bits = (good + bad) / 2;
        td_status status = load(description, *format, &model);
        if (status.code && status.code != TD_ERANGE)
            return status;
        *(status.code ? &bad : &good) = *bits;
    }
    *bits = good;
    return TD_OK;
}

static td_status load_nearest(const td_description *description, td_format wanted,
                              td_model **model) {
    td_status status = load(description, wanted, model);
    if (status.code != TD_ERANGE || (description->format_keys & TD_FORMAT_KEY_RING))
        return status;
    td_error first;
    td_error_save(&first, status);

    td_format format = wanted;
    format.ring_bits = WIDEST_RING;
    uint32_t too_many = 0;
    while ((status = load(description, format, model)).code == TD_ERANGE) {
        if ((description->format_keys & TD_FORMAT_KEY_WEIGHT_BITS) || format.weight_bits == 1)
            return td_error_raise(&first);
        too_many = format.weight_bits;
        format.weight_bits /= 2;
    }
    TD_TRY(status);
    td_model_free(TD_TAKE(*model));
    if (too_many)
        TD_TRY(bisect(description, &format, &format.weight_bits, too_many));
    uint32_t same_range = wanted.ring_bits - (wanted.weight_bits - format.weight_bits);
    uint32_t least = TD_MAX(same_range, description->format.ring_bits);
    TD_TRY(bisect(description, &format, &format.ring_bits, least - (too_many != 0)));
    return load(description, format, model);
}

td_status td_fit_init(td_fit *fit, const td_description *description) {
    *fit = (td_fit){0};
    return load_nearest(description, description->format, &fit->model);
}

/* ---- A format that suits the samples ---- */

/* The fraction bits of the weights, or of the activations. */
typedef struct {
    int bits, least, most;
    double error; /* that their rounding alone is expected to cause */
    bool free;
} precision;

static td_status refine(const td_fit *fit, const td_samples *samples, unsigned rounded,
                        precision *p) {
    TD_AUTO(td_drift_clear) td_drift alone = {0};
    if (!p->free)
        return TD_OK;
    TD_TRY(td_drift_measure(fit->model, samples, rounded, &alone));
    /* What happens to round without loss may not with fewer bits. */
    p->error = fmax(alone.error, ldexp(1, -p->bits - 8));
    for (; fit->drift.error > TD_DRIFT_TOLERANCE && alone.error > WANTED_ERROR && p->bits < p->most;
         p->bits++) {
        alone.error /= 2;
        p->error /= 2;
    }
    return TD_OK;
}

static bool can_spare(const precision *p) {
    return p->free && p->bits > p->least;
}

/* What earlier rounds have shown. */
typedef struct {
    uint32_t most_weight_bits; /* with which the model loads */
    bool squeezed;             /* the range took bits from the precision */
} lessons;

static td_status propose(const td_fit *fit, unsigned keys, const td_samples *samples,
                         lessons *learnt, td_format *format) {
    *format = fit->model->offer->graph->format;
    precision w = {(int)format->weight_bits, 1, (int)learnt->most_weight_bits,
                   .free = !(keys & TD_FORMAT_KEY_WEIGHT_BITS)};
    precision a = {(int)format->activation_bits, 0, WIDEST_RING,
                   .free = !(keys & TD_FORMAT_KEY_ACTIVATION_BITS)};
    int excess;
    frexp(fmin(fmax(2 * fit->drift.load, 0x1p-64), 0x1p64), &excess);
    int whole_bits = (int)td_format_magnitude_bits(format) - a.bits + excess;
    int rest = GUARD_BITS + TD_MAX(whole_bits, 4);

    if (fit->drift.error > TD_DRIFT_TOLERANCE || rest + w.bits + a.bits > WIDEST_RING) {
        TD_TRY(refine(fit, samples, TD_ROUND_WEIGHTS, &w));
        TD_TRY(refine(fit, samples, TD_ROUND_ACTIVATIONS, &a));
    }
    while (rest + w.bits + a.bits > WIDEST_RING && (can_spare(&w) || can_spare(&a))) {
        precision *p = !can_spare(&a) || (can_spare(&w) && w.error < a.error) ? &w : &a;
        p->bits--;
        p->error *= 2;
        learnt->squeezed |= excess > 0;
    }
    int ring = TD_MIN(rest + w.bits + a.bits, WIDEST_RING);
    format->ring_bits = TD_MAX(format->ring_bits, (uint32_t)ring);
    format->weight_bits = (uint32_t)w.bits;
    format->activation_bits = (uint32_t)a.bits;
    return TD_OK;
}

td_status td_fit_samples(td_fit *fit, const td_description *description,
                         const td_samples *samples) {
    lessons learnt = {.most_weight_bits = WIDEST_RING};
    for (int round = 1;; round++) {
        td_format before = fit->model->offer->graph->format, next;
        td_drift_clear(&fit->drift);
        TD_TRY(td_drift_measure(fit->model, samples, TD_ROUND_ALL, &fit->drift));
        if (round == MAX_ROUNDS || td_drift_is_slight(&fit->drift))
            break;
        TD_TRY(propose(fit, description->format_keys, samples, &learnt, &next));
        if (!td_format_same_bits(&next, &before))
            TD_TRY(load_nearest(description, next, &fit->model));
        const td_format *loaded = &fit->model->offer->graph->format;
        if (loaded->weight_bits < next.weight_bits)
            learnt.most_weight_bits = loaded->weight_bits;
        if (td_format_same_bits(loaded, &before))
            break;
    }
    TD_REQUIRE(
        fit->drift.load < 1 && !(learnt.squeezed && fit->drift.error > 2 * TD_DRIFT_TOLERANCE),
        TD_ERANGE,
        "sample %zu makes values too large even for a ring of %u bits; check the input's scaling",
        fit->drift.fullest, fit->model->offer->graph->format.ring_bits);
    return TD_OK;
}
