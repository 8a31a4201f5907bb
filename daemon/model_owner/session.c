#include "daemon/model_owner/session.h"

#include <string.h>

#include "base/clock.h"
#include "base/random.h"

td_model_owner_session **td_model_owner_sessions_link_to(td_model_owner_sessions *all,
                                                         const td_model_owner_session *session) {
    td_model_owner_session **link = &all->first;
    while (*link != session)
        link = &(*link)->next;
    return link;
}

/* ---- Runs ---- */

td_status td_plan_check_hash(const td_served *served, const td_plan *plan, const uint8_t *hash) {
    TD_REQUIRE(!memcmp(hash, plan->hash, sizeof plan->hash), TD_EPEER,
               "the two daemons plan the model \"%s\" differently; run the same release on both",
               served->offer->name);
    return TD_OK;
}

/* As far as their plans are at hand. Those that are not are made in order. */
static td_status serve_requests(td_model_owner_session *session) {
    td_session *s = &session->base;
    for (size_t at = 0; at < session->request_count && !s->ended;) {
        td_pending_open r = session->requests[at];
        const td_plan *plan;
        uint64_t needed_bytes, limit_bytes = s->host->budgets[TD_MODEL_OWNER].base.limit_bytes;
        td_status planned = td_session_plan(s, r.served, r.key, limit_bytes, &needed_bytes, &plan);
        if (!planned.code && !plan) {
            at++;
            continue;
        }
        memmove(session->requests + at, session->requests + at + 1,
                (--session->request_count - at) * sizeof r);
        TD_AUTO(td_session_run_drop) td_session_run *run = NULL;
        if (planned.code || td_session_run_new(r.run, r.served, plan, &run).code) {
            TD_TRY(td_grants_refuse(session, r.run, td_error_text()));
            continue;
        }
        TD_TRY(td_plan_check_hash(r.served, plan, r.hash));
        run->ahead = r.ahead;
        run->model = r.model;
        TD_TRY(td_grants_ask(session, TD_TAKE(run)));
    }
    return TD_OK;
}

static td_status open_run(td_model_owner_session *session, const Tandem__Peer__Open *open) {
    td_session *s = &session->base;
    bool generates = open->model < s->model_count && s->models[open->model]->offer->decoder;
    bool is_guest = generates && !open->conversation; /* its conversation bounds those */
    size_t holders = session->request_count;
    for (const td_session_run *run = s->runs; run; run = run->next)
        holders += run->plan->bytes > 0;
    TD_REQUIRE(open->run > session->last_run && open->model < s->model_count && open->batch >= 1 &&
                   (is_guest || (open->batch <= s->host->config->limits.batch &&
                                 holders < TD_COUNT(session->requests))),
               TD_EPEER, "the peer asked for a run beyond what it was offered");
    td_served *served = td_served_at_length(s->models[open->model], open->tokens);
    TD_REQUIRE(served && td_graph_tokens(served->offer->graph) == open->tokens, TD_EPEER,
               "the peer asked for a length that it was not offered");
    td_tuning tuning;
    TD_TRY(td_tuning_decode(open->tuning, &tuning));
    session->last_run = open->run;
    if (session->offered[open->model].ended && !is_guest)
        return td_grants_refuse(session, open->run, "the model has been replaced or withdrawn");
    if (generates)
        return td_conversations_open(session, open, (td_plan_key){1, s->threads, tuning});
    td_pending_open *r = &session->requests[session->request_count++];
    *r = (td_pending_open){.run = open->run,
                           .model = open->model,
                           .served = served,
                           .key = {open->batch, s->threads, tuning},
                           .ahead = open->ahead};
    if (open->plan_hash.len == sizeof r->hash)
        memcpy(r->hash, open->plan_hash.data, sizeof r->hash);
    return serve_requests(session);
}

