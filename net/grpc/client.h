/* A blocking gRPC client. One thread at a time may use a client; clients share nothing. It raises
 * no SIGPIPE. */
#ifndef TD_NET_GRPC_CLIENT_H
#define TD_NET_GRPC_CLIENT_H

#include "net/message.h"

typedef struct td_grpc_client td_grpc_client;

/* Paths of PEM files, and the name on the server's certificate if that is not the address's host.
 * TLS is used if any is set; without `ca`, the system's authorities are trusted. */
typedef struct {
    const char *ca, *certificate, *key, *server_name;
} td_grpc_credentials;

/* Connects to HOST:PORT, [IPV6]:PORT or unix:PATH; `tls` may be NULL. Fails with TD_EINVAL for a
 * bad address or file, and with TD_EUNAVAILABLE when nothing answers there or TLS is refused. */
TD_RESULT td_grpc_client_new(const char *address, const td_grpc_credentials *tls,
                             double timeout_seconds, td_grpc_client **client);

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

/* May take the response, leaving NULL. A failure cancels the call, and is its result. */
typedef td_status td_grpc_receiver(void *context, ProtobufCMessage **response);

/* The same for a method that streams its responses. */
TD_RESULT td_grpc_client_stream(td_grpc_client *client, const char *path,
                                const ProtobufCMessage *request,
                                const ProtobufCMessageDescriptor *response_type,
                                double timeout_seconds, td_grpc_receiver *receive, void *context);

#endif
