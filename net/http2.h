/* An nghttp2 session on a non-blocking socket: what the gRPC server and client share. Payload
 * never enters nghttp2's own buffers, and ours are wiped as they empty. */
#ifndef TD_NET_HTTP2_H
#define TD_NET_HTTP2_H

#include <nghttp2/nghttp2.h>

#include "net/socket.h"

/* nghttp2's callbacks get its address as their user data. */
typedef struct {
    int fd;
    bool server;
    nghttp2_session *session;
    td_buffer in, out;
} td_http2;

#define TD_HTTP2_HEADER_LIST_BYTES 8192

/* Takes the socket even if it fails, and queues our SETTINGS. `subscribe` sets the owner's
 * callbacks. Clear it in any case. */
TD_RESULT td_http2_init(td_http2 *http, int fd, bool server,
                        void (*subscribe)(nghttp2_session_callbacks *callbacks));
void td_http2_clear(td_http2 *http);

/* Reads once and runs the callbacks. */
TD_RESULT td_http2_receive(td_http2 *http);

/* Writes what flow control and the socket allow; `out` is empty unless the socket is full. */
TD_RESULT td_http2_flush(td_http2 *http);

/* The strings are copied when the header is submitted. */
nghttp2_nv td_http2_header(const char *name, const char *value);

/* Sends and consumes `body`, which outlives its stream. A client's stream ends with it; a server's
 * ends with the trailer "grpc-status: 0". */
nghttp2_data_provider td_http2_body(td_buffer *body);

#endif
