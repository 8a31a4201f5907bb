#include "daemon/data_owner.h"

#include "base/clock.h"

/* After the model owner had no room to spare, or took it back. */
static const double ahead_pause_seconds = 5;

/* ---- Runs. One that has no job and is not ahead is on its way out. ---- */

static void abandon(td_partner *p, td_run *run) {
    run->job = NULL;
    run->ahead = false;
    td_pipeline_stop_run(p->session.pipeline, run);
    uv_async_send(&p->session.wake);
}

static td_status release_runs(td_partner *p) {
    td_session *s = &p->session;
    for (td_run *run = s->runs, *next; run; run = next) {
        next = run->next;
        if (!run->stopped || !run->granted || !td_pipeline_remove(s->pipeline, run))
            continue;
        Tandem__Peer__Release release = TANDEM__PEER__RELEASE__INIT;
        release.run = run->id;
        release.tasks = td_pipeline_progress(s->pipeline, run).done;
        td_session_free_run(s, run);
        TD_TRY(td_control_send(s->control, TD_CONTROL(RELEASE, release, &release)));
    }
    return TD_OK;
}

static uint64_t room_bytes(const td_partner *p) {
    return TD_MIN(p->session.host->budgets[TD_DATA_OWNER].limit_bytes, p->peer_budget_bytes);
}

static td_status get_plan(td_partner *p, uint32_t model, uint32_t batch, uint64_t limit_bytes,
                          uint64_t *needed_bytes, const td_plan **plan) {
    return td_served_get_plan(p->session.models[model],
                              (td_plan_key){batch, p->session.threads, p->shape}, limit_bytes,
                              needed_bytes, plan);
}

/* A job that does not fit whole goes in runs of half the budget, so that two can overlap. */
static td_status choose_batch(td_job *job) {
    td_partner *p = job->partner;
    uint32_t batch = TD_MIN(job->samples, p->max_batch);
    for (uint64_t limit_bytes = room_bytes(p);; limit_bytes = room_bytes(p) / (batch > 1 ? 2 : 1)) {
        const td_plan *plan;
        uint64_t needed_bytes = 0;
        td_status status = get_plan(p, job->model, batch, limit_bytes, &needed_bytes, &plan);
        if (!status.code) {
            td_served_put_plan(p->session.models[job->model], plan);
            job->run_batch = batch;
            return TD_OK;
        }
        if (status.code != TD_ELIMIT || batch == 1)
            return status;
        double fitting =
            needed_bytes > limit_bytes ? (double)room_bytes(p) / (double)needed_bytes : 1;
        batch = TD_MAX((uint32_t)(batch * fitting / 2), 1u);
    }
}

/* Leaves *opened NULL if there is no room at present. */
static td_status open_run(td_partner *p, uint32_t model, uint32_t batch, bool ahead,
                          td_run **opened) {
    td_session *s = &p->session;
    const td_plan *plan;
    uint64_t needed_bytes;
    TD_AUTO(td_run_drop) td_run *run = NULL;
    TD_TRY(get_plan(p, model, batch, room_bytes(p), &needed_bytes, &plan));
    TD_TRY(td_run_new(++p->last_run, s->models[model], plan, &run));
    td_budget *budget = &s->host->budgets[TD_DATA_OWNER];
    if (s->run_count >= TD_SESSION_RUNS || !td_budget_has(budget, plan->bytes))
        return TD_OK;
    TD_TRY(td_run_reserve(run, budget));

    Tandem__Peer__Open open = TANDEM__PEER__OPEN__INIT;
    open.run = run->id;
    open.model = model;
    open.batch = batch;
    open.tree_shape = p->shape == TD_SHAPE_TREE;
    open.plan_hash = (ProtobufCBinaryData){sizeof plan->hash, (uint8_t *)plan->hash};
    open.ahead = run->ahead = ahead;
    TD_TRY(td_control_send(s->control, TD_CONTROL(OPEN, open, &open)));
    *opened = TD_TAKE(run);
    td_session_add_run(s, *opened);
    return TD_OK;
}

/* ---- Jobs ---- */

static td_job **link_to(td_data_owner *owner, const td_job *job) {
    td_job **link = &owner->jobs;
    while (*link != job)
        link = &(*link)->next;
    return link;
}

