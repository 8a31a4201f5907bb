#include "base/half.h"

#include <math.h>

double td_half_value(uint16_t half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                      : ldexp(fraction, -24);
    return half >> 15 ? -magnitude : magnitude;
}

uint16_t td_half_nearest(double real) {
    unsigned sign = signbit(real) ? 0x8000 : 0;
    double magnitude = fabs(real);
    if (isnan(real))
        return 0x7e00;
    if (magnitude >= 65520)
        return (uint16_t)(sign | 0x7c00);
    /* The significand's leading one, and a carry from rounding, add to the exponent field. */
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    unsigned significand = (unsigned)rint(ldexp(magnitude, 10 - exponent));
    return (uint16_t)(sign | (((unsigned)(exponent + 14) << 10) + significand));
}
