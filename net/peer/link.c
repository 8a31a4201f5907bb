#include "net/peer/link.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "net/peer/connector.h"
#include "net/peer/handover.h"
#include "net/watch.h"

/* In TLS 1.3 the dialler's handshake ends before the listener has judged its certificate. The
 * listener therefore sends one byte when it has, and only that opens the dialler's link. */
static const uint8_t welcome = 'T';

enum { HEADER_BYTES = sizeof(uint32_t), SMALL_BUFFER_BYTES = 4096 };

typedef enum { CONNECTING, HANDSHAKING, AWAITING_WELCOME, OPEN, FINISHING, ENDED } link_state;

struct td_link {
    td_watch watch;
    link_state state;
    td_connector *connector;
    td_tls_stream *stream;
    td_buffer frame; /* the one being read, with its header; never any more than that */
    td_buffer queue; /* plaintext that the stream has not taken yet */
    size_t frame_limit;
    double heard_at, timeout_seconds;
    bool certificate_refused;
    const td_link_events *events;
    void *context;
    char address[TD_ADDRESS_BYTES];
};

/* ---- Ending ---- */

/* A callback that ends its link may go on reading the frame, so that is freed last. */
static void release(td_watch *watch) {
    td_link *link = TD_CONTAINER(watch, td_link, watch);
    td_buffer_clear(&link->frame);
    free(link);
}

void td_link_close(td_link *link) {
    if (!link || link->state == ENDED)
        return;
    link->state = ENDED;
    td_connector_cancel(TD_TAKE(link->connector));
    td_watch_close(&link->watch, release);
    td_tls_stream_free(TD_TAKE(link->stream));
    td_buffer_clear(&link->queue);
}

static void fail(td_link *link, td_status status) {
    if (link->state < OPEN && link->stream->session.dialled)
        td_error_prefix("cannot connect to %s", link->address);
    td_error error;
    td_error_save(&error, status);
    link->certificate_refused = link->stream->session.refusal[0];
    bool owned = link->state != FINISHING, moved;
    if (link->stream->fd >= 0) /* there may be an alert that tells the peer why */
        status = td_socket_send(link->stream->fd, &link->stream->out, &moved);
    (void)status;
    td_link_close(link);
    if (owned)
        link->events->closed(link->context, link, &error);
}

static void on_expired(td_watch *watch) {
    td_link *link = TD_CONTAINER(watch, td_link, watch);
    fail(link, td_fail(TD_EUNAVAILABLE, "timed out after %g s %s", link->timeout_seconds,
                       link->state == CONNECTING ? "with no answer" : "in the TLS handshake"));
}

/* ---- Writing ---- */

static size_t unsent_bytes(const td_link *link) {
    return td_buffer_size(&link->stream->out) +
           (link->state >= OPEN ? td_buffer_size(&link->queue) : 0);
}

static void watch_socket(td_link *link) {
    td_watch_want(&link->watch, UV_READABLE | (unsent_bytes(link) ? UV_WRITABLE : 0));
}

static td_status write_out(td_link *link) {
    td_tls_stream *stream = link->stream;
    td_buffer *queue = &link->queue;
    for (bool moved = true; moved && unsent_bytes(link);) {
        moved = false;
        if (link->state >= OPEN)
            TD_TRY(td_tls_stream_encrypt(stream, queue->bytes, queue->end, &queue->begin));
        TD_TRY(td_socket_send(stream->fd, &stream->out, &moved));
    }
    if (!td_buffer_size(queue))
        td_buffer_clear(queue);
    if (link->state == FINISHING && !unsent_bytes(link))
        shutdown(stream->fd, SHUT_WR);
    return TD_OK;
}

/* A failure leaves bytes unsent or the socket readable, so the loop meets it again and reports. */
static void write_now(td_link *link) {
    td_status ignored = write_out(link);
    (void)ignored;
    watch_socket(link);
}

td_status td_link_send(td_link *link, const void *bytes, size_t len_bytes) {
    TD_REQUIRE(link->state < FINISHING, TD_EUNAVAILABLE, "the connection is closed");
    size_t queued = td_buffer_size(&link->queue);
    TD_REQUIRE(len_bytes <= UINT32_MAX && queued + HEADER_BYTES + len_bytes <= TD_LINK_QUEUE_BYTES,
               TD_ELIMIT, "cannot queue %zu bytes behind %zu for the peer; the limit is %zu",
               len_bytes, queued, TD_LINK_QUEUE_BYTES);
    uint32_t header = (uint32_t)len_bytes;
    TD_TRY(td_buffer_reserve(&link->queue, HEADER_BYTES + len_bytes));
    td_buffer_put(&link->queue, &header, HEADER_BYTES);
    td_buffer_put(&link->queue, bytes, len_bytes);
    if (link->state == OPEN)
        write_now(link);
    return TD_OK;
}

