/* Variances, under the usual heuristic that a ciphertext's parts are uniform and independent of its
 * noise. Noises of different ciphertexts may be correlated in any way, so they add linearly. */
#include "he/bfv/noise.h"

#include <math.h>

#include "he/ring/sampling.h"

#define ERROR_VARIANCE (TD_ERROR_COINS / 2.0)
#define ROUNDING_VARIANCE (1.0 / 12)

/* Each product multiplies the noise by s once more, so the noise gathers at the roots of unity
 * where |s|^2 is largest. That is at most this many times its mean, but for a chance of 2^-40. */
#define SECRET_PEAK 38

static double degree(const td_bfv_spec *spec) {
    return exp2(spec->log_n);
}

static double secret_weight(const td_bfv_spec *spec) {
    return degree(spec) * 2 / 3;
}

/* The noise that an error of this variance mod Q makes. */
static double of_variance(const td_bfv_spec *spec, uint32_t limbs, double variance) {
    return log2(variance) / 2 + spec->plain_bits - td_bfv_modulus_bits(limbs);
}

double td_bfv_noise_sum(double a, double b) {
    return fmax(a, b) + log2(1 + exp2(-fabs(a - b)));
}

double td_bfv_noise_fresh(const td_bfv_spec *spec, uint32_t limbs) {
    return of_variance(spec, limbs, ERROR_VARIANCE + ROUNDING_VARIANCE);
}

double td_bfv_noise_public(const td_bfv_spec *spec, uint32_t limbs) {
    return of_variance(spec, limbs,
                       ERROR_VARIANCE * (1 + 2 * secret_weight(spec)) + ROUNDING_VARIANCE);
}

double td_bfv_noise_combine(const td_bfv_spec *spec, uint32_t limbs, double noise,
                            double norm_bits) {
    return td_bfv_noise_sum(noise + norm_bits, of_variance(spec, limbs, 0.25));
}

/* At worst: the plaintext is the caller's, and need not look random. */
double td_bfv_noise_multiply_plain(const td_bfv_spec *spec, double noise) {
    return noise + spec->log_n + spec->plain_bits - 1;
}

/* Each noise is multiplied by t (c0 + c1 s) / Q of the other, and the three parts are rounded. */
double td_bfv_noise_multiply(const td_bfv_spec *spec, uint32_t limbs, double a, double b) {
    double h = secret_weight(spec);
    double gain = log2(degree(spec) * ROUNDING_VARIANCE * (1 + SECRET_PEAK * h)) / 2;
    return td_bfv_noise_sum(td_bfv_noise_sum(a, b) + spec->plain_bits + gain,
                            of_variance(spec, limbs, ROUNDING_VARIANCE * (1 + h + 2 * h * h)));
}

double td_bfv_noise_drop(const td_bfv_spec *spec, uint32_t limbs, double noise) {
    return td_bfv_noise_sum(
        noise, of_variance(spec, limbs, ROUNDING_VARIANCE * (1 + secret_weight(spec))));
}

/* Each digit, a sum of digit_limbs terms below its modulus, times its key's error, over P. */
double td_bfv_noise_key_switch(const td_bfv_spec *spec, uint32_t limbs, double noise) {
    double digit = spec->digit_limbs * exp2((double)spec->digit_limbs * TD_PRIME_BITS -
                                            td_bfv_modulus_bits(spec->special_limbs));
    double errors = td_bfv_digits(spec, limbs) * degree(spec) * ERROR_VARIANCE * digit * digit / 3;
    return td_bfv_noise_sum(td_bfv_noise_drop(spec, limbs, noise),
                            of_variance(spec, limbs, errors));
}

/* Shifting a flood of 2^bits integers by e moves it a distance of |e| / 2^bits, and Q / t is less
 * than 2^(bits + 3). By Markov's inequality this also bounds the chance of a noise above 1/8. */
double td_bfv_flood_distance(const td_bfv_spec *spec, uint32_t limbs, double noise, double count) {
    return td_bfv_noise_sum(noise, td_bfv_noise_public(spec, limbs)) + 3 + spec->log_n +
           log2(count);
}

/* The flood takes 1/4 and the noise 1/8, which leaves 1/8 for n + 1 roundings at their worst. */
uint32_t td_bfv_reply_limbs(const td_bfv_spec *spec) {
    return (uint32_t)td_ceil_div(spec->plain_bits + spec->log_n + 4, TD_PRIME_BITS);
}
