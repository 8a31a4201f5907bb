/* One connection's use of a td_tls, for the rest of net/. */
#ifndef TD_NET_TLS_SESSION_H
#define TD_NET_TLS_SESSION_H

#include <openssl/ssl.h>
#include <stdbool.h>

#include "net/tls/tls.h"

typedef struct {
    td_tls *tls;
    SSL *ssl;
    bool dialled;
    size_t peer;       /* the one expected if dialled; otherwise known after the handshake */
    char refusal[768]; /* set if either side refused the other's certificate */
} td_tls_session;

/* Another reference, to be released by td_tls_free. */
td_tls *td_tls_hold(td_tls *tls);

/* The session must not move afterwards. Clear it even if these fail. */
TD_RESULT td_tls_session_accept(td_tls_session *session, td_tls *tls);
TD_RESULT td_tls_session_dial(td_tls_session *session, td_tls *tls, size_t peer, const char *token);
void td_tls_session_clear(td_tls_session *session);

/* After the handshake: whether `tls` would now admit the other side as `peer`. */
TD_RESULT td_tls_session_judge(const td_tls_session *session, const td_tls *tls, size_t peer);

/* Says why an OpenSSL call on the session has just failed. */
TD_RESULT td_tls_session_failure(td_tls_session *session);

#endif
