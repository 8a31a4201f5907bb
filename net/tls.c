#include "net/tls_session.h"

#include <openssl/err.h>
#include <stdatomic.h>
#include <string.h>

#include "base/file.h"

enum { MAX_PEM_BYTES = 1 << 20, MAX_TOKEN_BYTES = 255 };

typedef struct {
    X509 *x509;
    char *path;
} certificate_file;

struct td_tls {
    atomic_size_t references;
    SSL_CTX *context;
    certificate_file own, *pins;
    size_t pin_count;
};

static const char *openssl_reason(void) {
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return reason ? reason : "no reason given";
}

/* ---- Judging a certificate ---- */

/* Its name, and the start of the fingerprint that `openssl x509 -fingerprint -sha256` prints. */
static void describe(const X509 *x509, char *text, size_t cap_bytes) {
    char subject[128] = "";
    uint8_t hash[EVP_MAX_MD_SIZE] = {0};
    X509_NAME_oneline(X509_get_subject_name(x509), subject, sizeof subject);
    X509_digest(x509, EVP_sha256(), hash, NULL);
    snprintf(text, cap_bytes, "%s, SHA-256 %02X:%02X:%02X:%02X:%02X:%02X...", subject, hash[0],
             hash[1], hash[2], hash[3], hash[4], hash[5]);
}

/* Returns an X509_V_ code, and on failure writes the reason. */
static int judge_dates(const certificate_file *file, char *reason, size_t cap_bytes) {
    const ASN1_TIME *first = X509_get0_notBefore(file->x509);
    const ASN1_TIME *last = X509_get0_notAfter(file->x509);
    bool expired = X509_cmp_current_time(last) <= 0;
    if (!expired && X509_cmp_current_time(first) < 0)
        return X509_V_OK;
    struct tm date = {0};
    char day[32];
    ASN1_TIME_to_tm(expired ? last : first, &date);
    strftime(day, sizeof day, "%Y-%m-%d %H:%M UTC", &date);
    snprintf(reason, cap_bytes, "the certificate %s %s %s; %s", file->path,
             expired ? "expired on" : "is not valid until", day,
             expired ? "its owner must make a new one with `tandem keygen`" : "check the clocks");
    return expired ? X509_V_ERR_CERT_HAS_EXPIRED : X509_V_ERR_CERT_NOT_YET_VALID;
}

static int judge(td_tls_session *session, const X509 *presented) {
    const td_tls *tls = session->tls;
    for (size_t i = 0; i < tls->pin_count; i++) {
        if ((session->dialled && i != session->peer) || X509_cmp(presented, tls->pins[i].x509))
            continue;
        session->peer = i;
        return judge_dates(&tls->pins[i], session->refusal, sizeof session->refusal);
    }
    char seen[192];
    describe(presented, seen, sizeof seen);
    snprintf(session->refusal, sizeof session->refusal,
             "the peer presented an unknown certificate (%s), which is not %s", seen,
             session->dialled ? tls->pins[session->peer].path : "that of any configured peer");
    return X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT;
}

/* Replaces chain building. OpenSSL still checks the handshake's signature, and turns the code into
 * the alert that tells the other side why. */
static int verify(X509_STORE_CTX *store, void *unused) {
    (void)unused;
    SSL *ssl = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
    int verdict = judge(SSL_get_app_data(ssl), X509_STORE_CTX_get0_cert(store));
    X509_STORE_CTX_set_error(store, verdict);
    return verdict == X509_V_OK;
}

td_status td_tls_check_dates(const td_tls *tls) {
    char reason[TD_ERROR_BYTES / 2];
    TD_REQUIRE(!judge_dates(&tls->own, reason, sizeof reason), TD_EINVAL, "%s", reason);
    for (size_t i = 0; i < tls->pin_count; i++)
        TD_REQUIRE(!judge_dates(&tls->pins[i], reason, sizeof reason), TD_EINVAL, "%s", reason);
    return TD_OK;
}

/* ---- The context ---- */

/* OpenSSL's default would prompt on the terminal. */
static int no_password(char *password, int cap_bytes, int writing, void *unused) {
    (void)password, (void)cap_bytes, (void)writing, (void)unused;
    return -1;
}

static td_status load_certificate(const char *path, certificate_file *file) {
    TD_AUTO(td_secret_drop) uint8_t *pem = NULL;
    size_t len_bytes;
    TD_TRY(td_file_read(path, MAX_PEM_BYTES, &pem, &len_bytes));
    BIO *source = BIO_new_mem_buf(pem, (int)len_bytes);
    file->x509 = source ? PEM_read_bio_X509(source, NULL, no_password, NULL) : NULL;
    BIO_free(source);
    TD_REQUIRE(file->x509, TD_EINVAL, "%s is not a PEM certificate (%s)", path, openssl_reason());
    TD_REQUIRE((file->path = strdup(path)), TD_ENOMEM, "out of memory");
    return TD_OK;
}

static void key_drop(EVP_PKEY **key) {
    EVP_PKEY_free(*key);
}

