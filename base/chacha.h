/* ChaCha20 with a 64-bit block counter and a 64-bit nonce, which names a stream. One seed thus
 * gives many independent streams with random access, the same on the host and the device. */
#ifndef TD_BASE_CHACHA_H
#define TD_BASE_CHACHA_H

#include "base/util.h"

typedef struct {
    uint32_t words[8];
} td_seed;

/* These take scalars or vectors. */
#define TD_CHACHA_STEP(a, b, d, by) ((a) += (b), (d) ^= (a), (d) = (d) << (by) | (d) >> (32 - (by)))
#define TD_CHACHA_QUARTER(x, a, b, c, d)                                                           \
    (TD_CHACHA_STEP((x)[a], (x)[b], (x)[d], 16), TD_CHACHA_STEP((x)[c], (x)[d], (x)[b], 12),       \
     TD_CHACHA_STEP((x)[a], (x)[b], (x)[d], 8), TD_CHACHA_STEP((x)[c], (x)[d], (x)[b], 7))
#define TD_CHACHA_DOUBLE_ROUND(x)                                                                  \
    (TD_CHACHA_QUARTER(x, 0, 4, 8, 12), TD_CHACHA_QUARTER(x, 1, 5, 9, 13),                         \
     TD_CHACHA_QUARTER(x, 2, 6, 10, 14), TD_CHACHA_QUARTER(x, 3, 7, 11, 15),                       \
     TD_CHACHA_QUARTER(x, 0, 5, 10, 15), TD_CHACHA_QUARTER(x, 1, 6, 11, 12),                       \
     TD_CHACHA_QUARTER(x, 2, 7, 8, 13), TD_CHACHA_QUARTER(x, 3, 4, 9, 14))

TD_SHARED void td_chacha_start(uint32_t state[16], const td_seed *seed, uint64_t stream,
                               uint64_t block) {
    state[0] = 0x61707865;
    state[1] = 0x3320646e;
    state[2] = 0x79622d32;
    state[3] = 0x6b206574;
    for (int i = 0; i < 8; i++)
        state[4 + i] = seed->words[i];
    state[12] = (uint32_t)block;
    state[13] = (uint32_t)(block >> 32);
    state[14] = (uint32_t)stream;
    state[15] = (uint32_t)(stream >> 32);
}

TD_SHARED void td_chacha_block(uint32_t out[16], const td_seed *seed, uint64_t stream,
                               uint64_t block) {
    uint32_t x[16];
    td_chacha_start(out, seed, stream, block);
    td_chacha_start(x, seed, stream, block);
    for (int round = 0; round < 10; round++)
        TD_CHACHA_DOUBLE_ROUND(x);
    for (int i = 0; i < 16; i++)
        out[i] += x[i];
}

#endif
