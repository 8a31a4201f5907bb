/* Secret memory that is released all at once and has a budget, for reading untrusted bytes. */
#ifndef TD_MODELS_GRAPH_ARENA_H
#define TD_MODELS_GRAPH_ARENA_H

#include <protobuf-c/protobuf-c.h>

#include "base/status.h"
#include "base/util.h"

typedef struct {
    size_t left_bytes; /* the budget; the owner may raise it */
    struct td_arena_block *blocks;
    bool exhausted;
} td_arena;

/* Zeroed. Returns NULL once the budget or the memory is spent. */
void *td_arena_alloc(td_arena *arena, size_t count, size_t size);

#define TD_ARENA_ALLOC(arena, pointer, count)                                                      \
    TD_REQUIRE(((pointer) = td_arena_alloc(arena, count, sizeof *(pointer))), TD_ELIMIT,           \
               "it asks for far more memory than its size explains")

/* Unpacks a message into the arena, or returns NULL. Nothing is given back to the budget, so it
 * also bounds the time that protobuf-c spends merging repeated copies of a field. protobuf-c
 * recurses without a limit: no message of the schema may contain itself. */
void *td_arena_unpack(td_arena *arena, const ProtobufCMessageDescriptor *descriptor,
                      const uint8_t *bytes, size_t len_bytes);

/* Wipes and frees every block. */
void td_arena_clear(td_arena *arena);

#endif
