/* With Gumbel noise on each logit, the largest is a sample of their softmax. */
#ifndef TD_ENGINE_GENERATION_GUMBEL_H
#define TD_ENGINE_GENERATION_GUMBEL_H

#include "base/random.h"

/* Adds `scale` times noise between -4 and 37 to each value, rounded. Nothing branches on the noise.
 */
typedef void td_gumbel_add_fn(const td_seed *seed, double scale, uint64_t *values, size_t count);
TD_DECLARE_VARIANTS(td_gumbel_add_fn, td_gumbel_add);

#endif