/* For a granted run that is over, one way or another. */
static void settle(td_session *s, td_session_run *run) {
    td_run_progress progress = td_session_progress(s, run);
    td_model_owner_session *session = (td_model_owner_session *)s;
    td_admissions_settle(&session->admissions, run);
    if (run->ahead && !progress.evaluating) {
        session->owed_bytes -= TD_MIN(session->owed_bytes, run->plan->bytes);
        return;
    }
    td_model_counts *counts = td_session_counts(s, run->served);
    if (!run->plan->task_count[TD_TASK_EVALUATE]) { /* a decoder's passes stand for its jobs */
        for (uint32_t i = 0; progress.prepared && i < run->plan->step_count; i++)
            counts->prepare_bytes += run->schedule.costs[i].prepare_bytes;
        return;
    }
    bool whole = progress.finished || run->released_after == progress.total;
    td_counts_add(counts,
                  whole                   ? TD_JOB_OK
                  : run->schedule.stopped ? TD_JOB_CANCELLED
                                          : TD_JOB_FAILED,
                  progress.samples);
    counts->evaluated_runs += whole;
    if (progress.done < progress.total)
        return;
    double seconds = 0;
    for (uint32_t i = 0; i < run->plan->step_count; i++)
        seconds += run->schedule.costs[i].evaluate_seconds;
    td_counts_add_cost(counts, run->schedule.costs, run->plan->step_count, seconds);
}

static td_status on_progress(td_session *s) {
    for (td_session_run *run = s->runs, *next; run; run = next) {
        next = run->next;
        if (run->schedule.stopped && td_session_progress(s, run).done >= run->released_after &&
            !td_session_run_has_guests(run) && td_pipeline_remove(s->pipeline, &run->schedule)) {
            bool was_guest = !run->plan->bytes;
            settle(s, run);
            td_session_free_run(s, run);
            next = was_guest ? s->runs : next;
        }
    }
    TD_TRY(td_conversations_serve((td_model_owner_session *)s));
    return serve_requests((td_model_owner_session *)s);
}

static td_status release_run(td_session *s, const Tandem__Peer__Release *release) {
    td_session_run *run = td_session_find_run(s, release->run);
    TD_REQUIRE(run && run->granted && !run->schedule.stopped, TD_EPEER,
               "the peer released a run that it does not hold");
    TD_REQUIRE(release->tasks <= td_session_progress(s, run).total, TD_EPEER,
               "the peer released a run after more tasks than it has");
    run->released_after = release->tasks;
    td_pipeline_stop_run(s->pipeline, &run->schedule);
    return on_progress(s);
}

/* ---- The session ---- */

static td_status echo(td_session *s) {
    Tandem__Peer__Ping ping = TANDEM__PEER__PING__INIT;
    ping.echo = true;
    return td_control_send(s->control, TD_CONTROL(PING, ping, &ping));
}

static td_status on_message(td_session *s, const td_control *message) {
    td_model_owner_session *session = (td_model_owner_session *)s;
    switch (message->body_case) {
    case TANDEM__PEER__CONTROL__BODY_PING: return echo(s);
    case TANDEM__PEER__CONTROL__BODY_OPEN: return open_run(session, message->open);
    case TANDEM__PEER__CONTROL__BODY_RELEASE: return release_run(s, message->release);
    case TANDEM__PEER__CONTROL__BODY_REST:
        return td_conversations_rest(session, message->rest->run);
    case TANDEM__PEER__CONTROL__BODY_ADMIT:
        return td_admissions_admit(&session->admissions, message->admit);
    case TANDEM__PEER__CONTROL__BODY_SPEND:
        return td_admissions_spend(&session->admissions, message->spend);
    default: return td_fail(TD_EPEER, "the peer sent a message out of turn");
    }
}

static td_status on_tick(td_session *s) {
    td_model_owner_session *session = (td_model_owner_session *)s;
    TD_TRY(td_retirement_tick(session));
    return td_grants_tick(session);
}

