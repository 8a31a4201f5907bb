/* A listening socket on a libuv loop. */
#ifndef TD_NET_ACCEPTOR_H
#define TD_NET_ACCEPTOR_H

#include <uv.h>

#include "net/address.h"

typedef struct td_acceptor td_acceptor;

/* The callee owns `fd`, which is non-blocking and tuned. */
typedef void td_accepted(void *context, int fd, const char *address);

TD_RESULT td_acceptor_new(uv_loop_t *loop, const td_address *address, td_accepted *accepted,
                          void *context, td_acceptor **acceptor);
uint16_t td_acceptor_port(const td_acceptor *acceptor);

/* Frees the port, or removes the socket file, at once. May be called from `accepted`. */
void td_acceptor_close(td_acceptor *acceptor);

#endif