static void withdraw(td_job *job) {
    *link_to(job->owner, job) = job->next;
    for (td_run *run = job->partner->session.runs; run; run = run->next)
        if (run->job == job)
            abandon(job->partner, run);
    td_data_owner_schedule(job->owner);
}

void td_job_cancel(td_job *job) {
    withdraw(job);
    td_job_free(job);
}

static void finish(td_job *job, td_status status) {
    withdraw(job);
    td_job_report(job, status);
    td_job_free(job);
}

/* Gives up runs that were prepared ahead, and tells whether there were any. */
static bool evict(td_partner *p) {
    bool any = false;
    for (td_run *run = p->session.runs; run; run = run->next) {
        any |= run->ahead;
        if (run->ahead)
            abandon(p, run);
    }
    return any;
}

/* Starts as many of the job's runs as there is room for, on prepared material where there is some.
 */
static td_status advance(td_job *job) {
    td_partner *p = job->partner;
    while (job->started < job->samples) {
        uint32_t batch = TD_MIN(job->run_batch, job->samples - job->started);
        td_run *run = p->session.runs;
        while (run &&
               !(run->ahead && run->granted && run->served == p->session.models[job->model] &&
                 run->plan->key.batch == batch))
            run = run->next;
        if (!run)
            TD_TRY(open_run(p, job->model, batch, false, &run));
        job->prepared &= run && td_pipeline_progress(p->session.pipeline, run).prepared;
        if (!run)
            return TD_OK;
        td_job_fill(job, run);
        td_pipeline_activate(p->session.pipeline, run);
    }
    return TD_OK;
}

static bool room_is_coming(const td_data_owner *owner) {
    return owner->host->budgets[TD_DATA_OWNER].wiping_bytes;
}

static void make_room(td_data_owner *owner) {
    for (size_t i = 0; !room_is_coming(owner) && i < owner->dialler_count; i++)
        if (td_dialler_ready(&owner->diallers[i]))
            evict(owner->diallers[i].current);
}

/* Prepares for the batch size that each model last had. */
static void prepare_ahead(td_partner *p, uint32_t model) {
    td_remote_model *remote = &p->remote[model];
    uint32_t have = 0;
    for (td_run *run = p->session.runs; run; run = run->next) {
        if (run->ahead && run->served == p->session.models[model] &&
            run->plan->key.batch != remote->ahead_batch)
            abandon(p, run);
        have += run->ahead && run->served == p->session.models[model];
    }
    for (; remote->ahead_batch && have < p->session.host->config->prepare_ahead; have++) {
        td_run *run = NULL;
        if (open_run(p, model, remote->ahead_batch, true, &run).code) {
            td_log(TD_LOG_WARNING, "peer %s: cannot prepare \"%s\" ahead: %s",
                   p->session.peer->name, p->session.models[model]->offer->name, td_error_text());
            remote->ahead_batch = 0;
        }
        if (!run)
            return;
    }
}

/* No job passes one that waits for room, or a large one might never start. */
static void on_schedule(uv_idle_t *handle) {
    td_data_owner *owner = handle->data;
    uv_idle_stop(handle);
    for (td_job *job = owner->jobs; job; job = job->next) {
        td_status status = advance(job);
        if (status.code) {
            finish(job, status); /* which schedules again */
            return;
        }
        if (job->started == job->samples)
            continue;
        if (job->partner->session.run_count < TD_SESSION_RUNS) {
            make_room(owner);
            return;
        }
        evict(job->partner); /* runs prepared ahead may hold all of the session's places */
    }
    for (size_t i = 0; !owner->jobs && !room_is_coming(owner) && i < owner->dialler_count; i++) {
        td_partner *p = td_dialler_ready(&owner->diallers[i]);
        for (uint32_t m = 0;
             p && td_clock_seconds() >= p->ahead_after && m < p->session.model_count; m++)
            prepare_ahead(p, m);
    }
}

void td_data_owner_schedule(td_data_owner *owner) {
    if (!owner->stopped)
        uv_idle_start(&owner->scheduling, on_schedule);
}

