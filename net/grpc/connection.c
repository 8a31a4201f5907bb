#include "net/grpc/connection.h"

#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "base/clock.h"

/* With this many frames waiting for a full socket, no more requests are read. */
enum { BACKLOG_FRAMES = 256 };

static const double warning_seconds = 1, linger_step_seconds = 0.02;

/* ---- Ending ---- */

static void release(td_watch *watch) {
    free(TD_CONTAINER(watch, td_grpc_connection, watch));
}

static void disconnect(td_grpc_connection *connection) {
    td_grpc_streams_free(connection);
    td_watch_close(&connection->watch, release);
    td_http2_clear(&connection->http);
    td_grpc_forget(connection);
}

/* A port check, which connects and leaves, is no refusal. */
static void disconnect_because(td_grpc_connection *connection, td_status status) {
    if (status.code && status.code != TD_EUNAVAILABLE && connection->phase == TD_GRPC_GREETING)
        td_grpc_refused(connection->server, connection->address);
    else if (status.code)
        td_log(TD_LOG_DEBUG, "the API connection from %s ended: %s", connection->address,
               td_error_text());
    disconnect(connection);
}

static void dismiss(td_grpc_connection *connection) {
    nghttp2_session *session = connection->http.session;
    nghttp2_submit_goaway(session, 0, nghttp2_session_get_last_proc_stream_id(session),
                          NGHTTP2_NO_ERROR, NULL, 0);
    connection->phase = TD_GRPC_DISMISSED;
    td_grpc_connection_wake(connection);
}

void td_grpc_connection_end(td_grpc_connection *connection, td_status why) {
    td_error error;
    td_error_save(&error, why);
    for (td_grpc_stream *s = LIST_FIRST(&connection->streams); s; s = LIST_NEXT(s, entry)) {
        bool answered = s->deaf && !td_grpc_calls_open(s);
        td_grpc_calls_cancel(s);
        if (!answered)
            td_grpc_calls_finish(s, td_error_raise(&error));
    }
    td_grpc_phase phase = connection->phase;
    dismiss(connection);
    connection->phase = phase;
    td_status ignored = td_http2_flush(&connection->http);
    (void)ignored;
    disconnect_because(connection, td_error_raise(&error));
}

/* Requests that are already on their way are served: the final GOAWAY waits for a round trip. */
void td_grpc_connection_retire(td_grpc_connection *connection) {
    if (connection->phase == TD_GRPC_GREETING) {
        td_grpc_connection_end(connection, td_fail(TD_EUNAVAILABLE, "the server is changing"));
        return;
    }
    if (connection->phase != TD_GRPC_OPEN)
        return;
    if (LIST_EMPTY(&connection->streams)) {
        dismiss(connection);
        return;
    }
    for (td_grpc_stream *s = LIST_FIRST(&connection->streams); s; s = LIST_NEXT(s, entry))
        if (!s->deaf && s->method && s->method->many_requests)
            td_grpc_calls_finish(s,
                                 td_fail(TD_EUNAVAILABLE, "the connection is ending; call again"));
    nghttp2_submit_shutdown_notice(connection->http.session);
    nghttp2_submit_ping(connection->http.session, 0, NULL);
    connection->phase = TD_GRPC_WARNED;
    td_watch_set_timer(&connection->watch, warning_seconds);
    td_grpc_connection_wake(connection);
}

/* Anything that reaches a closed TCP socket makes it drop what it has not yet sent. */
static void linger(td_grpc_connection *connection) {
    int unsent_bytes = 0;
    if (ioctl(connection->http.fd, SIOCOUTQNSD, &unsent_bytes) || !unsent_bytes ||
        td_clock_seconds() - connection->active_at >=
            connection->server->options.limits.idle_seconds) {
        disconnect(connection);
        return;
    }
    connection->phase = TD_GRPC_LINGERING;
    td_watch_want(&connection->watch, 0);
    td_watch_set_timer(&connection->watch, linger_step_seconds);
}

/* ---- Running ---- */

