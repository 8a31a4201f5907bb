/* One party's secrets for a run (engine/plan.h), and the tasks that advance them. */
#ifndef TD_ENGINE_RUN_H
#define TD_ENGINE_RUN_H

#include <stdatomic.h>

#include "engine/budget.h"
#include "engine/served.h"
#include "mpc/source.h"

typedef struct {
    const td_served *served;
    const td_plan *plan;
    uint32_t samples; /* that are evaluated: the batch, unless it is lowered before that begins */
    td_budget_block *block; /* NULL for a plan of no bytes, which works in other runs' memory */
    unsigned guests;        /* such runs in this one's, which must be freed before it */
    uint64_t **tensors, *results; /* results: [sample][every output's values] */
    bool *in_range;               /* by sample */
    atomic_uint evaluations_begun, evaluations_done;
    void *own; /* the protocol's */
} td_run;

/* The budget must have room for the plan. The model and the plan outlive the run. */
TD_RESULT td_run_new(const td_served *served, const td_plan *plan, td_budget *budget, td_run **run);
/* No lane may be working on it. */
void td_run_free(td_run *run);
TD_DEFINE_DROP(td_run)

/* A session's secret keys, or the keys made from them. */
typedef struct {
    void *of[TD_PROTOCOLS];
} td_keyring;

/* What a lane brings to a task. */
typedef struct {
    td_party party;
    td_scratch room; /* for what must outlast the calls that use the party's scratch */
    const td_devices *devices;
    const td_keyring *keyring;
    td_ot_source *ots;
    const atomic_bool *stop; /* at which a long task breaks off */
    _Atomic uint64_t *beats; /* which it raises while it gets on */
} td_worker;

typedef struct {
    td_worker *worker;
    td_run *run;
    td_task_kind kind;
    uint32_t step, part; /* part: among the step's tasks of this kind */
} td_task;

/* The caller has made sure that all which the task needs is done. */
TD_RESULT td_task_run(td_worker *worker, td_run *run, td_task_kind kind, uint32_t number);

/* Makes and sends the keys for a model, or receives them, unless another's will do. */
TD_RESULT td_keyring_add(td_keyring *keyring, td_worker *worker, const td_served *served);
void td_keyring_clear(td_keyring *keyring);

#endif
