#include "daemon/data_owner/ahead.h"

#include "daemon/data_owner/room.h"
#include "daemon/data_owner/runs.h"
#include "daemon/session/holdings.h"

/* What a wish's next run is worth beside its last, so that recent wishes each get one before any
 * gets two; and how much less another's must be worth to go for it, lest they take turns. */
static const double next_worth = 1.0 / 32, evicted_worth = 0.5;

typedef struct {
    td_wish wish;
    uint32_t model;
    uint32_t runs; /* that it has */
} want;

static int by_worth(const void *left, const void *right) {
    const want *a = left, *b = right;
    if (a->wish.worth != b->wish.worth)
        return a->wish.worth < b->wish.worth ? 1 : -1;
    return (a->model > b->model) - (a->model < b->model);
}

static size_t list_wants(const td_data_owner_session *session, want *wants) {
    size_t count = 0;
    for (uint32_t model = 0; model < session->base.model_count; model++) {
        const td_offered_model *remote = &session->remote[model];
        td_wish wishes[TD_RECENT_USES];
        uint32_t own =
            remote->withdrawn ? 0 : td_demand_wishes(&remote->demand, session->uses, wishes);
        for (uint32_t i = 0; i < own; i++) {
            wishes[i].batch = TD_MIN(wishes[i].batch, session->max_batch);
            wants[count++] = (want){wishes[i], model, 0};
        }
    }
    return count;
}

static bool fulfils(const td_session_run *run, const td_wish *wish) {
    uint32_t batch = run->plan->key.batch;
    return run->served == wish->served && batch >= wish->least_batch &&
           batch - wish->least_batch <=
               (wish->served->protocol->flat_cost ? 0 : wish->least_batch / 2);
}

/* Gives each run to a wish, whose worth becomes that of its next run, and drops the others. */
static void review_runs(td_data_owner_session *session, want *wants, size_t count) {
    for (td_session_run *run = session->base.runs; run; run = run->next) {
        if (!run->ahead || run->chat)
            continue;
        want *w = wants;
        while (w < wants + count &&
               !(w->runs < session->base.host->config->prepare_ahead && fulfils(run, &w->wish)))
            w++;
        if (w == wants + count) {
            td_runs_abandon(session, run);
            continue;
        }
        run->worth = w->wish.worth;
        w->wish.worth *= next_worth;
        w->runs++;
    }
}

/* Sets *pause if the wants that are worth less must wait for this one. */
static td_status open_run(td_data_owner_session *session, const want *w, bool *pause) {
    const td_wish *wish = &w->wish;
    td_claim claim = {session, 0, td_room_share(session, wish->served, true), .ahead = true,
                      .worth = wish->worth * evicted_worth};
    uint64_t needed_bytes, limit_bytes = td_room_most(session, wish->served);
    if (wish->batch > wish->least_batch)
        limit_bytes = TD_MIN(limit_bytes, claim.share_bytes - td_share_reserve(claim.share_bytes));
    const td_plan *plan = NULL;
    *pause = true;
    TD_TRY(td_runs_plan(session, wish->served, wish->batch, limit_bytes, &needed_bytes, &plan));
    if (!plan)
        return TD_OK;
    claim.len_bytes = plan->bytes;
    if (td_room_claim(&claim, pause)) {
        td_served_put_plan(wish->served, plan);
        return TD_OK;
    }
    td_session_run *run;
    *pause = true;
    TD_TRY(td_runs_open(session, w->model, wish->served, plan, true, &run));
    run->worth = wish->worth;
    return TD_OK;
}

/* It opens one run at most, and the peer's answer brings it back for the next. */
td_status td_ahead_prepare(td_data_owner_session *session, uint32_t busy_class) {
    TD_AUTO(td_drop) want *wants = NULL;
    TD_ALLOC(wants, session->base.model_count * TD_RECENT_USES);
    size_t count = list_wants(session, wants);
    review_runs(session, wants, count);
    qsort(wants, count, sizeof *wants, by_worth);
    bool pause = false;
    for (const want *w = wants; w < wants + count && !pause; w++) {
        if (w->runs == session->base.host->config->prepare_ahead ||
            td_served_size_class(w->wish.served, w->wish.batch) >= busy_class ||
            !open_run(session, w, &pause).code)
            continue;
        if (w->wish.batch == w->wish.least_batch)
            td_log(TD_LOG_WARNING, "peer %s: cannot prepare \"%s\" ahead: %s",
                   session->base.peer->name, w->wish.served->offer->name, td_error_text());
        td_demand_lower(&session->remote[w->model].demand, &w->wish);
        uv_async_send(&session->base.wake);
    }
    return TD_OK;
}

uint32_t td_ahead_count(const td_data_owner_session *session, uint32_t model) {
    uint32_t count = 0;
    for (const td_session_run *run = session->base.runs; run; run = run->next)
        count += run->ahead && !run->chat && run->model == model &&
                 td_session_progress(&session->base, run).prepared;
    return count;
}
