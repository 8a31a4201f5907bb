#include "daemon/model_owner/model_owner.h"

#include <openssl/crypto.h>

#include "base/clock.h"
#include "net/message.h"

enum { HANDSHAKES = 256, NEWCOMERS_A_PEER = 1024 };

/* A connection that has not yet said whether it is a session or a lane. */
typedef struct td_newcomer {
    td_model_owner *owner;
    td_link *link;
    td_peer *peer;
    double opened;
    struct td_newcomer *next;
} newcomer;

/* ---- New connections ---- */

static td_status attach_lane(newcomer *n, const Tandem__Peer__Attach *attach) {
    td_model_owner_session *session = n->owner->sessions.first;
    while (session &&
           (session->base.peer != n->peer || attach->session.len != TD_SESSION_ID_BYTES ||
            CRYPTO_memcmp(attach->session.data, session->base.id, TD_SESSION_ID_BYTES)))
        session = session->next;
    TD_REQUIRE(
        session, TD_EPEER,
        "it belongs to no session here; a balancer must keep a session's connections together");
    td_connection *lane;
    TD_TRY(td_link_detach(TD_TAKE(n->link), &lane));
    td_session_end(&session->base,
                   td_pipeline_attach(session->base.pipeline, attach->lane, attach->lpn_set, lane));
    return TD_OK;
}

static td_status introduce(newcomer *n, const uint8_t *bytes, size_t len_bytes) {
    TD_AUTO(td_message_drop) td_control *message = NULL;
    TD_TRY(td_control_read(bytes, len_bytes, &message));
    if (message->body_case == TANDEM__PEER__CONTROL__BODY_ATTACH)
        return attach_lane(n, message->attach);
    TD_REQUIRE(message->body_case == TANDEM__PEER__CONTROL__BODY_HELLO, TD_EPEER,
               "its first message is out of turn");
    TD_TRY(td_model_owner_session_begin(&n->owner->sessions, n->peer, n->link, message->hello));
    n->link = NULL;
    return TD_OK;
}

static void forget(td_model_owner *owner, newcomer *n) {
    newcomer **link = &owner->newcomers;
    while (*link != n)
        link = &(*link)->next;
    *link = n->next;
    td_link_close(n->link);
    td_peer_release(n->peer);
    free(n);
}

static void on_first_frame(void *context, td_link *link, const uint8_t *bytes, size_t len_bytes) {
    (void)link;
    newcomer *n = context;
    if (introduce(n, bytes, len_bytes).code)
        td_log_limited(&n->owner->bad_openings, TD_LOG_WARNING, "peer %s: dropped a connection: %s",
                       n->peer->name, td_error_text());
    forget(n->owner, n);
}

static void on_newcomer_closed(void *context, td_link *link, const td_error *error) {
    (void)link;
    (void)error;
    newcomer *n = context;
    n->link = NULL;
    forget(n->owner, n);
}

static void on_opened(void *context, td_link *link, size_t peer_index, const char *address) {
    static const td_link_events events = {.frame = on_first_frame, .closed = on_newcomer_closed};
    td_model_owner *owner = context;
    td_host *host = owner->sessions.host;
    td_peer *peer = host->peers[peer_index];
    size_t waiting = 0;
    for (const newcomer *n = owner->newcomers; n; n = n->next)
        waiting += n->peer == peer;
    newcomer *n = waiting < TD_MIN(host->config->limits.connections, (uint32_t)NEWCOMERS_A_PEER)
                      ? calloc(1, sizeof *n)
                      : NULL;
    if (!n) {
        host->refusals[TD_REFUSED_CONNECTIONS]++;
        td_log_limited(&owner->bad_openings, TD_LOG_WARNING,
                       "peer %s at %s: %zu of its connections are silent (limits.connections)",
                       peer->name, address, waiting);
        td_link_close(link);
        return;
    }
    *n = (newcomer){owner, link, td_peer_hold(peer), td_clock_seconds(), owner->newcomers};
    owner->newcomers = n;
    td_link_set_owner(link, &events, n);
}

