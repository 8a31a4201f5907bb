/* As much HTTP/1.1 as scrapers and probes need: one GET or HEAD a connection, on a libuv loop.
 * Connections are few and short-lived, and the oldest makes way for a new one. */
#ifndef TD_NET_HTTP_SERVER_H
#define TD_NET_HTTP_SERVER_H

#include <stdio.h>
#include <uv.h>

#include "base/status.h"

typedef struct td_http_server td_http_server;

typedef struct {
    FILE *body;
    const char *content_type; /* starts as plain text */
} td_http_page;

/* `path` has no query. A failure's message is sent in place of the page: with the status 404 for
 * TD_ENOTFOUND, 503 for TD_EUNAVAILABLE, and otherwise 500. */
typedef td_status td_http_handler(void *context, const char *path, td_http_page *page);

TD_RESULT td_http_server_new(uv_loop_t *loop, const char *address, td_http_handler *handle,
                             void *context, td_http_server **server);

/* 0 for unix:. */
uint16_t td_http_server_port(const td_http_server *server);

/* The loop must run on to release the memory. Accepts NULL. */
void td_http_server_close(td_http_server *server);

#endif