td_status td_data_owner_submit(td_data_owner *owner, td_partner *partner, uint32_t model,
                               uint32_t samples, const uint64_t *const *inputs, td_job_done *done,
                               void *context, td_job **made) {
    uint32_t queued = 0, limit = owner->host->config->limits.queue;
    for (const td_job *job = owner->jobs; job; job = job->next)
        queued++;
    TD_REQUIRE(queued < limit, TD_ELIMIT,
               "the queue holds %u jobs already (limits.queue); try again later", limit);
    TD_AUTO(td_job_drop) td_job *job = NULL;
    TD_TRY(td_job_new(partner, model, samples, inputs, &job));
    TD_TRY(choose_batch(job));
    partner->remote[model].ahead_batch = job->run_batch;
    job->owner = owner;
    job->done = done;
    job->context = context;
    *link_to(owner, NULL) = *made = TD_TAKE(job);
    td_data_owner_schedule(owner);
    return TD_OK;
}

/* ---- Sessions ---- */

static td_status on_answer(td_partner *p, const Tandem__Peer__Answer *answer) {
    td_session *s = &p->session;
    td_run *run = td_session_find_run(s, answer->run);
    TD_REQUIRE(run && !run->granted, TD_EPEER,
               "the peer answered about a run that was not waiting");
    if (!answer->refusal[0]) {
        run->granted = true;
        td_pipeline_add(s->pipeline, run);
        return release_runs(p);
    }
    td_job *job = run->job;
    td_session_free_run(s, run);
    p->ahead_after = td_clock_seconds() + ahead_pause_seconds;
    char reason[512];
    td_peer_text(reason, answer->refusal);
    if (job)
        finish(job, td_fail(TD_ELIMIT, "peer %s refused the job: %s", s->peer->name, reason));
    return TD_OK;
}

static td_status on_message(void *context, td_partner *p, const td_control *message) {
    (void)context;
    if (message->body_case == TANDEM__PEER__CONTROL__BODY_ANSWER)
        return on_answer(p, message->answer);
    TD_REQUIRE(message->body_case == TANDEM__PEER__CONTROL__BODY_EVICT, TD_EPEER,
               "the peer sent a message out of turn");
    if (evict(p))
        p->ahead_after = td_clock_seconds() + ahead_pause_seconds;
    return TD_OK;
}

static td_status on_progress(void *context, td_partner *p) {
    for (td_run *run = p->session.runs; run; run = run->next) {
        td_job *job = run->job;
        if (!job || !td_pipeline_progress(p->session.pipeline, run).finished)
            continue;
        td_status status = td_job_collect(job, run);
        abandon(p, run);
        if (status.code || job->finished == job->samples)
            finish(job, status);
    }
    td_data_owner_schedule(context);
    return release_runs(p);
}

static void on_ended(void *context, td_partner *p, const td_error *why) {
    enum td_code code =
        why->code == TD_EDEVICE || why->code == TD_ENOMEM ? why->code : TD_EUNAVAILABLE;
    /* From the start each time, since a caller that hears of one job may cancel others. */
    for (;;) {
        td_job *job = ((td_data_owner *)context)->jobs;
        while (job && job->partner != p)
            job = job->next;
        if (!job)
            return;
        finish(job, td_fail(code, "the session with peer %s ended: %s", p->session.peer->name,
                            why->text));
    }
}

uint32_t td_partner_prepared(const td_partner *p, const td_served *served) {
    uint32_t count = 0;
    for (const td_run *run = p->session.runs; run; run = run->next)
        count += run->ahead && run->served == served &&
                 td_pipeline_progress(p->session.pipeline, run).prepared;
    return count;
}

td_status td_data_owner_start(td_data_owner *owner) {
    static const td_dialler_events events = {on_message, on_progress, on_ended};
    const td_config *config = owner->host->config;
    uv_idle_init(owner->host->loop, &owner->scheduling);
    owner->scheduling.data = owner;
    TD_ALLOC(owner->diallers, config->peer_count);
    for (size_t i = 0; i < config->peer_count; i++) {
        if (!config->peers[i].address)
            continue;
        td_dialler *d = &owner->diallers[owner->dialler_count++];
        *d = (td_dialler){.host = owner->host, .peer = i, .events = &events, .context = owner};
        td_dialler_start(d);
    }
    return TD_OK;
}

void td_data_owner_stop(td_data_owner *owner) {
    owner->stopped = true;
    for (size_t i = 0; i < owner->dialler_count; i++)
        td_dialler_stop(&owner->diallers[i]);
    uv_close((uv_handle_t *)&owner->scheduling, NULL);
}

void td_data_owner_clear(td_data_owner *owner) {
    free(owner->diallers);
}
