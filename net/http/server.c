#include "net/http/server.h"

#include <string.h>
#include <sys/queue.h>

#include "net/acceptor.h"
#include "net/socket.h"
#include "net/watch.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

enum { MAX_CONNECTIONS = 64, REQUEST_BYTES = 8192, CONNECTION_SECONDS = 10 };

typedef struct visit {
    TAILQ_ENTRY(visit) entry;
    td_http_server *server;
    td_watch watch;
    int fd;
    td_buffer request, response; /* the response is empty until the request is whole */
} visit;

struct td_http_server {
    uv_loop_t *loop;
    td_acceptor *acceptor;
    td_http_handler *handle;
    void *context;
    TAILQ_HEAD(, visit) visits; /* oldest first */
    size_t visit_count;
};

static void release(td_watch *watch) {
    free(TD_CONTAINER(watch, visit, watch));
}

static void end(td_watch *watch) {
    visit *v = TD_CONTAINER(watch, visit, watch);
    TAILQ_REMOVE(&v->server->visits, v, entry);
    v->server->visit_count--;
    td_watch_close(watch, release);
    td_socket_drop(&v->fd);
    td_buffer_clear(&v->request);
    td_buffer_clear(&v->response);
}

/* ---- Answering ---- */

static td_status respond(visit *v, const char *status, const char *type, const char *body,
                         bool head_only) {
    char head[256];
    size_t body_bytes = strlen(body);
    size_t head_bytes =
        (size_t)snprintf(head, sizeof head,
                         "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
                         "Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
                         status, type, body_bytes);
    TD_TRY(td_buffer_reserve(&v->response, head_bytes + body_bytes));
    td_buffer_put(&v->response, head, head_bytes);
    td_buffer_put(&v->response, body, head_only ? 0 : body_bytes);
    return TD_OK;
}

static td_status serve_page(visit *v, const char *path, bool head_only) {
    TD_AUTO(td_drop) char *body = NULL;
    size_t body_bytes;
    td_http_page page = {open_memstream(&body, &body_bytes), PLAIN_TEXT};
    TD_REQUIRE(page.body, TD_ENOMEM, "out of memory");
    enum td_code code = v->server->handle(v->server->context, path, &page).code;
    bool broken = ferror(page.body);
    TD_REQUIRE(!fclose(page.body) && !broken && body, TD_ENOMEM, "out of memory");
    if (!code)
        return respond(v, "200 OK", page.content_type, body, head_only);
    char text[TD_ERROR_BYTES + 1];
    snprintf(text, sizeof text, "%s\n", td_error_text());
    return respond(v,
                   code == TD_ENOTFOUND      ? "404 Not Found"
                   : code == TD_EUNAVAILABLE ? "503 Service Unavailable"
                                             : "500 Internal Server Error",
                   PLAIN_TEXT, text, head_only);
}

static td_status answer(visit *v, char *line) {
    const char *method = strsep(&line, " ");
    char *target = strsep(&line, " ");
    if (!line || strncmp(line, "HTTP/1.", strlen("HTTP/1.")) != 0)
        return respond(v, "400 Bad Request", PLAIN_TEXT, "this port speaks HTTP/1.1\n", false);
    bool head_only = !strcmp(method, "HEAD");
    if (!head_only && strcmp(method, "GET") != 0)
        return respond(v, "405 Method Not Allowed", PLAIN_TEXT, "use GET\n", false);
    return serve_page(v, strsep(&target, "?"), head_only);
}

static td_status read_request(visit *v) {
    bool moved = false;
    TD_TRY(td_socket_receive(v->fd, &v->request, &moved));
    char *text = (char *)v->request.bytes, *blank = memmem(text, v->request.end, "\r\n\r\n", 4);
    if (blank) {
        *blank = '\0';
        return answer(v, strsep(&text, "\r"));
    }
    return td_buffer_room(&v->request) ? TD_OK
                                       : respond(v, "431 Request Header Fields Too Large",
                                                 PLAIN_TEXT, "the request is too long\n", false);
}

static void on_ready(td_watch *watch) {
    visit *v = TD_CONTAINER(watch, visit, watch);
    bool moved = false;
    if ((!v->response.bytes && read_request(v).code) ||
        td_socket_send(v->fd, &v->response, &moved).code ||
        (v->response.bytes && !td_buffer_size(&v->response)))
        end(watch);
    else
        td_watch_want(watch, v->response.bytes ? UV_WRITABLE : UV_READABLE);
}

/* ---- Listening ---- */

static void on_accepted(void *context, int fd, const char *address) {
    (void)address;
    td_http_server *server = context;
    if (server->visit_count == MAX_CONNECTIONS)
        end(&TAILQ_FIRST(&server->visits)->watch);
    visit *v = calloc(1, sizeof *v);
    if (!v) {
        td_socket_drop(&fd);
        return;
    }
    *v = (visit){.server = server, .fd = fd};
    TAILQ_INSERT_TAIL(&server->visits, v, entry);
    server->visit_count++;
    td_watch_init(&v->watch, server->loop, on_ready, end);
    td_watch_set_timer(&v->watch, CONNECTION_SECONDS);
    if (td_buffer_reserve(&v->request, REQUEST_BYTES).code || td_watch_attach(&v->watch, fd).code)
        end(&v->watch);
    else
        td_watch_want(&v->watch, UV_READABLE);
}

td_status td_http_server_new(uv_loop_t *loop, const char *where, td_http_handler *handle,
                             void *context, td_http_server **out) {
    td_address address;
    TD_TRY(td_address_parse(where, &address));
    TD_AUTO(td_drop) td_http_server *server = NULL;
    TD_ALLOC(server, 1);
    *server = (td_http_server){.loop = loop, .handle = handle, .context = context};
    TAILQ_INIT(&server->visits);
    TD_TRY(td_acceptor_new(loop, &address, on_accepted, server, &server->acceptor));
    *out = TD_TAKE(server);
    return TD_OK;
}

uint16_t td_http_server_port(const td_http_server *server) {
    return td_acceptor_port(server->acceptor);
}

void td_http_server_close(td_http_server *server) {
    if (!server)
        return;
    td_acceptor_close(server->acceptor);
    while (!TAILQ_EMPTY(&server->visits))
        end(&TAILQ_FIRST(&server->visits)->watch);
    free(server);
}
