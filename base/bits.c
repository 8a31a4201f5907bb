#include "base/bits.h"

#include <string.h>

#define DEFINE_PACKING(pack, unpack, type)                                                         \
    void pack(uint64_t *words, const type *values, size_t count, unsigned bits) {                  \
        uint64_t mask = td_low_mask(bits), word = 0;                                               \
        unsigned used = 0;                                                                         \
        for (size_t i = 0; i < count; i++) {                                                       \
            uint64_t value = values[i] & mask;                                                     \
            word |= value << used;                                                                 \
            used += bits;                                                                          \
            if (used >= 64) {                                                                      \
                *words++ = word;                                                                   \
                used -= 64;                                                                        \
                word = value >> 1 >> (bits - used - 1);                                            \
            }                                                                                      \
        }                                                                                          \
        if (used)                                                                                  \
            *words = word;                                                                         \
    }                                                                                              \
                                                                                                   \
    void unpack(type values[], const uint64_t *words, size_t count, unsigned bits) {               \
        size_t quick = loadable(count, bits);                                                      \
        uint64_t mask = td_low_mask(bits), word;                                                   \
        for (size_t i = 0, at = 0; i < quick; i++, at += bits) {                                   \
            memcpy(&word, (const uint8_t *)words + at / 8, sizeof word);                           \
            values[i] = (type)(word >> at % 8 & mask);                                             \
        }                                                                                          \
        for (size_t i = quick; i < count; i++)                                                     \
            values[i] = (type)td_packed_get(words, i, bits);                                       \
    }

/* How many leading values one unaligned load each can fetch without leaving the buffer. */
static size_t loadable(size_t count, unsigned bits) {
    size_t tail = td_ceil_div(64, bits);
    return bits <= 57 && count > tail ? count - tail : 0;
}

DEFINE_PACKING(td_pack64, td_unpack64, uint64_t)
DEFINE_PACKING(td_pack32, td_unpack32, uint32_t)
