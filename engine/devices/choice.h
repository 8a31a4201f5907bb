/* Sharing work among unequal devices, so that they finish together. */
#ifndef TD_ENGINE_DEVICES_CHOICE_H
#define TD_ENGINE_DEVICES_CHOICE_H

#include "base/util.h"

#define TD_MAX_DEVICES 16

typedef struct {
    struct td_backend *backend;
    double speed;        /* relative to the others' */
    uint64_t free_bytes; /* beside Cheetah's weights and working memory */
} td_device;

typedef struct {
    double speed;       /* in any unit that all share; 0 for one that takes nothing */
    uint64_t max_units; /* that its memory holds */
} td_apportion_member;

/* For work that is known ahead: shares out equal units so that the last finishes as early as it
 * can. False if they do not fit. */
bool td_apportion(uint64_t units, const td_apportion_member *members, size_t count,
                  uint64_t *shares);

/* For work that arrives call by call: a device's backlog, and its speed as recent calls show it.
 * Start with {.rated_speed = work a second}. The caller locks, and supplies the time in seconds. */
typedef struct {
    double rated_speed;
    double backlog, recent_work, recent_seconds, changed;
    unsigned calls;
} td_gauge;

/* Until new work would be done. Give it to the device where this is least. */
double td_gauge_delay(const td_gauge *gauge, double work, double now);
void td_gauge_begin(td_gauge *gauge, double work, double now);
void td_gauge_end(td_gauge *gauge, double work, double now);

#endif
