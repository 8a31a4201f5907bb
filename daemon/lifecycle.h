/* A daemon from its start to its exit: signals, reloading, draining and the service manager. */
#ifndef TD_DAEMON_LIFECYCLE_H
#define TD_DAEMON_LIFECYCLE_H

#include "daemon/config.h"

/* Returns when the daemon has stopped. */
TD_RESULT td_daemon_run(const td_config *config);

#endif
