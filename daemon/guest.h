/* The model owner's end of a session (guest.c), and how its budget is shared out (room.c). */
#ifndef TD_DAEMON_GUEST_H
#define TD_DAEMON_GUEST_H

#include "daemon/session.h"

typedef struct td_guest td_guest;

typedef struct {
    td_host *host;
    td_guest *first;
    uint64_t shares;   /* of the peers that have a session */
    double turn;       /* that of the last peer to be granted room */
    double last_moved; /* in any session */
    bool starved;      /* a run waits for the budget, and not merely for its peer's share */
    td_log_limit endings;
} td_guests;

/* An Open that waits for its plan. */
typedef struct {
    uint64_t run;
    td_served *served;
    td_plan_key key;
    uint8_t hash[sizeof((td_plan *)0)->hash];
    bool ahead;
} td_request;

struct td_guest {
    td_session session;
    td_guests *all;
    td_guest *next;
    td_stock **stocks; /* beside session.models */
    td_request requests[2 * TD_SESSION_RUNS];
    size_t request_count;
    uint64_t last_run;
    uint64_t credit;      /* samples admitted and not spent */
    uint64_t share_bytes; /* as the peer was last told, */
    double told;          /* and when */
    uint64_t evicted_to;  /* the last run that it was asked to give up */
    double unhurried;     /* when it last held no room that another wanted */
    double leave_by;      /* 0 unless it is retiring */
};

/* Takes the link, unless it fails. */
TD_RESULT td_guest_begin(td_guests *all, td_peer *peer, td_link *link,
                         const Tandem__Peer__Hello *hello);

/* Asks the peer to move to a new session. `urgent` gives it limits.drain_seconds for that. */
TD_RESULT td_guest_retire(td_guest *guest, const char *reason, bool urgent, bool no_new_jobs);

/* Brings a session in line with a new edition. */
TD_RESULT td_guest_review(td_guest *guest, bool new_identity);

td_guest **td_guests_link_to(td_guests *all, const td_guest *guest);

/* ---- Room ---- */

/* Takes the run, and answers for it now or when there is room. */
TD_RESULT td_room_ask(td_guest *guest, td_run *run);
TD_RESULT td_room_refuse(td_guest *guest, uint64_t run, const char *why);

/* Grants what there is now room for. */
void td_room_grant(td_guests *all);

/* After a peer has come or gone, or the shares have changed. */
void td_room_recount(td_guests *all);

/* Tells the peer its share, and fails if it sits on room that others wait for. */
TD_RESULT td_room_tick(td_guest *guest);

#endif
