/* The keys and values of a conversation's tokens, or a party's part of them. */
#ifndef TD_MODELS_DECODER_CACHE_H
#define TD_MODELS_DECODER_CACHE_H

#include "models/decoder/decoder.h"

typedef struct {
    const td_decoder *decoder;
    uint32_t slots;
    uint64_t *words; /* [block][keys, values][head][slot][value] */
} td_cache;

TD_SHARED size_t td_cache_words(const td_decoder *d, uint32_t slots) {
    return 2 * td_key_width(d) * d->is.blocks * slots;
}

void td_cache_put(const td_cache *cache, uint32_t block, uint32_t slot,
                  const uint64_t *keys_and_values);

/* Adds one row's products with the first `slots` keys, or values, to `out`. */
void td_cache_multiply(const td_cache *cache, uint32_t block, td_product_form form, uint32_t slots,
                       const uint64_t *x, uint64_t *out);

#endif
