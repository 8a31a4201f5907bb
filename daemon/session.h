/* What both ends of a session have: the control connection, the pipeline and the runs. Main thread
 * only. */
#ifndef TD_DAEMON_SESSION_H
#define TD_DAEMON_SESSION_H

#include "daemon/pipeline.h"
#include "net/link.h"
#include "proto/peer.pb-c.h"

#define TD_PROTOCOL_VERSION 2
#define TD_SESSION_ID_BYTES 16
#define TD_SESSION_RUNS 64 /* open at once */
#define TD_SESSION_MODELS 256

typedef Tandem__Peer__Control td_control;

/* A pointer to a control message with this body, good until the end of the block. */
#define TD_CONTROL(NAME, field, body)                                                              \
    (&(td_control){.base = PROTOBUF_C_MESSAGE_INIT(&tandem__peer__control__descriptor),            \
                   .body_case = TANDEM__PEER__CONTROL__BODY_##NAME,                                \
                   .field = (body)})

/* What all of a daemon's sessions share. */
typedef struct {
    uv_loop_t *loop;
    const td_config *config;
    td_tls *tls;
    td_devices devices;
    td_budget budgets[2]; /* by role */
} td_host;

typedef struct td_session td_session;

/* A failure that one of the first two returns ends the session. */
typedef struct {
    td_status (*message)(td_session *session, const td_control *message);
    td_status (*progress)(td_session *session); /* the lanes have news */
    void (*ended)(td_session *session, const td_error *why);
    void (*destroy)(td_session *session); /* later, when the lanes and runs are gone */
} td_session_role;

struct td_session {
    td_host *host;
    const td_session_role *role;
    const td_peer_config *peer;
    td_link *control;
    uint8_t id[TD_SESSION_ID_BYTES];
    uint32_t threads;
    td_served **models;
    size_t model_count;
    bool peer_uses_gpu;

    td_pipeline *pipeline;
    td_run *runs; /* oldest first */
    size_t run_count;
    bool ready, ended;

    double began, last_beat;
    uv_async_t wake;
    uv_timer_t heartbeat;
    uv_work_t joining;
    unsigned open_handles;
};

/* Takes over an opened link, unless it fails. */
TD_RESULT td_session_begin(td_session *session, td_host *host, const td_session_role *role,
                           const td_peer_config *peer, td_link *control);
/* Once `threads` and `models` are known. */
TD_RESULT td_session_start_pipeline(td_session *session, td_role role);

/* Tells the peer this thread's last error, calls `ended`, and winds down. Does nothing if `why` is
 * a success or the session has ended. */
void td_session_end(td_session *session, td_status why);

void td_session_add_run(td_session *session, td_run *run);
td_run *td_session_find_run(const td_session *session, uint64_t id);
/* For a run that is not, or no longer, in the pipeline. */
void td_session_free_run(td_session *session, td_run *run);

TD_RESULT td_control_send(td_link *link, const td_control *message);
/* Free the message with td_message_free. */
TD_RESULT td_control_read(const uint8_t *bytes, size_t len_bytes, td_control **message);

/* A peer's words, fit to repeat in a message: printable ASCII, and not too many. */
void td_peer_text(char out[512], const char *text);

#endif
