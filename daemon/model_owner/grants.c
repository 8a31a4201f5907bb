/* Each connected peer may hold its share of the budget, or one run if that is more, so a slow one
 * cannot keep the rest waiting. When the budget is short, the peer that has been granted the fewest
 * bytes for its share goes next. Other runs pass that one only into room that it will not need. */
#include "base/clock.h"
#include "daemon/model_owner/session.h"
#include "daemon/session/holdings.h"

static td_budget *budget_of(const td_model_owner_sessions *all) {
    return &all->host->budgets[TD_MODEL_OWNER].base;
}

static uint64_t part_of_budget(const td_model_owner_session *session, uint64_t shares) {
    return budget_of(session->all)->limit_bytes * session->base.peer->account.weight / shares;
}

static uint64_t share_bytes(const td_model_owner_session *session) {
    return part_of_budget(session, session->all->shares);
}

/* What the granted runs of a peer hold, or with NULL of all. */
typedef struct {
    td_holdings all, busy; /* the second is without those that can go */
    uint64_t passed_bytes, leaving_bytes;
} tally;

static bool is_idle(const td_session *s, const td_session_run *run) {
    return run->granted && run->ahead && !run->paid && !run->schedule.stopped &&
           !td_session_progress(s, run).evaluating;
}

static tally tally_of(const td_model_owner_sessions *all, const td_peer *peer) {
    tally h = {0};
    for (const td_model_owner_session *each = all->first; each; each = each->next) {
        if (peer && each->base.peer != peer)
            continue;
        for (const td_session_run *run = each->base.runs; run; run = run->next) {
            if (!run->granted)
                continue;
            td_holdings_add(&h.all, run->plan->bytes);
            if (!run->schedule.stopped && !is_idle(&each->base, run))
                td_holdings_add(&h.busy, run->plan->bytes);
            h.passed_bytes += run->passed ? run->plan->bytes : 0;
            h.leaving_bytes += run->schedule.stopped ? run->plan->bytes : 0;
        }
    }
    return h;
}

static bool within_share(const td_model_owner_session *session, const td_session_run *run) {
    return td_holdings_admits(tally_of(session->all, session->base.peer).all, run->plan->bytes,
                              share_bytes(session));
}

void td_grants_recount(td_model_owner_sessions *all) {
    all->shares = all->absent_share = 0;
    for (size_t i = 0; i < all->host->snapshot->config->peer_count; i++) {
        const td_peer *peer = all->host->peers[i];
        if (peer->counts[TD_MODEL_OWNER].sessions)
            all->shares += peer->account.weight;
        else if (peer->config->model_count)
            all->absent_share = TD_MAX(all->absent_share, peer->account.weight);
    }
    all->shares = TD_MAX(all->shares, 1u);
}

static td_status answer(td_model_owner_session *session, uint64_t run, const char *refusal) {
    Tandem__Peer__Answer body = TANDEM__PEER__ANSWER__INIT;
    body.run = run;
    body.refusal = (char *)refusal;
    return td_control_send(session->base.control, TD_CONTROL(ANSWER, answer, &body));
}

td_status td_grants_refuse(td_model_owner_session *session, uint64_t run, const char *why) {
    session->all->host->refusals[TD_REFUSED_MEMORY]++;
    return answer(session, run, why);
}

td_status td_grants_give(td_model_owner_session *session, td_session_run *run) {
    td_session *s = &session->base;
    uint64_t id = run->id;
    if (td_session_run_reserve(run, budget_of(session->all)).code) {
        td_session_free_run(s, run);
        return td_grants_refuse(session, id, td_error_text());
    }
    session->all->turn = TD_MAX(session->all->turn, s->peer->turn);
    s->peer->turn = session->all->turn + (double)run->plan->bytes / s->peer->account.weight;
    run->schedule.active = !s->metered;
    td_session_start_run(s, run);
    return answer(session, id, "");
}

static td_session_run *first_waiting(const td_model_owner_session *session) {
    td_session_run *run = session->base.runs;
    while (run && run->granted)
        run = run->next;
    return run;
}

/* ---- Evicting ---- */

/* What the session may yet be asked for. It owes no more than its idle runs hold. */
static uint64_t evictable_bytes(td_model_owner_session *session) {
    uint64_t idle_bytes = 0;
    for (const td_session_run *run = session->base.runs; run; run = run->next)
        idle_bytes += is_idle(&session->base, run) ? run->plan->bytes : 0;
    session->owed_bytes = TD_MIN(session->owed_bytes, idle_bytes);
    return idle_bytes - session->owed_bytes;
}

/* Asks a peer's sessions, or with NULL all, for what they do not owe already. */
static void evict(td_model_owner_sessions *all, const td_peer *peer, uint64_t len_bytes) {
    for (td_model_owner_session *each = all->first; each; each = each->next)
        if (!peer || each->base.peer == peer) {
            evictable_bytes(each);
            len_bytes -= TD_MIN(len_bytes, each->owed_bytes);
        }
    for (td_model_owner_session *each = all->first, *next; each && len_bytes; each = next) {
        next = each->next;
        Tandem__Peer__Evict body = TANDEM__PEER__EVICT__INIT;
        if ((peer && each->base.peer != peer) ||
            !(body.bytes = TD_MIN(len_bytes, evictable_bytes(each))))
            continue;
        each->owed_bytes += body.bytes;
        len_bytes -= body.bytes;
        td_session_end(&each->base,
                       td_control_send(each->base.control, TD_CONTROL(EVICT, evict, &body)));
    }
}

