#include "engine/generation/gumbel.h"

#include <math.h>

enum { RUN = 256, MANTISSA_BITS = 52 };

typedef union {
    uint64_t bits;
    double real;
} word;

/* The C library's reads tables. With x = 2^k m for m in [0.707, 1.414), ln m is 2 atanh z for
 * z = (m - 1) / (m + 1), whose series is right to 1e-11 of itself after seven terms. */
TD_SHARED double logarithm(double x) {
    const uint64_t bits = (word){.real = x}.bits, start = (word){.real = M_SQRT1_2}.bits;
    int32_t k = (int32_t)((bits - start) >> 32) >> (MANTISSA_BITS - 32);
    double m = (word){.bits = bits - ((uint64_t)k << MANTISSA_BITS)}.real;
    double z = (m - 1) / (m + 1), series = 0;
    for (int n = 13; n > 0; n -= 2)
        series = series * z * z + 1.0 / n;
    return k * M_LN2 + 2 * z * series;
}

void TD_VARIANT(td_gumbel_add)(const td_seed *seed, double scale, uint64_t *values, size_t count) {
    const uint64_t one = (word){.real = 1}.bits, lift = 1 << 20;
    uint64_t random[RUN];
    for (size_t first = 0; first < count; first += RUN) {
        td_random_stream(seed, 0, first * sizeof *random, random, sizeof random);
        for (size_t i = 0; i < TD_MIN(count - first, (size_t)RUN); i++) {
            double uniform = (word){.bits = one | random[i] >> 12}.real - 1 + 0x1p-53;
            double noise = -scale * logarithm(-logarithm(uniform));
            values[first + i] += (uint64_t)(int32_t)(noise + ((double)lift + 0.5)) - lift;
        }
    }
    td_wipe(random, sizeof random);
}
