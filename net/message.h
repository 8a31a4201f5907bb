/* Protobuf messages from someone we do not trust. */
#ifndef TD_NET_MESSAGE_H
#define TD_NET_MESSAGE_H

#include <protobuf-c/protobuf-c.h>

#include "base/memory.h"

/* Two bytes on the wire can unpack to a hundred, so this allocates at most 10 times len_bytes plus
 * 16 MiB, and fails with TD_ELIMIT beyond that. Malformed bytes give TD_EPEER. */
TD_RESULT td_message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                            size_t len_bytes, ProtobufCMessage **message);

/* Wipes and frees what td_message_unpack made; accepts NULL. */
void td_message_free(void *message);

/* For a pointer to any message type: TD_AUTO(td_message_drop) Foo *foo = NULL; */
static inline __attribute__((unused)) void td_message_drop(void *address) {
    td_message_free(*(void **)address);
}

#endif
