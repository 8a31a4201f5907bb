#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

static atomic_int shown = TD_LOG_INFO;

void td_log_set_level(td_log_level level) {
    shown = level;
}

void td_escape_controls(char *out, size_t cap_bytes, const char *text) {
    size_t used = 0;
    for (; *text && used + sizeof "\\xNN" <= cap_bytes; text++) {
        unsigned char c = (unsigned char)*text;
        if (c < 0x20 || c == 0x7f)
            used += (size_t)snprintf(out + used, cap_bytes - used, "\\x%02x", c);
        else
            out[used++] = *text;
    }
    out[used] = '\0';
}

void td_log(td_log_level level, const char *format, ...) {
    static const char *const names[] = {"error", "warning", "info", "debug"};
    if ((int)level > shown)
        return;
    char text[TD_ERROR_BYTES + 256], escaped[2 * sizeof text], stamp[32];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    td_escape_controls(escaped, sizeof escaped, text);

    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    fprintf(stderr, "%s.%03ldZ %s: %s\n", stamp, now.tv_nsec / 1000000, names[level], escaped);
}
