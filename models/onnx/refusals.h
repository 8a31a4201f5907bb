/* Everything in a file that is not supported, gathered for one message. */
#ifndef TD_MODELS_ONNX_REFUSALS_H
#define TD_MODELS_ONNX_REFUSALS_H

#include "models/graph/arena.h"

typedef struct td_refusal {
    const char *domain, *kind; /* the operator, or "" and "input" */
    const char *name, *reason; /* the reason is "" for an unknown operator */
    struct td_refusal *next;
} td_refusal;

typedef struct {
    td_refusal *first, *last;
} td_refusals;

/* Copies the reason; the other texts must live as long as the arena. */
TD_RESULT td_refusals_add(td_refusals *refusals, td_arena *arena, td_refusal refusal);

/* If there are any, fails with TD_EUNSUPPORTED and a message that groups them by kind and reason.
 */
TD_RESULT td_refusals_report(const td_refusals *refusals);

#endif
