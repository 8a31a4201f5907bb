#include "models/decoder/cache.h"

#include <string.h>

#include "models/decoder/kernels.h"
#include "models/graph/matrix.h"

static uint64_t *head_of(const td_cache *cache, uint32_t block, size_t head) {
    const td_decoder_sizes *is = &cache->decoder->is;
    return cache->words + ((size_t)block * 2 * is->key_heads + head) * cache->slots * is->head_size;
}

void td_cache_put(const td_cache *cache, uint32_t block, uint32_t slot,
                  const uint64_t *keys_and_values) {
    const uint64_t *x = keys_and_values;
    const size_t size = cache->decoder->is.head_size;
    for (size_t head = 0; head < 2 * (size_t)cache->decoder->is.key_heads; head++)
        memcpy(head_of(cache, block, head) + slot * size, x + head * size, size * sizeof *x);
}

void td_cache_multiply(const td_cache *cache, uint32_t block, td_product_form form, uint32_t slots,
                       const uint64_t *x, uint64_t *out) {
    const td_decoder_sizes *is = &cache->decoder->is;
    for (size_t head = 0; head < is->heads; head++) {
        size_t shared = head / (is->heads / is->key_heads);
        if (form == TD_BY_KEYS)
            TD_DISPATCH(td_matrix_product)
        ((td_matmul){1, 1, slots, is->head_size}, x + head * is->head_size,
         head_of(cache, block, shared), out + head * slots);
        else TD_DISPATCH(td_mix_rows)(x + head * slots,
                                      head_of(cache, block, is->key_heads + shared), slots,
                                      is->head_size, out + head * is->head_size);
    }
}
