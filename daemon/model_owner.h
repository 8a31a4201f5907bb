/* The model owner's role: it listens, offers each peer its models, and grants room for runs. */
#ifndef TD_DAEMON_MODEL_OWNER_H
#define TD_DAEMON_MODEL_OWNER_H

#include "daemon/session.h"

typedef struct td_model_owner td_model_owner;

/* Loads the models and listens. *owner is set even if this fails, and must be stopped and freed. */
TD_RESULT td_model_owner_new(td_host *host, td_model_owner **owner);
void td_model_owner_stop(td_model_owner *owner);
void td_model_owner_free(td_model_owner *owner);

/* Grants what the budget now has room for. */
void td_model_owner_grant(td_model_owner *owner);

/* A few times a second. */
void td_model_owner_tick(td_model_owner *owner);

/* A session with this peer that is ready, or NULL. */
const td_session *td_model_owner_session(const td_model_owner *owner, const td_peer_config *peer);

#endif
