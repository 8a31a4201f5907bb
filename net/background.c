#include "net/background.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/util.h"

struct td_background {
    uv_async_t wake;
    pthread_t thread;
    pthread_mutex_t lock;
    atomic_int references; /* the thread and the handle */
    td_background_work *work;
    td_background_done *done;
    void (*discard)(void *context); /* under the lock; set once abandoned */
    void *context;
    td_error error;
};

static void unreference(td_background *background) {
    if (--background->references)
        return;
    if (background->discard)
        background->discard(background->context);
    pthread_mutex_destroy(&background->lock);
    free(background);
}

static void on_closed(uv_handle_t *handle) {
    unreference(TD_CONTAINER(handle, td_background, wake));
}

static void *run(void *argument) {
    td_background *background = argument;
    td_error_save(&background->error, background->work(background->context));
    pthread_mutex_lock(&background->lock);
    if (!background->discard)
        uv_async_send(&background->wake);
    pthread_mutex_unlock(&background->lock);
    unreference(background);
    return NULL;
}

static void on_wake(uv_async_t *handle) {
    td_background *background = TD_CONTAINER(handle, td_background, wake);
    pthread_join(background->thread, NULL);
    uv_close((uv_handle_t *)handle, on_closed);
    background->done(background->context, td_error_raise(&background->error));
}

td_status td_background_start(uv_loop_t *loop, td_background_work *work, td_background_done *done,
                              void *context, td_background **started) {
    TD_AUTO(td_drop) td_background *made = NULL;
    TD_ALLOC(made, 1);
    int failure = uv_async_init(loop, &made->wake, on_wake);
    TD_REQUIRE(!failure, TD_EIO, "cannot start a thread: %s", uv_strerror(failure));
    td_background *background = TD_TAKE(made);
    background->work = work;
    background->done = done;
    background->context = context;
    background->references = 2;
    pthread_mutex_init(&background->lock, NULL);
    if (pthread_create(&background->thread, NULL, run, background)) {
        background->references--;
        uv_close((uv_handle_t *)&background->wake, on_closed);
        return td_fail(TD_ENOMEM, "cannot start a thread");
    }
    *started = background;
    return TD_OK;
}

void td_background_abandon(td_background *background, void (*discard)(void *context)) {
    pthread_mutex_lock(&background->lock);
    background->discard = discard;
    pthread_mutex_unlock(&background->lock);
    pthread_detach(background->thread);
    uv_close((uv_handle_t *)&background->wake, on_closed);
}
