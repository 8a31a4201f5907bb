/* The data owner's connection to one model owner: it dials, sets a session up, and dials again when
 * that ends. Main thread only. */
#ifndef TD_DAEMON_DIALLER_H
#define TD_DAEMON_DIALLER_H

#include "daemon/session.h"

typedef struct td_dialler td_dialler;

/* What the data owner knows of an offered model beyond the offer. */
typedef struct {
    uint32_t peer_layers[TD_PLACES];
    uint32_t ahead_batch; /* the size to prepare for; 0 if even one sample does not fit */
} td_remote_model;

/* The data owner's end of a session. */
typedef struct {
    td_session session;
    td_dialler *dialler;
    td_remote_model *remote; /* beside session.models */
    uint32_t offered, max_batch;
    uint64_t peer_budget_bytes, offer_bytes, last_run;
    td_shape shape;
    double ahead_after; /* no preparing ahead until then */

    unsigned echoes;
    double echo_sent;
    struct td_dialling *lanes;
    uint32_t lane_count;
} td_partner;

/* Messages about runs, news from the lanes, and the end of the session. */
typedef struct {
    td_status (*message)(void *context, td_partner *partner, const td_control *message);
    td_status (*progress)(void *context, td_partner *partner);
    void (*ended)(void *context, td_partner *partner, const td_error *why);
} td_dialler_events;

struct td_dialler {
    td_host *host;
    size_t peer;
    const td_dialler_events *events;
    void *context;
    td_partner *current; /* may not be ready yet */
    td_error problem;    /* why there is no session that is */

    td_link *dialling;
    char token[2 * TD_SESSION_ID_BYTES + 1];
    uv_timer_t retry;
    unsigned failures;
    bool stopped;
};

/* Set the first four fields first. */
void td_dialler_start(td_dialler *dialler);
void td_dialler_stop(td_dialler *dialler);

static inline __attribute__((unused)) td_partner *td_dialler_ready(const td_dialler *dialler) {
    return dialler->current && dialler->current->session.ready ? dialler->current : NULL;
}

#endif
