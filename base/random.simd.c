#include "base/random.h"

#include "base/simd.h"

enum { BLOCK_BYTES = 64, BATCH_BYTES = BLOCK_BYTES * TD_LANES };

/* TD_LANES consecutive blocks, one a lane. */
static void batch(const td_seed *seed, uint64_t stream, uint64_t block, uint8_t *out) {
    uint32_t words[16];
    td_v32 start[16], x[16];
    td_chacha_start(words, seed, stream, block);
    TD_UNROLL
    for (int i = 0; i < 16; i++)
        start[i] = td_v32_splat(words[i]);
    start[12] += (td_v32){TD_IOTA};
    start[13] -= (td_v32)(start[12] < td_v32_splat(words[12]));
    memcpy(x, start, sizeof x);
    for (int round = 0; round < 10; round++)
        TD_CHACHA_DOUBLE_ROUND(x);
    TD_UNROLL
    for (int i = 0; i < 16; i++)
        x[i] += start[i];

    /* Four perfect shuffles turn [word][lane] into [lane][word]. */
    TD_UNROLL
    for (int pass = 0; pass < 4; pass++) {
        td_v32 next[16];
        TD_UNROLL
        for (size_t i = 0; i < 8; i++) {
            next[2 * i] = x[i];
            next[2 * i + 1] = x[i + 8];
            td_v32_zip(&next[2 * i], &next[2 * i + 1]);
        }
        TD_UNROLL
        for (int i = 0; i < 16; i++)
            x[i] = next[i];
    }
    TD_UNROLL
    for (size_t i = 0; i < 16; i++)
        td_v32_store(out + i * sizeof(td_v32), x[i]);
}

void TD_VARIANT(td_random_stream)(const td_seed *seed, uint64_t stream, uint64_t offset_bytes,
                                  void *out, size_t len_bytes) {
    uint8_t *to = out;
    while (len_bytes) {
        size_t skip = offset_bytes % BLOCK_BYTES, take = TD_MIN(len_bytes, BATCH_BYTES - skip);
        if (take == BATCH_BYTES) {
            batch(seed, stream, offset_bytes / BLOCK_BYTES, to);
        } else {
            uint8_t part[BATCH_BYTES];
            batch(seed, stream, offset_bytes / BLOCK_BYTES, part);
            memcpy(to, part + skip, take);
            td_wipe(part, sizeof part);
        }
        to += take;
        offset_bytes += take;
        len_bytes -= take;
    }
}
