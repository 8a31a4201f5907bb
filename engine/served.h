/* A model as one party runs it. The data owner has the offer; the model owner has the weights too.
 * For one thread, but for the fields that never change. */
#ifndef TD_ENGINE_SERVED_H
#define TD_ENGINE_SERVED_H

#include "engine/devices/devices.h"
#include "engine/plan.h"
#include "models/model.h"

typedef struct td_kept_plan td_kept_plan;

typedef struct td_served {
    td_offer *offer;
    const struct td_protocol_ops *protocol;
    void *own;                  /* the protocol's */
    uint32_t layers[TD_PLACES]; /* where the encrypted products of one sample run */
    uint32_t gpu_products;      /* how many of the model owner's plain products run on the GPU */
    uint64_t sample_work;       /* a rough measure, in values */
    td_kept_plan *plans;        /* most recently used first */
    /* A model for texts is served at each of its lengths. The shortest owns the others. A
     * decoder has only that one, for all. */
    struct td_served *shortest, *longer;

    /* At the model owner. */
    td_model *model;
    uint8_t *offer_bytes;
    size_t offer_len_bytes;
} td_served;

/* Loads a model and puts its weights on the devices. Refuses one that cannot run in the budget. */
TD_RESULT td_served_load(const td_description *description, td_devices *devices,
                         uint64_t budget_bytes, td_served **served);
/* From a peer's bytes. */
TD_RESULT td_served_accept(const uint8_t *bytes, size_t len_bytes, td_devices *devices,
                           td_served **served);
/* No plan may be held. */
void td_served_free(td_served *served);
TD_DEFINE_DROP(td_served)

/* The shortest of its lengths that holds this many tokens, or NULL. Any other model takes only 0.
 */
td_served *td_served_at_length(td_served *served, uint32_t tokens);

/* Orders batches of all models by their work, which grows eightfold from one class to the next. */
uint32_t td_served_size_class(const td_served *served, uint32_t samples);

/* The smallest take a core a few hundredths of a second at most. */
static inline __attribute__((unused)) bool td_served_is_brief(const td_served *served,
                                                              uint32_t samples) {
    return !td_served_size_class(served, samples);
}

/* For a protocol's `load`: fails unless one sample fits the budget. */
TD_RESULT td_served_check_budget(const td_served *served, uint64_t budget_bytes);

/* Recent plans are kept. Keeping takes over `made` even if it fails, and finding may give NULL.
 * Give each plan from either back with td_served_put_plan. */
TD_RESULT td_served_keep_plan(td_served *served, td_plan *made, const td_plan **plan);
const td_plan *td_served_find_plan(td_served *served, td_plan_key key, uint64_t limit_bytes);
void td_served_put_plan(td_served *served, const td_plan *plan);

#endif
