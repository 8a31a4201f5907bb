/* The data owner's gRPC API; docs/api.md describes it. */
#ifndef TD_DAEMON_API_H
#define TD_DAEMON_API_H

#include "daemon/service.h"

typedef struct td_api td_api;

/* Listens on config->api. The configuration and the service outlive it. */
TD_RESULT td_api_new(uv_loop_t *loop, const td_config *config, td_service *service, td_api **api);

/* 0 for unix:. */
uint16_t td_api_port(const td_api *api);

/* Cancels the jobs of open calls, so it comes before td_service_stop. The loop must run on to
 * release the memory. Accepts NULL. */
void td_api_close(td_api *api);

#endif
