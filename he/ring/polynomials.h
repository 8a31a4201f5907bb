/* Random polynomials on the CPU, drawn as he/ring/sampling.h says. */
#ifndef TD_HE_RING_POLYNOMIALS_H
#define TD_HE_RING_POLYNOMIALS_H

#include "he/ring/ntt.h"
#include "he/ring/sampling.h"

void td_cpu_sample_uniform(const td_he_params *params, const td_seed *seed, uint32_t polynomial,
                           uint32_t l, uint32_t *out);
/* `use` is ternary or error. `out` needs room for 2n words, and gets n samples. */
void td_cpu_sample_small(const td_he_params *params, const td_seed *seed, td_stream_use use,
                         uint32_t polynomial, int32_t *out);
/* The lazy NTT of a polynomial with small coefficients. */
void td_cpu_transform_small(const td_he_params *params, uint32_t l, const int32_t *small,
                            uint32_t *out);

#endif
