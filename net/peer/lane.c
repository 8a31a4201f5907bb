/* A lane's connection: TLS with no framing, blocking in poll(2). A transfer that returns has handed
 * all its output to the kernel, and one fails with TD_EPEER if the peer breaks TLS. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "net/peer/handover.h"

/* 256 kB to a system call: few calls, and still inside the L2 cache. */
enum { BATCH_RECORDS = 16 };

typedef struct {
    td_connection base;
    td_tls_stream *stream;
    td_buffer unread, unsent; /* plaintext inherited from the link, or read ahead */
    atomic_bool interrupted;
    td_error error;
} tls_lane;

/* Waking a thread takes about as long as a near peer's answer. So a few lanes, one for every four
 * CPUs, look for it a little while before they sleep. */
static const double attention_seconds = 100e-6;
static atomic_int attentive_lanes_left;

static void count_spare_cpus(void) {
    attentive_lanes_left = (int)td_usable_cpus() / 4;
}

static bool arrives_soon(tls_lane *lane) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_spare_cpus);
    bool moved = false, failed = false;
    if (attentive_lanes_left-- > 0)
        for (double end = td_clock_seconds() + attention_seconds;
             !moved && !failed && td_clock_seconds() < end;)
            failed = td_socket_receive(lane->stream->fd, &lane->stream->in, &moved).code;
    attentive_lanes_left++;
    return moved;
}

static td_status wait_for(tls_lane *lane, short events) {
    if (events == POLLIN && lane->base.channel.hurried && arrives_soon(lane))
        return TD_OK;
    if (lane->base.waiting)
        lane->base.waiting(lane->base.context, true);
    double deadline =
        lane->base.stall_seconds > 0 ? td_clock_seconds() + lane->base.stall_seconds : 0;
    bool ready = td_socket_wait(lane->stream->fd, events, deadline);
    if (lane->base.waiting)
        lane->base.waiting(lane->base.context, false);
    TD_REQUIRE(ready, TD_EUNAVAILABLE,
               "the peer stalled: it %s nothing for %g s (limits.stall_seconds)",
               events & POLLIN ? "sent" : "read", lane->base.stall_seconds);
    return TD_OK;
}

static td_status encrypt_inherited(tls_lane *lane) {
    td_buffer *unsent = &lane->unsent;
    TD_TRY(td_tls_stream_encrypt(lane->stream, unsent->bytes, unsent->end, &unsent->begin));
    if (!td_buffer_size(unsent))
        td_buffer_clear(unsent);
    return TD_OK;
}

/* The room is for all that the stream holds, which leaves it room to receive. */
static td_status read_ahead(tls_lane *lane, bool *moved) {
    td_buffer *unread = &lane->unread;
    TD_TRY(td_buffer_reserve(unread, 2 * lane->stream->in.cap_bytes));
    TD_TRY(td_tls_stream_decrypt(lane->stream, unread->bytes, unread->cap_bytes, &unread->end));
    return td_socket_receive(lane->stream->fd, &lane->stream->in, moved);
}

/* Each turn moves at most one batch each way, so that neither direction starves the other. */
static td_status exchange(tls_lane *lane, const uint8_t *out, size_t out_bytes, uint8_t *in,
                          size_t in_bytes) {
    td_tls_stream *stream = lane->stream;
    size_t written = 0, read = td_buffer_take(&lane->unread, in, in_bytes);
    while (!lane->interrupted) {
        bool moved = false;
        if (lane->unsent.bytes)
            TD_TRY(encrypt_inherited(lane));
        if (!lane->unsent.bytes)
            TD_TRY(td_tls_stream_encrypt(stream, out, out_bytes, &written));
        TD_TRY(td_socket_send(stream->fd, &stream->out, &moved));

        TD_TRY(td_tls_stream_decrypt(stream, in, in_bytes, &read));
        if (read < in_bytes) {
            TD_TRY(td_socket_receive(stream->fd, &stream->in, &moved));
            TD_TRY(td_tls_stream_decrypt(stream, in, in_bytes, &read));
        }

        bool sending = written < out_bytes || lane->unsent.bytes || td_buffer_size(&stream->out);
        if (!sending && read == in_bytes)
            return TD_OK;
        bool ahead =
            read == in_bytes && td_buffer_size(&lane->unread) < lane->base.channel.lead_bytes;
        if (!moved && ahead)
            TD_TRY(read_ahead(lane, &moved));
        if (!moved)
            TD_TRY(
                wait_for(lane, (sending ? POLLOUT : 0) | (read < in_bytes || ahead ? POLLIN : 0)));
    }
    return TD_STATUS(TD_ECANCELLED);
}

static td_status transfer(td_channel *channel, const void *out, size_t out_bytes, void *in,
                          size_t in_bytes) {
    tls_lane *lane = TD_CONTAINER(channel, tls_lane, base.channel);
    TD_TRY(td_error_raise(&lane->error));
    td_status status = exchange(lane, out, out_bytes, in, in_bytes);
    if (!status.code)
        return TD_OK;
    if (lane->interrupted)
        status = td_fail(TD_ECANCELLED, "the connection was interrupted");
    td_error_save(&lane->error, status);
    return status;
}

/* shutdown(2) wakes a poll in progress, and makes every later one return at once. */
static void interrupt(td_connection *connection) {
    tls_lane *lane = (tls_lane *)connection;
    lane->interrupted = true;
    shutdown(lane->stream->fd, SHUT_RDWR);
}

static void destroy(td_connection *connection) {
    tls_lane *lane = (tls_lane *)connection;
    td_tls_stream_free(lane->stream);
    td_buffer_clear(&lane->unread);
    td_buffer_clear(&lane->unsent);
    free(lane);
}

td_status td_lane_new(td_tls_stream **stream, td_buffer *unread, td_buffer *unsent,
                      td_connection **out) {
    TD_TRY(td_tls_stream_widen(*stream, BATCH_RECORDS));
    tls_lane *lane;
    TD_ALLOC(lane, 1);
    lane->base =
        (td_connection){.channel.transfer = transfer, .interrupt = interrupt, .destroy = destroy};
    lane->stream = TD_TAKE(*stream);
    lane->unread = *unread;
    lane->unsent = *unsent;
    *unread = *unsent = (td_buffer){0};
    *out = &lane->base;
    return TD_OK;
}
