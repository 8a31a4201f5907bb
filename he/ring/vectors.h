/* The vector forms of he/ring/modular.h, with the same bounds, for *.simd.c files. */
#ifndef TD_HE_RING_VECTORS_H
#define TD_HE_RING_VECTORS_H

#include "base/simd.h"
#include "he/ring/params.h"

typedef struct {
    td_v32 w, quotient, quotient_odd;
} factors;

TD_SHARED factors splat_factor(uint32_t w, uint32_t quotient) {
    return (factors){td_v32_splat(w), td_v32_splat(quotient), td_v32_splat(quotient)};
}

TD_SHARED factors root_at(td_roots roots, size_t index) {
    return splat_factor(roots.w[index], roots.quotient[index]);
}

/* The odd lanes' quotients come by a load one word on, which saves a shuffle. */
TD_SHARED factors roots_from(td_roots roots, size_t index, size_t period) {
    return (factors){td_v32_repeat(roots.w + index, period),
                     td_v32_repeat(roots.quotient + index, period),
                     td_v32_repeat(roots.quotient + index + (period > 1), period)};
}

TD_SHARED td_v32 fold(td_v32 x, td_v32 m) {
    return td_v32_min(x, x - m);
}

TD_SHARED td_v32 finish(td_v32 x, td_v32 p) {
    return fold(fold(x, p + p), p);
}

TD_SHARED td_v32 mul_lazy(td_v32 x, factors f, td_v32 p) {
    td_v32 k = td_v32_high_halves(td_v32_mul_even(x, f.quotient),
                                  td_v32_mul_even(td_v32_odd_down(x), f.quotient_odd));
    return x * f.w - k * p;
}

TD_SHARED td_v32 montgomery_lazy(td_v64 even, td_v64 odd, td_v32 p, td_v32 inverse) {
    even -= td_v32_mul_even((td_v32)td_v32_mul_even((td_v32)even, inverse), p);
    odd -= td_v32_mul_even((td_v32)td_v32_mul_even((td_v32)odd, inverse), p);
    return td_v32_high_halves(even, odd) + p;
}

TD_SHARED td_v32 prime_of(const td_he_params *params, uint32_t l) {
    return td_v32_splat(params->c.limbs[l].prime.p);
}

#endif
