#include "daemon/session/session.h"

#include <malloc.h>

#include "base/clock.h"
#include "daemon/session/stalls.h"
#include "net/message.h"

enum { HEARTBEAT_MS = 250, GOODBYE_SECONDS = 1, SETUP_SECONDS = 120, JUDGE_SECONDS = 5 };

/* A peer that ends a session closes the lanes too, and its reason may arrive after that shows. */
static const double reason_seconds = 0.2;

td_status td_control_send(td_link *link, const td_control *message) {
    TD_AUTO(td_drop) uint8_t *bytes = NULL;
    TD_ALLOC(bytes, tandem__peer__control__get_packed_size(message));
    return td_link_send(link, bytes, tandem__peer__control__pack(message, bytes));
}

td_status td_control_read(const uint8_t *bytes, size_t len_bytes, td_control **message) {
    ProtobufCMessage *unpacked;
    TD_TRY(td_message_unpack(&tandem__peer__control__descriptor, bytes, len_bytes, &unpacked));
    *message = (td_control *)unpacked;
    return TD_OK;
}

void td_peer_text(char out[512], const char *text) {
    size_t i = 0;
    for (; text[i] && i < 511; i++)
        out[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    out[i] = '\0';
}

/* ---- Runs ---- */

static td_session_run **link_to(td_session *s, const td_session_run *run) {
    td_session_run **link = &s->runs;
    while (*link != run)
        link = &(*link)->next;
    return link;
}

void td_session_add_run(td_session *s, td_session_run *run) {
    *link_to(s, NULL) = run;
    s->run_count++;
}

/* Conversations and blocks do not, and are not counted. */
static bool evaluates(const td_session_run *run) {
    return run->plan->task_count[TD_TASK_EVALUATE];
}

void td_session_start_run(td_session *s, td_session_run *run) {
    run->granted = true;
    td_session_counts(s, run->served)->prepared_runs += evaluates(run);
    td_pipeline_add(s->pipeline, &run->schedule);
}

td_session_run *td_session_find_run(const td_session *s, uint64_t id) {
    td_session_run *run = s->runs;
    while (run && run->id != id)
        run = run->next;
    return run;
}

td_run_progress td_session_progress(const td_session *s, const td_session_run *run) {
    td_run_progress progress = td_pipeline_progress(s->pipeline, &run->schedule);
    progress.prepared &= run->granted;
    return progress;
}

void td_session_free_run(td_session *s, td_session_run *run) {
    *link_to(s, run) = run->next;
    s->run_count--;
    bool spent = run->schedule.active && (s->metered || run->schedule.taken[TD_TASK_EVALUATE]);
    if ((run->schedule.taken[TD_TASK_HE] || run->schedule.taken[TD_TASK_OT]) && !spent &&
        evaluates(run)) {
        td_model_counts *counts = td_session_counts(s, run->served);
        counts->unspent_runs++;
        counts->unspent_samples += run->plan->key.batch;
    }
    uint32_t wasted = run->schedule.run ? td_conversation_take_wasted(run->schedule.run) : 0;
    if (wasted) {
        td_session_counts(s, run->served)->unspent_runs++;
        td_session_counts(s, run->served)->unspent_samples += wasted;
    }
    td_session_run_free(run);
}

td_model_counts *td_session_counts(const td_session *s, const td_served *served) {
    return td_peer_model_counts(s->peer, s->role->role, served->offer);
}

td_audit_entry td_session_audit_entry(const td_session *s, const td_served *served,
                                      uint32_t samples, td_outcome outcome) {
    return (td_audit_entry){.role = s->role->role,
                            .peer = s->peer->name,
                            .model = served->offer->name,
                            .version = served->offer->version,
                            .samples = samples,
                            .outcome = outcome};
}

static void count_traffic(td_session *s) {
    td_peer_counts *counts = &s->peer->counts[s->role->role];
    if (s->pipeline && td_pipeline_count(s->pipeline, &counts->sent_bytes, &counts->received_bytes))
        s->last_moved = td_clock_seconds();
}

/* ---- Ending ---- */

static void forget_plan(td_planning *planning) {
    if (planning->held)
        td_served_put_plan(planning->served, TD_TAKE(planning->held));
    td_plan_free(TD_TAKE(planning->made));
    planning->served = NULL;
}

void td_session_hold(td_session *s) {
    s->holds++;
}

void td_session_release(td_session *s) {
    if (--s->holds)
        return;
    td_peer *peer = s->peer;
    forget_plan(&s->planning);
    td_ot_offer_end(&s->ots);
    peer->sessions_held[s->role->role]--;
    s->role->destroy(s);
    td_peer_release(peer);
}

static void on_handle_closed(uv_handle_t *handle) {
    td_session_release(handle->data);
}

/* A lane may be deep in a computation, so the wait for it is off the main thread. The next
 * session's threads may get other heaps, so what these freed goes back to the system. */
static void join_lanes(uv_work_t *request) {
    td_pipeline_free(((td_session *)request->data)->pipeline);
    malloc_trim(0);
}

static void on_lanes_joined(uv_work_t *request, int status) {
    (void)status;
    td_session *s = request->data;
    s->pipeline = NULL;
    while (s->runs) {
        td_session_run *run = s->runs;
        while (td_session_run_has_guests(run))
            run = run->next;
        td_session_free_run(s, run);
    }
    uv_close((uv_handle_t *)&s->wake, on_handle_closed);
    uv_close((uv_handle_t *)&s->heartbeat, on_handle_closed);
}

void td_session_end(td_session *s, td_status why) {
    if (!why.code || s->ended)
        return;
    s->ended = true;
    s->ready = false;
    td_error error;
    td_error_save(&error, why);
    if (s->control) {
        Tandem__Peer__Goodbye goodbye = TANDEM__PEER__GOODBYE__INIT;
        goodbye.reason = error.text;
        goodbye.version = TD_PROTOCOL_VERSION;
        if (td_control_send(s->control, TD_CONTROL(GOODBYE, goodbye, &goodbye)).code)
            td_link_close(TD_TAKE(s->control));
        td_link_finish(TD_TAKE(s->control), GOODBYE_SECONDS);
    }
    uv_timer_stop(&s->heartbeat);
    count_traffic(s);
    s->peer->counts[s->role->role].sessions--;

    if (s->pipeline)
        td_pipeline_interrupt(s->pipeline);
    s->role->ended(s, &error);
    s->joining.data = s;
    uv_queue_work(s->host->loop, &s->joining, join_lanes, on_lanes_joined);
}

/* ---- Work in the background ---- */

static td_status work_in_background(void *context) {
    return ((td_session *)context)->work(context);
}

static void on_background_done(void *context, td_status status) {
    td_session *s = context;
    s->background = NULL;
    if (!s->ended)
        td_session_end(s, status.code ? status : s->then(s));
    td_session_release(s);
}

td_status td_session_in_background(td_session *s, td_session_work *work, td_session_work *then) {
    s->work = work;
    s->then = then;
    TD_TRY(td_background_start(s->host->loop, work_in_background, on_background_done, s,
                               &s->background));
    td_session_hold(s);
    return TD_OK;
}

static td_status make_plan(td_session *s) {
    td_planning *p = &s->planning;
    td_error_save(&p->error, p->served->protocol->plan(p->served, p->key, p->limit_bytes,
                                                       &p->needed_bytes, &p->made));
    return TD_OK;
}

/* The hold keeps it among the model's plans until whoever asked has come back for it. */
static td_status keep_plan(td_session *s) {
    td_planning *p = &s->planning;
    if (!p->error.code)
        TD_TRY(td_served_keep_plan(p->served, TD_TAKE(p->made), &p->held));
    return s->role->progress(s);
}

td_status td_session_plan(td_session *s, td_served *served, td_plan_key key, uint64_t limit_bytes,
                          uint64_t *needed_bytes, const td_plan **plan) {
    td_planning *p = &s->planning;
    if ((*plan = td_served_find_plan(served, key, limit_bytes)) || s->background)
        return TD_OK;
    if (p->served == served && td_plan_keys_equal(&p->key, &key) && p->limit_bytes == limit_bytes &&
        p->error.code) {
        *needed_bytes = p->needed_bytes;
        forget_plan(p);
        return td_error_raise(&p->error);
    }
    forget_plan(p);
    *p = (td_planning){.served = served, .key = key, .limit_bytes = limit_bytes};
    return td_session_in_background(s, make_plan, keep_plan);
}

/* ---- Events ---- */

static td_status read_frame(td_session *s, const uint8_t *bytes, size_t len_bytes) {
    TD_AUTO(td_message_drop) td_control *message = NULL;
    TD_TRY(td_control_read(bytes, len_bytes, &message));
    if (message->body_case == TANDEM__PEER__CONTROL__BODY_PING && !message->ping->echo)
        return td_stalls_check(s, message->ping);
    if (message->body_case != TANDEM__PEER__CONTROL__BODY_GOODBYE)
        return s->role->message(s, message);
    char reason[512];
    td_peer_text(reason, message->goodbye->reason);
    td_link_close(TD_TAKE(s->control));
    /* A model owner of a retired version answers every hello so, and cannot say what to do. */
    TD_REQUIRE(s->version || message->goodbye->version, TD_EUNAVAILABLE,
               "the model owner must upgrade Tandem: it speaks a retired version of the peer "
               "protocol. It said: %s",
               reason);
    return td_fail(TD_EUNAVAILABLE, "it ended the session, saying: %s", reason);
}

static void on_frame(void *context, td_link *link, const uint8_t *bytes, size_t len_bytes) {
    (void)link;
    td_session_end(context, read_frame(context, bytes, len_bytes));
}

static void on_closed(void *context, td_link *link, const td_error *error) {
    (void)link;
    ((td_session *)context)->control = NULL;
    td_session_end(context, td_error_raise(error));
}

static td_status check_lanes(td_session *s) {
    bool ready;
    td_status status = td_pipeline_check(s->pipeline, &ready);
    if (status.code == TD_EUNAVAILABLE && !s->lane_lost)
        s->lane_lost = td_clock_seconds();
    if (status.code != TD_EUNAVAILABLE || td_clock_seconds() - s->lane_lost > reason_seconds)
        TD_TRY(status);
    count_traffic(s);
    if (ready && !s->ready)
        td_log(TD_LOG_INFO, "peer %s: session ready, with %zu model%s and %u thread%s",
               s->peer->name, s->model_count, s->model_count == 1 ? "" : "s", s->threads,
               s->threads == 1 ? "" : "s");
    s->ready = ready;
    return s->role->progress(s);
}

static void on_wake(uv_async_t *handle) {
    td_session *s = handle->data;
    if (!s->ended)
        td_session_end(s, check_lanes(s));
}

td_status td_session_judge(const td_session *s) {
    TD_REQUIRE(s->peer->config, TD_EUNAVAILABLE, "the peer was removed from the configuration");
    TD_TRY_IN(td_link_judge(s->control, s->host->snapshot->tls, s->peer->index),
              "the peer is no longer trusted");
    return TD_OK;
}

/* After a late beat, what the peer sent meanwhile may still lie unread in the socket. */
static td_status beat(td_session *s) {
    double now = td_clock_seconds(), limit = s->host->config->limits.peer_timeout_seconds;
    bool late = now - s->last_beat > 4e-3 * HEARTBEAT_MS;
    s->last_beat = now;
    TD_REQUIRE(late || td_link_silent_seconds(s->control) <= limit, TD_EUNAVAILABLE,
               "nothing was heard for %.1f s (limits.peer_timeout_seconds)", limit);
    TD_REQUIRE(s->ready || now - s->began <= SETUP_SECONDS, TD_EUNAVAILABLE,
               "the session was not set up within %d s", SETUP_SECONDS);
    if (now - s->last_judged >= JUDGE_SECONDS) {
        s->last_judged = now;
        TD_TRY(td_session_judge(s));
    }
    if (s->lane_lost)
        uv_async_send(&s->wake);
    count_traffic(s);
    TD_TRY(td_stalls_ping(s));
    return s->role->tick(s);
}

static void on_heartbeat(uv_timer_t *handle) {
    td_session_end(handle->data, beat(handle->data));
}

td_status td_session_begin(td_session *s, td_host *host, const td_session_role *role, td_peer *peer,
                           td_link *control) {
    static const td_link_events events = {.frame = on_frame, .closed = on_closed};
    int failure = uv_async_init(host->loop, &s->wake, on_wake);
    TD_REQUIRE(!failure, TD_EIO, "cannot start a session: %s", uv_strerror(failure));
    uv_timer_init(host->loop, &s->heartbeat);
    s->wake.data = s->heartbeat.data = s;
    s->holds = 2;
    s->host = host;
    s->role = role;
    s->peer = td_peer_hold(peer);
    peer->counts[role->role].sessions++;
    peer->sessions_held[role->role]++;
    peer->counts[role->role].sessions_begun++;
    s->control = control;
    s->ots = td_ot_offer_begin(&host->devices);
    s->speeds[role->role] = s->ots.speed;
    s->began = s->last_beat = s->last_judged = s->last_moved = td_clock_seconds();
    td_link_set_owner(control, &events, s);
    uv_timer_start(&s->heartbeat, on_heartbeat, HEARTBEAT_MS, HEARTBEAT_MS);
    return TD_OK;
}

static void wake(void *session) {
    uv_async_send(&((td_session *)session)->wake);
}

td_pipeline_options td_session_pipeline_options(td_session *s) {
    return (td_pipeline_options){
        .role = s->role->role,
        .threads = s->threads,
        .ot_lanes = td_ot_lanes(s->threads, s->speeds[0], s->speeds[1]),
        .largest_lpn_set = TD_MIN(s->speeds[0].largest_lpn_set, s->speeds[1].largest_lpn_set),
        .ots = s->ots,
        .devices = &s->host->devices,
        .models = s->models,
        .model_count = s->model_count,
        .account = &s->peer->account,
        .stall_seconds = s->host->config->limits.stall_seconds,
        .wake = wake,
        .context = s};
}

td_status td_session_start_pipeline(td_session *s) {
    td_pipeline_options options = td_session_pipeline_options(s);
    return td_pipeline_new(&options, &s->pipeline);
}
