#include "engine/devices/choice.h"

#include <math.h>

/* A device that has been passed over this long is rated afresh: one slow call must not bar it. */
#define FORGET_SECONDS 1.0
#define KEPT_A_CALL 0.95

static uint64_t fill_until(double deadline, const td_apportion_member *members, size_t count,
                           uint64_t *shares, uint64_t units) {
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t in_time = (uint64_t)fmin(deadline * members[i].speed, (double)units);
        shares[i] = TD_MIN(TD_MIN(in_time, members[i].max_units), units - total);
        total += shares[i];
    }
    return total;
}

/* Halves the interval that holds the earliest deadline. */
bool td_apportion(uint64_t units, const td_apportion_member *members, size_t count,
                  uint64_t *shares) {
    double early = 0, late = 0;
    for (size_t i = 0; i < count; i++)
        if (members[i].speed > 0)
            late = fmax(late, ((double)units + 1) / members[i].speed);
    for (int i = 0; i < 100; i++) {
        double middle = (early + late) / 2;
        *(fill_until(middle, members, count, shares, units) < units ? &early : &late) = middle;
    }
    return fill_until(late, members, count, shares, units) == units;
}

static bool is_stale(const td_gauge *g, double now) {
    return !g->calls && now - g->changed > FORGET_SECONDS;
}

double td_gauge_delay(const td_gauge *g, double work, double now) {
    bool measured = g->recent_work > 0 && g->recent_seconds > 0 && !is_stale(g, now);
    return (g->backlog + work) / (measured ? g->recent_work / g->recent_seconds : g->rated_speed);
}

static void advance(td_gauge *g, double now) {
    if (is_stale(g, now))
        g->recent_work = g->recent_seconds = 0;
    if (g->calls)
        g->recent_seconds += now - g->changed;
    g->changed = now;
}

void td_gauge_begin(td_gauge *g, double work, double now) {
    advance(g, now);
    g->calls++;
    g->backlog += work;
}

void td_gauge_end(td_gauge *g, double work, double now) {
    advance(g, now);
    g->backlog = --g->calls ? g->backlog - work : 0;
    g->recent_work = (g->recent_work + work) * KEPT_A_CALL;
    g->recent_seconds *= KEPT_A_CALL;
}
