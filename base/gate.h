/* Caps how many threads of a daemon compute at once. A thread holds a slot while it computes and
 * gives it up while it waits. Urgent work (evaluation) does not queue behind background work
 * (preparation): it takes a slot on credit, and a background thread steps aside at its next
 * td_gate_yield. On a thread that has not entered a gate, all of this does nothing. */
#ifndef TD_BASE_GATE_H
#define TD_BASE_GATE_H

#include <stdbool.h>

#include "base/memory.h"

typedef struct td_gate td_gate;

TD_RESULT td_gate_new(unsigned slots, td_gate **gate);
void td_gate_free(td_gate *gate);

/* The time that some threads have held slots, for their weight. Of the threads that wait for a
 * slot, one whose account has had least goes first. It starts zeroed, and serves one gate. */
typedef struct {
    unsigned weight; /* set by td_gate_weigh */
    double used_seconds;
} td_gate_account;

void td_gate_weigh(td_gate *gate, td_gate_account *account, unsigned weight);

/* For all of this thread's later slots. Without an account it neither gains nor loses. */
void td_gate_charge_to(td_gate_account *account);

/* `gate` may be NULL. */
void td_gate_enter(td_gate *gate, bool urgent);
void td_gate_leave(void);

/* Bracket a wait. */
void td_gate_pause(void);
void td_gate_resume(void);

/* Cheap; background work calls it every hundred microseconds or so. */
void td_gate_yield(void);

#endif
