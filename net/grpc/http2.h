/* An nghttp2 session on a non-blocking socket: what the gRPC server and client share. Payload
 * never enters nghttp2's own buffers, and ours are wiped as they empty. */
#ifndef TD_NET_GRPC_HTTP2_H
#define TD_NET_GRPC_HTTP2_H

#include <nghttp2/nghttp2.h>

#include "net/grpc/tls.h"
#include "net/socket.h"

/* nghttp2's callbacks get its address as their user data. */
typedef struct {
    int fd;
    td_grpc_tls tls; /* unused in cleartext */
    nghttp2_session *session;
    td_buffer in, out;
} td_http2;

#define TD_HTTP2_HEADER_LIST_BYTES 8192

typedef struct {
    void (*subscribe)(nghttp2_session_callbacks *callbacks); /* sets the owner's callbacks */
    uint32_t max_streams;    /* that the other side may open; a client has 0 */
    SSL_CTX *tls;            /* NULL for cleartext */
    const char *server_name; /* for a client with TLS */
} td_http2_options;

/* Takes the socket even if it fails, and queues our SETTINGS. Clear it in any case. */
TD_RESULT td_http2_init(td_http2 *http, int fd, const td_http2_options *options);
void td_http2_clear(td_http2 *http);

/* Reads once and runs the callbacks. */
TD_RESULT td_http2_receive(td_http2 *http);

/* Writes what flow control and the socket allow. */
TD_RESULT td_http2_flush(td_http2 *http);

/* After a flush: whether bytes wait for room in the socket. */
bool td_http2_unsent(const td_http2 *http);

/* The strings are copied when the header is submitted. */
nghttp2_nv td_http2_header(const char *name, const char *value);

/* For a data callback: has the next frame taken from `body`, which stays until it has been consumed
 * or its stream has closed. Returns the frame's length. */
size_t td_http2_offer(td_buffer *body, size_t cap_bytes, uint32_t *flags,
                      nghttp2_data_source *source);

/* Sends and consumes `body`, and ends the stream. */
nghttp2_data_provider td_http2_body(td_buffer *body);

#endif
