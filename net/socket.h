/* Non-blocking stream sockets, for the rest of net/. Nothing here raises SIGPIPE. */
#ifndef TD_NET_SOCKET_H
#define TD_NET_SOCKET_H

#include "net/address.h"
#include "net/buffer.h"

typedef struct {
    struct sockaddr_storage address;
    socklen_t len_bytes;
} td_endpoint;

/* What a td_address stands for, best first. */
typedef struct {
    td_endpoint items[8];
    size_t count;
} td_endpoints;

/* Blocks while a name is looked up. Fails with TD_EUNAVAILABLE. */
TD_RESULT td_endpoints_resolve(const td_address *address, td_endpoints *endpoints);

/* False if the address is a name, which needs a look-up. */
bool td_endpoints_literal(const td_address *address, td_endpoints *endpoints);

/* Binds and listens. A unix: socket is open to its user and group, and replaces a dead one. */
TD_RESULT td_socket_listen(const td_address *address, int *fd, uint16_t *port);

/* These two return 0 or an errno. Once the socket is writable, td_socket_error tells the result. */
int td_socket_connect(const td_endpoint *endpoint, int *fd);
int td_socket_error(int fd);

/* Turns Nagle's delay off and keep-alive probes on. Harmless on a unix: socket. */
void td_socket_tune(int fd);

/* One system call each: from the buffer's contents, or into its room, which must not be zero.
 * *moved is set if any byte did. A closed or broken connection is TD_EUNAVAILABLE. */
TD_RESULT td_socket_send(int fd, td_buffer *buffer, bool *moved);
TD_RESULT td_socket_receive(int fd, td_buffer *buffer, bool *moved);

/* Waits for poll(2) events until `deadline` on td_clock_seconds, or for ever if that is 0. False
 * when the time is up. */
bool td_socket_wait(int fd, short events, double deadline);

/* TD_AUTO(td_socket_drop) int fd = -1; */
void td_socket_drop(int *fd);

#endif
