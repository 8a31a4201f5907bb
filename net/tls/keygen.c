#include "net/tls/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum { MAX_NAME_BYTES = 64, SERIAL_BITS = 127, TEN_YEARS_DAYS = 3653 };

typedef struct {
    EVP_PKEY *key;
    X509 *x509;
} identity;

static void identity_clear(identity *made) {
    X509_free(made->x509);
    EVP_PKEY_free(made->key);
    ERR_clear_error();
}

static bool set_serial(X509 *x509) {
    BIGNUM *serial = BN_new();
    bool ok = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(x509));
    BN_free(serial);
    return ok;
}

static bool add_extension(X509 *x509, int nid, const char *value) {
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, nid, value);
    bool ok = extension && X509_add_ext(x509, extension, -1);
    X509_EXTENSION_free(extension);
    return ok;
}

static td_status make_identity(identity *made, const char *name, int first_day, int last_day) {
    made->key = EVP_EC_gen("P-256");
    X509 *x509 = made->x509 = X509_new();
    TD_REQUIRE(made->key && x509, TD_EINTERNAL, "OpenSSL cannot make a P-256 key");
    X509_NAME *subject = X509_get_subject_name(x509);
    TD_REQUIRE(
        X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_UTF8, (const uint8_t *)name, -1, -1, 0),
        TD_EINVAL, "a certificate's name is 1 to %d characters of UTF-8", MAX_NAME_BYTES);
    TD_REQUIRE(X509_set_version(x509, X509_VERSION_3) && set_serial(x509) &&
                   X509_set_issuer_name(x509, subject) && X509_set_pubkey(x509, made->key) &&
                   X509_time_adj_ex(X509_getm_notBefore(x509), first_day, 0, NULL) &&
                   X509_time_adj_ex(X509_getm_notAfter(x509), last_day, 0, NULL) &&
                   add_extension(x509, NID_basic_constraints, "critical,CA:FALSE") &&
                   add_extension(x509, NID_key_usage, "critical,digitalSignature") &&
                   add_extension(x509, NID_ext_key_usage, "serverAuth,clientAuth") &&
                   X509_sign(x509, made->key, EVP_sha256()),
               TD_EINTERNAL, "OpenSSL cannot make the certificate");
    return TD_OK;
}

/* Leaves no file behind when it fails. */
static td_status write_new(const char *path, const identity *made, bool secret) {
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, secret ? 0600 : 0644);
    TD_REQUIRE(fd >= 0 || errno != EEXIST, TD_EIO,
               "%s already exists; remove it first or choose another name", path);
    TD_REQUIRE(fd >= 0, TD_EIO, "cannot write %s: %s", path, strerror(errno));
    BIO *sink = BIO_new_fd(fd, BIO_NOCLOSE);
    bool ok = sink && (secret ? PEM_write_bio_PrivateKey(sink, made->key, NULL, NULL, 0, NULL, NULL)
                              : PEM_write_bio_X509(sink, made->x509));
    BIO_free(sink);
    if (!close(fd) && ok)
        return TD_OK;
    td_status failure = td_fail(TD_EIO, "cannot write %s: %s", path, strerror(errno));
    unlink(path);
    return failure;
}

td_status td_tls_keygen_dated(const char *name, const char *certificate, const char *key,
                              int first_day, int last_day) {
    TD_AUTO(identity_clear) identity made = {0};
    TD_TRY(make_identity(&made, name, first_day, last_day));
    TD_TRY(write_new(key, &made, true));
    td_status status = write_new(certificate, &made, false);
    if (status.code)
        unlink(key);
    return status;
}

/* Valid since yesterday, for a peer whose clock is behind. */
td_status td_tls_keygen(const char *name, const char *certificate, const char *key) {
    return td_tls_keygen_dated(name, certificate, key, -1, TEN_YEARS_DAYS);
}
