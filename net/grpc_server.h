/* Unary gRPC over cleartext HTTP/2 on a libuv loop. Everything runs on the loop's thread, and
 * callbacks come from the loop, never from inside td_grpc_reply or td_grpc_fail. Message buffers
 * are wiped after use. */
#ifndef TD_NET_GRPC_SERVER_H
#define TD_NET_GRPC_SERVER_H

#include <uv.h>

#include "net/message.h"

typedef struct td_grpc_server td_grpc_server;
typedef struct td_grpc_call td_grpc_call;

typedef struct {
    const char *path; /* "/package.Service/Method" */
    const ProtobufCMessageDescriptor *request_type;
    /* A failure is sent as the call's status, with td_error_text(). To succeed, the handler has
     * called td_grpc_reply or td_grpc_defer. The request is valid until it returns. */
    td_status (*handle)(void *context, td_grpc_call *call, const ProtobufCMessage *request);
} td_grpc_method;

typedef struct {
    const char *address;           /* HOST:PORT, [IPV6]:PORT or unix:PATH */
    const td_grpc_method *methods; /* outlive the server */
    size_t method_count;
    void *context;
    size_t message_bytes;   /* the largest request; all in transit get four times this */
    size_t max_connections; /* 0 means 512 */
} td_grpc_options;

TD_RESULT td_grpc_server_new(uv_loop_t *loop, const td_grpc_options *options,
                             td_grpc_server **server);

/* 0 for unix:. */
uint16_t td_grpc_server_port(const td_grpc_server *server);

/* Cancels open calls, answers them UNAVAILABLE, says GOAWAY and closes. The loop must run on to
 * release the memory. Accepts NULL. Not for use inside a handler or a `cancelled` callback. */
void td_grpc_server_close(td_grpc_server *server);

/* Keeps the call open after its handler returns. If the caller resets it, disconnects or passes
 * its deadline before the answer, `cancelled` is called and the call is gone. */
void td_grpc_defer(td_grpc_call *call, void (*cancelled)(void *context), void *context);

/* Either answers the call, which is gone afterwards. td_grpc_fail sends td_error_text(). */
void td_grpc_reply(td_grpc_call *call, const ProtobufCMessage *response);
void td_grpc_fail(td_grpc_call *call, td_status status);

#endif
