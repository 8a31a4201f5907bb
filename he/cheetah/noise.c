/* The noise of one output of a linear layer, and what the flood leaves of it. A "unit" is q / t,
 * the step between two plaintexts. The secret has coefficients of at most 1, and an error of at
 * most TD_ERROR_COINS, with a variance of half that.
 *
 * 1. A request's coefficient decrypts to (q / t) r + e + rho, where rho is the rounding of the
 *    encoding. Since (q / t) t is 0 mod q, a sum with integer weights w decrypts to
 *    (q / t)(w . r mod t) + w . (e + rho), with no term for the wraps of w . r. The e and rho are
 *    independent with a mean of 0, so the expected size of the last term is at most its standard
 *    deviation, |w|_2 sqrt(var e + var rho). var rho is at most 1/4. In a folded layer one
 *    polynomial holds the weights of `fold` outputs, so the norm is taken sqrt(fold) times as
 * large.
 * 2. A key switch works mod qP on a ciphertext that is scaled by P. It drops a mod P, which costs
 *    n terms of under 1 each after division by P. It adds each digit times its key's error: n terms
 *    of at most (digit / P) TD_ERROR_COINS for each digit.
 * 3. A merge doubles the coefficients that it keeps, and cancels the other leaf's there. The
 * request was scaled by 2^-log_pack mod q, so the noise of step 1 comes out unchanged. The switch
 * at level j is doubled log_pack - 1 - j times, which sums to 2^log_pack - 1 switches.
 * 4. The re-randomiser u pk + (0, e) adds u e_pk + e s: 2n terms of at most TD_ERROR_COINS / P.
 * 5. A flood that is uniform over half a unit, shifted by x units, moves a statistical distance of
 *    2 |x|. The distances of all outputs add up, and only the expected |x| counts, since the data
 *    owner draws its errors honestly. */
#include "he/cheetah/noise.h"

#include <math.h>

#include "he/ring/sampling.h"

double td_noise_bound(const td_he_constants *c, double weight_norm, uint32_t log_pack) {
    double product = weight_norm * sqrt(TD_ERROR_COINS / 2.0 + 0.25); /* step 1 */

    /* Steps 2 and 3. */
    double special_bits = td_he_modulus_bits(c, c->data_limbs, c->digit_limbs);
    double digit = exp2(td_he_modulus_bits(c, 0, c->digit_limbs) - special_bits);
    double switches = c->n * (1 + c->digits * digit * TD_ERROR_COINS) * (exp2(log_pack) - 1);

    /* Step 4, and the arithmetic of td_he_to_torus. */
    double fresh = 2.0 * c->n * TD_ERROR_COINS / exp2(special_bits);
    double arithmetic = exp2(td_he_modulus_bits(c, 0, c->data_limbs) - 159);
    return product + switches + fresh + arithmetic;
}

/* Decryption fails if the error reaches 1/2 unit. It is the noise, the flood (uniform in +-1/4),
 * the rounding of b (uniform in +-b), and the sum of the roundings of a times the secret. A uniform
 * term in +-c has E exp(lambda x) <= exp(lambda c) / (2 lambda c), and the sum is sub-Gaussian with
 * its variance V. With margin = 1/2 - 1/4 - b - noise, Chernoff's bound for both signs is
 *
 *   2 exp(lambda^2 V / 2 - lambda margin) / (2 lambda / 4) / (2 lambda b),  at lambda = margin / V.
 *
 * V takes 3/4 of the secret as non-zero. Two thirds are expected, and the last term is Hoeffding's
 * bound on a secret that is heavier by that twelfth. */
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

    /* Step 5. No noise exceeds its expected bound 2^20 times: at worst step 1 gives
     * 21.5 sqrt(fan-in) |w|_2, and the fan-in is at most 2^30. */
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
