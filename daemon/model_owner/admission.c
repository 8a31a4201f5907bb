#include "daemon/model_owner/admission.h"

#include <string.h>

enum { MOST_TICKETS = 1 << 16 };

/* The reason stays in this daemon's log, since it names files. */
static const char unwritable[] = "the model owner cannot write its accounts";

typedef struct td_ticket {
    TAILQ_ENTRY(td_ticket) entry;
    td_admissions *all;
    td_waiter waiter;
    uint64_t job;
    const td_served *model;
    uint32_t samples, held; /* held: of the quotas, and by no run yet */
    bool admitted, has_line;
    char *refusal; /* NULL for `unwritable` */
} ticket;

void td_admissions_init(td_admissions *all, td_session *session) {
    *all = (td_admissions){.session = session};
    TAILQ_INIT(&all->tickets);
}

/* ---- Tickets ---- */

static td_accounts *accounts_of(const td_admissions *all) {
    return &all->session->host->accounts;
}

static td_audit_entry entry_for(const ticket *t, td_outcome outcome) {
    return td_session_audit_entry(t->all->session, t->model, t->samples, outcome);
}

/* What was admitted counts, whether or not it was evaluated. But a decoder's job asks for the most
 * tokens that it may take, and only those that it takes count. */
static void let_go_of_held(ticket *t) {
    (t->admitted && !t->model->offer->decoder ? td_quotas_charge : td_quotas_refund)(
        &accounts_of(t->all)->quotas, t->all->session->peer->name, t->model->offer->name, t->held);
    t->held = 0;
}

static void close_ticket(ticket *t, td_outcome unless_recorded) {
    td_waiter_cancel(&t->waiter);
    let_go_of_held(t);
    td_audit_entry entry = entry_for(t, unless_recorded);
    if (!t->has_line)
        td_audit_add(&accounts_of(t->all)->audit, &entry);
    TAILQ_REMOVE(&t->all->tickets, t, entry);
    t->all->ticket_count--;
    free(t->refusal);
    free(t);
}

void td_admissions_end(td_admissions *all) {
    while (!TAILQ_EMPTY(&all->tickets))
        close_ticket(TAILQ_FIRST(&all->tickets), TD_JOB_FAILED);
}

bool td_admissions_overdrawn(const td_admissions *all) {
    const td_session *s = all->session;
    for (size_t i = 0; i < s->model_count; i++)
        if (td_quotas_overdrawn(&accounts_of(all)->quotas, s->peer->name,
                                s->models[i]->offer->name))
            return true;
    return false;
}

/* ---- Admitting ---- */

static td_status send_refusal(ticket *t) {
    Tandem__Peer__Admitted body = TANDEM__PEER__ADMITTED__INIT;
    body.job = t->job;
    body.refusal = t->refusal ? t->refusal : (char *)unwritable;
    body.unavailable = !t->refusal;
    td_status status =
        td_control_send(t->all->session->control, TD_CONTROL(ADMITTED, admitted, &body));
    close_ticket(t, TD_JOB_REFUSED);
    return status;
}

static void on_refusal_recorded(td_waiter *waiter, td_status status) {
    (void)status;
    td_session_end(waiter->context, send_refusal(TD_CONTAINER(waiter, ticket, waiter)));
}

static td_status refuse(ticket *t, td_refusal_reason reason) {
    td_session *s = t->all->session;
    td_audit *audit = &accounts_of(t->all)->audit;
    TD_REQUIRE(reason == TD_REFUSED_ACCOUNTS || (t->refusal = strdup(td_error_text())), TD_ENOMEM,
               "out of memory");
    let_go_of_held(t);
    s->host->refusals[reason]++;
    td_counts_add(td_session_counts(s, t->model), TD_JOB_REFUSED, t->samples);
    td_audit_entry entry = entry_for(t, TD_JOB_REFUSED);
    t->has_line = true;
    bool waits =
        audit->path && !td_audit_record(audit, &entry, 1, &t->waiter, on_refusal_recorded, s).code;
    return waits ? TD_OK : send_refusal(t);
}

