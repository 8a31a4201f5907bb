#include "daemon/data_owner/runs.h"

/* ---- Giving back ---- */

void td_runs_abandon(td_data_owner_session *session, td_session_run *run) {
    run->seat_count = 0;
    run->ahead = false;
    td_pipeline_stop_run(session->base.pipeline, &run->schedule);
    uv_async_send(&session->base.wake);
}

void td_runs_unseat(td_job *job) {
    for (td_session_run *run = job->session->base.runs; run; run = run->next) {
        if (!run->seat_count)
            continue;
        bool others = false;
        for (td_seat *seat = run->seats; seat < run->seats + run->seat_count; seat++) {
            seat->job = seat->job == job ? NULL : seat->job;
            others |= seat->job != NULL;
        }
        if (!others)
            td_runs_abandon(job->session, run);
    }
}

td_status td_runs_forfeit(td_data_owner_session *session, uint64_t job, uint32_t samples) {
    if (!samples || !session->base.control)
        return TD_OK;
    Tandem__Peer__Spend body = TANDEM__PEER__SPEND__INIT;
    body.job = job;
    body.forfeit = samples;
    return td_control_send(session->base.control, TD_CONTROL(SPEND, spend, &body));
}

td_status td_runs_release(td_data_owner_session *session) {
    td_session *s = &session->base;
    for (td_session_run *run = s->runs, *next; run; run = next) {
        next = run->next;
        if (!run->schedule.stopped || !run->granted || td_session_run_has_guests(run) ||
            !td_pipeline_remove(s->pipeline, &run->schedule))
            continue;
        Tandem__Peer__Release release = TANDEM__PEER__RELEASE__INIT;
        release.run = run->id;
        release.tasks = td_session_progress(s, run).done;
        next = run->plan->bytes ? next : s->runs; /* a guest's host is before it */
        td_session_free_run(s, run);
        TD_TRY(td_control_send(s->control, TD_CONTROL(RELEASE, release, &release)));
    }
    return TD_OK;
}

/* ---- Opening ---- */

td_status td_runs_plan(td_data_owner_session *session, td_served *served, uint32_t batch,
                       uint64_t limit_bytes, uint64_t *needed_bytes, const td_plan **plan) {
    return td_session_plan(&session->base, served,
                           (td_plan_key){batch, session->base.threads, session->tuning},
                           limit_bytes, needed_bytes, plan);
}

td_status td_runs_open_as(td_data_owner_session *session, Tandem__Peer__Open open,
                          td_served *served, const td_plan *plan, td_session_run **opened) {
    td_session *s = &session->base;
    TD_AUTO(td_session_run_drop) td_session_run *run = NULL;
    TD_TRY(td_session_run_new(++session->last_run, served, plan, &run));
    TD_TRY(td_session_run_reserve(run, &s->host->budgets[TD_DATA_OWNER].base));

    open.run = run->id;
    run->model = open.model;
    open.batch = plan->key.batch;
    open.tokens = td_graph_tokens(served->offer->graph);
    Tandem__Peer__Tuning tuning = td_tuning_encode(&session->tuning);
    open.tuning = &tuning;
    open.plan_hash = (ProtobufCBinaryData){sizeof plan->hash, (uint8_t *)plan->hash};
    run->ahead = open.ahead;
    TD_TRY(td_control_send(s->control, TD_CONTROL(OPEN, open, &open)));
    *opened = TD_TAKE(run);
    td_session_add_run(s, *opened);
    return TD_OK;
}

td_status td_runs_open(td_data_owner_session *session, uint32_t model, td_served *served,
                       const td_plan *plan, bool ahead, td_session_run **opened) {
    Tandem__Peer__Open open = TANDEM__PEER__OPEN__INIT;
    open.model = model;
    open.ahead = ahead;
    return td_runs_open_as(session, open, served, plan, opened);
}

/* ---- Starting ---- */

