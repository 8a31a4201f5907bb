#ifndef TD_DAEMON_PROCESS_H
#define TD_DAEMON_PROCESS_H

/* For a process that holds secrets and many connections. It also ignores SIGHUP and SIGPIPE. */
void td_process_set_limits(void);

#endif
