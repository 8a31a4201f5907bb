/* Inside the HTTP server. server.c admits connections and shares memory among them, connection.c
 * moves one's bytes, request.c reads its requests, and browsers.c keeps web pages out. */
#ifndef TD_NET_HTTP_CONNECTION_H
#define TD_NET_HTTP_CONNECTION_H

#include <sys/queue.h>

#include "base/log.h"
#include "net/acceptor.h"
#include "net/http/server.h"
#include "net/inflate.h"
#include "net/watch.h"

#define TD_HTTP_HEAD_BYTES 8192

typedef struct td_http_connection td_http_connection;

struct td_http_server {
    td_watch drain; /* only its timer */
    td_http_options options;
    td_address address;
    td_acceptor *acceptor;                        /* NULL once it drains */
    TAILQ_HEAD(, td_http_connection) connections; /* oldest first */
    td_http_counts counts;
    td_inflater inflater;
    td_log_limit refusals;
    void (*drained)(void *context);
    void *drained_context;
};

typedef enum {
    TD_HTTP_WAITING, /* for a request's headers */
    TD_HTTP_RECEIVING,
    TD_HTTP_WORKING,
    TD_HTTP_SENDING,
    TD_HTTP_LINGERING, /* all is said, and what the caller still sends is dropped */
} td_http_phase;

struct td_http_call {
    td_http_request request;
    /* The target, and then each header's name and value. A zero byte follows each. */
    char head[TD_HTTP_HEAD_BYTES];
    size_t head_bytes, head_parts;
    char path[TD_HTTP_HEAD_BYTES];
    td_buffer body;
    size_t announced_bytes; /* 0 if it comes in chunks */
    bool whole;
    bool has_sent, in_chunks; /* a part of its answer; HTTP/1.0 has no chunks */
    enum http_status refusal; /* for a failure whose code does not say enough */
    void (*cancelled)(void *context);
    void *context;
};

struct td_http_connection {
    TAILQ_ENTRY(td_http_connection) entry;
    td_http_server *server;
    td_watch watch;
    int fd;
    td_grpc_tls tls; /* unused in cleartext */
    td_buffer in, out;
    char address[64];
    http_parser parser;
    td_status parsed; /* by the parser's last callback */
    td_http_call call;
    td_http_phase phase;
    bool greeted; /* a request's headers have arrived */
    bool last;    /* it ends after this call */
    size_t held_bytes;
    double active_at; /* when a call last began, ended or moved a byte */
    double slow_at;   /* from when its message counts as moving too slowly */
};

/* ---- The server ---- */

/* Account for a connection's message. To make room, connections that are slow with theirs go. */
TD_RESULT td_http_hold(td_http_connection *connection, size_t len_bytes);
void td_http_release(td_http_connection *connection);

/* Notes activity, in which this many bytes of a message moved. */
void td_http_moved(td_http_connection *connection, size_t len_bytes);

/* Counts a connection that is turned away, and logs td_error_text(). */
void td_http_refused(td_http_server *server, const char *address);
void td_http_forget(td_http_connection *connection);

/* ---- A connection ---- */

/* Takes the socket even if it fails. */
TD_RESULT td_http_connection_start(td_http_server *server, int fd, const char *address);

/* Queues bytes to be sent. */
TD_RESULT td_http_connection_say(td_http_connection *connection, const void *bytes,
                                 size_t len_bytes);

/* Refuses its call, if any, with td_error_text(), says what the socket takes at once, and frees it.
 */
void td_http_connection_end(td_http_connection *connection, td_status why);

/* ---- Its requests ---- */

/* Reads from `in` up to the end of a request, which it then has answered or refused. */
void td_http_request_read(td_http_connection *connection);

/* Answers with td_error_text(). */
void td_http_request_refuse(td_http_connection *connection, td_status why);

/* Wipes the last request, and makes ready for the next. */
void td_http_request_reset(td_http_connection *connection);

/* Fails if a web page may have sent the request. */
TD_RESULT td_http_check_caller(const td_http_connection *connection);

#endif
