/* A caller's request at the data owner: its inputs, and the results and costs of its runs. */
#ifndef TD_DAEMON_DATA_OWNER_JOB_H
#define TD_DAEMON_DATA_OWNER_JOB_H

#include "daemon/data_owner/session.h"

/* What td_service_submit was given. */
typedef struct {
    uint32_t model;
    td_served *served; /* that model, at the job's length */
    uint32_t samples;
    const uint64_t *const *inputs;
    td_job_done *done;
    void *context;
    uint32_t tokens;                       /* of each sample, for a model of texts */
    const td_generation_order *generation; /* in place of the inputs, or NULL */
} td_job_order;

struct td_job {
    struct td_data_owner *owner;
    td_job *next;
    td_data_owner_session *session;
    uint32_t model;
    td_served *served;
    uint64_t id;
    td_job_done *done;
    void *context;

    uint32_t samples, started, finished; /* started: those that a run has taken */
    uint32_t price; /* what quotas and counts take it for: its samples, or a decoder's tokens */
    struct td_generation *generation; /* for a decoder; one block of secret memory */
    uint32_t size_class;
    uint32_t run_batch;     /* the most in a run that it leads; lowered until that fits */
    uint32_t planned_batch; /* of its next run, once a plan has been asked for; or 0 */
    td_job *companion;      /* the next that would share that run */
    uint64_t wanted_bytes, wanted_since; /* while it has no room: for what, and the opened_bytes */
    uint64_t pass;                       /* of the scheduler, in which it last had to wait */
    bool split, refused;
    bool asked, admitted;         /* by the quota */
    uint32_t unspent;             /* of the samples that a metered session admitted */
    bool *in_range;               /* by sample */
    uint64_t **inputs, **outputs; /* by port */
    double arrived;
    bool prepared;
    td_layer_cost *layers;
    size_t layer_count;

    td_waiter waiter; /* for an audit log that is failing, before it starts; or for its line */
    td_error *ending; /* set while it waits for its line */
};

TD_RESULT td_job_new(td_data_owner_session *session, const td_job_order *order, td_job **job);
/* What a job's inputs and outputs take. */
uint64_t td_job_bytes(const td_served *served, uint32_t samples);
void td_job_free(td_job *job);
TD_DEFINE_DROP(td_job)

/* Does nothing the second time, or in a session that is not metered. */
TD_RESULT td_job_ask_quota(td_job *job);

/* Copies a seat's samples into a run that has its memory and is not yet active. */
void td_job_fill(const td_seat *seat, td_session_run *run);

/* Takes a seat's part of a finished run's results and bytes. With the job's last, fails with
 * TD_ERANGE if a sample was out of range, and names the first. A job that stopped sooner would tell
 * the model owner about it. */
TD_RESULT td_job_collect(const td_seat *seat, const td_session_run *run);

/* Adds a job that has ended to the peer's counts. */
void td_job_count(const td_job *job, td_outcome outcome);

td_audit_entry td_job_audit_entry(const td_job *job, td_outcome outcome);

/* Calls `done`. On failure this thread's last error is the message. */
void td_job_report(const td_job *job, td_status status);

#endif
