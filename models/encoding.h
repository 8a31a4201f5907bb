/* How the data owner turns an input's numbers into ring values. */
#ifndef TD_MODELS_ENCODING_H
#define TD_MODELS_ENCODING_H

#include "base/util.h"

typedef enum {
    TD_ENCODING_FIXED, /* one word: the number over the port's unit, rounded */
    TD_ENCODINGS
} td_encoding;

/* Ring values for one number. */
uint32_t td_encoding_words(td_encoding encoding);

#endif
