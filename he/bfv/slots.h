/* Between slots and polynomials mod t, on the host. Nothing here branches on a slot's value. */
#ifndef TD_HE_BFV_SLOTS_H
#define TD_HE_BFV_SLOTS_H

#include "he/bfv/params.h"

/* A constant w < t with floor(w * 2^64 / t). */
typedef struct {
    uint64_t w, quotient;
} td_wide_factor;

struct td_bfv_plain {
    uint64_t t, wrap; /* wrap = 2^64 mod t */
    uint32_t n;
    td_wide_factor *roots; /* forward, then backward, ordered as td_roots */
    uint32_t *places;      /* of each slot, in the NTT domain */
};

TD_RESULT td_bfv_plain_init(td_bfv_plain *plain, uint32_t log_n, uint64_t t);
void td_bfv_plain_clear(td_bfv_plain *plain);

td_wide_factor td_bfv_plain_factor(const td_bfv_plain *plain, uint64_t w);
/* x * factor mod t, centred. */
int64_t td_bfv_plain_multiply(const td_bfv_plain *plain, int64_t x, td_wide_factor factor);

/* The polynomial with these slots, times `factor`, centred. */
void td_bfv_encode(const td_bfv_plain *plain, const int64_t *slots, uint64_t factor, int64_t *out);

/* The slots of round(t x / Q), for x = c0 + c1 s on the first `limbs` data limbs. `scratch` holds n
 * values. */
void td_bfv_decode(const td_bfv_params *params, const td_bfv_plain *plain, uint32_t limbs,
                   const uint32_t *x, uint64_t *scratch, uint64_t *slots);

/* The g of the automorphism X -> X^g that undoes a rotation by `step`. */
uint32_t td_bfv_galois_inverse(uint32_t n, int32_t step);

#endif