static td_status pay(td_data_owner_session *session, const td_session_run *run) {
    TD_AUTO(td_drop) Tandem__Peer__Payment *payments = NULL;
    TD_AUTO(td_drop) Tandem__Peer__Payment **list = NULL;
    TD_ALLOC(payments, run->seat_count);
    TD_ALLOC(list, run->seat_count);
    Tandem__Peer__Spend body = TANDEM__PEER__SPEND__INIT;
    body.run = run->id;
    body.payments = list;
    for (const td_seat *seat = run->seats; seat < run->seats + run->seat_count; seat++) {
        if (!seat->job)
            continue;
        Tandem__Peer__Payment *payment = list[body.n_payments] = &payments[body.n_payments];
        body.n_payments++;
        tandem__peer__payment__init(payment);
        payment->job = seat->job->id;
        payment->samples = seat->samples;
        seat->job->unspent -= seat->samples;
    }
    return td_control_send(session->base.control, TD_CONTROL(SPEND, spend, &body));
}

/* Where a run must evaluate its whole batch, one that has lost a job is given back, and the others
 * wait again. A job that shares a run is whole in it. */
static void start_over(td_data_owner_session *session, td_session_run *run) {
    for (const td_seat *seat = run->seats; seat < run->seats + run->seat_count; seat++)
        if (seat->job)
            seat->job->started -= seat->samples;
    td_runs_abandon(session, run);
}

/* A pass that has lost a job is given back, and the others find their conversations as before. */
static td_status start_generating(td_data_owner_session *session, td_session_run *run) {
    if (run->chat)
        return TD_OK;
    for (const td_seat *seat = run->seats; seat < run->seats + run->seat_count; seat++)
        if (!seat->job) {
            td_runs_abandon(session, run);
            return TD_OK;
        }
    if (session->base.metered && td_run_kind_of(run->plan) == TD_RUN_PASS)
        TD_TRY(pay(session, run));
    td_pipeline_activate(session->base.pipeline, &run->schedule, run->plan->key.batch,
                         run->seats->job->size_class);
    return TD_OK;
}

/* Only now are the rows dealt out, so that a job that has left has none and pays for none. */
static td_status start(td_data_owner_session *session, td_session_run *run) {
    if (!run->granted || !run->seat_count)
        return TD_OK;
    if (run->served->offer->decoder)
        return start_generating(session, run);
    uint32_t rows = 0, size_class = 0;
    for (td_seat *seat = run->seats; seat < run->seats + run->seat_count; seat++) {
        if (!seat->job)
            continue;
        seat->row = rows;
        rows += seat->samples;
        size_class = seat->job->size_class;
        td_job_fill(seat, run);
    }
    if (rows < run->plan->key.batch && run->plan->protocol->flat_cost) {
        start_over(session, run);
        return TD_OK;
    }
    if (session->base.metered)
        TD_TRY(pay(session, run));
    td_pipeline_activate(session->base.pipeline, &run->schedule, rows, size_class);
    return TD_OK;
}

td_status td_runs_seat_as(td_data_owner_session *session, td_session_run *run, const td_seat *seats,
                          uint32_t count) {
    free(run->seats);
    if (!(run->seats = calloc(count, sizeof *seats))) {
        td_runs_abandon(session, run);
        return td_fail(TD_ENOMEM, "out of memory");
    }
    memcpy(run->seats, seats, count * sizeof *seats);
    run->seat_count = count;
    run->ahead = false;
    return TD_OK;
}

td_status td_runs_seat(td_session_run *run, td_job *first, uint32_t rows) {
    td_data_owner_session *session = first->session;
    bool prepared = td_session_progress(&session->base, run).prepared;
    size_t most = 0;
    for (const td_job *job = first; job; job = job->companion)
        most++;
    if (!(run->seats = calloc(most, sizeof *run->seats))) {
        td_runs_abandon(session, run);
        return td_fail(TD_ENOMEM, "out of memory");
    }
    run->ahead = false;
    for (td_job *job = first; job && rows; job = job->companion) {
        uint32_t samples = TD_MIN(rows, job->samples - job->started);
        run->seats[run->seat_count++] = (td_seat){job, job->started, samples, 0};
        job->prepared &= prepared;
        job->started += samples;
        rows -= samples;
    }
    return start(session, run);
}

td_status td_runs_granted(td_data_owner_session *session, td_session_run *run) {
    td_session_start_run(&session->base, run);
    TD_TRY(start(session, run));
    return td_runs_release(session);
}
