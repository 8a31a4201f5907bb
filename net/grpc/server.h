/* gRPC on a libuv loop. Everything runs on the loop's thread, and callbacks come from the loop,
 * never from inside a function that answers. Message buffers are wiped after use. */
#ifndef TD_NET_GRPC_SERVER_H
#define TD_NET_GRPC_SERVER_H

#include <uv.h>

#include "net/grpc/tls.h"
#include "net/message.h"

typedef struct td_grpc_server td_grpc_server;

/* One request and its answer. A stream of requests makes a call of each, and their answers leave
 * in the same order. */
typedef struct td_grpc_call td_grpc_call;

typedef struct {
    const char *path; /* "/package.Service/Method" */
    const ProtobufCMessageDescriptor *request_type;
    /* A failure is sent as the call's status, with td_error_text(). To succeed, the handler has
     * called td_grpc_reply or td_grpc_defer. The request is valid until it returns. */
    td_status (*handle)(void *context, td_grpc_call *call, const ProtobufCMessage *request);
    bool many_requests;
} td_grpc_method;

/* Zero stands for the default in brackets. */
typedef struct {
    size_t message_bytes;     /* the largest request; all messages in transit get four times this */
    uint32_t connections;     /* [512] */
    uint32_t streams;         /* [1024] calls at once on a connection */
    double handshake_seconds; /* [10] for TLS and HTTP/2's greeting */
    double idle_seconds;      /* [300] with no message moving and no call being worked on */
} td_grpc_limits;

typedef struct {
    const char *address;           /* HOST:PORT, [IPV6]:PORT or unix:PATH */
    const td_grpc_method *methods; /* outlive the server */
    size_t method_count;
    void *context;
    td_grpc_limits limits;
    SSL_CTX *tls; /* NULL for cleartext, which only a local address may have */
} td_grpc_options;

TD_RESULT td_grpc_server_new(uv_loop_t *loop, const td_grpc_options *options,
                             td_grpc_server **server);

/* Replaces the TLS context. A connection whose caller would no longer be admitted finishes its
 * calls and ends. */
TD_RESULT td_grpc_server_set_tls(td_grpc_server *server, SSL_CTX *tls);

/* 0 for unix:. */
uint16_t td_grpc_server_port(const td_grpc_server *server);

#define TD_GRPC_STATUSES 17

typedef struct {
    uint64_t connections, held_bytes; /* now */
    uint64_t refused_connections;
    uint64_t streams[TD_GRPC_STATUSES]; /* those that have ended, by gRPC status */
} td_grpc_counts;

const td_grpc_counts *td_grpc_server_counts(const td_grpc_server *server);

/* Stops listening and says GOAWAY. Open calls go on; `drained` is called once, from the loop, when
 * their answers have left, unless the server is closed first. It may close the server. */
void td_grpc_server_drain(td_grpc_server *server, void (*drained)(void *context), void *context);

/* Cancels open calls, answers them UNAVAILABLE, says GOAWAY and closes. The loop must run on to
 * release the memory. Accepts NULL. Not for use inside a handler or a `cancelled` callback. */
void td_grpc_server_close(td_grpc_server *server);

/* Keeps the call open after its handler returns. If the caller resets it, disconnects or passes
 * its deadline before the answer, `cancelled` is called and the call is gone. */
void td_grpc_defer(td_grpc_call *call, void (*cancelled)(void *context), void *context);

/* Sends a message ahead of the answer, for a method that streams its responses. Sends nothing, and
 * returns false, while the one before has not left. */
bool td_grpc_send(td_grpc_call *call, const ProtobufCMessage *response);

/* Either answers the call, which is gone afterwards. td_grpc_fail sends td_error_text(), and the
 * stream takes no more requests. */
void td_grpc_reply(td_grpc_call *call, const ProtobufCMessage *response);
void td_grpc_fail(td_grpc_call *call, td_status status);

#endif
