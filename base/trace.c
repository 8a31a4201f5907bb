#include "base/trace.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/util.h"

enum { MAX_SPANS = 1 << 18, MAX_ROWS = 512 };

typedef struct {
    const char *kind;
    unsigned index;
} row_name;

typedef struct {
    row_name row;
    const char *category, *name;
    unsigned node;
    double start, end;
} span;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static span *spans;
static size_t recorded;
static _Thread_local row_name this_row = {"main", 0};

td_status td_trace_start(void) {
    TD_ALLOC(spans, MAX_SPANS);
    recorded = 0;
    return TD_OK;
}

bool td_trace_enabled(void) {
    return spans != NULL;
}

void td_trace_name_thread(const char *kind, unsigned index) {
    char name[16];
    snprintf(name, sizeof name, "%s %u", kind, index);
    pthread_setname_np(pthread_self(), name);
    this_row = (row_name){kind, index};
}

static void record(span s) {
    if (!spans)
        return;
    pthread_mutex_lock(&lock);
    spans[recorded++ % MAX_SPANS] = s;
    pthread_mutex_unlock(&lock);
}

void td_trace_span(const char *category, const char *name, unsigned node, double start,
                   double end) {
    record((span){this_row, category, name, node, start, end});
}

void td_trace_span_on(const char *row, unsigned index, const char *category, const char *name,
                      double start, double end) {
    record((span){{row, index}, category, name, 0, start, end});
}

static void write_events(FILE *file) {
    row_name rows[MAX_ROWS];
    size_t row_count = 0;
    int pid = getpid();
    for (size_t i = 0; i < TD_MIN(recorded, (size_t)MAX_SPANS); i++) {
        const span *s = &spans[i];
        size_t row = 0;
        while (row < row_count &&
               (rows[row].index != s->row.index || strcmp(rows[row].kind, s->row.kind) != 0))
            row++;
        if (row == MAX_ROWS)
            continue;
        fputs(i ? ",\n" : "", file);
        if (row == row_count) {
            rows[row_count++] = s->row;
            fprintf(file,
                    "{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%zu,"
                    "\"args\":{\"name\":\"%s %u\"}},\n",
                    pid, row + 1, s->row.kind, s->row.index);
        }
        fprintf(file,
                "{\"ph\":\"X\",\"name\":\"%s\",\"cat\":\"%s\",\"ts\":%.1f,\"dur\":%.1f,"
                "\"pid\":%d,\"tid\":%zu,\"args\":{\"node\":%u}}",
                s->name, s->category, s->start * 1e6, (s->end - s->start) * 1e6, pid, row + 1,
                s->node);
    }
}

td_status td_trace_finish(const char *path) {
    FILE *file = fopen(path, "we");
    if (file) {
        fputs("{\"traceEvents\":[\n", file);
        write_events(file);
        fputs("\n]}\n", file);
    }
    free(TD_TAKE(spans));
    TD_REQUIRE(file && !fclose(file), TD_EIO, "cannot write %s: %s", path, strerror(errno));
    return TD_OK;
}
