/* Randomness: seeds from the operating system, stretched by ChaCha20. */
#ifndef TD_BASE_RANDOM_H
#define TD_BASE_RANDOM_H

#include "base/chacha.h"
#include "base/cpu.h"
#include "base/memory.h"

TD_RESULT td_random_bytes(void *out, size_t len_bytes);

/* Fills `out` from the stream, starting at its byte `offset_bytes`. */
typedef void td_random_stream_fn(const td_seed *seed, uint64_t stream, uint64_t offset_bytes,
                                 void *out, size_t len_bytes);
td_random_stream_fn td_random_stream;
TD_DECLARE_VARIANTS(td_random_stream_fn, td_random_stream);

/* The start of a stream as a new seed, which tells nothing of the first or of its other streams. */
td_seed td_seed_derive(const td_seed *seed, uint64_t stream);

static inline __attribute__((unused)) void td_seed_wipe(td_seed *seed) {
    td_wipe(seed, sizeof *seed);
}

#endif