/* Closing a socket with unread input resets it and loses unsent output, so a finishing link reads
 * on until the peer closes too. */
void td_link_finish(td_link *link, double seconds) {
    if (!link || link->state != OPEN) {
        td_link_close(link);
        return;
    }
    link->state = FINISHING;
    td_watch_set_timer(&link->watch, seconds);
    write_now(link);
}

/* ---- Reading ---- */

static td_status open_if_ready(td_link *link) {
    td_tls_stream *stream = link->stream;
    size_t count = 0;
    if (link->state == HANDSHAKING) {
        bool done;
        TD_TRY(td_tls_stream_handshake(stream, &done));
        if (!done)
            return TD_OK;
        link->state = AWAITING_WELCOME;
    }
    if (stream->session.dialled) {
        uint8_t first;
        TD_TRY(td_tls_stream_decrypt(stream, &first, 1, &count));
        TD_REQUIRE(!count || first == welcome, TD_EPEER, "the other side is not a tandemd");
    } else {
        bool moved;
        TD_TRY(td_tls_stream_encrypt(stream, &welcome, 1, &count));
        TD_TRY(td_socket_send(stream->fd, &stream->out, &moved));
    }
    if (!count)
        return TD_OK;
    link->state = OPEN;
    td_watch_stop_timer(&link->watch);
    write_now(link);
    link->events->opened(link->context, link, stream->session.peer, link->address);
    return TD_OK;
}

/* Reads until the frame buffer holds `len_bytes`, if they have arrived. */
static td_status fill_frame(td_link *link, size_t len_bytes) {
    td_buffer *frame = &link->frame;
    if (frame->end >= len_bytes)
        return TD_OK;
    if (frame->cap_bytes < len_bytes)
        TD_TRY(td_buffer_reserve(frame, TD_MAX(len_bytes, (size_t)SMALL_BUFFER_BYTES)));
    return td_tls_stream_decrypt(link->stream, frame->bytes, len_bytes, &frame->end);
}

static td_status deliver_frames(td_link *link) {
    td_buffer *frame = &link->frame;
    while (link->state == OPEN) {
        bool fresh = frame->end < HEADER_BYTES;
        TD_TRY(fill_frame(link, HEADER_BYTES));
        if (frame->end < HEADER_BYTES)
            break;
        uint32_t len_bytes;
        memcpy(&len_bytes, frame->bytes, HEADER_BYTES);
        TD_REQUIRE(!fresh || len_bytes <= link->frame_limit, TD_EPEER,
                   "the peer sent a frame of %u bytes; the limit is %zu", len_bytes,
                   link->frame_limit);
        TD_TRY(fill_frame(link, HEADER_BYTES + (size_t)len_bytes));
        if (frame->end < HEADER_BYTES + (size_t)len_bytes)
            break;
        frame->end = 0;
        link->events->frame(link->context, link, frame->bytes + HEADER_BYTES, len_bytes);
        if (frame->cap_bytes > SMALL_BUFFER_BYTES)
            td_buffer_clear(frame);
    }
    return TD_OK;
}

/* One receive a turn, so that a fast peer cannot keep the loop to itself. */
static td_status serve(td_link *link) {
    td_tls_stream *stream = link->stream;
    bool heard = false;
    if (link->state == FINISHING)
        td_buffer_consume(&stream->in, td_buffer_size(&stream->in));
    if (!td_buffer_size(&stream->in))
        TD_TRY(td_socket_receive(stream->fd, &stream->in, &heard));
    if (heard)
        link->heard_at = td_clock_seconds();
    if (link->state < OPEN)
        TD_TRY(open_if_ready(link));
    TD_TRY(deliver_frames(link));
    if (link->state == ENDED)
        return TD_OK;
    /* What a peer said before it left is read to the end first. */
    td_status written = write_out(link);
    watch_socket(link);
    return heard ? TD_OK : written;
}

static void on_ready(td_watch *watch) {
    td_link *link = TD_CONTAINER(watch, td_link, watch);
    td_status status = serve(link);
    if (status.code)
        fail(link, status);
}