static td_status send_admission(ticket *t) {
    Tandem__Peer__Admitted body = TANDEM__PEER__ADMITTED__INIT;
    body.job = t->job;
    body.samples = t->samples;
    t->admitted = true;
    t->all->credit += t->samples;
    return td_control_send(t->all->session->control, TD_CONTROL(ADMITTED, admitted, &body));
}

static void on_held(td_waiter *waiter, td_status status) {
    ticket *t = TD_CONTAINER(waiter, ticket, waiter);
    td_session *s = waiter->context;
    td_session_end(s, status.code ? refuse(t, TD_REFUSED_ACCOUNTS) : send_admission(t));
}

static td_status hold(ticket *t) {
    td_session *s = t->all->session;
    td_quotas *quotas = &accounts_of(t->all)->quotas;
    bool awaits_disk;
    if (td_quotas_hold(quotas, s->peer->name, t->model->offer->name, t->samples, &awaits_disk).code)
        return refuse(t, TD_REFUSED_QUOTA);
    t->held = t->samples;
    if (!awaits_disk)
        return send_admission(t);
    td_writer_await(&quotas->writer, &t->waiter, on_held, s);
    return TD_OK;
}

static void on_log_retried(td_waiter *waiter, td_status status) {
    ticket *t = TD_CONTAINER(waiter, ticket, waiter);
    td_session *s = waiter->context;
    td_session_end(s, status.code ? refuse(t, TD_REFUSED_ACCOUNTS) : hold(t));
}

td_status td_admissions_admit(td_admissions *all, const Tandem__Peer__Admit *job) {
    td_session *s = all->session;
    TD_REQUIRE(s->metered && job->model < s->model_count && job->samples, TD_EPEER,
               "the peer asked for a job beyond what it was offered");
    TD_REQUIRE(all->ticket_count < MOST_TICKETS, TD_ELIMIT,
               "a session may have %d jobs waiting at most", MOST_TICKETS);
    ticket *t;
    TD_ALLOC(t, 1);
    *t = (ticket){
        .all = all, .job = job->job, .model = s->models[job->model], .samples = job->samples};
    TAILQ_INSERT_TAIL(&all->tickets, t, entry);
    all->ticket_count++;
    td_audit *audit = &accounts_of(all)->audit;
    if (!audit->writer.failing)
        return hold(t);
    td_audit_await(audit, &t->waiter, on_log_retried, s);
    return TD_OK;
}

/* ---- Spending ---- */

static void activate(td_session *s, td_session_run *run) {
    td_pipeline_activate(s->pipeline, &run->schedule, run->paid, 0);
}

static void on_recorded(td_waiter *waiter, td_status status) {
    td_session *s = waiter->context;
    if (!status.code) {
        activate(s, TD_CONTAINER(waiter, td_session_run, waiter));
        return;
    }
    /* Lanes may be waiting for the run, and only the session's end frees them. */
    s->host->refusals[TD_REFUSED_ACCOUNTS]++;
    td_session_end(s, td_fail(TD_EIO, "%s", unwritable));
}

/* The job's traffic, if all of its runs are like this one. */
static uint64_t planned_bytes(const ticket *t, const td_plan *plan, uint64_t rows) {
    return (uint64_t)((double)t->samples / (double)rows * (double)plan->protocol->traffic(plan));
}

/* A peer that names no job pays from its oldest. `lines` gains one for each job that has had none.
 */
