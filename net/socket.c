#include "net/socket.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"

/* Probes keep an idle connection's NAT entry alive, and find a dead one in about two minutes. */
enum { PROBE_IDLE_SECONDS = 30, PROBE_EVERY_SECONDS = 10 };

static void endpoints_from_list(const struct addrinfo *list, uint16_t port,
                                td_endpoints *endpoints) {
    endpoints->count = 0;
    for (; list && endpoints->count < TD_COUNT(endpoints->items); list = list->ai_next) {
        if (list->ai_family != AF_INET && list->ai_family != AF_INET6)
            continue;
        td_endpoint *endpoint = &endpoints->items[endpoints->count++];
        *endpoint = (td_endpoint){.len_bytes = list->ai_addrlen};
        memcpy(&endpoint->address, list->ai_addr, list->ai_addrlen);
        if (list->ai_family == AF_INET)
            ((struct sockaddr_in *)&endpoint->address)->sin_port = htons(port);
        else
            ((struct sockaddr_in6 *)&endpoint->address)->sin6_port = htons(port);
    }
}

/* Returns getaddrinfo's code. */
static int look_up(const td_address *address, int flags, td_endpoints *endpoints) {
    if (address->is_unix) {
        struct sockaddr_un path = {.sun_family = AF_UNIX};
        memcpy(path.sun_path, address->host, strnlen(address->host, sizeof path.sun_path - 1));
        *endpoints = (td_endpoints){.items[0].len_bytes = sizeof path, .count = 1};
        memcpy(&endpoints->items[0].address, &path, sizeof path);
        return 0;
    }
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags}, *list;
    int failure = getaddrinfo(address->host, NULL, &hints, &list);
    if (failure)
        return failure;
    endpoints_from_list(list, address->port, endpoints);
    freeaddrinfo(list);
    return endpoints->count ? 0 : EAI_NONAME;
}

td_status td_endpoints_resolve(const td_address *address, td_endpoints *endpoints) {
    int failure = look_up(address, 0, endpoints);
    TD_REQUIRE(!failure, TD_EUNAVAILABLE, "cannot resolve %s: %s", address->host,
               gai_strerror(failure));
    return TD_OK;
}

bool td_endpoints_literal(const td_address *address, td_endpoints *endpoints) {
    return !look_up(address, AI_NUMERICHOST, endpoints);
}

void td_socket_drop(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void set_option(int fd, int level, int name, int value) {
    setsockopt(fd, level, name, &value, sizeof value);
}

void td_socket_tune(int fd) {
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_IDLE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_EVERY_SECONDS);
}

/* Outgoing sockets get SO_REUSEADDR too, so that a port they once had does not keep a listener
 * out. */
static int open_socket(const td_endpoint *endpoint) {
    int fd = socket(endpoint->address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    return fd;
}

int td_socket_connect(const td_endpoint *endpoint, int *fd) {
    if ((*fd = open_socket(endpoint)) < 0)
        return errno;
    td_socket_tune(*fd);
    if (!connect(*fd, (const struct sockaddr *)&endpoint->address, endpoint->len_bytes) ||
        errno == EINPROGRESS)
        return 0;
    int failure = errno;
    td_socket_drop(fd);
    return failure;
}

int td_socket_error(int fd) {
    int failure = 0;
    socklen_t len = sizeof failure;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &len) ? errno : failure;
}

/* A killed daemon leaves its socket file behind. */
static void remove_if_dead(const char *path, const td_endpoint *endpoint) {
    struct stat info;
    TD_AUTO(td_socket_drop) int probe = -1;
    if (!lstat(path, &info) && S_ISSOCK(info.st_mode) &&
        td_socket_connect(endpoint, &probe) == ECONNREFUSED)
        unlink(path);
}

static int listen_at(const td_address *address, const td_endpoint *endpoint, int *fd) {
    if ((*fd = open_socket(endpoint)) < 0)
        return errno;
    if (address->is_unix)
        remove_if_dead(address->host, endpoint);
    if (endpoint->address.ss_family == AF_INET6)
        set_option(*fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (!bind(*fd, (const struct sockaddr *)&endpoint->address, endpoint->len_bytes) &&
        !(address->is_unix && chmod(address->host, 0660)) && !listen(*fd, SOMAXCONN))
        return 0;
    int failure = errno;
    td_socket_drop(fd);
    return failure;
}

td_status td_socket_listen(const td_address *address, int *fd, uint16_t *port) {
    char text[TD_ADDRESS_BYTES];
    td_address_format(address, text);
    td_endpoints endpoints;
    TD_TRY_IN(td_endpoints_resolve(address, &endpoints), "cannot listen on %s", text);

    /* A name may list a family that this machine lacks. A busy port, though, must be an error. */
    int failure = EADDRNOTAVAIL;
    for (size_t i = 0; i < endpoints.count; i++)
        if (failure == EADDRNOTAVAIL || failure == EAFNOSUPPORT)
            failure = listen_at(address, &endpoints.items[i], fd);
    TD_REQUIRE(!failure, TD_EIO, "cannot listen on %s: %s%s", text, strerror(failure),
               failure == EADDRINUSE ? "; stop what uses it or choose another" : "");

    struct sockaddr_storage bound = {0};
    socklen_t len = sizeof bound;
    getsockname(*fd, (struct sockaddr *)&bound, &len);
    td_address actual;
    td_address_from_socket(&bound, &actual);
    *port = actual.port;
    return TD_OK;
}

static td_status blocked_or_lost(void) {
    TD_REQUIRE(errno == EAGAIN || errno == EINTR, TD_EUNAVAILABLE, "the connection was lost: %s",
               strerror(errno));
    return TD_OK;
}

td_status td_socket_send(int fd, td_buffer *buffer, bool *moved) {
    if (!td_buffer_size(buffer))
        return TD_OK;
    ssize_t count = send(fd, buffer->bytes + buffer->begin, td_buffer_size(buffer), MSG_NOSIGNAL);
    if (count < 0)
        return blocked_or_lost();
    td_buffer_consume(buffer, (size_t)count);
    *moved = true;
    return TD_OK;
}

td_status td_socket_receive(int fd, td_buffer *buffer, bool *moved) {
    ssize_t count = recv(fd, buffer->bytes + buffer->end, td_buffer_room(buffer), 0);
    if (count < 0)
        return blocked_or_lost();
    TD_REQUIRE(count, TD_EUNAVAILABLE, "the connection was closed by the other side");
    buffer->end += (size_t)count;
    *moved = true;
    return TD_OK;
}

bool td_socket_wait(int fd, short events, double deadline) {
    struct pollfd watched = {.fd = fd, .events = events};
    for (;;) {
        double left_ms = deadline ? fmax(0, ceil((deadline - td_clock_seconds()) * 1e3)) : -1;
        int ready = poll(&watched, 1, (int)fmin(left_ms, INT_MAX));
        if (ready > 0 || left_ms == 0)
            return ready > 0;
    }
}
