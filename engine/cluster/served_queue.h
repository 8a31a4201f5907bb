/* A worker's side of a queue of levelled BFV (engine/cluster/remote_bfv.c). */
#ifndef TD_ENGINE_CLUSTER_SERVED_QUEUE_H
#define TD_ENGINE_CLUSTER_SERVED_QUEUE_H

#include "engine/cluster/calls.h"
#include "engine/cluster/exchange.h"

typedef struct td_served_queue td_served_queue;

/* Its slots are in the device's own memory if the transport takes that, and else in its staging. */
TD_RESULT td_served_queue_new(td_backend *backend, const td_bfv_spec *spec, bool slots_on_device,
                              td_served_queue **queue);
void td_served_queue_free(td_served_queue *s);
TD_DEFINE_DROP(td_served_queue)

/* For the bulk of each call of passes, in the order of their arrival. */
void *td_served_queue_slot(td_served_queue *s);

TD_RESULT td_served_queue_allocate(td_served_queue *s, size_t len_bytes, uint32_t **address);

/* Sets the answer's bulk. After a failure it only frees memory, and fails again. */
TD_RESULT td_served_queue_run(td_served_queue *s, const td_parcel *call, td_parcel *answer);

#endif
