/* Each connected peer may hold its share of the budget, or one run if that is more, so a slow one
 * cannot keep the rest waiting. When the budget is short, the peer that has been granted the fewest
 * bytes for its share goes next. */
#include "base/clock.h"
#include "daemon/model_owner/session.h"

static td_budget *budget_of(const td_model_owner_sessions *all) {
    return &all->host->budgets[TD_MODEL_OWNER].base;
}

static uint64_t share_bytes(const td_model_owner_session *session) {
    return budget_of(session->all)->limit_bytes * session->base.peer->account.weight /
           session->all->shares;
}

static bool within_share(const td_model_owner_session *session, const td_session_run *run) {
    uint64_t held_bytes = session->base.peer->held_bytes;
    return !held_bytes || held_bytes + run->plan->bytes <= share_bytes(session);
}

void td_grants_recount(td_model_owner_sessions *all) {
    all->shares = 0;
    for (size_t i = 0; i < all->host->snapshot->config->peer_count; i++)
        if (all->host->peers[i]->counts[TD_MODEL_OWNER].sessions)
            all->shares += all->host->peers[i]->account.weight;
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

static td_status grant(td_model_owner_session *session, td_session_run *run) {
    td_session *s = &session->base;
    uint64_t id = run->id;
    if (td_session_run_reserve(run, budget_of(session->all)).code) {
        td_session_free_run(s, run);
        return td_grants_refuse(session, id, td_error_text());
    }
    session->all->turn = TD_MAX(session->all->turn, s->peer->turn);
    s->peer->turn = session->all->turn + (double)run->plan->bytes / s->peer->account.weight;
    s->peer->held_bytes += run->plan->bytes;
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

/* Asks once for each run that no job was waiting for. */
static td_status evict(td_model_owner_session *session) {
    uint64_t before = session->evicted_to;
    for (const td_session_run *run = session->base.runs; run; run = run->next)
        if (run->ahead && !run->schedule.stopped)
            session->evicted_to = TD_MAX(session->evicted_to, run->id);
    Tandem__Peer__Evict body = TANDEM__PEER__EVICT__INIT;
    return session->evicted_to == before
               ? TD_OK
               : td_control_send(session->base.control, TD_CONTROL(EVICT, evict, &body));
}

static bool is_over_share(const td_model_owner_sessions *all, const td_peer *peer) {
    for (const td_model_owner_session *session = all->first; session; session = session->next)
        if (session->base.peer == peer && first_waiting(session) &&
            !within_share(session, first_waiting(session)))
            return true;
    return false;
}

static td_model_owner_session *next_in_line(const td_model_owner_sessions *all, bool *any_waiting) {
    td_model_owner_session *next = NULL;
    *any_waiting = false;
    for (td_model_owner_session *session = all->first; session; session = session->next) {
        const td_session_run *run = first_waiting(session);
        *any_waiting |= run != NULL;
        if (run && within_share(session, run) &&
            (!next || session->base.peer->turn < next->base.peer->turn))
            next = session;
    }
    return next;
}

/* None passes the next in line, or a large run might never start. */
void td_grants_grant(td_model_owner_sessions *all) {
    bool any_waiting;
    td_model_owner_session *session;
    while ((session = next_in_line(all, &any_waiting)) &&
           td_budget_has(budget_of(all), first_waiting(session)->plan->bytes)) {
        *td_model_owner_sessions_link_to(all, session) =
            TD_TAKE(session->next); /* one peer's sessions take turns */
        *td_model_owner_sessions_link_to(all, NULL) = session;
        td_session_end(&session->base, grant(session, first_waiting(session)));
    }
    all->starved = session != NULL;
    if (!any_waiting || budget_of(all)->wiping_bytes)
        return;
    for (td_model_owner_session *each = all->first, *next; each; each = next) {
        next = each->next;
        if (all->starved || is_over_share(all, each->base.peer))
            td_session_end(&each->base, evict(each));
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
    if (!session->all->starved || !s->runs || !s->runs->granted)
        session->last_uncontended = now;
    TD_REQUIRE(now - TD_MAX(session->last_uncontended, s->last_moved) <= limit, TD_EPEER,
               "the peer left its room unused for %g s while a run waited (limits.stall_seconds)",
               limit);
    session->all->last_moved = TD_MAX(session->all->last_moved, s->last_moved);
    bool got_on =
        (first_waiting(session) ? session->all->last_moved : s->last_moved) > session->share_sent;
    if (session->share_bytes == share_bytes(session) && !got_on)
        return TD_OK;
    session->share_sent = now;
    Tandem__Peer__Share share = TANDEM__PEER__SHARE__INIT;
    share.bytes = session->share_bytes = share_bytes(session);
    return td_control_send(s->control, TD_CONTROL(SHARE, share, &share));
}