/* ---- Starting ---- */

static td_status link_new(uv_loop_t *loop, td_tls_stream **stream, const char *address,
                          double seconds, td_link **out) {
    td_link *link;
    TD_ALLOC(link, 1);
    *link = (td_link){.stream = TD_TAKE(*stream),
                      .frame_limit = TD_LINK_FRAME_BYTES,
                      .heard_at = td_clock_seconds(),
                      .timeout_seconds = seconds};
    snprintf(link->address, sizeof link->address, "%s", address);
    td_watch_init(&link->watch, loop, on_ready, on_expired);
    td_watch_set_timer(&link->watch, seconds);
    *out = link;
    return TD_OK;
}

static void link_drop(td_link **link) {
    td_link_close(*link);
}

static td_status start_handshake(td_link *link, int fd) {
    link->stream->fd = fd;
    link->state = HANDSHAKING;
    TD_TRY(td_watch_attach(&link->watch, fd));
    td_watch_want(&link->watch, UV_READABLE | UV_WRITABLE);
    return TD_OK;
}

td_status td_link_accept(uv_loop_t *loop, int fd, const char *address,
                         const td_listen_options *options, td_link **out) {
    TD_AUTO(td_socket_drop) int unowned = fd;
    TD_AUTO(td_tls_stream_drop) td_tls_stream *stream = NULL;
    TD_AUTO(link_drop) td_link *link = NULL;
    TD_TRY(td_tls_stream_new_accepted(options->tls, &stream));
    TD_TRY(link_new(loop, &stream, address, options->handshake_seconds, &link));
    td_link_set_owner(link, options->events, options->context);
    unowned = -1;
    TD_TRY(start_handshake(link, fd));
    *out = TD_TAKE(link);
    return TD_OK;
}

static void on_connected(void *context, td_status status, int fd) {
    td_link *link = context;
    link->connector = NULL;
    if (!status.code)
        status = start_handshake(link, fd);
    if (status.code)
        fail(link, status);
}

td_status td_link_dial(uv_loop_t *loop, const td_dial_options *options, td_link **out) {
    td_address address;
    TD_TRY(td_address_parse(options->address, &address));
    TD_AUTO(td_tls_stream_drop) td_tls_stream *stream = NULL;
    TD_AUTO(link_drop) td_link *link = NULL;
    TD_TRY(td_tls_stream_new_dialled(options->tls, options->peer, options->token, &stream));
    TD_TRY(link_new(loop, &stream, options->address, options->timeout_seconds, &link));
    td_link_set_owner(link, options->events, options->context);
    TD_TRY(td_connector_new(loop, &address, options->timeout_seconds, on_connected, link,
                            &link->connector));
    *out = TD_TAKE(link);
    return TD_OK;
}

/* ---- The owner's controls ---- */

void td_link_set_owner(td_link *link, const td_link_events *events, void *context) {
    link->events = events;
    link->context = context;
}

void td_link_set_frame_limit(td_link *link, size_t frame_bytes) {
    link->frame_limit = frame_bytes;
}

double td_link_silent_seconds(const td_link *link) {
    return td_clock_seconds() - link->heard_at;
}

td_status td_link_judge(const td_link *link, const td_tls *tls, size_t peer) {
    return td_tls_session_judge(&link->stream->session, tls, peer);
}

bool td_link_certificate_refused(const td_link *link) {
    return link->certificate_refused;
}

td_status td_link_remote_address(const td_link *link, char text[TD_ADDRESS_BYTES]) {
    struct sockaddr_storage remote = {0};
    socklen_t len = sizeof remote;
    TD_REQUIRE(!getpeername(link->stream->fd, (struct sockaddr *)&remote, &len), TD_EUNAVAILABLE,
               "the connection was lost: %s", strerror(errno));
    td_address address;
    td_address_from_socket(&remote, &address);
    td_address_format(&address, text);
    return TD_OK;
}

td_status td_link_detach(td_link *link, td_connection **lane) {
    TD_AUTO(link_drop) td_link *ending = link;
    TD_REQUIRE(link->state == OPEN, TD_EUNAVAILABLE, "the connection is not open");
    td_watch_detach(&ending->watch);
    /* An empty frame buffer may hold the frame that a callback is reading. */
    td_buffer nothing = {0};
    return td_lane_new(&link->stream, link->frame.end ? &link->frame : &nothing, &link->queue,
                       lane);
}
