/* Noise estimates, from a spec alone. A ciphertext's noise is the root mean square of the
 * coefficients of (t / Q)(c0 + c1 s + c2 s^2) - m; it decrypts while each is below 1/2. These
 * functions take and return its log2, so fresh noise is far below zero and it only grows. `limbs`
 * is the ciphertext's number of limbs at that step. */
#ifndef TD_HE_BFV_NOISE_H
#define TD_HE_BFV_NOISE_H

#include "he/bfv/params.h"

double td_bfv_noise_fresh(const td_bfv_spec *spec, uint32_t limbs);  /* under the secret key */
double td_bfv_noise_public(const td_bfv_spec *spec, uint32_t limbs); /* under the public key */

double td_bfv_noise_sum(double a, double b);
/* td_bfv_combine, td_bfv_scale or td_bfv_add_plain. The sum of the weights' magnitudes is at most
 * 2^norm_bits. */
double td_bfv_noise_combine(const td_bfv_spec *spec, uint32_t limbs, double noise,
                            double norm_bits);
double td_bfv_noise_multiply_plain(const td_bfv_spec *spec, double noise);
double td_bfv_noise_multiply(const td_bfv_spec *spec, uint32_t limbs, double a, double b);
/* Relinearisation, or a rotation. */
double td_bfv_noise_key_switch(const td_bfv_spec *spec, uint32_t limbs, double noise);
/* td_bfv_drop_limbs on two parts, down to `limbs`. */
double td_bfv_noise_drop(const td_bfv_spec *spec, uint32_t limbs, double noise);

/* log2 of the statistical distance that td_bfv_flood leaves over `count` ciphertexts. At or below
 * -TD_STATISTICAL_BITS (he/cheetah/noise.h) they also decrypt, but for that probability. */
double td_bfv_flood_distance(const td_bfv_spec *spec, uint32_t limbs, double noise, double count);
/* The fewest limbs that a flooded ciphertext can be dropped to and still decrypt. */
uint32_t td_bfv_reply_limbs(const td_bfv_spec *spec);

#endif
