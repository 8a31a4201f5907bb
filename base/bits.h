/* Values of 1 to 64 bits, packed end to end from the low bit of little-endian 64-bit words. */
#ifndef TD_BASE_BITS_H
#define TD_BASE_BITS_H

#include "base/util.h"

TD_SHARED size_t td_packed_bytes(size_t count, unsigned bits) {
    return 8 * td_ceil_div(count * bits, 64);
}

/* Value `index`, from a buffer aligned to 8 bytes. */
TD_SHARED uint64_t td_packed_get(const uint64_t *words, size_t index, unsigned bits) {
    size_t word = index * bits / 64;
    unsigned shift = (unsigned)(index * bits % 64);
    uint64_t value = words[word] >> shift;
    if (shift + bits > 64)
        value |= words[word + 1] << (64 - shift);
    return value & td_low_mask(bits);
}

/* These keep the low `bits` bits of each value and fill td_packed_bytes(count, bits). */
void td_pack64(uint64_t *words, const uint64_t *values, size_t count, unsigned bits);
void td_pack32(uint64_t *words, const uint32_t *values, size_t count, unsigned bits);

void td_unpack64(uint64_t *values, const uint64_t *words, size_t count, unsigned bits);
void td_unpack32(uint32_t *values, const uint64_t *words, size_t count, unsigned bits);

#endif
