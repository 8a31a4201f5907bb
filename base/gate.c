#include "base/gate.h"

#include <pthread.h>
#include <stdatomic.h>

struct td_gate {
    pthread_mutex_t lock;
    pthread_cond_t freed[2]; /* indexed by urgency */
    unsigned slots, urgent;
    atomic_uint held;
};

static _Thread_local struct {
    td_gate *gate;
    bool urgent;
} self;

td_status td_gate_new(unsigned slots, td_gate **gate) {
    TD_ALLOC(*gate, 1);
    pthread_mutex_init(&(*gate)->lock, NULL);
    pthread_cond_init(&(*gate)->freed[0], NULL);
    pthread_cond_init(&(*gate)->freed[1], NULL);
    (*gate)->slots = slots;
    return TD_OK;
}

void td_gate_free(td_gate *gate) {
    if (!gate)
        return;
    pthread_cond_destroy(&gate->freed[0]);
    pthread_cond_destroy(&gate->freed[1]);
    pthread_mutex_destroy(&gate->lock);
    free(gate);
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

void td_gate_pause(void) {
    td_gate *gate = self.gate;
    if (!gate)
        return;
    pthread_mutex_lock(&gate->lock);
    gate->urgent -= self.urgent;
    bool room = --gate->held < gate->slots;
    pthread_mutex_unlock(&gate->lock);
    if (self.urgent)
        pthread_cond_signal(&gate->freed[1]);
    if (room)
        pthread_cond_signal(&gate->freed[0]);
}

void td_gate_resume(void) {
    td_gate *gate = self.gate;
    if (!gate)
        return;
    pthread_mutex_lock(&gate->lock);
    while ((self.urgent ? gate->urgent : gate->held) >= gate->slots)
        pthread_cond_wait(&gate->freed[self.urgent], &gate->lock);
    gate->urgent += self.urgent;
    gate->held++;
    pthread_mutex_unlock(&gate->lock);
}

void td_gate_yield(void) {
    td_gate *gate = self.gate;
    if (gate && !self.urgent &&
        atomic_load_explicit(&gate->held, memory_order_relaxed) > gate->slots) {
        td_gate_pause();
        td_gate_resume();
    }
}
