#include "base/gate.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/util.h"

/* The most that an account can save up while it is idle. */
static const double savings_seconds = 0.25;

typedef struct visitor {
    td_gate *gate;
    bool urgent;
    td_gate_account *account;
    double since;
    pthread_cond_t called;
    struct visitor *next;
} visitor;

struct td_gate {
    pthread_mutex_t lock;
    visitor *waiting[2]; /* by urgency, oldest first */
    unsigned slots, urgent;
    atomic_uint held;
    double most_used_seconds;
};

static _Thread_local visitor self = {.called = PTHREAD_COND_INITIALIZER};

td_status td_gate_new(unsigned slots, td_gate **gate) {
    TD_ALLOC(*gate, 1);
    pthread_mutex_init(&(*gate)->lock, NULL);

    (*gate)->slots = slots;
    return TD_OK;
}

void td_gate_free(td_gate *gate) {
    if (!gate)
        return;

    pthread_mutex_destroy(&gate->lock);
    free(gate);
}

void td_gate_weigh(td_gate *gate, td_gate_account *account, unsigned weight) {
    pthread_mutex_lock(&gate->lock);
    account->weight = weight;
    pthread_mutex_unlock(&gate->lock);
}

void td_gate_charge_to(td_gate_account *account) {
    self.account = account;
}

void td_gate_enter(td_gate *gate, bool urgent) {
    self.gate = gate;
    self.urgent = urgent;
    td_gate_resume();
}

void td_gate_leave(void) {
    td_gate_pause();
    self.gate = NULL;
}

static bool has_room(const td_gate *gate, bool urgent) {
    return (urgent ? gate->urgent : gate->held) < gate->slots;
}

/* `first`, unless a waiting thread's account has had less. */
static visitor *most_deserving(const td_gate *gate, visitor *first) {
    for (visitor *v = gate->waiting[first->urgent]; v && first->account; v = v->next)
        if (v->account && v->account->used_seconds < first->account->used_seconds)
            first = v;
    return first;
}

static void call_next(td_gate *gate, bool urgent) {
    if (gate->waiting[urgent] && has_room(gate, urgent))
        pthread_cond_signal(&most_deserving(gate, gate->waiting[urgent])->called);
}

static visitor **link_to(td_gate *gate, const visitor *v) {
    visitor **link = &gate->waiting[self.urgent];
    while (*link && *link != v)
        link = &(*link)->next;
    return link;
}

static bool may_enter(const td_gate *gate) {
    return has_room(gate, self.urgent) && most_deserving(gate, &self) == &self;
}

void td_gate_pause(void) {
    td_gate *gate = self.gate;
    if (!gate)
        return;
    pthread_mutex_lock(&gate->lock);
    if (self.account) {
        self.account->used_seconds += (td_clock_seconds() - self.since) / self.account->weight;
        gate->most_used_seconds = TD_MAX(gate->most_used_seconds, self.account->used_seconds);
    }
    gate->urgent -= self.urgent;
    gate->held--;
    call_next(gate, true);
    call_next(gate, false);
    pthread_mutex_unlock(&gate->lock);
}

void td_gate_resume(void) {
    td_gate *gate = self.gate;
    if (!gate)
        return;
    pthread_mutex_lock(&gate->lock);
    if (self.account)
        self.account->used_seconds =
            TD_MAX(self.account->used_seconds, gate->most_used_seconds - savings_seconds);
    if (!may_enter(gate)) {
        *link_to(gate, NULL) = &self;
        do {
            call_next(gate, self.urgent);
            pthread_cond_wait(&self.called, &gate->lock);
        } while (!may_enter(gate));
        *link_to(gate, &self) = TD_TAKE(self.next);
    }
    gate->urgent += self.urgent;
    gate->held++;
    call_next(gate, self.urgent);
    pthread_mutex_unlock(&gate->lock);
    if (self.account)
        self.since = td_clock_seconds();
}

void td_gate_yield(void) {
    td_gate *gate = self.gate;
    if (gate && !self.urgent &&
        atomic_load_explicit(&gate->held, memory_order_relaxed) > gate->slots) {
        td_gate_pause();
        td_gate_resume();
    }
}