static void check_idle(td_grpc_connection *connection) {
    double limit = connection->server->options.limits.idle_seconds;
    double idle = td_grpc_streams_busy(connection) ? 0 : td_clock_seconds() - connection->active_at;
    if (idle < limit)
        td_watch_set_timer(&connection->watch, limit - idle);
    else
        td_grpc_connection_end(
            connection,
            td_fail(TD_EUNAVAILABLE, "nothing moved for %g s (limits.idle_seconds)", limit));
}

static void on_timer(td_watch *watch) {
    td_grpc_connection *connection = TD_CONTAINER(watch, td_grpc_connection, watch);
    switch (connection->phase) {
    case TD_GRPC_GREETING:
        td_grpc_connection_end(connection,
                               td_fail(TD_EDEADLINE,
                                       "it did not greet within %g s (limits.handshake_seconds)",
                                       connection->server->options.limits.handshake_seconds));
        break;
    case TD_GRPC_EVICTED:
        td_grpc_connection_end(connection,
                               td_fail(TD_ELIMIT, "its messages moved too slowly while others "
                                                  "needed the room (limits.message_mb)"));
        break;
    case TD_GRPC_LINGERING: linger(connection); break;
    case TD_GRPC_WARNED:
        dismiss(connection);
        check_idle(connection);
        break;
    default: check_idle(connection);
    }
}

void td_grpc_connection_on_frame(td_grpc_connection *connection, const nghttp2_frame *frame) {
    if (connection->phase == TD_GRPC_GREETING && frame->hd.type == NGHTTP2_SETTINGS) {
        connection->phase = TD_GRPC_OPEN;
        td_watch_set_timer(&connection->watch, connection->server->options.limits.idle_seconds);
    } else if (connection->phase == TD_GRPC_WARNED && frame->hd.type == NGHTTP2_PING &&
               (frame->hd.flags & NGHTTP2_FLAG_ACK)) {
        dismiss(connection);
    }
}

void td_grpc_connection_wake(td_grpc_connection *connection) {
    td_watch_want(&connection->watch, connection->watch.events | UV_WRITABLE);
}

static void on_ready(td_watch *watch) {
    td_grpc_connection *connection = TD_CONTAINER(watch, td_grpc_connection, watch);
    td_http2 *http = &connection->http;
    td_status status = td_http2_receive(http);
    if (!status.code)
        status = td_http2_flush(http);
    if (status.code) {
        disconnect_because(connection, status);
    } else if (td_http2_unsent(http)) {
        bool backlog = nghttp2_session_get_outbound_queue_size(http->session) >= BACKLOG_FRAMES;
        td_watch_want(watch, UV_WRITABLE | (backlog ? 0 : UV_READABLE));
    } else if (nghttp2_session_want_read(http->session) || connection->phase == TD_GRPC_EVICTED) {
        td_watch_want(watch, UV_READABLE);
    } else if (LIST_EMPTY(&connection->streams)) {
        linger(connection);
    } else {
        disconnect(connection);
    }
}

td_status td_grpc_connection_start(td_grpc_server *server, int fd, const char *address) {
    td_grpc_connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        td_socket_drop(&fd);
        return td_fail(TD_ENOMEM, "out of memory");
    }
    connection->server = server;
    connection->active_at = td_clock_seconds();
    snprintf(connection->address, sizeof connection->address, "%s", address);
    td_watch_init(&connection->watch, server->drain.timer.loop, on_ready, on_timer);
    TAILQ_INSERT_TAIL(&server->connections, connection, entry);
    server->counts.connections++;

    td_http2_options options = {.subscribe = td_grpc_streams_subscribe,
                                .max_streams = server->options.limits.streams,
                                .tls = server->options.tls};
    td_status status = td_http2_init(&connection->http, fd, &options);
    if (!status.code)
        status = td_watch_attach(&connection->watch, fd);
    if (status.code) {
        disconnect(connection);
        return status;
    }
    td_watch_want(&connection->watch, UV_READABLE | UV_WRITABLE);
    td_watch_set_timer(&connection->watch, server->options.limits.handshake_seconds);
    return TD_OK;
}
