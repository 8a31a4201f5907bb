/* Joining the ranks that mpirun or Slurm has started. */
#ifndef TD_ENGINE_CLUSTER_LAUNCH_H
#define TD_ENGINE_CLUSTER_LAUNCH_H

#include "base/status.h"
#include "engine/cluster/transport.h"

/* Call these before any other thread starts. A daemon that has no workers gets NULL. */
TD_RESULT td_launch_join_as_daemon(td_transport **transport);
TD_RESULT td_launch_join_as_worker(td_transport **transport);

#endif
