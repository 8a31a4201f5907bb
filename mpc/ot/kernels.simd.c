#include "mpc/ot/kernels.h"

#include <stdlib.h>

#include "base/simd.h"

/* Table entries to ask for while AES runs, so that waiting for them costs nothing. */
typedef struct {
    const char *table;
    const uint32_t *offsets;
    size_t each_round;
} wanted;

TD_SHARED void prefetch(wanted lines, size_t round) {
    TD_UNROLL
    for (size_t i = 0; i < lines.each_round; i++)
        __builtin_prefetch(lines.table + lines.offsets[round * lines.each_round + i]);
}

/* WAYS quads at a time keep the AES units busy. */
#ifdef __VAES__
enum { WAYS = 8 };
#define EACH_WAY(way, count)                                                                       \
    TD_UNROLL                                                                                      \
    for (size_t way = 0; (way) < (count); (way)++)

TD_SHARED void permute(const td_aes *aes, td_quad *x, size_t count, wanted lines) {
    TD_UNROLL
    for (int round = 0; round <= 10; round++) {
        __m512i key = _mm512_broadcast_i32x4((__m128i)aes->round_keys[round]);
        if (round)
            prefetch(lines, round - 1);
        EACH_WAY (i, count) {
            if (round == 0)
                x[i] ^= (td_quad)key;
            else if (round < 10)
                x[i] = (td_quad)_mm512_aesenc_epi128((__m512i)x[i], key);
            else
                x[i] = (td_quad)_mm512_aesenclast_epi128((__m512i)x[i], key);
        }
    }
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

#define SWAP_WORDS(x) ((td_quad)_mm512_shuffle_epi32((__m512i)(x), _MM_PERM_BADC))
#define LOW_WORDS(a, b)                                                                            \
    ((td_quad)_mm512_permutex2var_epi64(                                                           \
        (__m512i)(a), _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), (__m512i)(b)))
#define EQUAL(a, b) ((td_quad)((a) == (b)))
#else
enum { WAYS = 16 };
#define EACH_WAY(way, count) for (size_t way = 0; (way) < (count); (way)++)

/* Whole blocks through a context that is set up cannot fail. Going on would send secrets bare. */
TD_SHARED void permute(const td_aes *aes, td_quad *x, size_t count, wanted lines) {
    for (size_t round = 0; round < 10; round++)
        prefetch(lines, round);
    int written;
    if (!EVP_EncryptUpdate(aes->cipher, (uint8_t *)x, &written, (const uint8_t *)x,
                           (int)(count * sizeof *x)))
        abort();
}

static void schedule(td_aes *aes) {
    (void)aes;
}

#define SWAP_WORDS(x) ((td_quad){(x)[1], (x)[0], (x)[3], (x)[2], (x)[5], (x)[4], (x)[7], (x)[6]})
#define LOW_WORDS(a, b) ((td_quad){(a)[0], (a)[2], (a)[4], (a)[6], (b)[0], (b)[2], (b)[4], (b)[6]})
/* For values below 2^63. A comparison of 64-bit lanes may compile to a branch. */
#define EQUAL(a, b) (0 - ((((a) ^ (b)) - 1) >> 63))
#endif

static const td_quad low_word = {~UINT64_C(0), 0, ~UINT64_C(0), 0,
                                 ~UINT64_C(0), 0, ~UINT64_C(0), 0};

/* The blocks first, first + 1, first + 2 and first + 3. */
#define COUNTERS(first) (((td_quad){0, 0, 1, 0, 2, 0, 3, 0} + (first)) & low_word)
#define PATCHED(nodes, i, width, patch)                                                            \
    ((nodes)[i] ^ ((patch).value & EQUAL((patch).parent, (i) & ((width) / 2 - 1))))
#define SIGMA(x) (SWAP_WORDS(x) ^ ((x) & ~low_word))

TD_SHARED void expand_by(size_t ways, const td_aes *aes, td_quad *nodes, size_t width,
                         const td_patch *pending, td_quad *total) {
    const td_patch patch = *pending;
    td_quad sum = *total;
    for (size_t first = 0; first < width; first += ways) {
        td_quad x[WAYS], h[WAYS];
        EACH_WAY (i, ways) {
            x[i] = PATCHED(nodes, first + i, width, patch);
            h[i] = SIGMA(x[i]);
        }
        permute(aes, h, ways, (wanted){0});
        EACH_WAY (i, ways) {
            td_quad left = h[i] ^ SIGMA(x[i]);
            nodes[first + i] = left;
            nodes[first + i + width] = left ^ x[i];
            sum ^= left;
        }
    }
    *total = sum;
}

static void expand(const td_aes *aes, td_quad *nodes, size_t width, const td_patch *patch,
                   td_quad *sum) {
    if (width >= WAYS)
        expand_by(WAYS, aes, nodes, width, patch, sum);
    else
        expand_by(2, aes, nodes, width, patch, sum);
}

/* Each 64 random bits give three indices of up to 21 bits. They go to three arrays, whatever the
 * vector width. */