static void on_ended(td_session *s, const td_error *why) {
    td_model_owner_session *session = (td_model_owner_session *)s;
    *td_model_owner_sessions_link_to(session->all, session) = session->next;
    for (td_session_run *run = s->runs; run; run = run->next)
        if (run->granted)
            settle(s, run);
    td_admissions_end(&session->admissions);
    td_grants_recount(session->all);
    bool ordinary = why->code == TD_EUNAVAILABLE || why->code == TD_ECANCELLED;
    td_log_limited(&session->all->endings, ordinary ? TD_LOG_INFO : TD_LOG_WARNING,
                   "peer %s: session ended: %s", s->peer->name, why->text);
}

static void destroy(td_session *s) {
    td_model_owner_session *session = (td_model_owner_session *)s;
    for (size_t i = 0; i < s->model_count; i++)
        td_loaded_model_release(session->offered[i].loaded);
    td_conversations_clear(session);
    free(session->offered);
    free(s->models);
    free(session);
}

/* ---- Beginning ---- */

bool td_peer_may_use(const td_peer *peer, const char *model) {
    for (size_t i = 0; i < peer->config->model_count; i++)
        if (!strcmp(peer->config->models[i], model))
            return true;
    return false;
}

bool td_session_needs_metering(const td_session *s) {
    return s->peer->config->has_quotas || s->host->accounts.audit.path;
}

static td_status send_offers(td_session *s) {
    Tandem__Peer__Welcome welcome = TANDEM__PEER__WELCOME__INIT;
    welcome.session = (ProtobufCBinaryData){sizeof s->id, s->id};
    welcome.version = s->version;
    welcome.threads = s->threads;
    Tandem__Peer__Speed speed = td_speed_encode(s->speeds[TD_MODEL_OWNER]);
    welcome.speed = &speed;
    welcome.uses_gpu = s->speeds[TD_MODEL_OWNER].encrypts_on_card;
    welcome.budget_bytes = s->host->budgets[TD_MODEL_OWNER].base.limit_bytes;
    welcome.max_batch = s->host->config->limits.batch;
    welcome.model_count = (uint32_t)s->model_count;
    welcome.metered = s->metered;
    TD_TRY(td_control_send(s->control, TD_CONTROL(WELCOME, welcome, &welcome)));
    for (size_t i = 0; i < s->model_count; i++) {
        Tandem__Peer__Offer offer = TANDEM__PEER__OFFER__INIT;
        offer.offer =
            (ProtobufCBinaryData){s->models[i]->offer_len_bytes, s->models[i]->offer_bytes};
        offer.gpu_layers = s->models[i]->layers[TD_ON_GPU];
        offer.cpu_layers = s->models[i]->layers[TD_ON_CPU];
        offer.gpu_products = s->models[i]->gpu_products;
        offer.version = s->models[i]->offer->version;
        offer.revision = s->models[i]->offer->revision;
        TD_TRY(td_control_send(s->control, TD_CONTROL(OFFER, offer, &offer)));
    }
    return TD_OK;
}

static uint32_t connections_of(td_session *s) {
    td_pipeline_options options = td_session_pipeline_options(s);
    return 1 + td_pipeline_usual_lanes(&options);
}

uint64_t td_model_owner_sessions_bytes(const td_model_owner_sessions *all) {
    uint64_t sum = 0;
    for (const td_model_owner_session *each = all->first; each; each = each->next)
        sum += each->base.pipeline ? td_pipeline_bytes(each->base.pipeline) : 0;
    return sum;
}

