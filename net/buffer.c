#include "net/buffer.h"

#include <string.h>

td_status td_buffer_reserve(td_buffer *buffer, size_t len_bytes) {
    if (td_buffer_room(buffer) >= len_bytes)
        return TD_OK;
    size_t size = td_buffer_size(buffer);
    td_buffer larger = {.cap_bytes = 2 * size + len_bytes};
    TD_ALLOC_SECRET(larger.bytes, larger.cap_bytes);
    larger.end = td_buffer_take(buffer, larger.bytes, size);
    td_buffer_clear(buffer);
    *buffer = larger;
    return TD_OK;
}

size_t td_buffer_put(td_buffer *buffer, const void *bytes, size_t len_bytes) {
    size_t count = TD_MIN(len_bytes, td_buffer_room(buffer));
    if (count)
        memcpy(buffer->bytes + buffer->end, bytes, count);
    buffer->end += count;
    return count;
}

size_t td_buffer_take(td_buffer *buffer, void *bytes, size_t len_bytes) {
    size_t count = TD_MIN(len_bytes, td_buffer_size(buffer));
    if (count)
        memcpy(bytes, buffer->bytes + buffer->begin, count);
    td_buffer_consume(buffer, count);
    return count;
}

void td_buffer_clear(td_buffer *buffer) {
    td_secret_free(buffer->bytes);
    *buffer = (td_buffer){0};
}
