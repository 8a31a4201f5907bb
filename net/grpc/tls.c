#include "net/grpc/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "net/socket.h"
#include "net/tls/pem.h"

enum {
    RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH,
    RECORD_ROOM_BYTES = RECORD_BYTES + 256, /* with its header and tag, after a key update */
    WIRE_BYTES = 4 * RECORD_ROOM_BYTES,
};

static const unsigned char h2[] = {2, 'h', '2'};

/* ---- The context ---- */

static int note_refusal(int trusted, X509_STORE_CTX *store) {
    if (trusted)
        return 1;
    SSL *ssl = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
    td_grpc_tls *tls = SSL_get_app_data(ssl);
    char subject[128] = "";
    X509_NAME_oneline(X509_get_subject_name(X509_STORE_CTX_get0_cert(store)), subject,
                      sizeof subject);
    snprintf(tls->refusal, sizeof tls->refusal, "its certificate (%s) is not trusted: %s", subject,
             X509_verify_cert_error_string(X509_STORE_CTX_get_error(store)));
    return 0;
}

static int choose_h2(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_bytes,
                     const unsigned char *offered, unsigned offered_bytes, void *unused) {
    (void)ssl, (void)unused;
    for (size_t at = 0; at + sizeof h2 <= offered_bytes; at += 1u + offered[at]) {
        if (!memcmp(offered + at, h2, sizeof h2)) {
            *chosen = h2 + 1;
            *chosen_bytes = h2[0];
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static td_status trust(SSL_CTX *context, const char *ca) {
    if (!ca) {
        TD_REQUIRE(SSL_CTX_set_default_verify_paths(context), TD_EINVAL,
                   "cannot use the system's authorities: %s", td_openssl_reason());
        return TD_OK;
    }
    X509_STORE *store;
    TD_TRY(td_pem_authorities(ca, &store));
    SSL_CTX_set_cert_store(context, store);
    return TD_OK;
}

td_status td_grpc_tls_context(const td_grpc_tls_files *files, SSL_CTX **out) {
    TD_REQUIRE(!files->certificate == !files->key, TD_EINVAL,
               "TLS needs a certificate together with its key");
    TD_AUTO(td_grpc_tls_context_drop) SSL_CTX *context = SSL_CTX_new(TLS_method());
    TD_REQUIRE(context && SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) &&
                   SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20") &&
                   SSL_CTX_set_num_tickets(context, 0) &&
                   !SSL_CTX_set_alpn_protos(context, h2, sizeof h2),
               TD_EINTERNAL, "cannot set up TLS: %s", td_openssl_reason());
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_options(context,
                        SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_CLEANSE_PLAINTEXT);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_alpn_select_cb(context, choose_h2, NULL);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, note_refusal);
    if (files->certificate)
        TD_TRY(td_pem_use_identity(context, files->certificate, files->key));
    TD_TRY(trust(context, files->ca));
    *out = TD_TAKE(context);
    return TD_OK;
}

/* ---- A connection ---- */

static bool expect_name(SSL *ssl, const char *name) {
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name) ||
           (SSL_set1_host(ssl, name) && SSL_set_tlsext_host_name(ssl, name));
}

td_status td_grpc_tls_init(td_grpc_tls *tls, SSL_CTX *context, const char *server_name) {
    BIO *inner;
    *tls = (td_grpc_tls){.ssl = SSL_new(context)};
    TD_REQUIRE(tls->ssl && SSL_set_app_data(tls->ssl, tls) &&
                   BIO_new_bio_pair(&inner, WIRE_BYTES, &tls->wire, WIRE_BYTES),
               TD_ENOMEM, "cannot start TLS: %s", td_openssl_reason());
    SSL_set_bio(tls->ssl, inner, inner);
    if (!server_name) {
        SSL_set_accept_state(tls->ssl);
        return TD_OK;
    }
    TD_REQUIRE(expect_name(tls->ssl, server_name), TD_EINVAL, "\"%.64s\" is no server name",
               server_name);
    SSL_set_connect_state(tls->ssl);
    return td_grpc_tls_decrypt(tls, &(td_buffer){0}); /* writes the greeting */
}

void td_grpc_tls_clear(td_grpc_tls *tls) {
    SSL_free(tls->ssl);
    BIO_free(tls->wire);
    *tls = (td_grpc_tls){0};
}

