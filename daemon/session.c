#include "daemon/session.h"

#include "base/clock.h"
#include "net/message.h"

enum { HEARTBEAT_MS = 250, GOODBYE_SECONDS = 1, SETUP_SECONDS = 120 };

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

static td_run **link_to(td_session *s, const td_run *run) {
    td_run **link = &s->runs;
    while (*link != run)
        link = &(*link)->next;
    return link;
}

void td_session_add_run(td_session *s, td_run *run) {
    *link_to(s, NULL) = run;
    s->run_count++;
}

td_run *td_session_find_run(const td_session *s, uint64_t id) {
    td_run *run = s->runs;
    while (run && run->id != id)
        run = run->next;
    return run;
}

void td_session_free_run(td_session *s, td_run *run) {
    *link_to(s, run) = run->next;
    s->run_count--;
    td_run_free(run);
}

/* ---- Ending ---- */

static void on_handle_closed(uv_handle_t *handle) {
    td_session *s = handle->data;
    if (!--s->open_handles)
        s->role->destroy(s);
}

/* A lane may be deep in a computation, so the wait for it is off the main thread. */
static void join_lanes(uv_work_t *request) {
    td_pipeline_free(((td_session *)request->data)->pipeline);
}

static void on_lanes_joined(uv_work_t *request, int status) {
    (void)status;
    td_session *s = request->data;
    s->pipeline = NULL;
    while (s->runs)
        td_session_free_run(s, s->runs);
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
        if (td_control_send(s->control, TD_CONTROL(GOODBYE, goodbye, &goodbye)).code)
            td_link_close(TD_TAKE(s->control));
        td_link_finish(TD_TAKE(s->control), GOODBYE_SECONDS);
    }
    uv_timer_stop(&s->heartbeat);
    if (s->pipeline)
        td_pipeline_interrupt(s->pipeline);
    s->role->ended(s, &error);
    s->joining.data = s;
    uv_queue_work(s->host->loop, &s->joining, join_lanes, on_lanes_joined);
}

/* ---- Events ---- */

static td_status read_frame(td_session *s, const uint8_t *bytes, size_t len_bytes) {
    TD_AUTO(td_message_drop) td_control *message = NULL;
    TD_TRY(td_control_read(bytes, len_bytes, &message));
    if (message->body_case == TANDEM__PEER__CONTROL__BODY_PING && !message->ping->echo)
        return TD_OK;
    if (message->body_case != TANDEM__PEER__CONTROL__BODY_GOODBYE)
        return s->role->message(s, message);
    char reason[512];
    td_peer_text(reason, message->goodbye->reason);
    td_link_close(TD_TAKE(s->control));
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
    TD_TRY(td_pipeline_check(s->pipeline, &ready));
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

/* After a late beat, what the peer sent meanwhile may still lie unread in the socket. */
static td_status beat(td_session *s) {
    double now = td_clock_seconds(), limit = s->host->config->limits.peer_timeout_seconds;
    bool late = now - s->last_beat > 4e-3 * HEARTBEAT_MS;
    s->last_beat = now;
    TD_REQUIRE(late || td_link_silent_seconds(s->control) <= limit, TD_EUNAVAILABLE,
               "nothing was heard for %.1f s (limits.peer_timeout_seconds)", limit);
    TD_REQUIRE(s->ready || now - s->began <= SETUP_SECONDS, TD_EUNAVAILABLE,
               "the session was not set up within %d s", SETUP_SECONDS);
    Tandem__Peer__Ping ping = TANDEM__PEER__PING__INIT;
    return td_control_send(s->control, TD_CONTROL(PING, ping, &ping));
}

static void on_heartbeat(uv_timer_t *handle) {
    td_session_end(handle->data, beat(handle->data));
}

td_status td_session_begin(td_session *s, td_host *host, const td_session_role *role,
                           const td_peer_config *peer, td_link *control) {
    static const td_link_events events = {.frame = on_frame, .closed = on_closed};
    int failure = uv_async_init(host->loop, &s->wake, on_wake);
    TD_REQUIRE(!failure, TD_EIO, "cannot start a session: %s", uv_strerror(failure));
    uv_timer_init(host->loop, &s->heartbeat);
    s->wake.data = s->heartbeat.data = s;
    s->open_handles = 2;
    s->host = host;
    s->role = role;
    s->peer = peer;
    s->control = control;
    s->began = s->last_beat = td_clock_seconds();
    td_link_set_owner(control, &events, s);
    uv_timer_start(&s->heartbeat, on_heartbeat, HEARTBEAT_MS, HEARTBEAT_MS);
    return TD_OK;
}

td_status td_session_start_pipeline(td_session *s, td_role role) {
    td_pipeline_options options = {.role = role,
                                   .threads = s->threads,
                                   .devices = &s->host->devices,
                                   .models = s->models,
                                   .model_count = s->model_count,
                                   .stall_seconds = s->host->config->limits.stall_seconds,
                                   .wake = &s->wake};
    return td_pipeline_new(&options, &s->pipeline);
}
