#include "models/levelled/wide.h"

#include <math.h>
#include <string.h>

void td_wide_extend(uint64_t *x, uint32_t from, uint32_t words) {
    for (uint32_t i = from; i < words; i++)
        x[i] = (uint64_t)((int64_t)x[from - 1] >> 63);
}

void td_wide_square(uint64_t *out, const uint64_t *x, uint32_t words) {
    memset(out, 0, words * sizeof *out);
    for (uint32_t i = 0; i < words; i++) {
        unsigned __int128 carry = 0;
        for (uint32_t j = 0; i + j < words; j++) {
            carry += (unsigned __int128)x[i] * x[j] + out[i + j];
            out[i + j] = (uint64_t)carry;
            carry >>= 64;
        }
    }
}

/* Peels off signed digits of 32 bits from the top, which is exact. */
void td_wide_from_real(uint64_t *out, double real, uint32_t words) {
    memset(out, 0, words * sizeof *out);
    for (uint32_t digit = 2 * words; digit--;) {
        double place = ldexp(1, 32 * (int)digit);
        int64_t value = (int64_t)(real / place);
        real -= (double)value * place;
        const uint64_t one[TD_WIDE_WORDS] = {UINT64_C(1) << digit % 2 * 32};
        td_wide_add_product(out + digit / 2, one, value, words - digit / 2);
    }
}

double td_wide_real(const uint64_t *x, uint32_t words) {
    double real = -(double)(int64_t)(x[words - 1] >> 63);
    for (uint32_t i = words; i--;)
        real = (real * 0x1p32 + (uint32_t)(x[i] >> 32)) * 0x1p32 + (uint32_t)x[i];
    return real;
}
