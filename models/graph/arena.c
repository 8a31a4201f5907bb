#include "models/graph/arena.h"

#include "base/memory.h"

/* What a block costs beyond its size, in headers and alignment. */
enum { OVERHEAD_BYTES = 192 };

struct td_arena_block {
    struct td_arena_block *next;
    max_align_t bytes[];
};

void *td_arena_alloc(td_arena *arena, size_t count, size_t size) {
    size_t len_bytes;
    struct td_arena_block *block = NULL;
    if (!__builtin_mul_overflow(count, size, &len_bytes) && arena->left_bytes >= OVERHEAD_BYTES &&
        len_bytes <= arena->left_bytes - OVERHEAD_BYTES)
        block = td_secret_alloc(sizeof *block + len_bytes, 1);
    if (!block) {
        arena->exhausted = true;
        return NULL;
    }
    arena->left_bytes -= len_bytes + OVERHEAD_BYTES;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

static void *allocate(void *arena, size_t len_bytes) {
    return td_arena_alloc(arena, len_bytes, 1);
}

static void keep(__attribute__((unused)) void *arena, __attribute__((unused)) void *block) {}

void *td_arena_unpack(td_arena *arena, const ProtobufCMessageDescriptor *descriptor,
                      const uint8_t *bytes, size_t len_bytes) {
    ProtobufCAllocator allocator = {.alloc = allocate, .free = keep, .allocator_data = arena};
    return protobuf_c_message_unpack(descriptor, &allocator, len_bytes, bytes);
}

void td_arena_clear(td_arena *arena) {
    while (arena->blocks) {
        struct td_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        td_secret_free(block);
    }
}
