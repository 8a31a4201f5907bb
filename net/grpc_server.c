#include "net/grpc_server.h"

#include "base/log.h"
#include "net/grpc_connection.h"

enum { DEFAULT_MAX_CONNECTIONS = 512 };

static void release(td_watch *watch) {
    free(TD_CONTAINER(watch, td_grpc_connection, watch));
}

static void disconnect(td_grpc_connection *connection) {
    td_grpc_calls_end(connection);
    td_watch_close(&connection->watch, release);
    td_http2_clear(&connection->http);
    TAILQ_REMOVE(&connection->server->connections, connection, entry);
    connection->server->connection_count--;
}

static void disconnect_because(td_grpc_connection *connection, td_status status) {
    if (status.code)
        td_log(TD_LOG_DEBUG, "an API connection ended: %s", td_error_text());
    disconnect(connection);
}

/* Says what the socket takes at once, and waits for nothing. */
static void say_goodbye(td_grpc_connection *connection) {
    nghttp2_session *session = connection->http.session;
    td_grpc_calls_refuse(connection);
    nghttp2_submit_goaway(session, 0, nghttp2_session_get_last_proc_stream_id(session),
                          NGHTTP2_NO_ERROR, NULL, 0);
    disconnect_because(connection, td_http2_flush(&connection->http));
}

static void on_ready(td_watch *watch) {
    td_grpc_connection *connection = TD_CONTAINER(watch, td_grpc_connection, watch);
    td_http2 *http = &connection->http;
    TAILQ_REMOVE(&connection->server->connections, connection, entry);
    TAILQ_INSERT_TAIL(&connection->server->connections, connection, entry);

    td_status status = td_http2_receive(http);
    if (!status.code)
        status = td_http2_flush(http);
    bool unsent = td_buffer_size(&http->out);
    if (status.code || (!unsent && !nghttp2_session_want_read(http->session)))
        disconnect_because(connection, status);
    else
        td_watch_want(watch, UV_READABLE | (unsent ? UV_WRITABLE : 0));
}

/* A connection with no call on it makes way, so that idle ones cannot lock callers out. */
static td_status make_room(td_grpc_server *server) {
    if (server->connection_count < server->options.max_connections)
        return TD_OK;
    td_grpc_connection *idle = TAILQ_FIRST(&server->connections);
    while (idle && !LIST_EMPTY(&idle->calls))
        idle = TAILQ_NEXT(idle, entry);
    TD_REQUIRE(idle, TD_ELIMIT, "all %zu connections are busy", server->connection_count);
    say_goodbye(idle);
    return TD_OK;
}

static td_status serve(td_grpc_server *server, int *fd) {
    TD_TRY(make_room(server));
    td_grpc_connection *connection;
    TD_ALLOC(connection, 1);
    connection->server = server;
    td_watch_init(&connection->watch, server->loop, on_ready, NULL);
    TAILQ_INSERT_TAIL(&server->connections, connection, entry);
    server->connection_count++;

    td_status status = td_http2_init(&connection->http, *fd, true, td_grpc_calls_subscribe);
    *fd = -1;
    if (!status.code)
        status = td_watch_attach(&connection->watch, connection->http.fd);
    if (status.code)
        disconnect(connection);
    else
        td_watch_want(&connection->watch, UV_READABLE | UV_WRITABLE);
    return status;
}

static void on_accepted(void *context, int fd, const char *address) {
    if (serve(context, &fd).code)
        td_log(TD_LOG_WARNING, "refused an API connection from %s: %s", address, td_error_text());
    td_socket_drop(&fd);
}

td_status td_grpc_server_new(uv_loop_t *loop, const td_grpc_options *options,
                             td_grpc_server **out) {
    td_address address;
    TD_TRY(td_address_parse(options->address, &address));
    TD_AUTO(td_drop) td_grpc_server *server = NULL;
    TD_ALLOC(server, 1);
    server->loop = loop;
    server->options = *options;
    server->options.address = NULL;
    if (!options->max_connections)
        server->options.max_connections = DEFAULT_MAX_CONNECTIONS;
    TAILQ_INIT(&server->connections);
    TD_TRY(td_acceptor_new(loop, &address, on_accepted, server, &server->acceptor));
    *out = TD_TAKE(server);
    return TD_OK;
}

uint16_t td_grpc_server_port(const td_grpc_server *server) {
    return td_acceptor_port(server->acceptor);
}

void td_grpc_server_close(td_grpc_server *server) {
    if (!server)
        return;
    td_acceptor_close(server->acceptor);
    while (!TAILQ_EMPTY(&server->connections))
        say_goodbye(TAILQ_FIRST(&server->connections));
    free(server);
}
