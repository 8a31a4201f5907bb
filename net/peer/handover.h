/* How a connection passes from a listener to a link, and from a link to a lane. */
#ifndef TD_NET_PEER_HANDOVER_H
#define TD_NET_PEER_HANDOVER_H

#include "net/peer/link.h"
#include "net/tls/stream.h"

/* Starts the handshake on an accepted socket, which it takes even if it fails. Of the options it
 * reads tls, handshake_seconds, events and context. */
TD_RESULT td_link_accept(uv_loop_t *loop, int fd, const char *address,
                         const td_listen_options *options, td_link **link);

/* On success takes the stream, plaintext that has been read and plaintext still to be sent. */
TD_RESULT td_lane_new(td_tls_stream **stream, td_buffer *unread, td_buffer *unsent,
                      td_connection **lane);

#endif
