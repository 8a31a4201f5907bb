#include "daemon/data_owner/data_owner.h"

#include "base/clock.h"
#include "daemon/data_owner/conversations.h"
#include "daemon/data_owner/ending.h"
#include "daemon/data_owner/room.h"
#include "daemon/data_owner/runs.h"
#include "daemon/data_owner/scheduler.h"

/* After the model owner had no room to spare, or took it back. */
static const double ahead_pause_seconds = 5;

/* ---- Jobs ---- */

static td_job **link_to(td_data_owner *owner, const td_job *job) {
    td_job **link = &owner->jobs;
    while (*link != job)
        link = &(*link)->next;
    return link;
}

static void withdraw(td_job *job) {
    td_data_owner_session *session = job->session;
    *link_to(job->owner, job) = job->next;
    session->job_count--;
    session->job_bytes -= td_job_bytes(job->served, job->samples);
    td_waiter_cancel(&job->waiter);
    td_runs_unseat(job);
    if (job->generation && job->generation->spent)
        job->price = job->generation->spent;
    /* A link that cannot take this is about to end the session. */
    if (td_runs_forfeit(session, job->id, job->unspent).code)
        td_log(TD_LOG_DEBUG, "peer %s: %s", session->base.peer->name, td_error_text());
    td_data_owner_schedule(job->owner);
}

void td_job_cancel(td_job *job) {
    if (!job->ending)
        withdraw(job);
    td_ending_cancel(job);
}

static void finish(td_job *job, td_status status) {
    td_error error;
    td_error_save(&error, status);
    withdraw(job);
    td_ending_begin(job, &error);
}

static void on_log_retried(td_waiter *waiter, td_status status) {
    td_job *job = waiter->context;
    td_data_owner_schedule(job->owner);
    if (!status.code)
        return;
    withdraw(job);
    td_ending_refuse(job);
}

static td_status check_entry(const td_data_owner *owner, const td_data_owner_session *session,
                             uint64_t len_bytes, td_refusal_reason *reason) {
    uint32_t limit = owner->host->config->limits.queue,
             count = session->job_count + session->ended_count;
    *reason = owner->host->draining ? TD_REFUSED_DRAINING : TD_REFUSED_QUEUE;
    TD_REQUIRE(!owner->host->draining, TD_EUNAVAILABLE, "this daemon is stopping");
    TD_REQUIRE(count < limit, TD_ELIMIT,
               "the queue holds %u jobs already (limits.queue); try again later", limit);
    uint64_t limit_bytes = owner->host->config->limits.queue_bytes;
    /* A request and its outputs, were each value a byte, at 8 bytes a value. */
    bool fits_alone =
        !count && len_bytes <= 16 * (uint64_t)owner->host->config->limits.message_bytes;
    TD_REQUIRE(fits_alone || session->job_bytes + len_bytes <= limit_bytes, TD_ELIMIT,
               "with this job the queue would take over %u MiB (limits.queue_mb); send fewer "
               "samples, or try again later",
               (unsigned)(limit_bytes >> 20));
    return TD_OK;
}

td_status td_data_owner_submit(td_data_owner *owner, td_data_owner_session *session,
                               const td_job_order *order, td_job **made) {
    td_refusal_reason reason;
    td_audit *audit = &owner->host->accounts.audit;
    uint64_t len_bytes = td_job_bytes(order->served, order->samples);
    td_status status = check_entry(owner, session, len_bytes, &reason);
    if (status.code) {
        owner->host->refusals[reason]++;
        td_counts_add(td_session_counts(&session->base, order->served), TD_JOB_REFUSED,
                      order->samples);
        td_audit_entry entry =
            td_session_audit_entry(&session->base, order->served, order->samples, TD_JOB_REFUSED);
        td_error why;
        td_error_save(&why, status);
        td_audit_add(audit, &entry);
        return td_error_raise(&why);
    }
    TD_AUTO(td_job_drop) td_job *job = NULL;
    TD_TRY(td_job_new(session, order, &job));
    job->id = ++session->last_job;
    /* Texts wait to ask until their length is known to fit. */
    if (audit->writer.failing)
        td_audit_await(audit, &job->waiter, on_log_retried, job);
    else if (!td_graph_tokens(order->served->offer->graph))
        TD_TRY(td_job_ask_quota(job));
    job->owner = owner;
    session->job_count++;
    session->job_bytes += len_bytes;
    *link_to(owner, NULL) = *made = TD_TAKE(job);
    td_data_owner_schedule(owner);
    return TD_OK;
}

/* ---- Scheduling ---- */

static void on_schedule(uv_idle_t *handle) {
    td_data_owner *owner = handle->data;
    uv_idle_stop(handle);
    td_job *failed;
    td_status status = td_scheduler_run(owner, &failed);
    owner->host->refusals[TD_REFUSED_MEMORY] += status.code == TD_ELIMIT;
    if (status.code)
        finish(failed, status); /* which schedules again */
}

