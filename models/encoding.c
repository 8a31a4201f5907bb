#include "models/encoding.h"

uint32_t td_encoding_words(td_encoding encoding) {
    static const uint32_t words[TD_ENCODINGS] = {[TD_ENCODING_FIXED] = 1};
    return words[encoding];
}
