#include "mpc/ot/kernels.h"

#include <stdlib.h>

#include "base/simd.h"

/* A vector of blocks, and as many of them as keep the AES units busy. */
#ifdef __VAES__
enum { WIDE = 4, WAYS = 8 };
typedef td_v64 blocks;
#define BLOCK_NUMBERS                                                                              \
    { 0, 0, 1, 1, 2, 2, 3, 3 }
#define EACH_WAY(way, count)                                                                       \
    TD_UNROLL                                                                                      \
    for (size_t way = 0; (way) < (count); (way)++)

TD_SHARED blocks repeat(td_block block) {
    return (blocks)_mm512_broadcast_i32x4((__m128i)block);
}

TD_SHARED void permute(const td_aes *aes, blocks *x, size_t count) {
    EACH_WAY (i, count)
        x[i] ^= repeat(aes->round_keys[0]);
    TD_UNROLL
    for (int round = 1; round < 10; round++) {
        __m512i key = (__m512i)repeat(aes->round_keys[round]);
        EACH_WAY (i, count)
            x[i] = (blocks)_mm512_aesenc_epi128((__m512i)x[i], key);
    }
    __m512i last = (__m512i)repeat(aes->round_keys[10]);
    EACH_WAY (i, count)
        x[i] = (blocks)_mm512_aesenclast_epi128((__m512i)x[i], last);
}

static td_block next_round_key(td_block key, __m128i assist) {
    __m128i k = (__m128i)key;
    k ^= _mm_slli_si128(k, 4);
    k ^= _mm_slli_si128(k, 8);
    return (td_block)(k ^ _mm_shuffle_epi32(assist, 0xff));
}

static void schedule(td_aes *aes) {
    static const int constants[] = {1, 2, 4, 8, 16, 32, 64, 128, 27, 54};
    for (size_t i = 0; i < TD_COUNT(constants); i++) {
        __m128i assist = _mm_aeskeygenassist_si128((__m128i)aes->round_keys[i], 0);
        aes->round_keys[i + 1] =
            next_round_key(aes->round_keys[i], assist ^ _mm_set1_epi32(constants[i]));
    }
}

TD_SHARED blocks swap_words(blocks x) {
    return (blocks)_mm512_shuffle_epi32((__m512i)x, _MM_PERM_BADC);
}

TD_SHARED void store_low_words(uint64_t *to, blocks first, blocks second) {
    __m512i lows = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);
    _mm512_storeu_si512(to, _mm512_permutex2var_epi64((__m512i)first, lows, (__m512i)second));
}

TD_SHARED blocks equal(blocks a, blocks b) {
    return (blocks)(a == b);
}
#else
enum { WIDE = 1, WAYS = 128 };
typedef td_block blocks;
#define BLOCK_NUMBERS                                                                              \
    { 0, 0 }
#define EACH_WAY(way, count) for (size_t way = 0; (way) < (count); (way)++)

TD_SHARED blocks repeat(td_block block) {
    return block;
}

/* Whole blocks through a context that is set up cannot fail. Going on would send secrets bare. */
TD_SHARED void permute(const td_aes *aes, blocks *x, size_t count) {
    int written;
    if (!EVP_EncryptUpdate(aes->cipher, (uint8_t *)x, &written, (const uint8_t *)x,
                           (int)(count * sizeof *x)))
        abort();
}

static void schedule(td_aes *aes) {
    (void)aes;
}

TD_SHARED blocks swap_words(blocks x) {
    return (blocks){x[1], x[0]};
}

TD_SHARED void store_low_words(uint64_t *to, blocks first, blocks second) {
    to[0] = first[0];
    to[1] = second[0];
}

/* For a and b below 2^63. A comparison of 64-bit lanes may compile to a branch. */
TD_SHARED blocks equal(blocks a, blocks b) {
    return 0 - (((a ^ b) - 1) >> 63);
}
#endif

enum { BATCH = WIDE * WAYS };

TD_SHARED blocks load(const td_block *from) {
    blocks x;
    memcpy(&x, from, sizeof x);
    return x;
}

TD_SHARED void store(td_block *to, blocks x) {
    memcpy(to, &x, sizeof x);
}

/* Blocks that hold first, first + 1 and so on in both of their words. */
TD_SHARED blocks numbered(uint64_t first) {
    return (blocks)BLOCK_NUMBERS + first;
}

TD_SHARED blocks counters(uint64_t first) {
    return numbered(first) & repeat((td_block){~UINT64_C(0), 0});
}

TD_SHARED blocks patched(const td_block *nodes, size_t i, size_t width, td_patch patch) {
    blocks here = equal(numbered(i) & (width / 2 - 1), (blocks){0} + patch.parent);
    return load(nodes + i) ^ (repeat(patch.value) & here);
}

TD_SHARED blocks sigma(blocks x) {
    return swap_words(x) ^ (x & repeat((td_block){0, ~UINT64_C(0)}));
}

/* In a level narrower than a vector, the spare lanes read and write nodes that are not yet in use,
 * and the second store puts right what the first overran. */
