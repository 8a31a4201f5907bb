/* Repeatable test data (SplitMix64). */
#ifndef TD_TESTS_SEEDED_H
#define TD_TESTS_SEEDED_H

#include "base/util.h"

TD_SHARED uint64_t seeded_next(uint64_t *seed) {
    uint64_t z = *seed += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* In [low, high]. */
TD_SHARED int64_t seeded_between(uint64_t *seed, int64_t low, int64_t high) {
    return low + (int64_t)(seeded_next(seed) % (uint64_t)(high - low + 1));
}

TD_SHARED void seeded_fill(uint64_t *seed, void *bytes, size_t len_bytes) {
    for (size_t i = 0; i < len_bytes; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)seeded_next(seed);
}

#endif
