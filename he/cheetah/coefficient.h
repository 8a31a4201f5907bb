/* The steps of the scheme that act on one coefficient across its limbs, for the host and the
 * device. Where an array holds a residue for each limb, they lie `pitch` words apart. */
#ifndef TD_HE_CHEETAH_COEFFICIENT_H
#define TD_HE_CHEETAH_COEFFICIENT_H

#include "he/ring/params.h"

/* A coefficient of b = round(q m / t) + error - a s, from n * a * s; reduced.
 * round(q m / t) is (q m - r) / t, with r = q m mod t centred. Mod a prime of q that is -r / t. */
TD_SHARED uint32_t td_he_conceal(const td_he_constants *c, uint32_t l, uint32_t product,
                                 uint64_t message, int32_t error) {
    const td_he_limb *limb = &c->limbs[l];
    uint32_t p = limb->prime.p;
    uint64_t r = message * c->q_low & td_low_mask(c->ring_bits);
    uint32_t negative = (uint32_t)(r >> (c->ring_bits - 1)); /* then r stands for r - t */
    uint32_t minus = td_mod_mul(td_mod_wide_lazy(r, &limb->prime), limb->t_inverse, p) +
                     td_mod_mul(product, limb->n_inverse, p);
    return td_mod_finish(3 * p - minus + negative + (uint32_t)error, p);
}

/* Two residues below their primes become the value low + p_l * high, below p_l * p_(l+1). */
TD_SHARED uint32_t td_he_mixed_radix_high(const td_he_constants *c, uint32_t l, uint32_t low,
                                          uint32_t next) {
    const td_he_limb *limb = &c->limbs[l + 1];
    return td_mod_mul(next + 2 * limb->prime.p - low, limb->inverse_of[l], limb->prime.p);
}

/* That value mod another limb's prime, below 4p. */
TD_SHARED uint32_t td_he_mixed_radix_lazy(const td_he_limb *to, uint32_t l, uint32_t low,
                                          uint32_t high) {
    return low + td_mod_mul_lazy(high, to->residue_of[l], to->prime.p);
}

/* Key switching's digits, in place. In: n * x on every limb, below 2p. Out: on the data limbs, the
 * residues of x - (x mod P), with each digit of two limbs in mixed radix. `digit_limbs` repeats
 * c's so that a caller can make it a constant. */
TD_SHARED void td_he_decompose(const td_he_constants *c, uint32_t digit_limbs, uint32_t *x,
                               size_t pitch) {
    const uint32_t data_limbs = TD_HE_LIMBS - digit_limbs;
    uint32_t r[TD_HE_LIMBS];
    for (uint32_t l = 0; l < TD_HE_LIMBS; l++)
        r[l] = td_mod_mul(x[l * pitch], c->limbs[l].n_inverse, c->limbs[l].prime.p);
    uint32_t low = r[data_limbs];
    uint32_t high =
        digit_limbs == 2 ? td_he_mixed_radix_high(c, data_limbs, low, r[TD_HE_LIMBS - 1]) : 0;
    for (uint32_t l = 0; l < data_limbs; l++) {
        uint32_t p = c->limbs[l].prime.p;
        uint32_t rest = td_he_mixed_radix_lazy(&c->limbs[l], data_limbs, low, high);
        r[l] = td_mod_fold(r[l] + p - td_mod_finish(rest, p), p);
        if (digit_limbs == 2 && l % 2)
            r[l] = td_he_mixed_radix_high(c, l - 1, r[l - 1], r[l]);
        x[l * pitch] = r[l];
    }
}

/* A number mod 1 with 192 bits after the point, in 32-bit columns that are not yet carried. */
typedef struct {
    uint64_t columns[6];
} td_torus;

/* x / qP mod 1, too small by less than 2^-159. In: n * x on every limb. */
TD_SHARED td_torus td_he_to_torus(const td_he_constants *c, const uint32_t *x, size_t pitch) {
    td_torus sum = {{0}};
    for (uint32_t l = 0; l < TD_HE_LIMBS; l++) {
        const td_he_limb *limb = &c->limbs[l];
        uint32_t y = td_mod_mul(x[l * pitch], limb->crt, limb->prime.p);
        for (int i = 0; i < 6; i++) {
            uint64_t product = (uint64_t)y * limb->fraction[i];
            sum.columns[i] += (uint32_t)product;
            if (i < 5)
                sum.columns[i + 1] += product >> 32;
        }
    }
    return sum;
}