static void on_refused(void *context, const char *address, const td_error *error,
                       bool certificate) {
    td_model_owner *owner = context;
    owner->sessions.host->refusals[certificate ? TD_REFUSED_CERTIFICATE : TD_REFUSED_HANDSHAKE]++;
    td_log_limited(certificate ? &owner->bad_certificates : &owner->bad_handshakes, TD_LOG_WARNING,
                   "refused a connection from %s: %s", address, error->text);
}

/* ---- The role ---- */

td_status td_model_owner_listen(td_model_owner *owner) {
    static const td_link_events events = {.opened = on_opened};
    const td_host *host = owner->sessions.host;
    const td_config *config = host->config;
    td_listen_options options = {.address = config->listen,
                                 .tls = host->snapshot->tls,
                                 .handshake_seconds = config->limits.handshake_seconds,
                                 .max_handshakes =
                                     TD_MIN(config->limits.connections, (uint32_t)HANDSHAKES),
                                 .events = &events,
                                 .context = owner,
                                 .refused = on_refused};
    TD_TRY(td_listener_new(host->loop, &options, &owner->listener));
    td_log(TD_LOG_INFO, "offering %zu model%s to peers on port %u", config->model_count,
           config->model_count == 1 ? "" : "s", td_listener_port(owner->listener));
    return TD_OK;
}

void td_model_owner_tick(td_model_owner *owner) {
    td_host *host = owner->sessions.host;
    double oldest = td_clock_seconds() - host->config->limits.handshake_seconds;
    for (newcomer *n = owner->newcomers, *next; n; n = next) {
        next = n->next;
        if (n->opened >= oldest)
            continue;
        host->refusals[TD_REFUSED_HANDSHAKE]++;
        td_log_limited(&owner->bad_openings, TD_LOG_WARNING,
                       "peer %s: dropped a connection that said nothing (limits.handshake_seconds)",
                       n->peer->name);
        forget(owner, n);
    }
    td_grants_grant(&owner->sessions); /* a session that was holding up the others may have ended */
}

void td_model_owner_review(td_model_owner *owner, bool new_identity) {
    const td_tls *tls = owner->sessions.host->snapshot->tls;
    if (owner->listener)
        td_listener_set_tls(owner->listener, owner->sessions.host->snapshot->tls);
    for (newcomer *n = owner->newcomers, *next; n; n = next) {
        next = n->next;
        if (!n->peer->config || td_link_judge(n->link, tls, n->peer->index).code)
            forget(owner, n);
    }
    for (td_model_owner_session *session = owner->sessions.first, *next; session; session = next) {
        next = session->next;
        td_session_end(&session->base, td_retirement_review(session, new_identity));
    }
    td_grants_recount(&owner->sessions);
}

static void close_doors(td_model_owner *owner) {
    td_listener_close(TD_TAKE(owner->listener));
    while (owner->newcomers)
        forget(owner, owner->newcomers);
}

void td_model_owner_drain(td_model_owner *owner) {
    close_doors(owner);
    for (td_model_owner_session *session = owner->sessions.first, *next; session; session = next) {
        next = session->next;
        td_session_end(&session->base,
                       td_retirement_begin(session, "the model owner is stopping", true, true));
    }
}

void td_model_owner_stop(td_model_owner *owner, const char *failure) {
    close_doors(owner);
    while (owner->sessions.first)
        td_session_end(&owner->sessions.first->base,
                       td_fail(TD_ECANCELLED, "the model owner is stopping%s%s",
                               failure ? ", since " : "", failure ? failure : ""));
}

const td_session *td_model_owner_ready_session(const td_model_owner *owner, const td_peer *peer) {
    const td_session *newest = NULL;
    for (const td_model_owner_session *session = owner->sessions.first; session;
         session = session->next)
        if (session->base.peer == peer && session->base.ready &&
            (!newest || session->base.began > newest->began))
            newest = &session->base;
    return newest;
}
