/* Moves decoders' jobs on. Each has up to two blocks prepared ahead of its passes. A prompt has
 * passes of its own. Single tokens of one model wait for the pass of such tokens that is under way,
 * and then share the next, so that they stay in step. */
#ifndef TD_DAEMON_DATA_OWNER_PASSES_H
#define TD_DAEMON_DATA_OWNER_PASSES_H

#include "daemon/data_owner/data_owner.h"

/* As td_scheduler_run. */
TD_RESULT td_passes_start(td_data_owner *owner, td_job **failed);

#endif
