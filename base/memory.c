#include "base/memory.h"

#include <string.h>
#include <sys/mman.h>

#include "base/util.h"

enum { HEADER_BYTES = 64, HUGE_PAGE_BYTES = 1 << 21 };

typedef struct {
    void *base;
    size_t len_bytes, mapped_bytes; /* mapped_bytes is 0 for a block from the heap */
} header;

/* AddressSanitizer sees overruns in heap blocks only. */
#ifdef __SANITIZE_ADDRESS__
static const bool map_large_blocks = false;
#else
static const bool map_large_blocks = true;
#endif

static uint8_t *map_block(header *h) {
    size_t body_bytes = td_round_up(h->len_bytes, HUGE_PAGE_BYTES);
    h->mapped_bytes = body_bytes + HUGE_PAGE_BYTES;
    h->base =
        mmap(NULL, h->mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (h->base == MAP_FAILED)
        return NULL;
    uint8_t *block = (uint8_t *)h->base + HUGE_PAGE_BYTES - (uintptr_t)h->base % HUGE_PAGE_BYTES;
    madvise(block, body_bytes, MADV_HUGEPAGE);
    madvise(h->base, h->mapped_bytes, MADV_DONTDUMP);
    return block;
}

static uint8_t *heap_block(header *h) {
    if (posix_memalign(&h->base, HEADER_BYTES, HEADER_BYTES + h->len_bytes))
        return NULL;
    return memset((uint8_t *)h->base + HEADER_BYTES, 0, h->len_bytes);
}

void *td_secret_alloc(size_t count, size_t size) {
    header h = {0};
    if (__builtin_mul_overflow(count, size, &h.len_bytes) || h.len_bytes > SIZE_MAX / 2)
        return NULL;
    uint8_t *block =
        map_large_blocks && h.len_bytes >= TD_OWN_PAGES_BYTES ? map_block(&h) : heap_block(&h);
    if (block)
        memcpy(block - HEADER_BYTES, &h, sizeof h);
    return block;
}

void td_secret_free(void *block) {
    if (!block)
        return;
    header h;
    memcpy(&h, (uint8_t *)block - HEADER_BYTES, sizeof h);
    td_wipe(block, h.len_bytes);
    if (h.mapped_bytes)
        munmap(h.base, h.mapped_bytes);
    else
        free(h.base);
}

void td_secret_drop(void *address) {
    td_secret_free(*(void **)address);
}

/* explicit_bzero runs at the speed of memset; OPENSSL_cleanse stores eight bytes at a time, and a
 * job wipes hundreds of megabytes. */
void td_wipe(void *bytes, size_t len_bytes) {
    if (len_bytes)
        explicit_bzero(bytes, len_bytes);
}

td_status td_scratch_reserve(td_scratch *scratch, size_t len_bytes) {
    if (scratch->bytes && len_bytes <= scratch->cap_bytes)
        return TD_OK;
    td_scratch_clear(scratch);
    TD_ALLOC_SECRET(scratch->bytes, len_bytes);
    scratch->cap_bytes = len_bytes;
    return TD_OK;
}

void td_scratch_clear(td_scratch *scratch) {
    td_secret_free(scratch->bytes);
    *scratch = (td_scratch){0};
}
