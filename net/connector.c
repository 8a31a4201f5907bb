#include "net/connector.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "net/socket.h"
#include "net/watch.h"

struct td_connector {
    td_watch watch;
    uv_getaddrinfo_t look_up;
    bool looking_up;
    int references; /* the watch and the look-up */
    td_address address;
    td_endpoints endpoints;
    size_t tried;
    int fd, last_errno;
    double deadline;
    td_connected *connected;
    void *context;
};

static void unreference(td_connector *connector) {
    if (!--connector->references)
        free(connector);
}

static void release(td_watch *watch) {
    unreference(TD_CONTAINER(watch, td_connector, watch));
}

void td_connector_cancel(td_connector *connector) {
    if (!connector)
        return;
    if (connector->looking_up)
        uv_cancel((uv_req_t *)&connector->look_up);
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

static td_status unresolved(const td_connector *connector, int failure) {
    return td_fail(TD_EUNAVAILABLE, "cannot resolve %s: %s", connector->address.host,
                   uv_strerror(failure));
}

static void on_resolved(uv_getaddrinfo_t *look_up, int failure, struct addrinfo *list) {
    td_connector *connector = TD_CONTAINER(look_up, td_connector, look_up);
    connector->looking_up = false;
    td_endpoints_from_list(list, connector->address.port, &connector->endpoints);
    uv_freeaddrinfo(list);
    if (!td_watch_closed(&connector->watch)) {
        if (failure)
            finish(connector, unresolved(connector, failure));
        else
            try_next(&connector->watch);
    }
    unreference(connector);
}

td_status td_connector_new(uv_loop_t *loop, const td_address *address, double seconds,
                           td_connected *connected, void *context, td_connector **out) {
    td_connector *connector;
    TD_ALLOC(connector, 1);
    *connector = (td_connector){.references = 1,
                                .address = *address,
                                .fd = -1,
                                .last_errno = EADDRNOTAVAIL,
                                .deadline = td_clock_seconds() + seconds,
                                .connected = connected,
                                .context = context};
    td_watch_init(&connector->watch, loop, on_ready, try_next);
    if (td_endpoints_literal(address, &connector->endpoints)) {
        td_watch_set_timer(&connector->watch, 0);
    } else {
        struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
        int failure =
            uv_getaddrinfo(loop, &connector->look_up, on_resolved, address->host, NULL, &hints);
        if (failure) {
            td_connector_cancel(connector);
            return unresolved(connector, failure);
        }
        connector->looking_up = true;
        connector->references++;
    }
    *out = connector;
    return TD_OK;
}