static td_status pay(td_admissions *all, td_session_run *run, const Tandem__Peer__Payment *payment,
                     uint64_t rows, td_audit_entry *lines, size_t *line_count) {
    for (uint32_t left = payment->samples; left;) {
        ticket *t = TAILQ_FIRST(&all->tickets);
        while (t && !(t->admitted && t->model == run->served->shortest &&
                      (!payment->job || t->job == payment->job)))
            t = TAILQ_NEXT(t, entry);
        TD_REQUIRE(t, TD_EPEER, "the peer spent more of its quota than was admitted");
        if (!t->has_line && accounts_of(all)->audit.path) {
            lines[*line_count] = entry_for(t, TD_JOB_OK);
            lines[(*line_count)++].bytes = planned_bytes(t, run->plan, rows);
            t->has_line = true;
        }
        uint32_t part = TD_MIN(t->held, left);
        left -= part;
        run->paid += part;
        if (!(t->held -= part))
            close_ticket(t, TD_JOB_OK);
    }
    return TD_OK;
}

/* A run also waits for the lines that earlier runs of its jobs brought. */
static td_status pay_all(td_admissions *all, td_session_run *run,
                         Tandem__Peer__Payment *const *payments, size_t count, uint64_t rows) {
    td_audit *audit = &accounts_of(all)->audit;
    TD_AUTO(td_drop) td_audit_entry *lines = NULL;
    TD_ALLOC(lines, TD_MIN(rows, all->ticket_count));
    size_t line_count = 0;
    td_status status = TD_OK;
    for (size_t i = 0; i < count && !status.code; i++)
        status = pay(all, run, payments[i], rows, lines, &line_count);
    for (size_t i = 0; status.code && i < line_count; i++) {
        lines[i].outcome = TD_JOB_FAILED;
        td_audit_add(audit, &lines[i]);
    }
    TD_TRY(status);
    if (!audit->path)
        activate(all->session, run);
    TD_REQUIRE(!audit->path || !td_audit_record(audit, lines, line_count, &run->waiter, on_recorded,
                                                all->session)
                                    .code,
               TD_EIO, "%s", unwritable);
    return TD_OK;
}

/* Samples of a job that is not named stay held until the peer has no others. */
static void close_given_up(td_admissions *all, uint64_t job) {
    if (!job && all->credit)
        return;
    for (ticket *t = TAILQ_FIRST(&all->tickets), *next; t; t = next) {
        next = TAILQ_NEXT(t, entry);
        if (t->admitted && (!all->credit || t->job == job))
            close_ticket(t, TD_JOB_CANCELLED);
    }
}

td_status td_admissions_spend(td_admissions *all, const Tandem__Peer__Spend *order) {
    td_session_run *run = td_session_find_run(all->session, order->run);
    TD_REQUIRE(!order->run || (run && run->granted && !run->paid && !run->schedule.active &&
                               !run->schedule.stopped),
               TD_EPEER, "the peer paid for a run that it does not hold");
    Tandem__Peer__Payment whole = {.job = order->job, .samples = run ? run->plan->key.batch : 0};
    Tandem__Peer__Payment *const *payments =
        order->n_payments ? order->payments : (Tandem__Peer__Payment *[]){&whole};
    size_t count = TD_MAX(order->n_payments, 1u);
    uint64_t price = 0;
    for (size_t i = 0; i < count; i++)
        price += payments[i]->samples;
    TD_REQUIRE(price == whole.samples ||
                   (price && price < whole.samples && !run->plan->protocol->flat_cost &&
                    !run->served->offer->decoder),
               TD_EPEER, "the peer paid for other samples than its run can have");
    TD_REQUIRE(price <= all->credit && order->forfeit <= all->credit - price, TD_EPEER,
               "the peer spent more of its quota than was admitted");
    all->credit -= price + order->forfeit;
    if (run)
        TD_TRY(pay_all(all, run, payments, count, price));
    close_given_up(all, order->forfeit ? order->job : 0);
    return TD_OK;
}

void td_admissions_settle(td_admissions *all, td_session_run *run) {
    td_waiter_cancel(&run->waiter);
    td_quotas_charge(&accounts_of(all)->quotas, all->session->peer->name, run->served->offer->name,
                     run->paid);
}