void td_data_owner_schedule(td_data_owner *owner) {
    if (!owner->stopped)
        uv_idle_start(&owner->scheduling, on_schedule);
}

/* ---- Sessions ---- */

static void refuse(td_job *job, td_refusal_reason kind, const char *words) {
    char reason[512];
    td_peer_text(reason, words);
    job->owner->host->refusals[kind]++;
    job->refused = true;
    finish(job, td_fail(kind == TD_REFUSED_ACCOUNTS ? TD_EUNAVAILABLE : TD_ELIMIT,
                        "peer %s refused the job: %s", job->session->base.peer->name, reason));
}

static td_status on_answer(td_data_owner_session *session, const Tandem__Peer__Answer *answer) {
    td_session_run *run = td_session_find_run(&session->base, answer->run);
    TD_REQUIRE(run && !run->granted, TD_EPEER,
               "the peer answered about a run that was not waiting");
    session->answered = td_clock_seconds();
    if (!answer->refusal[0]) {
        td_data_owner_schedule(session->dialler->context);
        return td_runs_granted(session, run);
    }
    /* The last job to leave abandons the run, which ends the loop. */
    for (uint32_t i = 0; i < run->seat_count; i++)
        if (run->seats[i].job)
            refuse(run->seats[i].job, TD_REFUSED_MEMORY, answer->refusal);
    td_session_free_run(&session->base, run);
    session->ahead_after = td_clock_seconds() + ahead_pause_seconds;
    return TD_OK;
}

static td_status on_admitted(td_data_owner *owner, td_data_owner_session *session,
                             const Tandem__Peer__Admitted *answer) {
    td_job *job = owner->jobs;
    while (job && (job->session != session || job->id != answer->job))
        job = job->next;
    TD_REQUIRE(session->base.metered && answer->job && answer->job <= session->last_job &&
                   !(job && (job->admitted || !job->asked)),
               TD_EPEER, "the peer answered about a job that was not waiting");
    if (!job) /* cancelled meanwhile */
        return td_runs_forfeit(session, answer->job, answer->samples);
    session->answered = td_clock_seconds();
    if (answer->refusal[0]) {
        refuse(job, answer->unavailable ? TD_REFUSED_ACCOUNTS : TD_REFUSED_QUOTA, answer->refusal);
        return TD_OK;
    }
    job->admitted = true;
    job->unspent = job->price;
    td_data_owner_schedule(owner);
    return TD_OK;
}

static td_job *find_job(const td_data_owner *owner, const td_data_owner_session *session,
                        uint32_t model) {
    td_job *job = owner->jobs;
    while (job && (job->session != session || job->model != model))
        job = job->next;
    return job;
}

static td_status on_withdraw(td_data_owner *owner, td_data_owner_session *session,
                             const Tandem__Peer__Withdraw *order) {
    TD_REQUIRE(order->model < session->base.model_count, TD_EPEER,
               "the peer withdrew a model that it had not offered");
    session->remote[order->model].withdrawn = true;
    for (td_session_run *run = session->base.runs; run; run = run->next)
        if (run->ahead && run->model == order->model)
            td_runs_abandon(session, run);
    for (td_job *job; order->at_once && (job = find_job(owner, session, order->model));)
        finish(job, td_fail(TD_EUNAVAILABLE,
                            "peer %s has replaced or withdrawn the model, and the job did not end "
                            "in time (its limits.drain_seconds)",
                            session->base.peer->name));
    return TD_OK;
}

static td_status on_message(void *context, td_data_owner_session *session,
                            const td_control *message) {
    switch (message->body_case) {
    case TANDEM__PEER__CONTROL__BODY_ANSWER: return on_answer(session, message->answer);
    case TANDEM__PEER__CONTROL__BODY_ADMITTED:
        return on_admitted(context, session, message->admitted);
    case TANDEM__PEER__CONTROL__BODY_SHARE:
        session->peer_share_bytes = message->share->bytes;
        session->peer_job_bytes = TD_MIN(message->share->job_bytes, message->share->bytes);
        session->answered = td_clock_seconds();
        return TD_OK;
    case TANDEM__PEER__CONTROL__BODY_EVICT:
        if (td_room_evict(session, message->evict->bytes))
            session->ahead_after = td_clock_seconds() + ahead_pause_seconds;
        return TD_OK;
    case TANDEM__PEER__CONTROL__BODY_WITHDRAW:
        return on_withdraw(context, session, message->withdraw);
    default: return td_fail(TD_EPEER, "the peer sent a message out of turn");
    }
}

