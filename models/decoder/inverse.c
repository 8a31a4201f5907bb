#include "models/decoder/inverse.h"

#include <math.h>

enum { MOST_LEVELS = 384, MOST_PARTS = 128, WHOLE_RING = 64, GUARD_RING = 2 };

/* Level i starts at bases[i] * unit, and its part j at bases[i] * (unit + j). Both parties must
 * find the same numbers, so only operations that IEEE 754 rounds exactly are used. */
typedef struct {
    uint32_t count, parts, unit;
    uint64_t bases[MOST_LEVELS + 1], coarse[MOST_LEVELS + 1], fine[MOST_PARTS];
} levels;

static double denominator(const td_inverse *how, double x) {
    return how->of_root ? sqrt(x) : x;
}

/* The coarse factor is rounded first and the base follows it, so even a small one is precise. */
static void find_levels(const td_inverse *how, levels *l) {
    l->parts = how->of_root ? MOST_PARTS : MOST_PARTS / 2;
    l->unit = 8 * l->parts;
    double numerator = ldexp(how->numerator, -TD_FINE_FACTOR_BITS);
    uint64_t limit = how->least / l->unit;
    for (l->count = 0;; l->count++) {
        double coarse = ceil(numerator / denominator(how, (double)limit * l->unit));
        double start = numerator / coarse * (how->of_root ? numerator / coarse : 1);
        uint64_t base = TD_MIN((uint64_t)(start / l->unit) + 1, limit);
        l->bases[l->count] = base;
        l->coarse[l->count] =
            (uint64_t)llrint(numerator / denominator(how, (double)base * l->unit));
        if (base * l->unit > how->most || l->count == MOST_LEVELS)
            break;
        limit = base + base / 8;
    }
    for (uint32_t j = 0; j < l->parts; j++)
        l->fine[j] = (uint64_t)llrint((1 << TD_FINE_FACTOR_BITS) /
                                      denominator(how, 1 + (j + 0.5) / l->unit));
}

/* The entry of the last threshold that a number has reached. */
static uint64_t entry_reached(const uint64_t *reached, const uint64_t *entries, size_t count) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += reached[i] * (entries[i] - (i ? entries[i - 1] : 0));
    return sum;
}

td_words td_machine_invert(td_machine *m, const td_inverse *how, td_words x) {
    levels l;
    find_levels(how, &l);
    size_t each = l.count + how->guards;
    td_words reached = td_machine_take(m, x.count * each);
    for (size_t i = 0; i < td_live(reached); i++)
        reached.at[i] = x.at[i / each] -
                        td_public(m, i % each < l.count ? l.bases[i % each] * l.unit : how->most);
    TD_MACHINE_DO(m, step, how->magnitude, WHOLE_RING, reached);

    if (how->guards) {
        td_words outside = td_machine_take(m, x.count);
        for (size_t i = 0; i < td_live(outside); i++)
            outside.at[i] = td_public(m, 1) - reached.at[i * each] + reached.at[i * each + l.count];
        TD_MACHINE_DO(m, require_zero, GUARD_RING, outside);
    }

    td_words result = td_machine_take(m, x.count), parts = td_machine_take(m, x.count * l.parts);
    for (size_t i = 0; reached.at && parts.at && i < x.count; i++) {
        uint64_t base = entry_reached(reached.at + i * each, l.bases, l.count);
        result.at[i] = entry_reached(reached.at + i * each, l.coarse, l.count);
        for (size_t j = 0; j < l.parts; j++)
            parts.at[i * l.parts + j] = x.at[i] - base * (l.unit + j);
    }
    TD_MACHINE_DO(m, step, td_ceil_log2(how->most) - 2, how->ring_bits, parts);

    td_words fine = td_machine_take(m, x.count);
    for (size_t i = 0; parts.at && i < td_live(fine); i++)
        fine.at[i] = entry_reached(parts.at + i * l.parts, l.fine, l.parts);
    TD_MACHINE_DO(m, multiply, how->ring_bits, result, fine);
    return result;
}
