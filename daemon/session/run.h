/* A run as a session sees it: whose it is, and how far the parties have agreed on it. Main thread
 * only. */
#ifndef TD_DAEMON_SESSION_RUN_H
#define TD_DAEMON_SESSION_RUN_H

#include "daemon/accounts/writer.h"
#include "daemon/service.h"
#include "engine/generation/conversation.h"

/* At the data owner: some of a job's samples in a run. */
typedef struct {
    td_job *job; /* NULL once it has ended */
    uint32_t first_sample, samples;
    uint32_t row; /* of the first, in the run */
} td_seat;

typedef struct td_session_run {
    struct td_session_run *next;
    uint64_t id;
    td_served *served;
    const td_plan *plan;
    td_schedule schedule; /* with the engine's run, once it has its memory */
    uint32_t model;       /* its place among the session's */
    bool granted, ahead;
    bool passed; /* it took room ahead of a run that had waited long */

    /* At the model owner. */
    uint64_t released_after; /* tasks, once it is stopped */
    uint32_t paid;           /* samples, in a metered session; */
    td_waiter waiter;        /* and for its jobs' lines of the audit log */

    /* At the data owner. */
    td_seat *seats;
    uint32_t seat_count;
    struct td_chat *chat; /* of a conversation: one block of secret memory */
    double worth;         /* of one that is ahead: the least goes first */
} td_session_run;

/* Takes over the caller's hold on `plan`, even if it fails. */
TD_RESULT td_session_run_new(uint64_t id, td_served *served, const td_plan *plan,
                             td_session_run **run);
TD_RESULT td_session_run_reserve(td_session_run *run, td_budget *budget);
/* Whether blocks or passes work in its memory. They must be freed first. */
TD_SHARED bool td_session_run_has_guests(const td_session_run *run) {
    return run->schedule.run && run->schedule.run->guests;
}

/* No lane may be working on it. */
void td_session_run_free(td_session_run *run);
TD_DEFINE_DROP(td_session_run)

#endif
