/* A TLS connection to a peer on a libuv loop, carrying frames: a u32le length, then the bytes.
 *
 * Everything here runs on the loop's thread, and callbacks come from the loop, never from inside
 * one of these calls. A link ends in exactly one of these ways, after which the pointer is dead and
 * no callback follows: its `closed` callback, td_link_close, td_link_finish or td_link_detach. The
 * last three may be called from any callback. The loop must run on to release the memory. */
#ifndef TD_NET_PEER_LINK_H
#define TD_NET_PEER_LINK_H

#include <uv.h>

#include "base/connection.h"
#include "net/address.h"
#include "net/tls/tls.h"

typedef struct td_link td_link;
typedef struct td_listener td_listener;

/* A new link's limits. */
#define TD_LINK_FRAME_BYTES ((size_t)64 << 10)
#define TD_LINK_QUEUE_BYTES ((size_t)64 << 20)

typedef struct {
    /* Both sides have accepted each other. `peer` indexes the td_tls's peers, and `address`
     * lives as long as the link. */
    void (*opened)(void *context, td_link *link, size_t peer, const char *address);
    /* The bytes are valid during the call only. */
    void (*frame)(void *context, td_link *link, const uint8_t *bytes, size_t len_bytes);
    /* TD_EUNAVAILABLE for a connection that failed, was refused or was closed by the peer;
     * TD_EPEER for broken TLS or an oversized frame. Closing the link in here does nothing. */
    void (*closed)(void *context, td_link *link, const td_error *error);
} td_link_events;

/* ---- Listening ---- */

typedef struct {
    const char *address; /* HOST:PORT or [IPV6]:PORT */
    td_tls *tls;
    double handshake_seconds;
    size_t max_handshakes; /* one more ends the oldest unfinished handshake; 0 means 256 */
    /* An accepted link starts with these. Its owner first hears of it in `opened`. */
    const td_link_events *events;
    void *context;
    /* A connection failed before `opened`, over either side's certificate or otherwise. May be
     * NULL. */
    void (*refused)(void *context, const char *address, const td_error *error, bool certificate);
} td_listen_options;

/* The options are copied, but `events` must outlive the links. */
TD_RESULT td_listener_new(uv_loop_t *loop, const td_listen_options *options,
                          td_listener **listener);
uint16_t td_listener_port(const td_listener *listener);

/* Ends unfinished handshakes, so that every later `opened` indexes the peers of `tls`. */
void td_listener_set_tls(td_listener *listener, td_tls *tls);

/* Frees the port and ends unfinished handshakes; opened links stay. Accepts NULL. */
void td_listener_close(td_listener *listener);

/* ---- Dialling ---- */

typedef struct {
    const char *address; /* a name is resolved off the loop, and its addresses tried in turn */
    td_tls *tls;
    size_t peer;            /* the only one to accept */
    const char *token;      /* sent in the clear as SNI, for balancers; may be NULL */
    double timeout_seconds; /* from now until `opened` */
    const td_link_events *events;
    void *context;
} td_dial_options;

/* On success either `opened` or `closed` follows. The options are copied, except `events`. */
TD_RESULT td_link_dial(uv_loop_t *loop, const td_dial_options *options, td_link **link);

/* ---- Using a link ---- */

/* Sends later callbacks elsewhere. */
void td_link_set_owner(td_link *link, const td_link_events *events, void *context);

/* The largest frame to accept, from the next one on, and the most unsent bytes to hold. */
void td_link_set_frame_limit(td_link *link, size_t frame_bytes);

/* Copies a frame, writes what the socket takes now, and queues the rest. Frames sent before
 * `opened` wait for it. Fails with TD_ELIMIT when the queue is full, and the link stays usable; a
 * broken connection is reported through `closed` instead. */
TD_RESULT td_link_send(td_link *link, const void *bytes, size_t len_bytes);

/* Time since any byte arrived, be it part of a frame. */
double td_link_silent_seconds(const td_link *link);

/* Whether `tls` would admit an opened link's other side as `peer` today. */
TD_RESULT td_link_judge(const td_link *link, const td_tls *tls, size_t peer);

/* In `closed`: whether either side refused the other's certificate. */
bool td_link_certificate_refused(const td_link *link);

/* The numeric address that an opened link has reached. */
TD_RESULT td_link_remote_address(const td_link *link, char address[TD_ADDRESS_BYTES]);

/* Ends the link now and drops what is queued. Accepts NULL. */
void td_link_close(td_link *link);

/* As td_link_close, but first delivers what is queued, for at most `seconds`. Accepts NULL. */
void td_link_finish(td_link *link, double seconds);

/* Turns an opened link into a lane; the link ends even if this fails. The lane's input starts
 * right after the last frame delivered, and frames still queued go out first in its first
 * transfer. Until the peer has detached too, send it no bytes that it would take for a frame: a
 * side that detaches in the callback for the other's last frame is always safe. */
TD_RESULT td_link_detach(td_link *link, td_connection **lane);

#endif
