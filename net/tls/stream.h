/* TLS over a non-blocking socket: what a link and a lane share.
 *
 * OpenSSL sees two buffers of ciphertext and never the socket. The owner moves those with
 * td_socket_send and td_socket_receive, many records to a system call. OpenSSL's own read-ahead
 * would not do: it moves the rest of its buffer to the front for every record. */
#ifndef TD_NET_TLS_STREAM_H
#define TD_NET_TLS_STREAM_H

#include "net/socket.h"
#include "net/tls/session.h"

typedef struct {
    int fd;
    td_tls_session session;
    td_buffer in, out;
    bool blocked;     /* OpenSSL found `in` empty or `out` full */
    uint32_t records; /* written so far */
} td_tls_stream;

/* Each makes a stream whose fd is -1 until the owner sets it. The stream closes it. */
TD_RESULT td_tls_stream_new_accepted(td_tls *tls, td_tls_stream **stream);
TD_RESULT td_tls_stream_new_dialled(td_tls *tls, size_t peer, const char *token,
                                    td_tls_stream **stream);

void td_tls_stream_free(td_tls_stream *stream);
TD_DEFINE_DROP(td_tls_stream)

/* Gives both buffers room for this many full records. */
TD_RESULT td_tls_stream_widen(td_tls_stream *stream, size_t records);

/* Takes the handshake as far as `in` allows. After a failure `out` may hold an alert. */
TD_RESULT td_tls_stream_handshake(td_tls_stream *stream, bool *done);

/* Encrypts into `out` from bytes[*done] on, until that is full, and advances *done. */
TD_RESULT td_tls_stream_encrypt(td_tls_stream *stream, const uint8_t *bytes, size_t len_bytes,
                                size_t *done);

/* Decrypts from `in` to bytes[*done] on, and advances *done. If it stops short, `in` is empty. */
TD_RESULT td_tls_stream_decrypt(td_tls_stream *stream, uint8_t *bytes, size_t len_bytes,
                                size_t *done);

#endif
