/* A device's backlog, and its speed as recent calls show it. */
#ifndef TD_ENGINE_DEVICES_GAUGE_H
#define TD_ENGINE_DEVICES_GAUGE_H

#include "base/util.h"

/* Start with {.rated_speed = work a second}. The caller locks, and supplies the time in seconds. */
typedef struct {
    double rated_speed;
    double backlog, recent_work, recent_seconds, changed;
    unsigned calls;
} td_gauge;

/* Until new work would be done. */
double td_gauge_delay(const td_gauge *gauge, double work, double now);
void td_gauge_begin(td_gauge *gauge, double work, double now);
void td_gauge_end(td_gauge *gauge, double work, double now);

#endif
