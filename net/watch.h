/* Readiness of a socket and a timer, on a libuv loop, for one owner that embeds them. */
#ifndef TD_NET_WATCH_H
#define TD_NET_WATCH_H

#include <stdbool.h>
#include <uv.h>

#include "base/status.h"

typedef struct td_watch td_watch;
typedef void td_watch_callback(td_watch *watch);

struct td_watch {
    uv_timer_t timer;
    uv_poll_t *poll; /* NULL without a socket */
    int events;
    td_watch_callback *ready, *expired, *released;
};

/* `ready` means that I/O is worth trying; a broken socket counts. Ask for events again after it. */
void td_watch_init(td_watch *watch, uv_loop_t *loop, td_watch_callback *ready,
                   td_watch_callback *expired);

/* The socket stays the caller's, who detaches before closing it or handing it on. */
TD_RESULT td_watch_attach(td_watch *watch, int fd);
void td_watch_detach(td_watch *watch);

/* UV_READABLE, UV_WRITABLE, both or 0. Repeating a request costs nothing. */
void td_watch_want(td_watch *watch, int events);

/* Calls `expired` once, never early. Setting it again replaces the time. */
void td_watch_set_timer(td_watch *watch, double seconds);
void td_watch_stop_timer(td_watch *watch);

/* Detaches. The only callback left is `released`, from the loop, which may free the owner. */
void td_watch_close(td_watch *watch, td_watch_callback *released);
bool td_watch_closed(const td_watch *watch);

#endif
