#include "daemon/data_owner/scheduler.h"

#include "base/clock.h"
#include "daemon/data_owner/ahead.h"
#include "daemon/data_owner/batching.h"
#include "daemon/data_owner/conversations.h"
#include "daemon/data_owner/passes.h"
#include "daemon/session/holdings.h"

typedef struct {
    td_data_owner *owner;
    const td_job *blocked; /* the first overdue job that waits for the whole budget, or NULL */
    bool short_of_budget;
} pass;

/* Ends the sessions that have retired, and divides the budget among the other peers. */
static void survey(td_data_owner *owner) {
    uint64_t connected = 0;
    for (td_dialler *d = owner->diallers; d; d = d->next) {
        for (td_data_owner_session *session = d->sessions, *next; session; session = next) {
            next = session->next;
            if (session->no_new_jobs)
                td_room_evict(session, UINT64_MAX);
            if (session->no_new_jobs && !session->job_count && !session->base.runs)
                td_session_end(&session->base, td_fail(TD_ECANCELLED, "the session has retired"));
        }
        connected += td_dialler_ready(d) != NULL;
    }
    uint64_t limit_bytes = owner->host->budgets[TD_DATA_OWNER].base.limit_bytes;
    for (td_dialler *d = owner->diallers; d; d = d->next) {
        for (td_data_owner_session *session = d->sessions; session; session = session->next) {
            session->own_share_bytes = limit_bytes / TD_MAX(connected, 1u);
            session->blocked = NULL;
            session->busy_class = UINT32_MAX;
        }
    }
}

/* ---- Passing ---- */

static bool is_overdue(const td_job *job) {
    return job->wanted_bytes && job->owner->opened_bytes - job->wanted_since >= job->wanted_bytes;
}

static uint64_t passed_bytes(const td_data_owner_session *session) {
    uint64_t sum = 0;
    for (const td_session_run *run = session->base.runs; run; run = run->next)
        sum += run->passed ? run->plan->bytes : 0;
    return sum;
}

static uint64_t left_of(uint64_t limit_bytes, uint64_t taken_bytes) {
    return limit_bytes - TD_MIN(limit_bytes, taken_bytes);
}

/* What a run may take and leave the overdue jobs their room, once the older runs have ended. */
static uint64_t passing_bytes(const pass *p, const td_data_owner_session *session) {
    uint64_t most = UINT64_MAX;
    if (session->blocked) {
        uint64_t share_bytes = td_room_share(session, session->blocked->served, false);
        uint64_t wanted_bytes = session->blocked->wanted_bytes;
        most = left_of(share_bytes, wanted_bytes + passed_bytes(session));
        /* Only a much smaller run may take the reserve that such a job must leave. */
        most = TD_MAX(left_of(most, TD_MIN(wanted_bytes, td_share_reserve(share_bytes))),
                      TD_MIN(most, wanted_bytes / 2));
    }
    if (!p->blocked)
        return most;
    uint64_t taken_bytes = p->blocked->wanted_bytes;
    for (const td_dialler *d = p->owner->diallers; d; d = d->next)
        for (const td_data_owner_session *each = d->sessions; each; each = each->next)
            taken_bytes += passed_bytes(each);
    return TD_MIN(most,
                  left_of(p->owner->host->budgets[TD_DATA_OWNER].base.limit_bytes, taken_bytes));
}

static void note_wait(pass *p, td_job *job, td_attempt attempt) {
    if (attempt.wait < TD_WAIT_SHARE)
        return;
    if (!job->wanted_bytes)
        job->wanted_since = p->owner->opened_bytes;
    job->wanted_bytes = attempt.len_bytes;
    if (attempt.evicts) /* what is prepared ahead now would only be evicted again */
        job->session->busy_class = 0;
    p->short_of_budget |= attempt.wait == TD_WAIT_BUDGET;
    if (is_overdue(job) && !job->session->blocked)
        job->session->blocked = job;
    if (is_overdue(job) && !p->blocked && attempt.wait == TD_WAIT_BUDGET)
        p->blocked = job;
}

/* ---- A pass ---- */

static td_status advance(pass *p, td_job *job, bool only_if_overdue) {
    td_data_owner *owner = p->owner;
    while (job->started < job->samples && job->pass != owner->passes && !job->waiter.among &&
           (!only_if_overdue || is_overdue(job))) {
        td_attempt attempt;
        TD_TRY((job->generation ? td_conversation_take : td_batching_advance)(
            job, passing_bytes(p, job->session), &attempt));
        if (!attempt.wait) {
            owner->opened_bytes += attempt.len_bytes;
            job->wanted_bytes = 0;
            continue;
        }
        note_wait(p, job, attempt);
        for (td_job *each = job; each; each = each->companion)
            each->pass = owner->passes;
    }
    return TD_OK;
}

static void prepare_ahead(td_data_owner *owner) {
    for (td_dialler *d = owner->diallers; d; d = d->next) {
        td_data_owner_session *session = td_dialler_ready(d);
        if (session && session->busy_class && td_clock_seconds() >= session->ahead_after &&
            td_ahead_prepare(session, session->busy_class).code)
            td_log(TD_LOG_DEBUG, "peer %s: %s", d->peer->name, td_error_text());
    }
}

td_status td_scheduler_run(td_data_owner *owner, td_job **failed) {
    pass p = {.owner = owner};
    uint32_t largest_class = 0;
    owner->passes++;
    survey(owner);
    for (td_job *job = owner->jobs; (*failed = job); job = job->next) {
        job->session->busy_class = TD_MIN(job->session->busy_class, job->size_class);
        largest_class = TD_MAX(largest_class, job->size_class);
        TD_TRY(advance(&p, job, true));
    }
    for (uint32_t size_class = 0; size_class <= largest_class; size_class++)
        for (td_job *job = owner->jobs; (*failed = job); job = job->next)
            if (job->size_class == size_class)
                TD_TRY(advance(&p, job, false));
    TD_TRY(td_passes_start(owner, failed));
    if (owner->host->config->prepare_ahead && !owner->host->draining && !p.short_of_budget)
        prepare_ahead(owner);
    return TD_OK;
}
