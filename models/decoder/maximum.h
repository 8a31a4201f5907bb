/* The largest value of each of some lists, by a tournament. While many values are left they meet in
 * pairs. Once comparisons are few enough to be free, all of a larger group meet each other at once,
 * which takes the flights of two rounds and does the work of up to six. */
#ifndef TD_MODELS_DECODER_MAXIMUM_H
#define TD_MODELS_DECODER_MAXIMUM_H

#include "models/decoder/machine.h"

/* The values' ring must be this much wider than their magnitude. */
enum { TD_MAXIMUM_SPARE_BITS = 10 };

/* Each row has `lists` lists, of `length` values or, for 0, of one for each of its slots. They are
 * in [-2^magnitude, 2^magnitude). */
td_words td_machine_maximum(td_machine *m, td_words x, uint32_t lists, uint32_t length,
                            uint32_t magnitude);

#endif
