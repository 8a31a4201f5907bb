#include "daemon/notify.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "net/socket.h"

/* Returns 0 or an errno. A leading @ stands for the abstract namespace. */
static int send_to(const char *path, const char *text) {
    struct sockaddr_un to = {.sun_family = AF_UNIX};
    size_t len = strlen(path);
    if ((path[0] != '/' && path[0] != '@') || len >= sizeof to.sun_path)
        return EAFNOSUPPORT;
    memcpy(to.sun_path, path, len);
    if (path[0] == '@')
        to.sun_path[0] = '\0';
    TD_AUTO(td_socket_drop) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct timeval patience = {.tv_usec = 100000};
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) ||
        sendto(fd, text, strlen(text), MSG_NOSIGNAL, (struct sockaddr *)&to,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len)) < 0)
        return errno;
    return 0;
}

void td_notify(const char *format, ...) {
    static int last_failure;
    const char *path = getenv("NOTIFY_SOCKET");
    if (!path || !*path)
        return;
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    int failure = send_to(path, text);
    if (failure && failure != last_failure)
        td_log(TD_LOG_WARNING, "cannot notify the service manager at %s: %s", path,
               strerror(failure));
    last_failure = failure;
}

double td_watchdog_seconds(void) {
    const char *microseconds = getenv("WATCHDOG_USEC"), *pid = getenv("WATCHDOG_PID");
    if (!microseconds || (pid && strtol(pid, NULL, 10) != getpid()))
        return 0;
    return 1e-6 * (double)strtoull(microseconds, NULL, 10);
}
