/* Joins the daemons' Chrome trace-event files into one. */
#ifndef TD_CLIENT_BENCH_TIMELINE_H
#define TD_CLIENT_BENCH_TIMELINE_H

#include "base/status.h"

typedef struct {
    const char *process_name, *path;
} td_timeline_source;

/* Keeps what happened between two readings of td_clock_seconds, cutting events that cross either,
 * and counts time from the first. Source i becomes process i + 1. */
TD_RESULT td_timeline_merge(const td_timeline_source *sources, size_t count, double start,
                            double end, const char *path);

#endif
