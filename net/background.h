/* Slow work on a thread of its own, so that it holds up neither the loop nor libuv's small pool. */
#ifndef TD_NET_BACKGROUND_H
#define TD_NET_BACKGROUND_H

#include <uv.h>

#include "base/status.h"

typedef struct td_background td_background;

typedef td_status td_background_work(void *context);
/* From the loop, with the work's message as that thread's last error. The background is gone. */
typedef void td_background_done(void *context, td_status status);

TD_RESULT td_background_start(uv_loop_t *loop, td_background_work *work, td_background_done *done,
                              void *context, td_background **background);

/* The loop no longer waits for it. Instead of `done`, either thread calls discard(context) once
 * the work is over, if the process lasts that long. */
void td_background_abandon(td_background *background, void (*discard)(void *context));

#endif
