/* A budget whose blocks are wiped on libuv's threads, so that the main loop never waits for that.
 */
#ifndef TD_DAEMON_LOOP_BUDGET_H
#define TD_DAEMON_LOOP_BUDGET_H

#include <uv.h>

#include "engine/budget.h"

typedef struct td_loop_budget {
    td_budget base;
    uv_loop_t *loop;
    void (*freed)(struct td_loop_budget *budget); /* from the loop, when a block is free again */
} td_loop_budget;

td_loop_budget td_loop_budget_of(uv_loop_t *loop, uint64_t limit_bytes,
                                 void (*freed)(td_loop_budget *budget));

#endif
