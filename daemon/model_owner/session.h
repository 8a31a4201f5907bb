/* The model owner's end of a session, how it retires (retirement.c), how its budget is granted
 * (grants.c), and how it takes a decoder's runs (conversations.c). */
#ifndef TD_DAEMON_MODEL_OWNER_SESSION_H
#define TD_DAEMON_MODEL_OWNER_SESSION_H

#include "daemon/model_owner/admission.h"

typedef struct td_model_owner_session td_model_owner_session;

typedef struct {
    td_host *host;
    td_model_owner_session *first;
    uint64_t shares;       /* of the peers that have a session */
    uint64_t absent_share; /* the largest of the others' */
    double turn;           /* that of the last peer to be granted room */
    double last_moved;     /* in any session */
    bool starved;          /* a run waits for the budget, and not merely for its peer's share */
    td_log_limit endings;
} td_model_owner_sessions;

/* An Open that waits for its plan. */
typedef struct {
    uint64_t run;
    uint32_t model;
    td_served *served;
    td_plan_key key;
    uint8_t hash[sizeof((td_plan *)0)->hash];
    bool ahead;
} td_pending_open;

/* An Open of a block or a pass that waits for the runs which were released before it to end. */
typedef struct td_pending_guest td_pending_guest;

/* A model as one session offers it. */
typedef struct {
    td_loaded_model *loaded;
    bool withdrawn; /* the peer has been told to send no new jobs */
    double ends_at; /* 0 until a reload replaces or withdraws it */
    bool ended;     /* that time has passed */
} td_session_model;

struct td_model_owner_session {
    td_session base;
    td_model_owner_sessions *all;
    td_model_owner_session *next;
    td_session_model *offered; /* beside session.models */
    td_pending_open requests[2 * TD_SESSION_RUNS];
    size_t request_count;
    td_pending_guest *guests; /* oldest first */
    uint64_t last_run;
    td_admissions admissions;
    uint64_t share_bytes, job_bytes; /* as the peer was last told, */
    double share_sent;               /* and when */
    uint64_t owed_bytes;             /* that it was asked to evict */
    double last_uncontended;         /* when it last held no room that another wanted */
    double leave_by;                 /* 0 unless it is retiring */
};

/* Takes the link, unless it fails. */
TD_RESULT td_model_owner_session_begin(td_model_owner_sessions *all, td_peer *peer, td_link *link,
                                       const Tandem__Peer__Hello *hello);

td_model_owner_session **td_model_owner_sessions_link_to(td_model_owner_sessions *all,
                                                         const td_model_owner_session *session);

/* As td_pipeline_bytes. */
uint64_t td_model_owner_sessions_bytes(const td_model_owner_sessions *all);

/* Whether the peer may use a model of this name. */
bool td_peer_may_use(const td_peer *peer, const char *model);
bool td_session_needs_metering(const td_session *session);

/* ---- Retiring ---- */

/* Asks the peer to move to a new session. `urgent` gives it limits.drain_seconds for that. */
TD_RESULT td_retirement_begin(td_model_owner_session *session, const char *reason, bool urgent,
                              bool no_new_jobs);

/* Brings a session in line with a new snapshot. */
TD_RESULT td_retirement_review(td_model_owner_session *session, bool new_identity);

/* Ends the models and the session whose time is up. */
TD_RESULT td_retirement_tick(td_model_owner_session *session);

/* ---- Room ---- */

/* Takes the run, and answers for it now or when there is room. */
TD_RESULT td_grants_ask(td_model_owner_session *session, td_session_run *run);
/* For a run of the session that has room. */
TD_RESULT td_grants_give(td_model_owner_session *session, td_session_run *run);
TD_RESULT td_grants_refuse(td_model_owner_session *session, uint64_t run, const char *why);

/* Grants what there is now room for. */
void td_grants_grant(td_model_owner_sessions *all);

/* After a peer has come or gone, or the shares have changed. */
void td_grants_recount(td_model_owner_sessions *all);

/* Tells the peer its share, and fails if it sits on room that others wait for. */
TD_RESULT td_grants_tick(td_model_owner_session *session);

/* ---- Decoders ---- */

/* For an Open of the model's that is in order. It answers now or later. */
TD_RESULT td_conversations_open(td_model_owner_session *session, const Tandem__Peer__Open *open,
                                td_plan_key key);
TD_RESULT td_conversations_serve(td_model_owner_session *session);
TD_RESULT td_conversations_rest(td_model_owner_session *session, uint64_t run);
void td_conversations_clear(td_model_owner_session *session);

/* Fails unless the peer's plan is the same. */
TD_RESULT td_plan_check_hash(const td_served *served, const td_plan *plan, const uint8_t *hash);

#endif
