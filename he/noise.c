#include "he/noise.h"

#include <math.h>

#include "he/sampling.h"

double td_noise_bound(const td_he_constants *c, double weight_norm, uint32_t log_pack) {
    /* An output is an inner product of the weights with independent errors and encoding roundings;
     * its expected size is at most its standard deviation. */
    double product = weight_norm * sqrt(TD_ERROR_COINS / 2.0 + 0.25);

    /* A key switch, at worst: the dropped a mod P times the secret, and each digit times its key's
     * error. Each later merge doubles it. */
    double special_bits = td_he_modulus_bits(c, c->data_limbs, c->digit_limbs);
    double digit = exp2(td_he_modulus_bits(c, 0, c->digit_limbs) - special_bits);
    double switches = c->n * (1 + c->digits * digit * TD_ERROR_COINS) * (exp2(log_pack) - 1);

    /* The encryption of zero, at worst, and the arithmetic of td_he_to_torus. */
    double fresh = 2.0 * c->n * TD_ERROR_COINS / exp2(special_bits);
    double arithmetic = exp2(td_he_modulus_bits(c, 0, c->data_limbs) - 159);
    return product + switches + fresh + arithmetic;
}

/* In units of q / t, decryption fails if the error reaches 1/2. It is the flood (uniform in +-1/4),
 * the rounding of b, and the roundings of a times the secret, which are sub-Gaussian with their
 * own variance. This is Chernoff's bound, with 3/4 of the secret taken as non-zero (2/3 is
 * expected) and the last term for a secret that is heavier. */
static double failure_probability(const td_he_constants *c, double noise_units) {
    double flood = 0.25, b = exp2(-TD_HE_B_EXTRA_BITS - 1);
    double variance = 0.75 * c->n / 12 * exp2(-2 * TD_HE_A_EXTRA_BITS);
    double margin = fmax(0.5 - flood - b - noise_units, 1e-9), lambda = margin / variance;
    return 2 * exp(-lambda * margin / 2) / (2 * lambda * flood) / (2 * lambda * b) +
           exp(-2.0 * c->n / 144);
}

void td_noise_add_layer(td_noise_account *account, const td_he_constants *c, const td_tiling *t) {
    double outputs = (double)t->conv.out_channels * td_outputs_before(t, t->signal);
    double noise = td_noise_bound(c, exp2(TD_WEIGHT_NORM_BITS) * sqrt(t->fold), t->log_pack);
    double noise_units = noise / exp2(td_he_modulus_bits(c, 0, c->data_limbs) - c->ring_bits);

    /* Shifting a uniform flood of width 1/2 by e moves it a distance of 2|e|. No noise exceeds its
     * expected bound 2^20 times: the errors are bounded, and so is the fan-in. */
    account->distance += outputs * 2 * noise_units;
    account->failure += outputs * failure_probability(c, noise_units * exp2(20));
}

td_status td_noise_check(const td_noise_account *account) {
    double limit = exp2(-TD_STATISTICAL_BITS);
    TD_REQUIRE(account->distance <= limit, TD_ELIMIT,
               "the flood would hide the weights only to a distance of 2^%.1f; 2^-%d is required",
               log2(account->distance), TD_STATISTICAL_BITS);
    TD_REQUIRE(account->failure <= limit, TD_ELIMIT,
               "decryption would fail with probability 2^%.1f; 2^-%d is required",
               log2(account->failure), TD_STATISTICAL_BITS);
    return TD_OK;
}
