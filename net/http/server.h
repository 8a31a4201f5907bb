/* HTTP/1.1 on a libuv loop. libhttp-parser reads the requests in place, so a body lies only in our
 * own buffers, which are wiped. Everything runs on the loop's thread, and callbacks come from the
 * loop, never from inside a function that answers. */
#ifndef TD_NET_HTTP_SERVER_H
#define TD_NET_HTTP_SERVER_H

#include <http_parser.h>
#include <uv.h>

#include "net/grpc/tls.h"

typedef struct td_http_server td_http_server;

/* One request and its answer. A connection has one at a time. */
typedef struct td_http_call td_http_call;

typedef struct {
    enum http_method method; /* the answer to HTTP_HEAD loses its body on the way */
    const char *path;        /* still escaped, and without the query; "" if it was not read */
    const uint8_t *body;     /* no longer compressed */
    size_t body_bytes;
} td_http_request;

typedef struct {
    size_t message_bytes; /* the largest body; all messages in transit get four times this */
    uint32_t connections;
    double handshake_seconds; /* for TLS and the first request's headers */
    double idle_seconds;      /* with no body moving and no call being worked on */
} td_http_limits;

typedef struct {
    const char *address; /* HOST:PORT, [IPV6]:PORT or unix:PATH */
    /* Both call td_http_reply, or `handle` td_http_defer. The request is valid until they return.
     * `refuse` words the answer to one that the server turns down, for td_error_text(). */
    void (*handle)(void *context, td_http_call *call, const td_http_request *request);
    void (*refuse)(void *context, td_http_call *call, const td_http_request *request,
                   enum http_status status, enum td_code code);
    void *context;
    td_http_limits limits;
    SSL_CTX *tls; /* as for td_http_server_set_tls */
    /* For pages that anyone may read, at any address. A connection then has one request, whose body
     * is ignored, and handshake_seconds in all; the oldest makes way for a new one. Otherwise web
     * pages are refused, and only a local address may do without TLS. */
    bool public_pages;
} td_http_options;

TD_RESULT td_http_server_new(uv_loop_t *loop, const td_http_options *options,
                             td_http_server **server);

/* Takes a context of td_grpc_tls_context that no gRPC server uses, or NULL. A connection whose
 * caller would no longer be admitted finishes its call and ends. */
TD_RESULT td_http_server_set_tls(td_http_server *server, SSL_CTX *tls);

/* 0 for unix:. */
uint16_t td_http_server_port(const td_http_server *server);

typedef struct {
    uint64_t connections, held_bytes; /* now */
    uint64_t refused_connections;
} td_http_counts;

const td_http_counts *td_http_server_counts(const td_http_server *server);

/* Stops listening and closes idle connections. Open calls go on; `drained` is called once, from the
 * loop, when their answers have left, unless the server is closed first. */
void td_http_server_drain(td_http_server *server, void (*drained)(void *context), void *context);

/* Cancels open calls and refuses them. The loop must run on to release the memory. Accepts NULL. */
void td_http_server_close(td_http_server *server);

/* The value of the request's first header of that name, or NULL. */
const char *td_http_header(const td_http_call *call, const char *name);

/* Keeps the call open after its handler returns. If the caller hangs up before the answer,
 * `cancelled` is called and the call is gone. */
void td_http_defer(td_http_call *call, void (*cancelled)(void *context), void *context);

typedef struct {
    enum http_status status;
    const char *content_type;
    const char *headers; /* further lines, each with its CRLF and no caller's text; or NULL */
    const void *body;
    size_t body_bytes;
} td_http_response;

/* Sends a part of the body ahead, of a deferred call. The first part brings the status and the
 * headers, and td_http_reply the last. Sends nothing, and returns false, while the one before has
 * not left or there is no room. */
bool td_http_send(td_http_call *call, const td_http_response *part);
bool td_http_has_sent(const td_http_call *call);

/* Copies the response. If there is no room for it, it has the call refused and returns false. The
 * call is gone afterwards. */
bool td_http_reply(td_http_call *call, const td_http_response *response);

#endif
