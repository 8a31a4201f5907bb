#include "daemon/data_owner/room.h"

#include "daemon/data_owner/dialler.h"
#include "daemon/data_owner/runs.h"
#include "daemon/session/holdings.h"

enum { PLACES_FOR_NEW_JOBS = TD_SESSION_RUNS / 4 };

static const td_budget *budget_of(const td_data_owner_session *session) {
    return &session->base.host->budgets[TD_DATA_OWNER].base;
}

/* At a flat cost the peer's need does not depend on the batch. */
uint64_t td_room_share(const td_data_owner_session *session, const td_served *served, bool ahead) {
    uint64_t at_peer = ahead ? session->peer_share_bytes : session->peer_job_bytes;
    return served->protocol->flat_cost ? session->own_share_bytes
                                       : TD_MIN(session->own_share_bytes, at_peer);
}

uint64_t td_room_most(const td_data_owner_session *session, const td_served *served) {
    uint64_t own_bytes = budget_of(session)->limit_bytes;
    return served->protocol->flat_cost ? own_bytes : TD_MIN(own_bytes, session->peer_budget_bytes);
}

/* The functions below look at the room as it is now, or as it would be without the runs that are on
 * their way out and those that are ahead and worth less than `spared`. */
#define AS_IT_IS (-1.0)

static bool stays(const td_session_run *run, double spared) {
    return spared == AS_IT_IS || (run->ahead ? run->worth >= spared : !run->schedule.stopped);
}

/* A job's run leaves the reserve, or room for one more of its size, to much smaller ones. */
static bool fits_share(const td_claim *claim, double spared) {
    const td_data_owner_session *session = claim->session;
    td_holdings all = {0}, of_jobs = {0}, large = {0};
    size_t places = claim->continues ? PLACES_FOR_NEW_JOBS : 0;
    for (const td_session_run *run = session->base.runs; run; run = run->next) {
        if (!stays(run, spared) || !run->plan->bytes)
            continue;
        places++;
        td_holdings_add(&all, run->plan->bytes);
        if (!run->ahead)
            td_holdings_add(&of_jobs, run->plan->bytes);
        if (!run->ahead && run->plan->bytes > claim->len_bytes / 2)
            td_holdings_add(&large, run->plan->bytes);
    }
    uint64_t len_bytes = claim->len_bytes, share_bytes = claim->share_bytes;
    uint64_t reserve_bytes = TD_MIN(len_bytes, td_share_reserve(share_bytes));
    uint64_t whole_bytes = TD_MIN(session->own_share_bytes, session->peer_share_bytes);
    return places < TD_SESSION_RUNS &&
           td_holdings_admits(all, len_bytes, TD_MAX(whole_bytes, share_bytes)) &&
           (claim->ahead || (td_holdings_admits(of_jobs, len_bytes, share_bytes) &&
                             td_holdings_admits(large, len_bytes + reserve_bytes, share_bytes)));
}

static td_data_owner_session *first_session(const td_dialler *d) {
    while (d && !d->sessions)
        d = d->next;
    return d ? d->sessions : NULL;
}

/* Those whose runs may go for the claim: all for a job, and else its own. */
static td_data_owner_session *next_giver(const td_claim *claim, const td_data_owner_session *last) {
    if (claim->ahead)
        return last ? NULL : claim->session;
    if (!last)
        return first_session(*claim->session->dialler->all);
    return last->next ? last->next : first_session(last->dialler->next);
}

static bool fits_budget(const td_claim *claim, double spared) {
    const td_budget *budget = budget_of(claim->session);
    uint64_t held_bytes = budget->held_bytes - (spared == AS_IT_IS ? 0 : budget->wiping_bytes);
    for (const td_data_owner_session *s = NULL; (s = next_giver(claim, s));)
        for (const td_session_run *run = s->base.runs; run; run = run->next)
            held_bytes -=
                stays(run, spared) || !run->plan->bytes ? 0 : run->schedule.run->block->cap_bytes;
    return held_bytes + claim->len_bytes <= budget->limit_bytes;
}

static td_session_run *least_worth(const td_data_owner_session *session) {
    td_session_run *least = NULL;
    for (td_session_run *run = session->base.runs; run; run = run->next)
        if (run->ahead && (!least || run->worth <= least->worth))
            least = run;
    return least;
}

static void evict_for_budget(const td_claim *claim) {
    td_data_owner_session *giver = NULL;
    td_session_run *least = NULL;
    for (td_data_owner_session *s = NULL; (s = next_giver(claim, s));) {
        td_session_run *run = least_worth(s);
        if (run && (!least || run->worth < least->worth))
            giver = s, least = run;
    }
    td_runs_abandon(giver, least);
}

td_wait td_room_claim(const td_claim *claim, bool *coming) {
    td_wait wait = !fits_share(claim, AS_IT_IS)    ? TD_WAIT_SHARE
                   : !fits_budget(claim, AS_IT_IS) ? TD_WAIT_BUDGET
                                                   : TD_WAIT_NONE;
    *coming = wait && fits_share(claim, claim->worth) && fits_budget(claim, claim->worth);
    while (*coming && !fits_share(claim, 0) && least_worth(claim->session)) {
        td_runs_abandon(claim->session, least_worth(claim->session));
    }
    while (*coming && !fits_budget(claim, 0))
        evict_for_budget(claim);
    return wait;
}

/* One that the peer has yet to grant holds none of its room. */
bool td_room_evict(td_data_owner_session *session, uint64_t len_bytes) {
    bool any = least_worth(session);
    for (td_session_run *run; len_bytes && (run = least_worth(session));) {
        len_bytes -= run->granted ? TD_MIN(len_bytes, run->plan->bytes) : 0;
        td_runs_abandon(session, run);
    }
    return any;
}
