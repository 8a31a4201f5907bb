/* Reciprocals and inverse roots of a few numbers, in two comparisons and one product. A circuit
 * works on a thousand values at once, so a number is compared with many thresholds for nothing.
 * The first set lie an eighth apart, and give a coarse factor and the second set. Those cut that
 * eighth into equal parts, and give a fine factor. */
#ifndef TD_MODELS_DECODER_INVERSE_H
#define TD_MODELS_DECODER_INVERSE_H

#include "models/decoder/machine.h"

typedef struct {
    bool of_root;
    double numerator;
    uint64_t least, most; /* of the arguments; `least` is 2^14 or more */
    bool guards;          /* else they are known to lie between those; a row has one argument */
    uint32_t magnitude;   /* all are below 2^this, and so is `most` */
    uint32_t ring_bits;   /* of the results */
} td_inverse;

/* numerator / x to 0.12%, or numerator / sqrt(x) to 0.06%. That must be at least
 * 2^(TD_COARSE_FACTOR_BITS + TD_FINE_FACTOR_BITS - 1) for `most`, on which no result depends. */
td_words td_machine_invert(td_machine *m, const td_inverse *how, td_words x);

#endif
