/* Notices to a service manager, as sd_notify(3) describes them. */
#ifndef TD_DAEMON_NOTIFY_H
#define TD_DAEMON_NOTIFY_H

#include "base/status.h"

/* Sends lines such as "READY=1" to $NOTIFY_SOCKET, if that is set. Never blocks for long. */
TD_PRINTF(1) void td_notify(const char *format, ...);

/* How long the manager waits for "WATCHDOG=1" from this process; 0 if it does not. */
double td_watchdog_seconds(void);

#endif
