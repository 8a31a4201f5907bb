#include "daemon/process.h"

#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* A core dump would put keys, weights and inputs on disk; the limit alone does not stop one that is
 * piped to a collector. Every lane and caller needs a file descriptor, and the usual soft limit of
 * 1024 is there only for select(2). */
void td_process_set_limits(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    prctl(PR_SET_DUMPABLE, 0);
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGHUP, SIG_IGN); /* until there is something to reload */
    malloc_trim(0); /* under a sanitizer's allocator, the first call is not safe beside another */
}
