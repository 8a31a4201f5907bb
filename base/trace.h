/* A timeline of the process in the trace-event format that Perfetto opens. It holds only public
 * facts, and keeps the most recent spans. */
#ifndef TD_BASE_TRACE_H
#define TD_BASE_TRACE_H

#include <stdbool.h>

#include "base/status.h"

/* Start before other threads exist, and finish after they have ended. */
TD_RESULT td_trace_start(void);
TD_RESULT td_trace_finish(const char *path);
bool td_trace_enabled(void);

/* Names the calling thread "kind index", for the timeline and the system. */
void td_trace_name_thread(const char *kind, unsigned index);

/* Times are td_clock_seconds. The strings must be literals that need no escape in JSON. */
void td_trace_span(const char *category, const char *name, unsigned node, double start, double end);

/* The same, on a row of its own instead of the calling thread's. */
void td_trace_span_on(const char *row, unsigned index, const char *category, const char *name,
                      double start, double end);

#endif
