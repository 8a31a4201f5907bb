/* The HTTP API in front of a fake service. An input's first byte says what the rest is: bytes for
 * the wire, or the body of a well-formed request, whose binary tensors follow a zero byte. Its
 * second steers the service. When the caller has left, nothing may stay behind. */
#include <assert.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/api/calls.h"
#include "daemon/api/http/exchange.h"
#include "net/socket.h"
#include "tests/support/fake_service.h"

enum { PIECES = 3, PATIENCE_TURNS = 20 };

static const struct {
    const char *path, *header;
} posts[] = {{"/v2/models/pair/infer", ""},
             {"/v2/models/kinds/infer", ""},
             {"/v2/models/words/infer", ""},
             {"/v1/embeddings", ""},
             {"/v2/models/pair/infer", "Content-Encoding: gzip\r\n"},
             {"/v1/completions", ""},
             {"/v1/chat/completions", ""}};

static int dial(const char *text) {
    td_address address;
    td_endpoints endpoints;
    int fd = -1;
    if (td_address_parse(text, &address).code || !td_endpoints_literal(&address, &endpoints) ||
        td_socket_connect(&endpoints.items[0], &fd))
        abort();
    return fd;
}

/* The server may have hung up. */
static void say(int fd, const void *bytes, size_t len_bytes) {
    send(fd, bytes, len_bytes, MSG_NOSIGNAL);
    for (int i = 0; i < 2; i++)
        uv_run(service_loop, UV_RUN_NOWAIT);
}

static void post(int fd, size_t which, const uint8_t *body, size_t len_bytes) {
    const uint8_t *zero = posts[which].header[0] ? NULL : memchr(body, 0, len_bytes);
    size_t json_bytes = zero ? (size_t)(zero - body) : len_bytes;
    char length[64] = "", head[256];
    if (zero)
        snprintf(length, sizeof length, TD_API_JSON_LENGTH ": %zu\r\n", json_bytes);
    snprintf(head, sizeof head, "POST %s HTTP/1.1\r\n%s%sContent-Length: %zu\r\n\r\n",
             posts[which].path, posts[which].header, length, len_bytes - !!zero);
    say(fd, head, strlen(head));
    say(fd, body, json_bytes);
    if (zero)
        say(fd, zero + 1, len_bytes - json_bytes - 1);
}

/* Whatever a request holds, an answer that says it is JSON is that. */
static void check_answer(int fd) {
    static char text[1 << 16];
    for (int i = 0; !stuck && i < PATIENCE_TURNS && !poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0);
         i++)
        uv_run(service_loop, UV_RUN_NOWAIT);
    ssize_t len_bytes = recv(fd, text, sizeof text - 1, 0);
    text[TD_MAX(len_bytes, 0)] = '\0';
    const char *body = strstr(text, "\r\n\r\n");
    TD_AUTO(td_json_drop) cJSON *root = NULL;
    if (body && strstr(text, "Content-Type: application/json") &&
        (size_t)len_bytes < sizeof text - 1)
        assert(!td_json_parse(body, strlen(body), &root).code);
}

static void on_drained(void *api) {
    assert(!td_http_server_counts(((td_api *)api)->http)->connections);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes) {
    static char address[TD_ADDRESS_BYTES];
    static const td_config config = {.http = address,
                                     .limits = {.queue = 2,
                                                .queue_bytes = 64,
                                                .batch = 4,
                                                .message_bytes = 1 << 17,
                                                .api_connections = 4,
                                                .handshake_seconds = 60,
                                                .idle_seconds = 60}};
    static uv_loop_t loop;
    td_api *api;
    if (len_bytes < 2)
        return 0;
    if (!address[0]) {
        snprintf(address, sizeof address, "unix:" P_tmpdir "/tandem-fuzz-%d.http", getpid());
        td_log_set_level(TD_LOG_ERROR);
        if (uv_loop_init(service_loop = &loop))
            abort();
    }
    if (td_api_new(&loop, &config, NULL, &api).code)
        abort();
    size_t kind = bytes[0] % (TD_COUNT(posts) + 1), rest = len_bytes - 2;
    uint8_t mood = bytes[1];
    away = mood & 1, full = mood & 2, stuck = mood & 4;
    job_failure = mood & 8 ? TD_ERANGE : TD_SUCCESS;
    int fd = dial(address);
    if (kind) {
        post(fd, kind - 1, bytes + 2, rest);
        check_answer(fd);
    }
    for (size_t i = 0; !kind && i < PIECES; i++)
        say(fd, bytes + 2 + rest * i / PIECES, rest * (i + 1) / PIECES - rest * i / PIECES);
    if (mood & 16)
        td_api_drain(api, on_drained, api);
    const td_http_counts *counts = td_http_server_counts(api->http);
    close(fd);
    if (mood < 128) { /* otherwise the server closes on an open call */
        while (counts->connections)
            uv_run(&loop, UV_RUN_NOWAIT);
        assert(!counts->held_bytes);
    }
    td_api_close(api);
    uv_run(&loop, UV_RUN_DEFAULT); /* never ends if a job was forgotten */
    return 0;
}