enum { PAIRS = TD_LPN_OFFSETS / 3, RANDOM_QUADS = PAIRS / 8, GROUP = WAYS * TD_LPN_WEIGHT };
_Static_assert(TD_LPN_OFFSETS >= TD_LPN_WEIGHT * TD_LPN_ROWS + GROUP && RANDOM_QUADS % WAYS == 0,
               "indices");

static void draw(const td_aes *aes, uint64_t batch, uint32_t log_k, uint32_t *offsets) {
    const uint32_t mask = ((1u << log_k) - 1) << 6;
    for (size_t first = 0; first < RANDOM_QUADS; first += WAYS) {
        td_quad x[WAYS];
        EACH_WAY (i, WAYS) {
            x[i] = COUNTERS(TD_QUAD_BLOCKS * (batch * RANDOM_QUADS + first + i));
        }
        permute(aes, x, WAYS, (wanted){0});
        TD_UNROLL
        for (size_t i = 0; i < 8 * (size_t)WAYS; i += TD_LANES) {
            td_v32 low = td_v32_load((const uint64_t *)x + i);
            td_v32 high = td_v32_load((const uint64_t *)x + i + TD_LANES / 2);
            td_v32_unzip(&low, &high);
            uint32_t *to = offsets + 8 * first + i;
            td_v32_store(to, low << 6 & mask);
            td_v32_store(to + PAIRS, high << 6 & mask);
            td_v32_store(to + 2 * (size_t)PAIRS, (low >> 21 << 6 | high >> 21 << 17) & mask);
        }
    }
}

/* Leaves [at, at + WAYS) of a run. */
TD_SHARED void encode_group(const td_ot_run *run, size_t at, td_quad *x) {
    const td_quad low_bit = low_word & 1;
    EACH_WAY (way, WAYS) {
        size_t i = run->first + at + way;
        const uint32_t *offsets = run->offsets + (at + way) * TD_LPN_WEIGHT;
        td_quad sum = (PATCHED(run->leaves, i, run->width, run->patch) & ~low_bit) |
                      (EQUAL(run->noisy, i) & low_bit);
        TD_UNROLL
        for (size_t j = 0; j < TD_LPN_WEIGHT; j++)
            sum ^= *(const td_quad *)((const char *)run->table + offsets[j]);
        x[way] = sum;
    }
}

/* Part `part` of `parts` of the next group's entries. */
TD_SHARED wanted upcoming(const td_ot_run *run, size_t at, size_t part, size_t parts) {
    return (wanted){(const char *)run->table,
                    run->offsets + (at + WAYS) * TD_LPN_WEIGHT + part * GROUP / parts,
                    GROUP / parts / 10};
}

static void encode(const td_ot_run *given, td_quad *out) {
    const td_ot_run run = *given;
    for (size_t at = 0; at < TD_RUN_QUADS; at += WAYS) {
        for (size_t round = 0; round < 10; round++)
            prefetch(upcoming(&run, at, 0, 1), round);
        encode_group(&run, at, out + at);
    }
}

TD_SHARED void store_low_words(uint64_t *to, const td_quad *x, uint64_t mask) {
    EACH_WAY (i, WAYS / 2) {
        td_quad words = LOW_WORDS(x[2 * i], x[2 * i + 1]) & mask;
        memcpy(to + 2 * i * TD_QUAD_BLOCKS, &words, sizeof words);
    }
}

TD_SHARED void hash_run(size_t sides, const td_ot_run *given, const td_aes *aes, uint64_t tweak,
                        const td_quad *delta, uint64_t *first, uint64_t *second) {
    const td_ot_run run = *given;
    for (size_t at = 0; at < TD_RUN_QUADS; at += WAYS) {
        td_quad x[WAYS], once[WAYS], twice[WAYS];
        encode_group(&run, at, x);
        if (sides == 1)
            store_low_words(second + TD_QUAD_BLOCKS * at, x, 1);
        TD_UNROLL
        for (size_t side = 0; side < sides; side++) {
            EACH_WAY (i, WAYS) {
                once[i] = side ? x[i] ^ *delta : x[i];
            }
            permute(aes, once, WAYS, upcoming(&run, at, 2 * side, 2 * sides));
            EACH_WAY (i, WAYS) {
                twice[i] = once[i] ^ COUNTERS(tweak + TD_QUAD_BLOCKS * (at + i));
            }
            permute(aes, twice, WAYS, upcoming(&run, at, 2 * side + 1, 2 * sides));
            EACH_WAY (i, WAYS) {
                twice[i] ^= once[i];
            }
            store_low_words((side ? second : first) + TD_QUAD_BLOCKS * at, twice, ~UINT64_C(0));
        }
    }
}

static void hash(const td_ot_run *run, const td_aes *aes, uint64_t tweak, const td_quad *delta,
                 uint64_t *first, uint64_t *second) {
    if (delta)
        hash_run(2, run, aes, tweak, delta, first, second);
    else
        hash_run(1, run, aes, tweak, NULL, first, second);
}

const td_ot_kernels TD_VARIANT(td_ot_kernels) = {schedule, expand, draw, encode, hash};
