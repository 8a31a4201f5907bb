/* The range guard. A sample is in range if the parties' flags (mpc/truncate.h) are equal for all
 * its values. Each hashes its flags to a 64-bit digest, which never leaves it.
 *
 * A digest is the XOR of the hashes of a sample's stretches of flags, each with its node and place.
 * If any value is out of range, the parties hash different inputs for that stretch. With SHA-256 as
 * a random oracle their digests then differ by a uniform value, which is 0 with probability 2^-64.
 */
#ifndef TD_MPC_GUARD_H
#define TD_MPC_GUARD_H

#include <stdatomic.h>

#include "mpc/material.h"
#include "mpc/party.h"

/* Adds the flags of values [first, first + count) of tensor `node`, which has sample_count values a
 * sample, to digests[sample]. Threads may add at once and in any order. */
TD_RESULT td_guard_absorb(_Atomic uint64_t *digests, const td_plane *flags, uint32_t guard_bits,
                          uint32_t node, size_t first, size_t count, size_t sample_count);

/* The same for values [begin, end) of `flags`, under a name that nothing else in the digest has. */
TD_RESULT td_guard_absorb_named(_Atomic uint64_t *digest, const td_plane *flags,
                                uint32_t guard_bits, const uint64_t name[2], size_t begin,
                                size_t end);

/* Two OTs for each bit of each digest, which make a key of 128 bits. */
TD_SHARED td_supply td_guard_supply(size_t samples) {
    return (td_supply){1, 64, 2 * td_ceil_div(samples, TD_BLOCK_VALUES / 64)};
}

/* Opens the samples that are in range to the data owner. By OT on its digest's bits it gets a key;
 * the model owner encrypts a tag and its shares under the key that its own digest would give.
 * In:     `values`: additive shares, `count` for each sample.
 * Out:    for the data owner, in_range[sample], and there the signed values; zeros elsewhere.
 * Learns: the data owner, whether the digests are equal and only then the values; the model owner,
 *         a digest under random choices, so nothing.
 * Cost:   2 flights; 16 bytes a sample one way, and 16 and the packed values the other.
 * Spends and wipes `material`, which was made for `batch` samples; the first `samples` are opened.
 */
TD_RESULT td_guard_reveal(td_party *me, uint32_t ring_bits, td_plane *material, size_t batch,
                          const _Atomic uint64_t *digests, size_t samples, size_t count,
                          uint64_t *values, bool *in_range);

#endif
