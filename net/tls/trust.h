/* Which peer a certificate belongs to, for net/tls/tls.c. */
#ifndef TD_NET_TLS_TRUST_H
#define TD_NET_TLS_TRUST_H

#include "net/tls/pem.h"
#include "net/tls/tls.h"

typedef struct td_trust td_trust;

TD_RESULT td_trust_new(const td_tls_peer *peers, size_t count, td_trust **trust);
void td_trust_free(td_trust *trust);
size_t td_trust_count(const td_trust *trust);

/* As td_pem_check_dates, for the pinned certificates. */
TD_RESULT td_trust_check_dates(const td_trust *trust);

/* `others` may lead from `presented` to an authority, and may be NULL. If `dialled`, only *peer is
 * accepted; otherwise *peer is set. Returns an X509_V_ code, and on failure the reason is this
 * thread's last error. */
int td_trust_judge(const td_trust *trust, X509 *presented, td_chain *others, bool dialled,
                   size_t *peer);

#endif
