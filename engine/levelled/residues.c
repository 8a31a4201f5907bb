#include "engine/levelled/residues.h"

#include <string.h>

#include "he/ring/primes.h"

/* Horner's rule on halves of words, from the sign down. */
void td_residues_of(const uint64_t *integers, size_t count, uint32_t words,
                    const td_bfv_params *params, uint32_t plain, int64_t *residues) {
    const td_bfv_plain *field = &params->plains[plain];
    td_wide_factor radix = td_bfv_plain_factor(field, (UINT64_C(1) << 32) % field->t);
    td_wide_factor one = td_bfv_plain_factor(field, 1);
    for (const uint64_t *x = integers; x < integers + count * words; x += words) {
        int64_t residue = (int64_t)x[words - 1] >> 63;
        for (uint32_t half = 2 * words; half--;)
            residue = td_bfv_plain_multiply(field, residue, radix) +
                      (uint32_t)(x[half / 2] >> half % 2 * 32);
        *residues++ = td_bfv_plain_multiply(field, residue, one);
    }
}

static void scale(uint64_t x[TD_WIDE_WORDS], uint64_t factor, uint32_t words) {
    uint64_t product[TD_WIDE_WORDS] = {0};
    td_wide_add_product(product, x, (int64_t)factor, words);
    memcpy(x, product, sizeof product);
}

void td_crt_init(td_crt *crt, const td_bfv_params *params, uint32_t words) {
    *crt = (td_crt){.params = params, .words = words, .product = {1}};
    for (uint32_t k = 0; k < params->spec.plains; k++) {
        uint64_t t = params->t[k], others = 1;
        scale(crt->product, t, words);
        crt->moduli[k].others[0] = 1;
        for (uint32_t j = 0; j < params->spec.plains; j++) {
            if (j == k)
                continue;
            scale(crt->moduli[k].others, params->t[j], words);
            others = (uint64_t)((unsigned __int128)others * params->t[j] % t);
        }
        crt->moduli[k].inverse = td_bfv_plain_factor(&params->plains[k], td_invert_mod(others, t));
        crt->moduli[k].reciprocal = 1 / (double)t;
    }
}

/* The sum of y[k] T / t[k] is the integer plus a multiple of T, and the sum of y[k] / t[k] is
 * within a quarter of that multiple. The offset makes truncation round it. */
void td_crt_join(const td_crt *crt, const uint64_t *residues, size_t pitch, uint64_t *integer) {
    double multiple = TD_BFV_MAX_PLAINS + 0.5;
    memset(integer, 0, crt->words * sizeof *integer);
    for (uint32_t k = 0; k < crt->params->spec.plains; k++) {
        int64_t y = td_bfv_plain_multiply(&crt->params->plains[k], (int64_t)residues[k * pitch],
                                          crt->moduli[k].inverse);
        td_wide_add_product(integer, crt->moduli[k].others, y, crt->words);
        multiple += (double)y * crt->moduli[k].reciprocal;
    }
    td_wide_add_product(integer, crt->product, TD_BFV_MAX_PLAINS - (int64_t)multiple, crt->words);
}
