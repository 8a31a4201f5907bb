#include "net/tls/pem.h"

#include <openssl/err.h>
#include <stdbool.h>

#include "base/file.h"

enum { MAX_PEM_BYTES = 1 << 20 };

const char *td_openssl_reason(void) {
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return reason ? reason : "no reason given";
}

/* OpenSSL's default would prompt on the terminal. */
static int no_password(char *password, int cap_bytes, int writing, void *unused) {
    (void)password, (void)cap_bytes, (void)writing, (void)unused;
    return -1;
}

static void bio_drop(BIO **bio) {
    BIO_free(*bio);
}

static void key_drop(EVP_PKEY **key) {
    EVP_PKEY_free(*key);
}

static td_status open_pem(const char *path, uint8_t **pem, BIO **source) {
    size_t len_bytes;
    TD_TRY(td_file_read(path, MAX_PEM_BYTES, pem, &len_bytes));
    TD_REQUIRE((*source = BIO_new_mem_buf(*pem, (int)len_bytes)), TD_ENOMEM, "out of memory");
    return TD_OK;
}

void td_chain_free(td_chain *chain) {
    sk_X509_pop_free(chain, X509_free);
}

td_status td_pem_certificates(const char *path, td_chain **out) {
    TD_AUTO(td_secret_drop) uint8_t *pem = NULL;
    TD_AUTO(bio_drop) BIO *source = NULL;
    TD_TRY(open_pem(path, &pem, &source));
    TD_AUTO(td_chain_drop) td_chain *chain = sk_X509_new_null();
    TD_REQUIRE(chain, TD_ENOMEM, "out of memory");
    for (X509 *x509; (x509 = PEM_read_bio_X509(source, NULL, no_password, NULL));) {
        if (!sk_X509_push(chain, x509)) {
            X509_free(x509);
            return td_fail(TD_ENOMEM, "out of memory");
        }
    }
    TD_REQUIRE(sk_X509_num(chain) && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE,
               TD_EINVAL, "%s is not a PEM certificate (%s)", path, td_openssl_reason());
    ERR_clear_error();
    *out = TD_TAKE(chain);
    return TD_OK;
}

td_status td_pem_use_identity(SSL_CTX *context, const char *certificate, const char *key_path) {
    TD_AUTO(td_chain_drop) td_chain *chain = NULL;
    TD_TRY(td_pem_certificates(certificate, &chain));
    TD_AUTO(td_secret_drop) uint8_t *pem = NULL;
    TD_AUTO(bio_drop) BIO *source = NULL;
    TD_TRY(open_pem(key_path, &pem, &source));
    TD_AUTO(key_drop) EVP_PKEY *key = PEM_read_bio_PrivateKey(source, NULL, no_password, NULL);
    TD_REQUIRE(key, TD_EINVAL, "%s is not an unencrypted PEM private key (%s)", key_path,
               td_openssl_reason());
    X509 *own = sk_X509_value(chain, 0);
    TD_REQUIRE(X509_check_private_key(own, key), TD_EINVAL,
               "the key %s does not match the certificate %s (%s)", key_path, certificate,
               td_openssl_reason());
    bool usable = SSL_CTX_use_certificate(context, own) && SSL_CTX_use_PrivateKey(context, key);
    for (int i = 1; usable && i < sk_X509_num(chain); i++)
        usable = SSL_CTX_add1_chain_cert(context, sk_X509_value(chain, i));
    TD_REQUIRE(usable, TD_EINVAL, "cannot use the certificate %s: %s", certificate,
               td_openssl_reason());
    return TD_OK;
}

td_status td_pem_authorities(const char *path, X509_STORE **out) {
    TD_AUTO(td_chain_drop) td_chain *chain = NULL;
    TD_TRY(td_pem_certificates(path, &chain));
    X509_STORE *store = X509_STORE_new();
    bool made = store && X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    for (int i = 0; made && i < sk_X509_num(chain); i++)
        made = X509_STORE_add_cert(store, sk_X509_value(chain, i));
    if (!made) {
        X509_STORE_free(store);
        return td_fail(TD_EINVAL, "cannot use %s as an authority: %s", path, td_openssl_reason());
    }
    *out = store;
    return TD_OK;
}

td_status td_pem_check_dates(const X509 *x509, const char *name) {
    const ASN1_TIME *first = X509_get0_notBefore(x509), *last = X509_get0_notAfter(x509);
    bool expired = X509_cmp_current_time(last) <= 0;
    if (!expired && X509_cmp_current_time(first) < 0)
        return TD_OK;
    struct tm date = {0};
    char day[32];
    ASN1_TIME_to_tm(expired ? last : first, &date);
    strftime(day, sizeof day, "%Y-%m-%d %H:%M UTC", &date);
    return td_fail(TD_EINVAL, "the certificate %s %s %s; %s", name,
                   expired ? "expired on" : "is not valid until", day,
                   expired ? "its owner must get a new one, from its authority or `tandem keygen`"
                           : "check the clocks");
}

int64_t td_pem_expiry(const X509 *x509) {
    struct tm date = {0};
    return ASN1_TIME_to_tm(X509_get0_notAfter(x509), &date) ? timegm(&date) : 0;
}
