#include "engine/devices/gauge.h"

#include "engine/devices/choice.h"

/* A device that has been passed over this long is rated afresh: one slow call must not bar it. */
#define FORGET_SECONDS 1.0
#define KEPT_A_CALL 0.95

static bool is_stale(const td_gauge *g, double now) {
    return !g->calls && now - g->changed > FORGET_SECONDS;
}

double td_gauge_delay(const td_gauge *g, double work, double now) {
    bool measured = g->recent_work > 0 && g->recent_seconds > 0 && !is_stale(g, now);
    return td_finish_delay(g->backlog, work,
                           measured ? g->recent_work / g->recent_seconds : g->rated_speed);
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