/* A caller that hears of one job may cancel others, which empties their seats. */
static void collect(td_data_owner_session *session, td_session_run *run) {
    td_session_counts(&session->base, run->served)->evaluated_runs++;
    for (uint32_t i = 0; i < run->seat_count; i++) {
        td_job *job = run->seats[i].job;
        if (!job)
            continue;
        td_status status = td_job_collect(&run->seats[i], run);
        if (status.code || job->finished == job->samples)
            finish(job, status);
    }
    td_runs_abandon(session, run);
}

static void collect_generated(td_data_owner_session *session, td_session_run *run) {
    td_session_counts(&session->base, run->served)->evaluated_runs +=
        td_run_kind_of(run->plan) == TD_RUN_PASS;
    for (uint32_t i = 0; i < run->seat_count; i++) {
        td_job *job = run->seats[i].job;
        if (!job)
            continue;
        td_status status = td_generation_collect(&run->seats[i], run);
        if (job->finished == job->samples) {
            td_status rested = td_conversation_rest(job, !status.code);
            status = rested.code ? rested : status;
        }
        if (status.code || job->finished == job->samples)
            finish(job, status);
    }
    td_runs_abandon(session, run);
}

static td_status on_progress(void *context, td_data_owner_session *session) {
    for (td_session_run *run = session->base.runs; run; run = run->next) {
        if (!run->seat_count || run->chat)
            continue;
        td_run_progress progress = td_session_progress(&session->base, run);
        if (progress.finished && progress.prepared)
            (run->served->offer->decoder ? collect_generated : collect)(session, run);
    }
    td_data_owner_schedule(context);
    return td_runs_release(session);
}

/* A peer that still sends its pings may yet never answer. That goes for the untimed steps of
 * a run too. */
static td_status on_tick(void *context, td_data_owner_session *session) {
    td_conversations_expire(session);
    bool owed = false;
    for (const td_session_run *run = session->base.runs; run; run = run->next)
        owed |= !run->granted || (run->schedule.active && run->plan->protocol->untimed_steps);
    for (const td_job *job = ((td_data_owner *)context)->jobs; job; job = job->next)
        owed |= job->session == session && job->asked && !job->admitted;
    double now = td_clock_seconds(), limit = session->base.host->config->limits.stall_seconds;
    if (!owed)
        session->answered = now;
    TD_REQUIRE(now - TD_MAX(session->answered, session->base.last_moved) <= limit, TD_EUNAVAILABLE,
               "the peer left a request unanswered for %g s (limits.stall_seconds)", limit);
    return TD_OK;
}

static void on_ended(void *context, td_data_owner_session *session, const td_error *why) {
    enum td_code code =
        why->code == TD_EDEVICE || why->code == TD_ENOMEM ? why->code : TD_EUNAVAILABLE;
    /* From the start each time, since a caller that hears of one job may cancel others. */
    while (session->job_count) {
        td_job *job = ((td_data_owner *)context)->jobs;
        while (job->session != session)
            job = job->next;
        finish(job, td_fail(code, "the session with peer %s ended: %s", session->base.peer->name,
                            why->text));
    }
}

/* ---- Peers ---- */

td_dialler *td_data_owner_dialler(const td_data_owner *owner, const td_peer *peer) {
    td_dialler *d = owner->diallers;
    while (d && d->peer != peer)
        d = d->next;
    return d;
}

void td_data_owner_review(td_data_owner *owner, bool new_identity) {
    static const td_dialler_events events = {on_message, on_progress, on_tick, on_ended};
    td_dialler **link = &owner->diallers;
    for (td_dialler *d; (d = *link);) {
        if (d->peer->config && d->peer->config->address) {
            td_dialler_review(d, new_identity);
            link = &d->next;
        } else {
            *link = d->next;
            td_dialler_close(d, "the peer was removed from the configuration");
        }
    }
    for (size_t i = 0; i < owner->host->snapshot->config->peer_count; i++) {
        td_peer *peer = owner->host->peers[i];
        if (!peer->config->address || td_data_owner_dialler(owner, peer))
            continue;
        for (link = &owner->diallers; *link;)
            link = &(*link)->next;
        if (td_dialler_new(owner->host, peer, &events, owner, link).code)
            td_log(TD_LOG_ERROR, "peer %s: cannot dial: %s", peer->name, td_error_text());
        else
            (*link)->all = &owner->diallers;
    }
}

void td_data_owner_init(td_data_owner *owner, td_host *host) {
    *owner = (td_data_owner){.host = host};
    uv_idle_init(host->loop, &owner->scheduling);
    owner->scheduling.data = owner;
}

void td_data_owner_stop(td_data_owner *owner) {
    owner->stopped = true;
    for (td_dialler *d; (d = owner->diallers);) {
        owner->diallers = d->next;
        td_dialler_close(d, "the data owner is stopping");
    }
    uv_close((uv_handle_t *)&owner->scheduling, NULL);
}
