/* The data owner's role: it turns jobs into runs within the budget, and prepares ahead when idle.
 */
#ifndef TD_DAEMON_DATA_OWNER_H
#define TD_DAEMON_DATA_OWNER_H

#include "daemon/job.h"

typedef struct td_data_owner {
    td_host *host;
    td_dialler *diallers; /* one for each peer with an address */
    size_t dialler_count;
    td_job *jobs; /* oldest first */
    uv_idle_t scheduling;
    bool stopped;
} td_data_owner;

/* Set `host` first. It must be stopped and cleared even if this fails. */
TD_RESULT td_data_owner_start(td_data_owner *owner);
void td_data_owner_stop(td_data_owner *owner);
void td_data_owner_clear(td_data_owner *owner);

/* Looks for work that can start, on the loop's next turn. */
void td_data_owner_schedule(td_data_owner *owner);

/* As td_service_submit. */
TD_RESULT td_data_owner_submit(td_data_owner *owner, td_partner *partner, uint32_t model,
                               uint32_t samples, const uint64_t *const *inputs, td_job_done *done,
                               void *context, td_job **job);

/* Runs of a model that are fully prepared and that no job has taken. */
uint32_t td_partner_prepared(const td_partner *partner, const td_served *served);

#endif
