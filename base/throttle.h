/* Caps how many threads of a daemon compute at once. A thread holds a slot while it computes and
 * gives it up while it waits. Work does not queue behind less urgent work: it takes a slot on
 * credit, and the other thread steps aside at its next td_throttle_yield. On a thread that has not
 * entered a throttle, all of this does nothing. */
#ifndef TD_BASE_THROTTLE_H
#define TD_BASE_THROTTLE_H

#include <stdbool.h>

#include "base/memory.h"

typedef struct td_throttle td_throttle;

TD_RESULT td_throttle_new(unsigned slots, td_throttle **throttle);
void td_throttle_free(td_throttle *throttle);

/* The time that some threads have held slots, for their weight. Of the threads that wait for a
 * slot, one whose account has had least goes first. It starts zeroed, and serves one throttle. */
typedef struct {
    unsigned weight; /* set by td_throttle_weigh */
    double used_seconds;
} td_throttle_account;

void td_throttle_weigh(td_throttle *throttle, td_throttle_account *account, unsigned weight);

/* For all of this thread's later slots. Without an account it neither gains nor loses. */
void td_throttle_charge_to(td_throttle_account *account);

/* `throttle` may be NULL. Evaluation is urgent, and preparation is not. */
void td_throttle_enter(td_throttle *throttle, bool urgent);

/* The same for work that is soon over. It outranks both kinds while it takes no more than three
 * quarters of the time that they want, and its account is not ahead of theirs. */
void td_throttle_enter_briefly(td_throttle *throttle, bool urgent);

/* Whether this thread does brief work beside other work, so that a helper may be long in coming. */
bool td_throttle_is_passing(void);

void td_throttle_leave(void);

/* How many threads wait for a slot; 0 for NULL. */
unsigned td_throttle_waiting(td_throttle *throttle);

/* Bracket a wait. */
void td_throttle_pause(void);
void td_throttle_resume(void);

/* Cheap; long work calls it every hundred microseconds or so. */
void td_throttle_yield(void);

#endif
