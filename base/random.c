#include "base/random.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

td_status td_random_bytes(void *out, size_t len_bytes) {
    for (size_t done = 0; done < len_bytes;) {
        ssize_t got = getrandom((uint8_t *)out + done, len_bytes - done, 0);
        TD_REQUIRE(got >= 0 || errno == EINTR, TD_EIO, "the system gives no randomness: %s",
                   strerror(errno));
        done += got > 0 ? (size_t)got : 0;
    }
    return TD_OK;
}

void td_random_stream(const td_seed *seed, uint64_t stream, uint64_t offset_bytes, void *out,
                      size_t len_bytes) {
    TD_DISPATCH(td_random_stream)(seed, stream, offset_bytes, out, len_bytes);
}

td_seed td_seed_derive(const td_seed *seed, uint64_t stream) {
    td_seed derived;
    td_random_stream(seed, stream, 0, &derived, sizeof derived);
    return derived;
}
