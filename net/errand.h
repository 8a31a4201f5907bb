/* Slow work on a thread of its own, so that it holds up neither the loop nor libuv's small pool. */
#ifndef TD_NET_ERRAND_H
#define TD_NET_ERRAND_H

#include <uv.h>

#include "base/status.h"

typedef struct td_errand td_errand;

typedef td_status td_errand_work(void *context);
/* From the loop, with the work's message as that thread's last error. The errand is gone. */
typedef void td_errand_done(void *context, td_status status);

TD_RESULT td_errand_start(uv_loop_t *loop, td_errand_work *work, td_errand_done *done,
                          void *context, td_errand **errand);

/* The loop no longer waits for it. Instead of `done`, either thread calls discard(context) once
 * the work is over, if the process lasts that long. */
void td_errand_abandon(td_errand *errand, void (*discard)(void *context));

#endif
