/* Opens a TCP connection without blocking the loop. */
#ifndef TD_NET_PEER_CONNECTOR_H
#define TD_NET_PEER_CONNECTOR_H

#include <uv.h>

#include "net/address.h"

typedef struct td_connector td_connector;

/* Called once, from the loop; the connector is gone by then. On success the callee owns `fd`. */
typedef void td_connected(void *context, td_status status, int fd);

/* A name's addresses share `seconds` between them. The last has no limit: the caller cancels. */
TD_RESULT td_connector_new(uv_loop_t *loop, const td_address *address, double seconds,
                           td_connected *connected, void *context, td_connector **connector);

/* Accepts NULL.  A look-up that has begun is left to itself. */
void td_connector_cancel(td_connector *connector);

#endif
