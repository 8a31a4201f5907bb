/* Number theory for setting parameters up. All values are public, and moduli are below 2^62. */
#ifndef TD_HE_RING_PRIMES_H
#define TD_HE_RING_PRIMES_H

#include "he/ring/params.h"

/* The Homomorphic Encryption Standard's largest modulus for a ternary secret at 128 bits. */
uint32_t td_secure_modulus_bits(uint32_t log_n);

uint64_t td_multiply_mod(uint64_t a, uint64_t b, uint64_t m);
uint64_t td_power_mod(uint64_t base, uint64_t exponent, uint64_t m);
uint64_t td_invert_mod(uint64_t a, uint64_t p);

/* The largest prime below `above` that is, like it, 1 mod 2n; or 0. */
uint64_t td_ntt_prime_below(uint64_t above, uint32_t n);
/* An element of order 2n. */
uint64_t td_primitive_root(uint32_t n, uint64_t p);

td_factor td_factor_of(uint64_t w, uint32_t p);
td_prime td_prime_of(uint32_t p);

/* Makes limb l's roots, both ways, in the 4n words at `table`. Its prime must be set. */
void td_fill_roots(td_he_params *params, uint32_t l, uint32_t *table);

#endif
