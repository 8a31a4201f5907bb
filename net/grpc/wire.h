/* gRPC's conventions on top of HTTP/2: status codes, header values and message framing. */
#ifndef TD_NET_GRPC_WIRE_H
#define TD_NET_GRPC_WIRE_H

#include "net/buffer.h"
#include "net/message.h"

#define TD_GRPC_CONTENT_TYPE "application/grpc"
#define TD_GRPC_PREFIX_BYTES 5
/* Room for any error text, escaped. */
#define TD_GRPC_TEXT_BYTES (3 * TD_ERROR_BYTES)

/* The gRPC status for a code, and back. */
int td_grpc_status(enum td_code code);
enum td_code td_grpc_code(int status);

/* grpc-message. Escaping replaces bytes that are not UTF-8; unescaping keeps a bad escape as it
 * is. Both cut what does not fit. */
void td_grpc_escape(const char *text, char escaped[TD_GRPC_TEXT_BYTES]);
void td_grpc_unescape(const char *escaped, char text[TD_ERROR_BYTES]);

/* grpc-timeout. Parsing returns false for a malformed value. */
bool td_grpc_timeout_parse(const char *text, double *seconds);
void td_grpc_timeout_format(double seconds, char text[16]);

/* Appends the prefix and the packed message. */
TD_RESULT td_grpc_pack(const ProtobufCMessage *message, td_buffer *out);

/* Gathers a message from DATA frames, which may cut it anywhere. */
typedef struct {
    uint8_t prefix[TD_GRPC_PREFIX_BYTES];
    size_t prefix_bytes;
    td_buffer body;
} td_grpc_reader;

/* Judges a prefix before anything is allocated for its message. */
typedef td_status td_grpc_admit(void *context, bool compressed, size_t len_bytes);

/* Takes bytes up to the message's end, and moves *bytes past them. */
TD_RESULT td_grpc_reader_take(td_grpc_reader *reader, const uint8_t **bytes, size_t *len_bytes,
                              td_grpc_admit *admit, void *context);
bool td_grpc_reader_complete(const td_grpc_reader *reader);

/* Both fail with TD_EUNSUPPORTED unless there is exactly one message. */
TD_RESULT td_grpc_reader_feed(td_grpc_reader *reader, const uint8_t *bytes, size_t len_bytes,
                              td_grpc_admit *admit, void *context);
TD_RESULT td_grpc_reader_unpack(const td_grpc_reader *reader,
                                const ProtobufCMessageDescriptor *type, ProtobufCMessage **message);

/* Makes it ready for the next message. */
void td_grpc_reader_clear(td_grpc_reader *reader);

#endif
