/* Parallel loops on a fixed set of threads, which any number of callers may share. */
#ifndef TD_BASE_WORKERS_H
#define TD_BASE_WORKERS_H

#include "base/throttle.h"

typedef struct td_workers td_workers;

/* `scratch` belongs to the thread that runs the item and has the size that the loop asked for. */
typedef void td_item_fn(void *context, size_t index, void *scratch);

/* A loop runs on its caller and threads - 1 others, which enter `throttle` as `urgent` says. */
TD_RESULT td_workers_new(unsigned threads, td_throttle *throttle, bool urgent,
                         td_workers **workers);
void td_workers_free(td_workers *workers);
TD_DEFINE_DROP(td_workers)

/* Runs item(context, i, scratch) for each i < count, and returns when all are done. `own` is the
 * caller's scratch memory. */
TD_RESULT td_workers_run(td_workers *workers, td_scratch *own, size_t scratch_bytes, size_t count,
                         td_item_fn *item, void *context);

#endif
