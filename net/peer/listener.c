#include "net/peer/link.h"

#include <stdio.h>
#include <sys/queue.h>

#include "net/acceptor.h"
#include "net/peer/handover.h"

enum { DEFAULT_MAX_HANDSHAKES = 256 };

/* The listener owns a link until it opens. */
typedef struct handshake {
    TAILQ_ENTRY(handshake) entry;
    td_listener *listener;
    td_link *link;
    char address[TD_ADDRESS_BYTES];
} handshake;

struct td_listener {
    uv_loop_t *loop;
    td_listen_options options;
    td_acceptor *acceptor;
    TAILQ_HEAD(, handshake) handshakes; /* oldest first */
    size_t handshake_count;
};

static void forget(td_listener *listener, handshake *pending) {
    TAILQ_REMOVE(&listener->handshakes, pending, entry);
    listener->handshake_count--;
    free(pending);
}

/* The callback may close the listener, so this comes last wherever it is used. */
static void report(const td_listener *listener, const char *address, const td_error *error,
                   bool certificate) {
    if (listener->options.refused)
        listener->options.refused(listener->options.context, address, error, certificate);
}

static void on_opened(void *context, td_link *link, size_t peer, const char *address) {
    td_listener *listener = ((handshake *)context)->listener;
    forget(listener, context);
    td_link_set_owner(link, listener->options.events, listener->options.context);
    listener->options.events->opened(listener->options.context, link, peer, address);
}

static void on_closed(void *context, td_link *link, const td_error *error) {
    handshake ended = *(handshake *)context;
    forget(ended.listener, context);
    report(ended.listener, ended.address, error, link && td_link_certificate_refused(link));
}

static td_status start_handshake(td_listener *listener, int fd, const char *address) {
    static const td_link_events events = {.opened = on_opened, .closed = on_closed};
    TD_AUTO(td_drop) handshake *pending = calloc(1, sizeof *pending);
    if (!pending) {
        td_socket_drop(&fd);
        return td_fail(TD_ENOMEM, "out of memory");
    }
    pending->listener = listener;
    snprintf(pending->address, sizeof pending->address, "%s", address);
    td_listen_options options = listener->options;
    options.events = &events;
    options.context = pending;
    TD_TRY(td_link_accept(listener->loop, fd, address, &options, &pending->link));
    TAILQ_INSERT_TAIL(&listener->handshakes, pending, entry);
    listener->handshake_count++;
    pending = NULL;
    return TD_OK;
}

/* The oldest handshake makes way, so that idle connections cannot lock a real peer out. */
static void on_accepted(void *context, int fd, const char *address) {
    td_listener *listener = context;
    td_error error;
    td_error_save(&error, start_handshake(listener, fd, address));
    if (error.code) {
        report(listener, address, &error, false);
    } else if (listener->handshake_count > listener->options.max_handshakes) {
        handshake *oldest = TAILQ_FIRST(&listener->handshakes);
        td_link_close(oldest->link);
        td_error_save(&error, td_fail(TD_ELIMIT, "more than %zu handshakes are unfinished",
                                      listener->options.max_handshakes));
        on_closed(oldest, NULL, &error);
    }
}

td_status td_listener_new(uv_loop_t *loop, const td_listen_options *options, td_listener **out) {
    td_address address;
    TD_TRY(td_address_parse(options->address, &address));
    TD_AUTO(td_drop) td_listener *listener = NULL;
    TD_ALLOC(listener, 1);
    listener->loop = loop;
    listener->options = *options;
    listener->options.address = NULL;
    if (!options->max_handshakes)
        listener->options.max_handshakes = DEFAULT_MAX_HANDSHAKES;
    TAILQ_INIT(&listener->handshakes);
    TD_TRY(td_acceptor_new(loop, &address, on_accepted, listener, &listener->acceptor));
    td_tls_hold(options->tls);
    *out = TD_TAKE(listener);
    return TD_OK;
}

uint16_t td_listener_port(const td_listener *listener) {
    return td_acceptor_port(listener->acceptor);
}

static void end_handshakes(td_listener *listener) {
    for (handshake *pending = TAILQ_FIRST(&listener->handshakes), *next; pending; pending = next) {
        next = TAILQ_NEXT(pending, entry);
        td_link_close(pending->link);
        forget(listener, pending);
    }
}

void td_listener_set_tls(td_listener *listener, td_tls *tls) {
    end_handshakes(listener);
    td_tls_hold(tls);
    td_tls_free(listener->options.tls);
    listener->options.tls = tls;
}

void td_listener_close(td_listener *listener) {
    if (!listener)
        return;
    td_acceptor_close(listener->acceptor);
    end_handshakes(listener);
    td_tls_free(listener->options.tls);
    free(listener);
}