TD_SHARED blocks expand_some(const td_aes *aes, td_block *nodes, size_t first, size_t width,
                             td_patch patch, size_t ways) {
    blocks x[WAYS], h[WAYS], sum = {0};
    EACH_WAY (i, ways) {
        x[i] = patched(nodes, first + i * WIDE, width, patch);
        h[i] = sigma(x[i]);
    }
    permute(aes, h, ways);
    EACH_WAY (i, ways) {
        blocks left = h[i] ^ sigma(x[i]);
        store(nodes + first + i * WIDE, left);
        store(nodes + first + i * WIDE + width, left ^ x[i]);
        sum ^= left;
    }
    return sum;
}

static td_block expand(const td_aes *aes, td_block *nodes, size_t width, const td_patch *patch) {
    blocks sum = {0};
    if (width >= BATCH) {
        for (size_t first = 0; first < width; first += BATCH)
            sum ^= expand_some(aes, nodes, first, width, *patch, WAYS);
    } else {
        for (size_t first = 0; first < width; first += WIDE)
            sum ^= expand_some(aes, nodes, first, width, *patch, 1);
    }
    td_block total = {0};
    for (size_t i = 0; i < TD_MIN((size_t)WIDE, width); i++)
        total ^= (td_block){sum[2 * i], sum[2 * i + 1]};
    return total;
}

static void settle(td_block *leaves, size_t width, const td_patch *patch, uint64_t noisy) {
    const blocks low = repeat((td_block){1, 0});
    const td_patch pending = *patch;
    for (size_t i = 0; i < width; i += WIDE)
        store(leaves + i, (patched(leaves, i, width, pending) & ~low) |
                              (equal(numbered(i), (blocks){0} + noisy) & low));
}

/* Each 64 random bits give three indices of up to 21 bits. They are kept as byte offsets, in three
 * arrays, whatever the vector width. */
enum {
    RANDOM_BLOCKS = 896,
    PAIRS = 2 * RANDOM_BLOCKS,
    PER_BATCH = 2 * BATCH,
};
_Static_assert(3 * PAIRS >= TD_LPN_WEIGHT * TD_OT_RUN && RANDOM_BLOCKS % BATCH == 0, "indices");

static void encode(const td_aes *aes, uint64_t run, const td_block *table, uint32_t log_k,
                   td_block *out) {
    uint32_t offsets[3 * PAIRS] __attribute__((aligned(64)));
    const uint32_t mask = ((1u << log_k) - 1) * (uint32_t)sizeof *table;
    for (size_t first = 0; first < RANDOM_BLOCKS; first += BATCH) {
        blocks x[WAYS];
        EACH_WAY (i, WAYS)
            x[i] = counters(run * RANDOM_BLOCKS + first + i * WIDE);
        permute(aes, x, WAYS);
        TD_UNROLL
        for (size_t i = 0; i < PER_BATCH; i += TD_LANES) {
            td_v32 low = td_v32_load((const uint64_t *)x + i);
            td_v32 high = td_v32_load((const uint64_t *)x + i + TD_LANES / 2);
            td_v32_unzip(&low, &high);
            uint32_t *to = offsets + 2 * first + i;
            td_v32_store(to, low << 4 & mask);
            td_v32_store(to + PAIRS, high << 4 & mask);
            td_v32_store(to + 2 * (size_t)PAIRS, (low >> 21 << 4 | high >> 21 << 15) & mask);
        }
    }
    for (size_t i = 0; i < TD_OT_RUN; i++) {
        td_block sum = out[i];
        TD_UNROLL
        for (size_t j = 0; j < TD_LPN_WEIGHT; j++)
            sum ^= *(const td_block *)((const char *)table + offsets[i * TD_LPN_WEIGHT + j]);
        out[i] = sum;
    }
}

static void hash(const td_aes *aes, uint64_t tweak, const td_block *in, const td_block *offset,
                 uint64_t *pads) {
    const blocks shift = repeat(*offset);
    for (size_t first = 0; first < TD_OT_RUN; first += BATCH) {
        blocks once[WAYS], twice[WAYS];
        EACH_WAY (i, WAYS)
            once[i] = load(in + first + i * WIDE) ^ shift;
        permute(aes, once, WAYS);
        EACH_WAY (i, WAYS)
            twice[i] = once[i] ^ counters(tweak + first + i * WIDE);
        permute(aes, twice, WAYS);
        EACH_WAY (i, WAYS / 2) {
            store_low_words(pads + first + 2 * i * WIDE, once[2 * i] ^ twice[2 * i],
                            once[2 * i + 1] ^ twice[2 * i + 1]);
        }
    }
}

static void low_bits(const td_block *in, uint64_t *bits) {
    for (size_t i = 0; i < TD_OT_RUN; i += 2 * (size_t)WIDE)
        store_low_words(bits + i, load(in + i) & 1, load(in + i + WIDE) & 1);
}

const td_ot_kernels TD_VARIANT(td_ot_kernels) = {schedule, expand, settle, encode, hash, low_bits};
