/* The model owner's role: it listens, and turns connections into sessions and their lanes. */
#ifndef TD_DAEMON_MODEL_OWNER_MODEL_OWNER_H
#define TD_DAEMON_MODEL_OWNER_MODEL_OWNER_H

#include "daemon/model_owner/session.h"

typedef struct {
    td_model_owner_sessions sessions;
    td_listener *listener;
    struct td_newcomer *newcomers;
    /* Apart, so that a flood of one kind does not hide another. */
    td_log_limit bad_certificates, bad_handshakes, bad_openings;
} td_model_owner;

/* Set sessions.host first. Until it listens, the other functions do nothing. */
TD_RESULT td_model_owner_listen(td_model_owner *owner);

/* Frees the port, and asks every peer to finish its jobs and leave. */
void td_model_owner_drain(td_model_owner *owner);
void td_model_owner_stop(td_model_owner *owner, const char *failure);

/* After the host has a new snapshot. */
void td_model_owner_review(td_model_owner *owner, bool new_identity);

/* A few times a second. */
void td_model_owner_tick(td_model_owner *owner);

/* A session with this peer that is ready, or NULL. */
const td_session *td_model_owner_ready_session(const td_model_owner *owner, const td_peer *peer);

#endif
