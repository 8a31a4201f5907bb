/* Who we are and whom we talk to: TLS 1.3 only, both sides authenticated, no resumption.
 *
 * There is no certificate authority. A peer must present exactly one of the pinned certificates,
 * within its validity dates, and prove that it holds the key. */
#ifndef TD_NET_TLS_H
#define TD_NET_TLS_H

#include "base/memory.h"

typedef struct td_tls td_tls;

/* All arguments are paths of PEM files; a peer is known from here on by its index in
 * peer_certificates. Refuses a key that does not match the certificate, and a certificate that is
 * pinned twice. Errors name the file. */
TD_RESULT td_tls_new(const char *certificate, const char *key, const char *const *peer_certificates,
                     size_t peer_count, td_tls **tls);

/* Listeners, links and lanes made from it keep what they need, and may outlive it. */
void td_tls_free(td_tls *tls);
TD_DEFINE_DROP(td_tls)

/* Fails, naming the file, if our certificate or a pinned one is outside its validity dates. */
TD_RESULT td_tls_check_dates(const td_tls *tls);

/* Writes a new P-256 key (mode 0600) and a self-signed certificate for `name`, valid for ten
 * years. If either file exists it fails and leaves both as they were. */
TD_RESULT td_tls_keygen(const char *name, const char *certificate, const char *key);

/* The same, valid between these days, counted from now; either may be negative. */
TD_RESULT td_tls_keygen_dated(const char *name, const char *certificate, const char *key,
                              int first_day, int last_day);

#endif
