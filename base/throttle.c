#include "base/throttle.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/util.h"

/* The most that an account can save up while it is idle. */
static const double savings_seconds = 0.25;

typedef struct visitor {
    td_throttle *throttle;
    bool urgent;
    td_throttle_account *account;
    double since;
    pthread_cond_t called;
    struct visitor *next;
} visitor;

struct td_throttle {
    pthread_mutex_t lock;
    visitor *waiting[2]; /* by urgency, oldest first */
    unsigned slots, urgent;
    atomic_uint held;
    double most_used_seconds;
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

void td_throttle_enter(td_throttle *throttle, bool urgent) {
    self.throttle = throttle;
    self.urgent = urgent;
    td_throttle_resume();
}

void td_throttle_leave(void) {
    td_throttle_pause();
    self.throttle = NULL;
}

static bool has_room(const td_throttle *throttle, bool urgent) {
    return (urgent ? throttle->urgent : throttle->held) < throttle->slots;
}

/* `first`, unless a waiting thread's account has had less. */
static visitor *most_deserving(const td_throttle *throttle, visitor *first) {
    for (visitor *v = throttle->waiting[first->urgent]; v && first->account; v = v->next)
        if (v->account && v->account->used_seconds < first->account->used_seconds)
            first = v;
    return first;
}

static void call_next(td_throttle *throttle, bool urgent) {
    if (throttle->waiting[urgent] && has_room(throttle, urgent))
        pthread_cond_signal(&most_deserving(throttle, throttle->waiting[urgent])->called);
}

static visitor **link_to(td_throttle *throttle, const visitor *v) {
    visitor **link = &throttle->waiting[self.urgent];
    while (*link && *link != v)
        link = &(*link)->next;
    return link;
}

static bool may_enter(const td_throttle *throttle) {
    return has_room(throttle, self.urgent) && most_deserving(throttle, &self) == &self;
}

void td_throttle_pause(void) {
    td_throttle *throttle = self.throttle;
    if (!throttle)
        return;
    pthread_mutex_lock(&throttle->lock);
    if (self.account) {
        self.account->used_seconds += (td_clock_seconds() - self.since) / self.account->weight;
        throttle->most_used_seconds =
            TD_MAX(throttle->most_used_seconds, self.account->used_seconds);
    }
    throttle->urgent -= self.urgent;
    throttle->held--;
    call_next(throttle, true);
    call_next(throttle, false);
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
    if (!may_enter(throttle)) {
        *link_to(throttle, NULL) = &self;
        do {
            call_next(throttle, self.urgent);
            pthread_cond_wait(&self.called, &throttle->lock);
        } while (!may_enter(throttle));
        *link_to(throttle, &self) = TD_TAKE(self.next);
    }
    throttle->urgent += self.urgent;
    throttle->held++;
    call_next(throttle, self.urgent);
    pthread_mutex_unlock(&throttle->lock);
    if (self.account)
        self.since = td_clock_seconds();
}

void td_throttle_yield(void) {
    td_throttle *throttle = self.throttle;
    if (throttle && !self.urgent &&
        atomic_load_explicit(&throttle->held, memory_order_relaxed) > throttle->slots) {
        td_throttle_pause();
        td_throttle_resume();
    }
}
