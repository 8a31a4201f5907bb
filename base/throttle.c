#include "base/throttle.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/util.h"

/* The most that an account can save up while it is idle. */
static const double savings_seconds = 0.25;

/* Brief work may have this many times the others' time while they wait, and this much in advance.
 */
static const double brief_ratio = 3, brief_credit_seconds = 0.25;

typedef enum { BACKGROUND, URGENT, BRIEF, RANKS } rank;

typedef struct visitor {
    td_throttle *throttle;
    bool urgent, brief;
    rank rank; /* of the slot that it holds or waits for */
    td_throttle_account *account;
    double since;
    pthread_cond_t called;
    struct visitor *next;
} visitor;

struct td_throttle {
    pthread_mutex_t lock;
    visitor *waiting[RANKS]; /* oldest first */
    unsigned slots;
    atomic_uint held[RANKS]; /* at this rank or above */
    double most_used_seconds, brief_debt_seconds;
};

static _Thread_local visitor self = {.called = PTHREAD_COND_INITIALIZER};

td_status td_throttle_new(unsigned slots, td_throttle **throttle) {
    TD_ALLOC(*throttle, 1);
    pthread_mutex_init(&(*throttle)->lock, NULL);

    (*throttle)->slots = slots;
    return TD_OK;
}

void td_throttle_free(td_throttle *throttle) {
    if (!throttle)
        return;

    pthread_mutex_destroy(&throttle->lock);
    free(throttle);
}

void td_throttle_weigh(td_throttle *throttle, td_throttle_account *account, unsigned weight) {
    pthread_mutex_lock(&throttle->lock);
    account->weight = weight;
    pthread_mutex_unlock(&throttle->lock);
}

void td_throttle_charge_to(td_throttle_account *account) {
    self.account = account;
}

static void enter(td_throttle *throttle, bool urgent, bool brief) {
    self.throttle = throttle;
    self.urgent = urgent;
    self.brief = brief;
    td_throttle_resume();
}

void td_throttle_enter(td_throttle *throttle, bool urgent) {
    enter(throttle, urgent, false);
}

void td_throttle_enter_briefly(td_throttle *throttle, bool urgent) {
    enter(throttle, urgent, true);
}

void td_throttle_leave(void) {
    td_throttle_pause();
    self.throttle = NULL;
}

static bool has_room(const td_throttle *throttle, rank at) {
    return throttle->held[at] < throttle->slots;
}

static bool others_wait(const td_throttle *throttle) {
    return throttle->waiting[BACKGROUND] || throttle->waiting[URGENT];
}

/* Whether this thread's brief work has had its part, of all time or of its account's. */
static bool has_had_enough(const td_throttle *throttle) {
    for (rank at = BACKGROUND; self.account && at < BRIEF; at++)
        for (const visitor *v = throttle->waiting[at]; v; v = v->next)
            if (v->account &&
                self.account->used_seconds > v->account->used_seconds + savings_seconds / 2)
                return true;
    return throttle->brief_debt_seconds >= brief_credit_seconds;
}

/* `first`, unless a waiting thread's account has had less. */
static visitor *most_deserving(const td_throttle *throttle, visitor *first) {
    for (visitor *v = throttle->waiting[first->rank]; v && first->account; v = v->next)
        if (v->account && v->account->used_seconds < first->account->used_seconds)
            first = v;
    return first;
}

static void call_next(td_throttle *throttle, rank at) {
    if (throttle->waiting[at] && has_room(throttle, at))
        pthread_cond_signal(&most_deserving(throttle, throttle->waiting[at])->called);
}

static visitor **link_to(td_throttle *throttle, const visitor *v) {
    visitor **link = &throttle->waiting[self.rank];
    while (*link && *link != v)
        link = &(*link)->next;
    return link;
}

static bool may_enter(const td_throttle *throttle) {
    return has_room(throttle, self.rank) && most_deserving(throttle, &self) == &self;
}

static void charge(td_throttle *throttle, double seconds) {
    if (self.account) {
        self.account->used_seconds += seconds / self.account->weight;
        throttle->most_used_seconds =
            TD_MAX(throttle->most_used_seconds, self.account->used_seconds);
    }
    if (!self.brief)
        throttle->brief_debt_seconds =
            TD_MAX(throttle->brief_debt_seconds - brief_ratio * seconds, 0.0);
    else if (self.rank == BRIEF && others_wait(throttle))
        throttle->brief_debt_seconds += seconds;
}

void td_throttle_pause(void) {
    td_throttle *throttle = self.throttle;
    if (!throttle)
        return;
    pthread_mutex_lock(&throttle->lock);
    charge(throttle, td_clock_seconds() - self.since);
    for (rank at = RANKS; at--;) {
        throttle->held[at] -= at <= self.rank;
        call_next(throttle, at);
    }
    pthread_mutex_unlock(&throttle->lock);
}

void td_throttle_resume(void) {
    td_throttle *throttle = self.throttle;
    if (!throttle)
        return;
    pthread_mutex_lock(&throttle->lock);
    if (self.account)
        self.account->used_seconds =
            TD_MAX(self.account->used_seconds, throttle->most_used_seconds - savings_seconds);
    self.rank = self.brief && !has_had_enough(throttle) ? BRIEF : self.urgent ? URGENT : BACKGROUND;
    if (!may_enter(throttle)) {
        *link_to(throttle, NULL) = &self;
        do {
            call_next(throttle, self.rank);
            pthread_cond_wait(&self.called, &throttle->lock);
        } while (!may_enter(throttle));
        *link_to(throttle, &self) = TD_TAKE(self.next);
    }
    for (rank at = 0; at <= self.rank; at++)
        throttle->held[at]++;
    call_next(throttle, self.rank);
    pthread_mutex_unlock(&throttle->lock);
    self.since = td_clock_seconds();
}

unsigned td_throttle_waiting(td_throttle *throttle) {
    unsigned count = 0;
    if (!throttle)
        return 0;
    pthread_mutex_lock(&throttle->lock);
    for (rank at = 0; at < RANKS; at++)
        for (const visitor *v = throttle->waiting[at]; v; v = v->next)
            count++;
    pthread_mutex_unlock(&throttle->lock);
    return count;
}

bool td_throttle_is_passing(void) {
    const td_throttle *throttle = self.throttle;
    return throttle && self.rank == BRIEF && throttle->held[BACKGROUND] > throttle->held[BRIEF];
}

void td_throttle_yield(void) {
    td_throttle *throttle = self.throttle;
    if (throttle &&
        atomic_load_explicit(&throttle->held[self.rank], memory_order_relaxed) > throttle->slots) {
        td_throttle_pause();
        td_throttle_resume();
    }
}
