#include "net/errand.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/util.h"

struct td_errand {
    uv_async_t wake;
    pthread_t thread;
    pthread_mutex_t lock;
    atomic_int references; /* the thread and the handle */
    td_errand_work *work;
    td_errand_done *done;
    void (*discard)(void *context); /* under the lock; set once abandoned */
    void *context;
    td_error error;
};

static void unreference(td_errand *errand) {
    if (--errand->references)
        return;
    if (errand->discard)
        errand->discard(errand->context);
    pthread_mutex_destroy(&errand->lock);
    free(errand);
}

static void on_closed(uv_handle_t *handle) {
    unreference(TD_CONTAINER(handle, td_errand, wake));
}

static void *run(void *argument) {
    td_errand *errand = argument;
    td_error_save(&errand->error, errand->work(errand->context));
    pthread_mutex_lock(&errand->lock);
    if (!errand->discard)
        uv_async_send(&errand->wake);
    pthread_mutex_unlock(&errand->lock);
    unreference(errand);
    return NULL;
}

static void on_wake(uv_async_t *handle) {
    td_errand *errand = TD_CONTAINER(handle, td_errand, wake);
    pthread_join(errand->thread, NULL);
    uv_close((uv_handle_t *)handle, on_closed);
    errand->done(errand->context, td_error_raise(&errand->error));
}

td_status td_errand_start(uv_loop_t *loop, td_errand_work *work, td_errand_done *done,
                          void *context, td_errand **started) {
    TD_AUTO(td_drop) td_errand *made = NULL;
    TD_ALLOC(made, 1);
    int failure = uv_async_init(loop, &made->wake, on_wake);
    TD_REQUIRE(!failure, TD_EIO, "cannot start a thread: %s", uv_strerror(failure));
    td_errand *errand = TD_TAKE(made);
    errand->work = work;
    errand->done = done;
    errand->context = context;
    errand->references = 2;
    pthread_mutex_init(&errand->lock, NULL);
    if (pthread_create(&errand->thread, NULL, run, errand)) {
        errand->references--;
        uv_close((uv_handle_t *)&errand->wake, on_closed);
        return td_fail(TD_ENOMEM, "cannot start a thread");
    }
    *started = errand;
    return TD_OK;
}

void td_errand_abandon(td_errand *errand, void (*discard)(void *context)) {
    pthread_mutex_lock(&errand->lock);
    errand->discard = discard;
    pthread_mutex_unlock(&errand->lock);
    pthread_detach(errand->thread);
    uv_close((uv_handle_t *)&errand->wake, on_closed);
}
