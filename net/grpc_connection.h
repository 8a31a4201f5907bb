/* Inside the gRPC server: grpc_server.c keeps the connections, grpc_call.c the calls on them. */
#ifndef TD_NET_GRPC_CONNECTION_H
#define TD_NET_GRPC_CONNECTION_H

#include <sys/queue.h>

#include "net/acceptor.h"
#include "net/grpc_server.h"
#include "net/http2.h"
#include "net/watch.h"

typedef struct td_grpc_connection {
    TAILQ_ENTRY(td_grpc_connection) entry;
    td_grpc_server *server;
    td_watch watch;
    td_http2 http;
    LIST_HEAD(, td_grpc_call) calls;
} td_grpc_connection;

struct td_grpc_server {
    uv_loop_t *loop;
    td_grpc_options options;
    td_acceptor *acceptor;
    TAILQ_HEAD(, td_grpc_connection) connections; /* the longest unused first */
    size_t connection_count;
    size_t buffered_bytes; /* of requests being read and replies being written */
};

/* Sets the callbacks that turn a connection's streams into calls. */
void td_grpc_calls_subscribe(nghttp2_session_callbacks *callbacks);

/* Cancels the connection's unanswered calls and answers them UNAVAILABLE. */
void td_grpc_calls_refuse(td_grpc_connection *connection);

/* Cancels and frees all its calls. The session must not run afterwards. */
void td_grpc_calls_end(td_grpc_connection *connection);

#endif
