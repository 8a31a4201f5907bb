/* A queue of bytes in secret memory. A zeroed one is empty. */
#ifndef TD_NET_BUFFER_H
#define TD_NET_BUFFER_H

#include "base/memory.h"
#include "base/util.h"

typedef struct {
    uint8_t *bytes;
    size_t begin, end, cap_bytes;
} td_buffer;

TD_SHARED size_t td_buffer_size(const td_buffer *buffer) {
    return buffer->end - buffer->begin;
}

/* Free bytes after `end`. */
TD_SHARED size_t td_buffer_room(const td_buffer *buffer) {
    return buffer->cap_bytes - buffer->end;
}

TD_SHARED void td_buffer_consume(td_buffer *buffer, size_t len_bytes) {
    buffer->begin += len_bytes;
    if (buffer->begin == buffer->end)
        buffer->begin = buffer->end = 0;
}

/* Makes room for len_bytes more. When it must grow, the contents get as much again to spare. */
TD_RESULT td_buffer_reserve(td_buffer *buffer, size_t len_bytes);

/* Each copies as much as there is, or as fits without growing, and returns how much that was. */
size_t td_buffer_put(td_buffer *buffer, const void *bytes, size_t len_bytes);
size_t td_buffer_take(td_buffer *buffer, void *bytes, size_t len_bytes);

void td_buffer_clear(td_buffer *buffer);

#endif
