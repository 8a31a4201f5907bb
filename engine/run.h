/* One party's state for a run (engine/plan.h), and the tasks that advance it. */
#ifndef TD_ENGINE_RUN_H
#define TD_ENGINE_RUN_H

#include <stdatomic.h>

#include "daemon/service.h"
#include "engine/budget.h"
#include "engine/served.h"

typedef enum { TD_TASK_WAITING, TD_TASK_TAKEN, TD_TASK_DONE } td_task_state;

typedef struct td_run {
    uint64_t id;
    td_served *served;
    const td_plan *plan;

    /* Set by td_run_reserve. */
    td_budget_block *block;
    uint64_t **tensors, *results; /* results: [sample][every output's values] */
    td_seed *mask;                /* the data owner's; stream i seeds tensor i's mask */
    _Atomic uint64_t *digests;
    bool *in_range;
    atomic_uint *pieces_applied; /* by step */
    td_seats *seats;             /* for the room that it has to evaluate in under "he", or NULL */
    _Atomic uint64_t beats;      /* rises while a long task gets on */

    /* Under the pipeline's lock. */
    struct td_run *next_scheduled;
    uint8_t *states[TD_TASK_KINDS];
    uint32_t taken[TD_TASK_KINDS], done[TD_TASK_KINDS];
    uint32_t *pieces_done; /* by step */
    td_layer_cost *costs;  /* by step */
    double step_started;
    bool active;
    atomic_bool stopped; /* which a long task reads without the lock */

    /* The main thread's. */
    struct td_run *next;
    bool granted, ahead;
    uint64_t released_after; /* at the model owner: tasks, once `stopped` */
    td_job *job;             /* at the data owner, with the first of its samples here */
    uint32_t first_sample;
} td_run;

/* Takes over the caller's hold on `plan`, even if it fails. */
TD_RESULT td_run_new(uint64_t id, td_served *served, const td_plan *plan, td_run **run);
TD_RESULT td_run_reserve(td_run *run, td_budget *budget);
/* No lane may be working on it. */
void td_run_free(td_run *run);
TD_DEFINE_DROP(td_run)

typedef struct td_levelled_keys td_levelled_keys;

/* A session's secret keys, or the keys made from them, by ring and place. */
typedef struct {
    td_resident *of[65][TD_PLACES];
    td_levelled_keys *levelled;
} td_keyring;

/* What a lane brings to a task. */
typedef struct {
    td_party party;
    const td_devices *devices;
    const td_keyring *keyring;
    td_ot_pair *ots;
    const atomic_bool *stopping; /* the session */
} td_worker;

/* engine/cheetah/protocol.c. The caller has made sure that all which the task needs is done. */
TD_RESULT td_task_run(td_worker *worker, td_run *run, td_task_kind kind, uint32_t task);

/* Makes and sends the keys for a model, or receives them, unless another's will do. */
TD_RESULT td_keyring_add(td_keyring *keyring, td_worker *worker, const td_served *served);
void td_keyring_clear(td_keyring *keyring);

#endif
