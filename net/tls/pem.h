/* Keys and certificates from PEM files. Errors name the file. */
#ifndef TD_NET_TLS_PEM_H
#define TD_NET_TLS_PEM_H

#include <openssl/ssl.h>
#include <stdint.h>

#include "base/memory.h"

/* One certificate or more, in the file's order. */
typedef STACK_OF(X509) td_chain;

TD_RESULT td_pem_certificates(const char *path, td_chain **chain);
void td_chain_free(td_chain *chain);
TD_DEFINE_DROP(td_chain)

/* Gives the context its key and certificate, which may be followed by intermediate ones. */
TD_RESULT td_pem_use_identity(SSL_CTX *context, const char *certificate, const char *key);

/* Trusts each certificate in the file, be it a root or not. */
TD_RESULT td_pem_authorities(const char *path, X509_STORE **store);

/* Fails with TD_EINVAL outside the validity dates. `name` stands for the certificate. */
TD_RESULT td_pem_check_dates(const X509 *x509, const char *name);

/* In seconds since 1970. */
int64_t td_pem_expiry(const X509 *x509);

/* Empties this thread's queue of OpenSSL errors, and describes the last. */
const char *td_openssl_reason(void);

#endif
