#include "net/watch.h"

#include <math.h>

#include "base/memory.h"
#include "base/util.h"

/* Thirty years; keeps the conversion to milliseconds defined. */
static const double max_seconds = 1e9;

void td_watch_init(td_watch *watch, uv_loop_t *loop, td_watch_callback *ready,
                   td_watch_callback *expired) {
    *watch = (td_watch){.ready = ready, .expired = expired};
    uv_timer_init(loop, &watch->timer);
}

td_status td_watch_attach(td_watch *watch, int fd) {
    TD_AUTO(td_drop) uv_poll_t *poll = NULL;
    TD_ALLOC(poll, 1);
    int failure = uv_poll_init(watch->timer.loop, poll, fd);
    TD_REQUIRE(!failure, TD_EIO, "cannot watch a socket: %s", uv_strerror(failure));
    poll->data = watch;
    watch->poll = TD_TAKE(poll);
    watch->events = 0;
    return TD_OK;
}

static void free_handle(uv_handle_t *handle) {
    free(handle);
}

void td_watch_detach(td_watch *watch) {
    if (watch->poll)
        uv_close((uv_handle_t *)TD_TAKE(watch->poll), free_handle);
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    (void)events;
    td_watch *watch = poll->data;
    if (status < 0) /* libuv has stopped the handle */
        watch->events = 0;
    watch->ready(watch);
}

void td_watch_want(td_watch *watch, int events) {
    if (!watch->poll || events == watch->events)
        return;
    watch->events = events;
    uv_poll_start(watch->poll, events, on_poll);
}

static void on_timer(uv_timer_t *timer) {
    td_watch *watch = TD_CONTAINER(timer, td_watch, timer);
    watch->expired(watch);
}

/* The loop's clock is cached, which loading a model leaves far behind, and is rounded down. */
void td_watch_set_timer(td_watch *watch, double seconds) {
    uv_update_time(watch->timer.loop);
    uint64_t ms = seconds > 0 ? (uint64_t)ceil(fmin(seconds, max_seconds) * 1e3) + 1 : 0;
    uv_timer_start(&watch->timer, on_timer, ms, 0);
}

void td_watch_stop_timer(td_watch *watch) {
    uv_timer_stop(&watch->timer);
}

static void on_closed(uv_handle_t *timer) {
    td_watch *watch = TD_CONTAINER(timer, td_watch, timer);
    watch->released(watch);
}

void td_watch_close(td_watch *watch, td_watch_callback *released) {
    td_watch_detach(watch);
    watch->released = released;
    uv_close((uv_handle_t *)&watch->timer, on_closed);
}

bool td_watch_closed(const td_watch *watch) {
    return uv_is_closing((const uv_handle_t *)&watch->timer);
}
