/* A worker's card or CPU as a back end, for the model owner's calls. It has none that take a data
 * owner's secret key, which so never leaves its host, and makes no OTs. */
#ifndef TD_ENGINE_CLUSTER_REMOTE_H
#define TD_ENGINE_CLUSTER_REMOTE_H

#include "engine/cluster/ranks.h"

typedef struct {
    td_backend base;
    td_rank *rank;
    uint32_t device; /* among its offer's */
} td_remote_backend;

TD_RESULT td_remote_device_new(td_rank *rank, uint32_t index, td_device *device);

/* remote_bfv.c. */
extern const td_bfv_ops td_remote_bfv_ops;

#endif
