/* TLS for gRPC, as stock clients speak it: version 1.2 or 1.3, ALPN h2, and certificates that
 * chain to a file of trusted ones. A server admits no client without a certificate. */
#ifndef TD_NET_GRPC_TLS_H
#define TD_NET_GRPC_TLS_H

#include <openssl/ssl.h>

#include "net/buffer.h"

/* Paths of PEM files. A server has all three. A client may leave out its identity, and `ca` for the
 * system's. */
typedef struct {
    const char *certificate, *key, *ca;
} td_grpc_tls_files;

/* Errors name the file. */
TD_RESULT td_grpc_tls_context(const td_grpc_tls_files *files, SSL_CTX **context);

static inline __attribute__((unused)) void td_grpc_tls_context_drop(SSL_CTX **context) {
    SSL_CTX_free(*context);
}

/* One connection. It must not move, and `ssl` is NULL in a zeroed one. */
typedef struct {
    SSL *ssl;
    BIO *wire; /* ciphertext to and from the socket */
    char refusal[320];
} td_grpc_tls;

/* A client gives the name or IP address that the server's certificate must bear; a server gives
 * NULL. Clear it even if this fails. */
TD_RESULT td_grpc_tls_init(td_grpc_tls *tls, SSL_CTX *context, const char *server_name);
void td_grpc_tls_clear(td_grpc_tls *tls);

/* Reads the socket once. */
TD_RESULT td_grpc_tls_fill(td_grpc_tls *tls, int fd);

/* Advances the handshake, then decrypts what has arrived until `plain` is full. */
TD_RESULT td_grpc_tls_decrypt(td_grpc_tls *tls, td_buffer *plain);

/* Encrypts and sends what the handshake and the socket allow; `plain` may be NULL. */
TD_RESULT td_grpc_tls_send(td_grpc_tls *tls, int fd, td_buffer *plain, bool *moved);
bool td_grpc_tls_unsent(const td_grpc_tls *tls);

/* Whether `context` would admit this connection's client now. */
bool td_grpc_tls_still_trusted(const td_grpc_tls *tls, SSL_CTX *context);

#endif
