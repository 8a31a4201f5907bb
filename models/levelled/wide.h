/* Two's complement integers of `words` 64-bit words, the lowest first. Arithmetic wraps, and takes
 * no branch on a value. */
#ifndef TD_MODELS_LEVELLED_WIDE_H
#define TD_MODELS_LEVELLED_WIDE_H

#include "base/util.h"

#define TD_WIDE_WORDS 15 /* at most, so that a double holds any of them */

/* Enough for magnitudes below 2^bits. */
TD_SHARED uint32_t td_wide_words(uint32_t bits) {
    return bits / 64 + 1;
}

/* sum += factor * x, for |factor| < 2^62. */
TD_SHARED void td_wide_add_product(uint64_t *sum, const uint64_t *x, int64_t factor,
                                   uint32_t words) {
    __int128 carry = 0;
    for (uint32_t i = 0; i < words; i++) {
        carry += (__int128)x[i] * factor + sum[i];
        sum[i] = (uint64_t)carry;
        carry >>= 64;
    }
}

/* Fills words [from, words) with the sign of those below. */
void td_wide_extend(uint64_t *x, uint32_t from, uint32_t words);

void td_wide_square(uint64_t *out, const uint64_t *x, uint32_t words);

/* `real` is a whole number that fits. */
void td_wide_from_real(uint64_t *out, double real, uint32_t words);
/* Within two units of the last place. */
double td_wide_real(const uint64_t *x, uint32_t words);

#endif
