/* A blocking client for unary gRPC over cleartext HTTP/2. One thread at a time may use a client;
 * clients share nothing. It raises no SIGPIPE. */
#ifndef TD_NET_GRPC_CLIENT_H
#define TD_NET_GRPC_CLIENT_H

#include "net/message.h"

typedef struct td_grpc_client td_grpc_client;

/* Connects to HOST:PORT, [IPV6]:PORT or unix:PATH. Fails with TD_EINVAL for a malformed address
 * and with TD_EUNAVAILABLE when nothing answers there. */
TD_RESULT td_grpc_client_new(const char *address, double timeout_seconds, td_grpc_client **client);

void td_grpc_client_free(td_grpc_client *client);
TD_DEFINE_DROP(td_grpc_client)

/* Calls `path`, "/package.Service/Method", and waits at most timeout_seconds (0 is for ever).
 * Free *response with td_message_free.
 *
 * A failure carries the server's message, and its status as: INVALID_ARGUMENT TD_EINVAL, NOT_FOUND
 * TD_ENOTFOUND, UNIMPLEMENTED TD_EUNSUPPORTED, OUT_OF_RANGE TD_ERANGE, RESOURCE_EXHAUSTED
 * TD_ELIMIT, UNAVAILABLE or a lost connection TD_EUNAVAILABLE, DEADLINE_EXCEEDED TD_EDEADLINE,
 * CANCELLED TD_ECANCELLED, any other TD_EINTERNAL. The client stays usable: the next call
 * reconnects if it must. */
TD_RESULT td_grpc_client_call(td_grpc_client *client, const char *path,
                              const ProtobufCMessage *request,
                              const ProtobufCMessageDescriptor *response_type,
                              double timeout_seconds, ProtobufCMessage **response);

#endif
