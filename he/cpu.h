/* The CPU back end's threads and working memory, for both schemes. */
#ifndef TD_HE_CPU_H
#define TD_HE_CPU_H

#include <pthread.h>

#include "base/workers.h"
#include "he/backend.h"

/* The memory of one call. It is kept for the next, so a warm back end allocates nothing. */
typedef struct td_cpu_space {
    struct td_cpu_space *next;
    struct td_cpu *owner;
    td_scratch thread; /* the calling thread's, for parallel loops */
    td_scratch shared;
} td_cpu_space;

typedef struct td_cpu {
    td_backend base;
    td_workers *background, *urgent;
    unsigned threads;
    pthread_mutex_t lock;
    td_cpu_space *idle[2]; /* for encrypted work, and for the plain product */
} td_cpu;

/* Holds a space until it leaves scope. */
typedef struct {
    td_cpu_space *space;
    bool plain;
} td_cpu_call;

TD_RESULT td_cpu_call_begin(td_cpu_call *call, td_backend *backend, bool plain,
                            size_t shared_bytes);
void td_cpu_call_end(td_cpu_call *call);
TD_RESULT td_cpu_call_run(const td_cpu_call *call, size_t scratch_bytes, size_t count,
                          td_item_fn *item, void *context);

#endif