static td_status load_identity(td_tls *tls, const char *certificate, const char *key_path) {
    TD_TRY(load_certificate(certificate, &tls->own));
    TD_AUTO(td_secret_drop) uint8_t *pem = NULL;
    size_t len_bytes;
    TD_TRY(td_file_read(key_path, MAX_PEM_BYTES, &pem, &len_bytes));
    BIO *source = BIO_new_mem_buf(pem, (int)len_bytes);
    TD_AUTO(key_drop)
    EVP_PKEY *key = source ? PEM_read_bio_PrivateKey(source, NULL, no_password, NULL) : NULL;
    BIO_free(source);
    TD_REQUIRE(key, TD_EINVAL, "%s is not an unencrypted PEM private key (%s)", key_path,
               openssl_reason());
    TD_REQUIRE(X509_check_private_key(tls->own.x509, key), TD_EINVAL,
               "the key %s does not match the certificate %s (%s)", key_path, certificate,
               openssl_reason());
    TD_REQUIRE(SSL_CTX_use_certificate(tls->context, tls->own.x509) &&
                   SSL_CTX_use_PrivateKey(tls->context, key),
               TD_EINVAL, "cannot use the certificate %s: %s", certificate, openssl_reason());
    return TD_OK;
}

static td_status load_pins(td_tls *tls, const char *const *paths, size_t count) {
    TD_ALLOC(tls->pins, count);
    tls->pin_count = count;
    for (size_t i = 0; i < count; i++) {
        TD_TRY(load_certificate(paths[i], &tls->pins[i]));
        for (size_t j = 0; j < i; j++)
            TD_REQUIRE(X509_cmp(tls->pins[i].x509, tls->pins[j].x509), TD_EINVAL,
                       "two peers have the same certificate (%s and %s); each needs its own",
                       paths[j], paths[i]);
    }
    return TD_OK;
}

static td_status make_context(td_tls *tls) {
    SSL_CTX *context = tls->context = SSL_CTX_new(TLS_method());
    TD_REQUIRE(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
                   SSL_CTX_set_num_tickets(context, 0) &&
                   SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:"
                                                     "TLS_AES_256_GCM_SHA384:"
                                                     "TLS_CHACHA20_POLY1305_SHA256"),
               TD_EINTERNAL, "cannot set up TLS 1.3: %s", openssl_reason());
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_cert_verify_callback(context, verify, NULL);
    return TD_OK;
}

td_status td_tls_new(const char *certificate, const char *key, const char *const *peer_certificates,
                     size_t peer_count, td_tls **out) {
    TD_AUTO(td_tls_drop) td_tls *tls = NULL;
    TD_ALLOC(tls, 1);
    tls->references = 1;
    TD_TRY(make_context(tls));
    TD_TRY(load_identity(tls, certificate, key));
    TD_TRY(load_pins(tls, peer_certificates, peer_count));
    *out = TD_TAKE(tls);
    return TD_OK;
}

td_tls *td_tls_hold(td_tls *tls) {
    tls->references++;
    return tls;
}

static void certificate_clear(certificate_file *file) {
    X509_free(file->x509);
    free(file->path);
}

void td_tls_free(td_tls *tls) {
    if (!tls || --tls->references)
        return;
    for (size_t i = 0; i < tls->pin_count; i++)
        certificate_clear(&tls->pins[i]);
    free(tls->pins);
    certificate_clear(&tls->own);
    SSL_CTX_free(tls->context);
    free(tls);
}

/* ---- Sessions ---- */

static td_status session_init(td_tls_session *session, td_tls *tls) {
    *session = (td_tls_session){.tls = td_tls_hold(tls), .ssl = SSL_new(tls->context)};
    TD_REQUIRE(session->ssl && SSL_set_app_data(session->ssl, session), TD_ENOMEM,
               "cannot start TLS: %s", openssl_reason());
    return TD_OK;
}

td_status td_tls_session_accept(td_tls_session *session, td_tls *tls) {
    TD_TRY(session_init(session, tls));
    SSL_set_accept_state(session->ssl);
    return TD_OK;
}

td_status td_tls_session_dial(td_tls_session *session, td_tls *tls, size_t peer,
                              const char *token) {
    TD_TRY(session_init(session, tls));
    TD_REQUIRE(peer < tls->pin_count, TD_EINVAL, "no certificate is pinned for peer %zu", peer);
    session->dialled = true;
    session->peer = peer;
    TD_REQUIRE(!token || SSL_set_tlsext_host_name(session->ssl, token), TD_EINVAL,
               "a routing token has 1 to %d bytes", MAX_TOKEN_BYTES);
    SSL_set_connect_state(session->ssl);
    return TD_OK;
}

void td_tls_session_clear(td_tls_session *session) {
    SSL_free(session->ssl);
    td_tls_free(session->tls);
    *session = (td_tls_session){0};
}

td_status td_tls_session_failure(td_tls_session *session) {
    unsigned long error = ERR_peek_last_error();
    const char *reason = openssl_reason(), *own = session->tls->own.path;
    TD_REQUIRE(!session->refusal[0], TD_EUNAVAILABLE, "%s", session->refusal);
    switch (ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0) {
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
        return td_fail(TD_EUNAVAILABLE,
                       "the peer refused our certificate as unknown; its configuration must name "
                       "a copy of %s",
                       own);
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        return td_fail(TD_EUNAVAILABLE,
                       "the peer refused our certificate %s as expired; make a new one with "
                       "`tandem keygen`",
                       own);
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
        return td_fail(TD_EUNAVAILABLE,
                       "the peer refused our certificate %s as bad or not valid yet; check the "
                       "clocks",
                       own);
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
        return td_fail(TD_EUNAVAILABLE, "the peer presented no certificate");
    default: break;
    }
    TD_REQUIRE(error || !SSL_get_shutdown(session->ssl), TD_EUNAVAILABLE,
               "the connection was closed by the other side");
    TD_REQUIRE(SSL_is_init_finished(session->ssl) || SSL_get0_peer_certificate(session->ssl),
               TD_EPEER, "the other side does not speak TLS 1.3 as Tandem does (%s)", reason);
    return td_fail(TD_EPEER, "TLS failed: %s", reason);
}