/* A session takes at most half of what is left, unless it has only one thread. */
static td_status fit_threads(td_model_owner_session *session) {
    td_session *s = &session->base;
    uint64_t limit_bytes = s->host->config->limits.sessions_bytes;
    uint64_t left_bytes =
        limit_bytes - TD_MIN(limit_bytes, td_model_owner_sessions_bytes(session->all));
    td_pipeline_options options = td_session_pipeline_options(s);
    while (s->threads > 1 && td_pipeline_expected_bytes(&options) > left_bytes / 2) {
        s->threads--;
        options = td_session_pipeline_options(s);
    }
    uint64_t len_bytes = td_pipeline_expected_bytes(&options);
    s->host->refusals[TD_REFUSED_MEMORY] += len_bytes > left_bytes;
    TD_REQUIRE(len_bytes <= left_bytes, TD_ELIMIT,
               "a session takes %u MiB, and the model owner has %u of %u left (limits.sessions_mb)",
               (unsigned)(len_bytes >> 20), (unsigned)(left_bytes >> 20),
               (unsigned)(limit_bytes >> 20));
    return TD_OK;
}

static td_status check_connections(td_model_owner_session *session) {
    td_session *s = &session->base;
    TD_REQUIRE(s->peer->sessions_held[TD_MODEL_OWNER] <= TD_SESSIONS_A_PEER, TD_ELIMIT,
               "one peer may have %d sessions at most", TD_SESSIONS_A_PEER);
    uint32_t own = connections_of(s), all = 0, limit = s->host->config->limits.connections;
    for (td_model_owner_session *each = session->all->first; each; each = each->next)
        all += connections_of(&each->base);
    TD_REQUIRE(all <= limit, TD_ELIMIT,
               "a session takes %u connections, and the model owner has %u of %u left "
               "(limits.connections)",
               own, limit - (all - own), limit);
    return TD_OK;
}

static td_status welcome(td_model_owner_session *session, const Tandem__Peer__Hello *hello) {
    td_session *s = &session->base;
    const td_snapshot *snapshot = s->host->snapshot;
    td_versions theirs = {hello->oldest_version ? hello->oldest_version : hello->version,
                          hello->version};
    TD_REQUIRE(theirs.oldest <= theirs.newest, TD_EPEER, "the peer's hello is malformed");
    TD_TRY(td_version_agree(TD_OWN_VERSIONS, theirs, &s->version));
    TD_REQUIRE(hello->threads, TD_EPEER, "the peer has no threads");
    s->threads = TD_MIN(hello->threads, s->host->config->threads);
    s->speeds[TD_DATA_OWNER] = td_speed_decode(hello->speed, hello->uses_gpu, s->threads);
    s->metered = td_session_needs_metering(s);
    TD_TRY(td_random_bytes(s->id, sizeof s->id));
    TD_ALLOC(s->models, snapshot->config->model_count);
    TD_ALLOC(session->offered, snapshot->config->model_count);
    for (size_t i = 0; i < snapshot->config->model_count; i++) {
        if (!td_peer_may_use(s->peer, snapshot->config->models[i]->name))
            continue;
        session->offered[s->model_count].loaded = td_loaded_model_hold(snapshot->models[i]);
        s->models[s->model_count++] = snapshot->models[i]->served;
    }
    TD_TRY(fit_threads(session));
    TD_TRY(td_session_start_pipeline(s));
    td_status room = check_connections(session);
    s->host->refusals[TD_REFUSED_CONNECTIONS] += room.code != TD_SUCCESS;
    TD_TRY(room);
    TD_TRY(send_offers(s));
    return td_grants_tick(session);
}

td_status td_model_owner_session_begin(td_model_owner_sessions *all, td_peer *peer, td_link *link,
                                       const Tandem__Peer__Hello *hello) {
    static const td_session_role role = {TD_MODEL_OWNER, on_message, on_progress,
                                         on_tick,        on_ended,   destroy};
    TD_AUTO(td_drop) td_model_owner_session *made = NULL;
    TD_ALLOC(made, 1);
    TD_TRY(td_session_begin(&made->base, all->host, &role, peer, link));
    td_model_owner_session *session = *td_model_owner_sessions_link_to(all, NULL) = TD_TAKE(made);
    session->all = all;
    td_admissions_init(&session->admissions, &session->base);
    td_grants_recount(all);
    td_session_end(&session->base, welcome(session, hello));
    return TD_OK;
}
