#include "client/terminal.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "client/system.h"

#define ERASE_LINE "\r\033[K"

static void print_escaped(FILE *out, const char *text, size_t len_bytes) {
    for (size_t i = 0; i < len_bytes; i++) {
        unsigned char c = (unsigned char)text[i];
        /* U+0080 to U+009F are controls too. */
        if (c == 0xc2 && i + 1 < len_bytes && ((unsigned char)text[i + 1] & 0xe0) == 0x80)
            fprintf(out, "\\x%02x", (unsigned char)text[++i]);
        else if (c < 0x20 || c == 0x7f)
            fprintf(out, "\\x%02x", c);
        else
            fputc(c, out);
    }
}

void td_print_text(FILE *out, const char *text) {
    print_escaped(out, text, strlen(text));
}

void td_print_lines(FILE *out, const char *text, size_t len_bytes) {
    size_t start = 0;
    for (size_t i = 0; i < len_bytes; i++) {
        if (text[i] != '\n' && text[i] != '\t')
            continue;
        print_escaped(out, text + start, i - start);
        fputc(text[i], out);
        start = i + 1;
    }
    print_escaped(out, text + start, len_bytes - start);
}

void td_note(const char *format, ...) {
    char text[2 * TD_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fflush(stdout);
    for (const char *line = text; *line;) {
        size_t len_bytes = strcspn(line, "\n");
        fputs(line == text ? "tandem: " : "    ", stderr);
        print_escaped(stderr, line, len_bytes);
        fputc('\n', stderr);
        line += len_bytes + (line[len_bytes] != '\0');
    }
}

td_percent_text td_percent(double share) {
    td_percent_text percent;
    snprintf(percent.text, sizeof percent.text, share >= 1 && share < 1e9 ? "%.0f%%" : "%.3g%%",
             100 * share);
    return percent;
}

const char *td_bytes_text(uint64_t bytes, char text[TD_BYTES_TEXT_BYTES]) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 999.95 && unit + 1 < TD_COUNT(units); unit++)
        amount /= 1000;
    snprintf(text, TD_BYTES_TEXT_BYTES, "%.*f %s", unit ? 1 : 0, amount, units[unit]);
    return text;
}

struct td_progress {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    bool stopped;
    char text[64], detail[32];
};

/* Work that ends within the first tick shows nothing. */
static void *tick(void *context) {
    td_progress *progress = context;
    double start = td_clock_seconds();
    pthread_mutex_lock(&progress->lock);
    for (;;) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_nsec += 500000000;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        if (!progress->stopped)
            pthread_cond_clockwait(&progress->stopping, &progress->lock, CLOCK_MONOTONIC, &until);
        if (progress->stopped)
            break;
        fprintf(stderr, ERASE_LINE "%s%s (%.0f s)", progress->text, progress->detail,
                td_clock_seconds() - start);
    }
    pthread_mutex_unlock(&progress->lock);
    fputs(ERASE_LINE, stderr);
    return NULL;
}

td_progress *td_progress_new(void) {
    td_progress *progress = isatty(STDERR_FILENO) ? malloc(sizeof *progress) : NULL;
    if (!progress)
        return NULL;
    *progress =
        (td_progress){.lock = PTHREAD_MUTEX_INITIALIZER, .stopping = PTHREAD_COND_INITIALIZER};
    if (!td_side_thread_start(&progress->thread, tick, progress).code)
        return progress;
    free(progress);
    return NULL;
}

void td_progress_set(td_progress *progress, const char *format, ...) {
    if (!progress)
        return;
    va_list args;
    va_start(args, format);
    pthread_mutex_lock(&progress->lock);
    vsnprintf(progress->text, sizeof progress->text, format, args);
    progress->detail[0] = '\0';
    pthread_mutex_unlock(&progress->lock);
    va_end(args);
}

bool td_progress_follow(void *context, const td_remote_progress *job) {
    td_progress *progress = context;
    int letters = (int)strspn(job->phase, "abcdefghijklmnopqrstuvwxyz"); /* safe for a terminal */
    pthread_mutex_lock(&progress->lock);
    snprintf(progress->detail, sizeof progress->detail, ": %.*s, %.0f%%", TD_MIN(letters, 16),
             job->phase, floor(100 * job->fraction));
    pthread_mutex_unlock(&progress->lock);
    return true;
}

void td_progress_free(td_progress *progress) {
    if (!progress)
        return;
    pthread_mutex_lock(&progress->lock);
    progress->stopped = true;
    pthread_cond_signal(&progress->stopping);
    pthread_mutex_unlock(&progress->lock);
    pthread_join(progress->thread, NULL);
    free(progress);
}