/* Nothing is evicted for a run that must wait for busy ones in any case. */
static void make_room(const td_model_owner_session *session, const td_session_run *run) {
    td_model_owner_sessions *all = session->all;
    const td_budget *budget = budget_of(all);
    const td_peer *peer = within_share(session, run) ? NULL : session->base.peer;
    tally h = tally_of(all, peer);
    uint64_t limit_bytes = peer ? share_bytes(session) : budget->limit_bytes;
    uint64_t held_bytes = peer ? h.all.bytes : budget->held_bytes - budget->wiping_bytes;
    uint64_t wanted_bytes = held_bytes - h.leaving_bytes + run->plan->bytes;
    bool would_fit = peer ? td_holdings_admits(h.busy, run->plan->bytes, limit_bytes)
                          : h.busy.bytes + run->plan->bytes <= limit_bytes;
    if (would_fit && wanted_bytes > limit_bytes)
        evict(all, peer, wanted_bytes - limit_bytes);
}

/* ---- Granting ---- */

typedef struct {
    td_model_owner_session *session;
    td_session_run *run;
} candidate;

/* Whether `run` leaves `passed` its room, for when the runs from before it have ended. */
static bool may_pass(const td_session_run *run, const td_session_run *passed, tally h,
                     uint64_t limit_bytes) {
    return !passed || passed == run ||
           h.passed_bytes + run->plan->bytes + passed->plan->bytes <= limit_bytes;
}

/* Of the peer whose turn it is, the first run that its share has room for. Behind a run that is
 * starved, the budget must have that room too. */
static candidate next_in_line(const td_model_owner_sessions *all, const td_session_run *starved) {
    candidate next = {0};
    for (td_model_owner_session *session = all->first; session; session = session->next) {
        const td_session_run *first = first_waiting(session);
        if (!first || (next.run && session->base.peer->turn >= next.session->base.peer->turn))
            continue;
        tally own = tally_of(all, session->base.peer);
        tally everyone = starved ? tally_of(all, NULL) : own;
        for (td_session_run *run = session->base.runs; run; run = run->next) {
            if (run->granted ||
                !td_holdings_admits(own.all, run->plan->bytes, share_bytes(session)) ||
                !may_pass(run, first, own, share_bytes(session)) ||
                (starved && (!td_budget_has(budget_of(all), run->plan->bytes) ||
                             !may_pass(run, starved, everyone, budget_of(all)->limit_bytes))))
                continue;
            next = (candidate){session, run};
            break;
        }
    }
    return next;
}

static void grant_in_turn(candidate c, bool passes) {
    td_model_owner_sessions *all = c.session->all;
    c.run->passed = passes || c.run != first_waiting(c.session);
    *td_model_owner_sessions_link_to(all, c.session) =
        TD_TAKE(c.session->next); /* one peer's sessions take turns */
    *td_model_owner_sessions_link_to(all, NULL) = c.session;
    td_session_end(&c.session->base, td_grants_give(c.session, c.run));
}

void td_grants_grant(td_model_owner_sessions *all) {
    candidate head;
    while ((head = next_in_line(all, NULL)).run) {
        bool fits = td_budget_has(budget_of(all), head.run->plan->bytes);
        candidate next = fits ? head : next_in_line(all, head.run);
        if (!next.run)
            break;
        grant_in_turn(next, !fits);
    }
    all->starved = head.run != NULL;
    if (head.run)
        make_room(head.session, head.run);
    /* A session that ends meanwhile is still in memory, and so are those that it links to. */
    for (td_model_owner_session *each = all->first; each; each = each->next) {
        const td_session_run *run = each->base.ended ? NULL : first_waiting(each);
        if (run && !within_share(each, run))
            make_room(each, run);
    }
}

static bool has_room_to_spare(const td_model_owner_session *session, const td_session_run *run) {
    const td_budget *budget = budget_of(session->all);
    return !session->all->starved && !first_waiting(session) && within_share(session, run) &&
           budget->held_bytes - budget->wiping_bytes + run->plan->bytes <= budget->limit_bytes;
}

td_status td_grants_ask(td_model_owner_session *session, td_session_run *given) {
    TD_AUTO(td_session_run_drop) td_session_run *run = given;
    if (run->ahead && !has_room_to_spare(session, run))
        return answer(session, run->id, "there is no room to prepare ahead");
    td_session_add_run(&session->base, TD_TAKE(run));
    td_grants_grant(session->all);
    return TD_OK;
}

td_status td_grants_tick(td_model_owner_session *session) {
    td_session *s = &session->base;
    double now = td_clock_seconds(), limit = s->host->config->limits.stall_seconds;
    bool holds = false;
    for (const td_session_run *run = s->runs; run; run = run->next)
        holds |= run->granted && (!run->ahead || session->owed_bytes);
    if (!session->all->starved || !holds)
        session->last_uncontended = now;
    TD_REQUIRE(now - TD_MAX(session->last_uncontended, s->last_moved) <= limit, TD_EPEER,
               "the peer left its room unused for %g s while a run waited (limits.stall_seconds)",
               limit);
    session->all->last_moved = TD_MAX(session->all->last_moved, s->last_moved);
    bool got_on =
        (first_waiting(session) ? session->all->last_moved : s->last_moved) > session->share_sent;
    uint64_t job_bytes = part_of_budget(session, session->all->shares + session->all->absent_share);
    if (session->share_bytes == share_bytes(session) && session->job_bytes == job_bytes && !got_on)
        return TD_OK;
    session->share_sent = now;
    Tandem__Peer__Share share = TANDEM__PEER__SHARE__INIT;
    share.bytes = session->share_bytes = share_bytes(session);
    share.job_bytes = session->job_bytes = job_bytes;
    return td_control_send(s->control, TD_CONTROL(SHARE, share, &share));
}
