#include "net/acceptor.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "net/socket.h"
#include "net/watch.h"

enum { ACCEPTS_PER_TURN = 16, PAUSE_SECONDS = 1 };

struct td_acceptor {
    td_watch watch;
    int fd;
    td_address address;
    td_accepted *accepted;
    void *context;
};

static void resume(td_watch *watch) {
    td_watch_want(watch, UV_READABLE);
}

/* Out of descriptors, the socket stays readable and the loop would spin. */
static void pause_accepting(td_acceptor *acceptor, int failure) {
    char text[TD_ADDRESS_BYTES];
    td_address_format(&acceptor->address, text);
    td_log(TD_LOG_WARNING, "cannot accept connections on %s for now: %s", text, strerror(failure));
    td_watch_want(&acceptor->watch, 0);
    td_watch_set_timer(&acceptor->watch, PAUSE_SECONDS);
}

static void on_ready(td_watch *watch) {
    td_acceptor *acceptor = TD_CONTAINER(watch, td_acceptor, watch);
    resume(watch);
    for (int i = 0; i < ACCEPTS_PER_TURN && !td_watch_closed(watch); i++) {
        struct sockaddr_storage from = {0};
        socklen_t len = sizeof from;
        int fd =
            accept4(acceptor->fd, (struct sockaddr *)&from, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
                pause_accepting(acceptor, errno);
            return;
        }
        td_socket_tune(fd);
        td_address address;
        char text[TD_ADDRESS_BYTES];
        td_address_from_socket(&from, &address);
        td_address_format(&address, text);
        acceptor->accepted(acceptor->context, fd, text);
    }
}

static td_status start(td_acceptor *acceptor) {
    TD_TRY(td_socket_listen(&acceptor->address, &acceptor->fd, &acceptor->address.port));
    TD_TRY(td_watch_attach(&acceptor->watch, acceptor->fd));
    resume(&acceptor->watch);
    return TD_OK;
}

td_status td_acceptor_new(uv_loop_t *loop, const td_address *address, td_accepted *accepted,
                          void *context, td_acceptor **out) {
    td_acceptor *acceptor;
    TD_ALLOC(acceptor, 1);
    *acceptor =
        (td_acceptor){.fd = -1, .address = *address, .accepted = accepted, .context = context};
    td_watch_init(&acceptor->watch, loop, on_ready, resume);
    td_status status = start(acceptor);
    if (status.code)
        td_acceptor_close(acceptor);
    else
        *out = acceptor;
    return status;
}

uint16_t td_acceptor_port(const td_acceptor *acceptor) {
    return acceptor->address.port;
}

static void release(td_watch *watch) {
    free(TD_CONTAINER(watch, td_acceptor, watch));
}

void td_acceptor_close(td_acceptor *acceptor) {
    td_watch_close(&acceptor->watch, release);
    if (acceptor->fd >= 0 && acceptor->address.is_unix)
        unlink(acceptor->address.host);
    td_socket_drop(&acceptor->fd);
}