/* OK if the call that gave `result` only lacks input. */
static td_status judge(const td_grpc_tls *tls, int result) {
    int kind = SSL_get_error(tls->ssl, result), cause = ERR_GET_REASON(ERR_peek_error());
    if (kind == SSL_ERROR_WANT_READ)
        return TD_OK;
    const char *reason = td_openssl_reason();
    TD_REQUIRE(kind != SSL_ERROR_ZERO_RETURN, TD_EUNAVAILABLE,
               "the connection was closed by the other side");
    TD_REQUIRE(!tls->refusal[0], TD_EPEER, "%s", tls->refusal);
    TD_REQUIRE(cause != SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE, TD_EPEER,
               "it presented no certificate");
    TD_REQUIRE(cause < SSL_AD_REASON_OFFSET, TD_EPEER, "it refused our TLS (%s)", reason);
    return td_fail(TD_EPEER, "TLS failed (%s); both sides must use it, or neither", reason);
}

td_status td_grpc_tls_fill(td_grpc_tls *tls, int fd) {
    char *room;
    int room_bytes = BIO_nwrite0(tls->wire, &room);
    TD_REQUIRE(room_bytes > 0, TD_EPEER, "TLS makes no progress");
    td_buffer view = {.bytes = (uint8_t *)room, .cap_bytes = (size_t)room_bytes};
    bool moved = false;
    TD_TRY(td_socket_receive(fd, &view, &moved));
    if (moved)
        BIO_nwrite(tls->wire, &room, (int)view.end);
    return TD_OK;
}

td_status td_grpc_tls_decrypt(td_grpc_tls *tls, td_buffer *plain) {
    ERR_clear_error();
    int result = SSL_is_init_finished(tls->ssl) ? 1 : SSL_do_handshake(tls->ssl);
    while (result > 0 && td_buffer_room(plain)) {
        result = SSL_read(tls->ssl, plain->bytes + plain->end, (int)td_buffer_room(plain));
        plain->end += result > 0 ? (size_t)result : 0;
    }
    return result > 0 ? TD_OK : judge(tls, result);
}

/* A record is written only when all of it fits, so OpenSSL never holds half of one. */
static td_status encrypt_some(td_grpc_tls *tls, td_buffer *plain) {
    ERR_clear_error();
    while (td_buffer_size(plain) && SSL_is_init_finished(tls->ssl) &&
           BIO_ctrl_get_write_guarantee(SSL_get_wbio(tls->ssl)) >= RECORD_ROOM_BYTES) {
        int count = (int)TD_MIN(td_buffer_size(plain), (size_t)RECORD_BYTES);
        int result = SSL_write(tls->ssl, plain->bytes + plain->begin, count);
        if (result <= 0)
            return judge(tls, result);
        td_buffer_consume(plain, (size_t)result);
    }
    return TD_OK;
}

td_status td_grpc_tls_send(td_grpc_tls *tls, int fd, td_buffer *plain, bool *moved) {
    for (;;) {
        if (plain)
            TD_TRY(encrypt_some(tls, plain));
        char *bytes;
        int count = BIO_nread0(tls->wire, &bytes);
        if (count <= 0)
            return TD_OK;
        td_buffer view = {(uint8_t *)bytes, 0, (size_t)count, (size_t)count};
        TD_TRY(td_socket_send(fd, &view, moved));
        int sent = count - (int)td_buffer_size(&view);
        if (sent)
            BIO_nread(tls->wire, &bytes, sent);
        if (sent < count)
            return TD_OK;
    }
}

bool td_grpc_tls_unsent(const td_grpc_tls *tls) {
    return BIO_ctrl_pending(tls->wire);
}

bool td_grpc_tls_still_trusted(const td_grpc_tls *tls, SSL_CTX *context) {
    X509 *presented = tls->ssl ? SSL_get0_peer_certificate(tls->ssl) : NULL;
    X509_STORE_CTX *store = X509_STORE_CTX_new();
    bool trusted = presented && store &&
                   X509_STORE_CTX_init(store, SSL_CTX_get_cert_store(context), presented,
                                       SSL_get_peer_cert_chain(tls->ssl)) &&
                   X509_verify_cert(store) > 0;
    X509_STORE_CTX_free(store);
    ERR_clear_error();
    return trusted;
}
