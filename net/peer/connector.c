#include "net/peer/connector.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "net/background.h"
#include "net/socket.h"
#include "net/watch.h"

typedef struct {
    td_connector *connector;
    td_background *background;
    td_address address;
    td_endpoints endpoints;
} look_up;

struct td_connector {
    td_watch watch;
    look_up *look_up;
    td_endpoints endpoints;
    size_t tried;
    int fd, last_errno;
    double deadline;
    td_connected *connected;
    void *context;
};

static void release(td_watch *watch) {
    free(TD_CONTAINER(watch, td_connector, watch));
}

void td_connector_cancel(td_connector *connector) {
    if (!connector)
        return;
    if (connector->look_up)
        td_background_abandon(connector->look_up->background, free);
    td_watch_close(&connector->watch, release);
    td_socket_drop(&connector->fd);
}

static void finish(td_connector *connector, td_status status) {
    int fd = status.code ? -1 : connector->fd;
    if (!status.code)
        connector->fd = -1;
    td_connector_cancel(connector);
    connector->connected(connector->context, status, fd);
}

static td_status start_next(td_connector *connector) {
    td_watch_detach(&connector->watch);
    td_watch_stop_timer(&connector->watch);
    td_socket_drop(&connector->fd);
    while (connector->fd < 0 && connector->tried < connector->endpoints.count)
        connector->last_errno =
            td_socket_connect(&connector->endpoints.items[connector->tried++], &connector->fd);
    TD_REQUIRE(connector->fd >= 0, TD_EUNAVAILABLE, "%s", strerror(connector->last_errno));

    TD_TRY(td_watch_attach(&connector->watch, connector->fd));
    td_watch_want(&connector->watch, UV_WRITABLE);
    size_t others = connector->endpoints.count - connector->tried;
    if (others)
        td_watch_set_timer(&connector->watch,
                           (connector->deadline - td_clock_seconds()) / (double)(others + 1));
    return TD_OK;
}

static void try_next(td_watch *watch) {
    td_connector *connector = TD_CONTAINER(watch, td_connector, watch);
    td_status status = start_next(connector);
    if (status.code)
        finish(connector, status);
}

static void on_ready(td_watch *watch) {
    td_connector *connector = TD_CONTAINER(watch, td_connector, watch);
    connector->last_errno = td_socket_error(connector->fd);
    if (connector->last_errno)
        try_next(watch);
    else
        finish(connector, TD_OK);
}

static td_status resolve(void *context) {
    look_up *l = context;
    return td_endpoints_resolve(&l->address, &l->endpoints);
}

static void on_resolved(void *context, td_status status) {
    td_connector *connector = ((look_up *)context)->connector;
    connector->endpoints = connector->look_up->endpoints;
    free(TD_TAKE(connector->look_up));
    if (status.code)
        finish(connector, status);
    else
        try_next(&connector->watch);
}

static td_status start_look_up(uv_loop_t *loop, td_connector *connector,
                               const td_address *address) {
    TD_AUTO(td_drop) look_up *l = NULL;
    TD_ALLOC(l, 1);
    *l = (look_up){.connector = connector, .address = *address};
    TD_TRY(td_background_start(loop, resolve, on_resolved, l, &l->background));
    connector->look_up = TD_TAKE(l);
    return TD_OK;
}

td_status td_connector_new(uv_loop_t *loop, const td_address *address, double seconds,
                           td_connected *connected, void *context, td_connector **out) {
    td_connector *connector;
    TD_ALLOC(connector, 1);
    *connector = (td_connector){.fd = -1,
                                .last_errno = EADDRNOTAVAIL,
                                .deadline = td_clock_seconds() + seconds,
                                .connected = connected,
                                .context = context};
    td_watch_init(&connector->watch, loop, on_ready, try_next);
    td_status status = TD_OK;
    if (td_endpoints_literal(address, &connector->endpoints))
        td_watch_set_timer(&connector->watch, 0);
    else
        status = start_look_up(loop, connector, address);
    if (status.code)
        td_connector_cancel(connector);
    else
        *out = connector;
    return status;
}
