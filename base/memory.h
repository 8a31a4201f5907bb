/* Allocation, scoped clean-up, and memory for secrets. */
#ifndef TD_BASE_MEMORY_H
#define TD_BASE_MEMORY_H

#include <stdint.h>
#include <stdlib.h>

#include "base/status.h"

/* TD_AUTO(td_x_drop) td_x *x = NULL; calls td_x_free(x) when x leaves scope. */
#define TD_AUTO(drop) __attribute__((cleanup(drop)))
#define TD_DEFINE_DROP(type)                                                                       \
    static inline __attribute__((unused)) void type##_drop(type **object) {                        \
        type##_free(*object);                                                                      \
    }

/* Yields the pointer and leaves NULL behind, so that its clean-up does nothing. */
#define TD_TAKE(pointer)                                                                           \
    __extension__({                                                                                \
        __typeof__(pointer) taken_ = (pointer);                                                    \
        (pointer) = NULL;                                                                          \
        taken_;                                                                                    \
    })

/* Points `pointer` at `count` zeroed elements, or returns TD_ENOMEM from the caller. */
#define TD_ALLOC(pointer, count)                                                                   \
    TD_REQUIRE(((pointer) = (__typeof__(pointer))td_calloc(count, sizeof *(pointer))), TD_ENOMEM,  \
               "out of memory")
#define TD_ALLOC_SECRET(pointer, count)                                                            \
    TD_REQUIRE(((pointer) = (__typeof__(pointer))td_secret_alloc(count, sizeof *(pointer))),       \
               TD_ENOMEM, "out of memory")

/* calloc that does not return NULL for a count of zero. */
static inline __attribute__((unused)) void *td_calloc(size_t count, size_t size) {
    return calloc(count ? count : 1, size);
}

/* Clean-ups for any pointer type: TD_AUTO(td_drop) char *text = NULL; */
static inline __attribute__((unused)) void td_drop(void *address) {
    free(*(void **)address);
}
void td_secret_drop(void *address);

/* Zeroed, aligned to 64 bytes, and wiped by td_secret_free, which accepts NULL. Blocks from
 * TD_OWN_PAGES_BYTES on have pages of their own, huge where the kernel grants that, and stay out of
 * core dumps. */
#define TD_OWN_PAGES_BYTES ((size_t)1 << 19)
void *td_secret_alloc(size_t count, size_t size);
void td_secret_free(void *block);

/* Zeroes memory in a way that the optimiser must keep. */
void td_wipe(void *bytes, size_t len_bytes);

/* Secret scratch memory that grows to the largest need and is then reused. */
typedef struct {
    uint8_t *bytes;
    size_t cap_bytes;
} td_scratch;

/* Growing discards the contents. */
TD_RESULT td_scratch_reserve(td_scratch *scratch, size_t len_bytes);
void td_scratch_clear(td_scratch *scratch);

#endif
