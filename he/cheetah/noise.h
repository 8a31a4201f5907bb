/* What the parameters guarantee for a job. Noise is measured mod q, after dividing by P. */
#ifndef TD_HE_CHEETAH_NOISE_H
#define TD_HE_CHEETAH_NOISE_H

#include "he/cheetah/tiling.h"

#define TD_STATISTICAL_BITS 40

/* Sums over a job's outputs. */
typedef struct {
    double distance; /* between what the data owner sees and what does not depend on the weights */
    double failure;  /* probability that a value decrypts wrongly */
} td_noise_account;

/* Bounds the expected size of an output's noise before flooding, for weights of this norm. */
double td_noise_bound(const td_he_constants *c, double weight_norm, uint32_t log_pack);

void td_noise_add_layer(td_noise_account *account, const td_he_constants *c, const td_tiling *t);

/* Refuses a job whose distance or failure probability exceeds 2^-TD_STATISTICAL_BITS. */
TD_RESULT td_noise_check(const td_noise_account *account);

#endif