/* Adds -mask / t and a flood that is uniform in +-1 / 4t, and returns the mask. Of six random
 * words, the top ring_bits are -mask, the next bit is dropped, and the rest are the flood. */
TD_SHARED uint64_t td_he_flood(const td_he_constants *c, td_torus *x, const uint32_t *random) {
    uint32_t dropped = 191 - c->ring_bits, quarter = dropped - 1;
    for (uint32_t i = 0; i < 6; i++) {
        uint32_t word = random[i] & ~(i == dropped / 32 ? 1u << dropped % 32 : 0);
        uint32_t minus_quarter = i < quarter / 32    ? 0
                                 : i == quarter / 32 ? ~0u << quarter % 32
                                                     : ~0u;
        x->columns[i] += (uint64_t)word + minus_quarter;
    }
    return 0 - (((uint64_t)random[5] << 32 | random[4]) >> (64 - c->ring_bits));
}

/* Rounds to ring_bits + extra_bits bits: returns the top ring_bits, and the rest in *low. */
TD_SHARED uint64_t td_he_round(const td_he_constants *c, td_torus x, uint32_t extra_bits,
                               uint32_t *low) {
    uint32_t half = 191 - c->ring_bits - extra_bits;
    uint64_t carry = 0;
    for (uint32_t i = 0; i < 6; i++) {
        carry += x.columns[i] + (i == half / 32 ? 1u << half % 32 : 0);
        x.columns[i] = (uint32_t)carry;
        carry >>= 32;
    }
    uint64_t top = x.columns[5] << 32 | x.columns[4];
    uint64_t below = top << 32 << (c->ring_bits - 32) | x.columns[3] << (c->ring_bits - 32);
    *low = (uint32_t)(below >> (64 - extra_bits));
    return top >> (64 - c->ring_bits);
}

/* A rounded `a` coefficient mod one limb's prime, below 4p. */
TD_SHARED uint32_t td_he_rounded_residue_lazy(const td_prime *prime, uint64_t high, uint32_t low) {
    uint64_t reduced = td_mod_wide_lazy(high, prime);
    return td_mod_wide_lazy(reduced << TD_HE_A_EXTRA_BITS | low, prime);
}

/* The message round(b + a * s) mod 2^ring_bits. In: n * a * s on the first three limbs, where
 * |a * s| < 2^88 is an integer with TD_HE_A_EXTRA_BITS bits after the point. */
TD_SHARED uint64_t td_he_decode(const td_he_constants *c, const uint32_t *product, size_t pitch,
                                uint64_t b_high, uint32_t b_low) {
    const td_he_limb *last = &c->limbs[2];
    uint32_t r[TD_HE_DECRYPT_LIMBS], p0 = c->limbs[0].prime.p, p2 = last->prime.p;
    for (uint32_t l = 0; l < TD_HE_DECRYPT_LIMBS; l++)
        r[l] = td_mod_mul(product[l * pitch], c->limbs[l].n_inverse, c->limbs[l].prime.p);
    uint32_t middle = td_he_mixed_radix_high(c, 0, r[0], r[1]);
    uint32_t top = td_mod_mul_lazy(r[2] + 2 * p2 - r[0], last->inverse_of[0], p2);
    top = td_mod_mul(top + 2 * p2 - middle, last->inverse_of[1], p2);
    int64_t centred = (int32_t)(top - (p2 & (uint32_t)((int32_t)(p2 / 2 - top) >> 31)));

    /* The value is r[0] + p0 * upper; split `upper` so that no bit above the point is lost. */
    int64_t upper = centred * c->limbs[1].prime.p + middle;
    uint64_t small = r[0] + (uint64_t)p0 * ((uint64_t)upper & td_low_mask(TD_HE_A_EXTRA_BITS)) +
                     (b_low << (TD_HE_A_EXTRA_BITS - TD_HE_B_EXTRA_BITS)) +
                     (1u << (TD_HE_A_EXTRA_BITS - 1));
    return b_high + p0 * (uint64_t)(upper >> TD_HE_A_EXTRA_BITS) + (small >> TD_HE_A_EXTRA_BITS);
}

#endif
