/* Cheetah: linear layers under homomorphic encryption, prepared on random masks, and the other
 * nodes on OTs. This header has the state that the primitives share. */
#ifndef TD_ENGINE_CHEETAH_PROTOCOL_H
#define TD_ENGINE_CHEETAH_PROTOCOL_H

#include "base/random.h"
#include "engine/protocol.h"

extern const td_protocol_ops td_cheetah_ops;

/* A served model's `own`. */
typedef struct {
    const td_he_params *params[TD_HE_SETS]; /* NULL for a set that no layer uses */
    td_backend *gpu;                        /* which pins its runs; may be NULL */
    td_he_weights **weights[TD_PLACES];     /* by node */
} td_cheetah_model;

/* A session's keys, by set of parameters and place. */
typedef struct {
    td_resident *of[TD_HE_SETS][TD_PLACES];
} td_cheetah_keys;

/* A run's `own`. */
typedef struct {
    td_seed mask;                /* the data owner's, for all tensors */
    _Atomic uint64_t *digests;   /* by sample (mpc/guard.h) */
    atomic_uint *pieces_applied; /* by step */
} td_cheetah_run;

/* The seed of a tensor's mask, which the caller wipes. */
TD_SHARED td_seed td_cheetah_mask(const td_cheetah_run *own, uint32_t tensor) {
    return td_seed_derive(&own->mask, tensor);
}

/* keys.c. The model's `own` starts with a td_cheetah_model. */
uint64_t td_cheetah_keys_bytes(const td_served *served);
TD_RESULT td_cheetah_add_keys(void **keys, td_worker *worker, const td_served *served);
void td_cheetah_free_keys(void *all);

#endif
