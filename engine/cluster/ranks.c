#include "engine/cluster/ranks.h"

#include <math.h>
#include <signal.h>
#include <string.h>

#include "base/clock.h"

/* Beyond this much that a slow link has yet to carry, td_rank_tell waits. */
enum { MOST_UNAWAITED_BYTES = 256 << 20 };

enum { ECHOES = 3, FIRST_ECHO_BYTES = 64 << 10, MOST_ECHO_BYTES = 16 << 20 };
static const double enough_echo_seconds = 0.15;

/* Limits that are set for peers may be too short for a sign of life, or for one long call. */
static const double least_silence_seconds = 2, least_stall_seconds = 60;

struct td_ranks {
    td_exchange exchange; /* whose lock is for all of this */
    pthread_cond_t settled;
    td_ranks_options options;
    pthread_t thread;
    bool running;
    td_rank_call *calls; /* that are not yet both sent and answered */
    uint64_t last_id;
    size_t count;
    td_rank ranks[];
};

size_t td_ranks_count(const td_ranks *all) {
    return all ? all->count : 0;
}

td_rank *td_ranks_at(td_ranks *all, size_t index) {
    return &all->ranks[index];
}

uint32_t td_ranks_own_number(const td_ranks *all) {
    return all->options.transport->rank;
}

td_rank_counts td_rank_count(td_rank *rank) {
    td_exchange *x = &rank->all->exchange;
    pthread_mutex_lock(&x->lock);
    const td_partner *p = &x->partners[rank->number];
    td_rank_counts counts = {rank->calls, p->sent_bytes, p->received_bytes};
    pthread_mutex_unlock(&x->lock);
    return counts;
}

/* ---- Under the lock ---- */

static td_rank_call **link_to(td_ranks *all, uint64_t id) {
    td_rank_call **link = &all->calls;
    while (*link && (*link)->parcel.head.id != id)
        link = &(*link)->next;
    return link;
}

static void settle(td_ranks *all, td_rank_call *call) {
    if (!call->sent || !(call->answered || all->exchange.error.code))
        return;
    *link_to(all, call->parcel.head.id) = call->next;
    if (!call->answered)
        call->error = all->exchange.error;
    call->answered = true;
    if (call->unawaited) {
        call->rank->unawaited_bytes -= call->parcel.head.bulk_bytes;
        td_secret_free(call);
    }
    pthread_cond_broadcast(&all->settled);
}

static void on_sent(void *all, td_parcel *parcel) {
    td_rank_call *call = TD_CONTAINER(parcel, td_rank_call, parcel);
    call->sent = true;
    call->sent_at = td_clock_seconds();
    settle(all, call);
}

static td_status find_asker(td_ranks *all, const td_parcel *answer, td_rank_call **asker) {
    const td_parcel_head *head = &answer->head;
    const td_rank_call *call = *asker = *link_to(all, head->id);
    TD_REQUIRE(call && call->rank->number == answer->rank && !call->answered &&
                   (head->code ? !head->bulk_bytes && head->code <= TD_EINTERNAL
                               : head->body_bytes == call->answer_bytes &&
                                     head->bulk_bytes == call->bulk_bytes),
               TD_EDEVICE, "rank %u gave an answer that was not asked for", answer->rank);
    return TD_OK;
}

static td_status place(void *all, td_parcel *answer) {
    td_rank_call *call;
    TD_TRY(find_asker(all, answer, &call));
    answer->bulk = call->bulk;
    return TD_OK;
}

static td_status on_arrived(void *all, td_parcel *arrived) {
    TD_AUTO(td_parcel_drop) td_parcel *answer = arrived;
    td_rank_call *call;
    TD_TRY(find_asker(all, answer, &call));
    if (answer->head.code)
        td_error_save(&call->error, td_fail((enum td_code)answer->head.code, "rank %u: %s",
                                            answer->rank, (const char *)answer->body));
    else if (call->answer_bytes)
        memcpy(call->answer, answer->body, call->answer_bytes);
    call->answered = true;
    if (call->parcel.head.line)
        call->rank->answered_at[call->parcel.head.device] = td_clock_seconds();
    settle(all, call);
    return TD_OK;
}

static td_status check_ranks(const td_ranks *all, double silence_seconds) {
    const double now = td_clock_seconds(), stall_seconds = all->options.stall_seconds;
    for (const td_rank *r = all->ranks; r < all->ranks + all->count; r++) {
        const td_partner *p = &all->exchange.partners[r->number];
        TD_REQUIRE(now - p->heard_at <= silence_seconds, TD_EDEVICE,
                   "rank %u has died or stalled: it has been silent for %.1f s", r->number,
                   now - p->heard_at);
    }
    for (const td_rank_call *c = all->calls; c; c = c->next)
        TD_REQUIRE(!c->sent ||
                       now - fmax(c->sent_at, c->rank->answered_at[c->parcel.head.device]) <=
                           stall_seconds,
                   TD_EDEVICE,
                   "rank %u has stalled: a device has done nothing for %g s (limits.stall_seconds)",
                   c->rank->number, stall_seconds);
    return TD_OK;
}

static td_status on_tick(void *all) {
    return check_ranks(all, ((td_ranks *)all)->options.silence_seconds);
}

static uint64_t begin(td_rank *rank, td_rank_call *call) {
    td_ranks *all = rank->all;
    const uint32_t kind = call->parcel.head.kind;
    const uint64_t id = call->parcel.head.id = ++all->last_id;
    call->parcel.rank = rank->number;
    call->rank = rank;
    call->sent = call->answered = false;
    call->error.code = TD_SUCCESS;
    call->next = all->calls;
    all->calls = call;
    rank->calls += kind == TD_CALL_APPLY || kind == TD_CALL_PRODUCT || kind == TD_CALL_PASSES;
    td_exchange_post(&all->exchange, &call->parcel);
    return id;
}

/* ---- Calls ---- */

td_status td_ranks_check(td_ranks *all, double silence_seconds) {
    if (!all)
        return TD_OK;
    pthread_mutex_lock(&all->exchange.lock);
    td_status status = td_error_raise(&all->exchange.error);
    status = status.code ? status : check_ranks(all, silence_seconds);
    pthread_mutex_unlock(&all->exchange.lock);
    return status;
}

void td_rank_begin(td_rank *rank, td_rank_call *call) {
    pthread_mutex_lock(&rank->all->exchange.lock);
    begin(rank, call);
    pthread_mutex_unlock(&rank->all->exchange.lock);
}

void td_rank_await_told(td_rank *rank, uint64_t id) {
    td_ranks *all = rank->all;
    pthread_mutex_lock(&all->exchange.lock);
    const bool waits = *link_to(all, id);
    if (waits)
        td_throttle_pause();
    while (*link_to(all, id))
        pthread_cond_wait(&all->settled, &all->exchange.lock);
    pthread_mutex_unlock(&all->exchange.lock);
    if (waits)
        td_throttle_resume();
}

td_status td_rank_await(td_rank_call *call) {
    td_rank_await_told(call->rank, call->parcel.head.id);
    return td_error_raise(&call->error);
}

td_status td_rank_ask(td_rank *rank, td_rank_call *call) {
    td_rank_begin(rank, call);
    return td_rank_await(call);
}

td_status td_rank_tell(td_rank *rank, const td_parcel *parcel, uint64_t *id) {
    const td_parcel_head *head = &parcel->head;
    td_rank_call *call = td_secret_alloc(1, sizeof *call + head->body_bytes + head->bulk_bytes);
    TD_REQUIRE(call, TD_ENOMEM, "out of memory");
    call->parcel = (td_parcel){*head, .body = memcpy(call + 1, parcel->body, head->body_bytes)};
    if (head->bulk_bytes)
        call->parcel.bulk =
            memcpy((uint8_t *)(call + 1) + head->body_bytes, parcel->bulk, head->bulk_bytes);
    call->unawaited = true;
    pthread_mutex_lock(&rank->all->exchange.lock);
    const bool waits =
        (rank->unawaited_bytes += head->bulk_bytes) > MOST_UNAWAITED_BYTES && head->bulk_bytes;
    *id = begin(rank, call);
    pthread_mutex_unlock(&rank->all->exchange.lock);
    if (waits)
        td_rank_await_told(rank, *id);
    return TD_OK;
}

td_status td_rank_take_line(td_rank *rank, uint32_t *line) {
    pthread_mutex_lock(&rank->all->exchange.lock);
    for (*line = 1; *line < TD_MOST_LINES && rank->lines_taken[*line];)
        ++*line;
    if (*line < TD_MOST_LINES)
        rank->lines_taken[*line] = true;
    pthread_mutex_unlock(&rank->all->exchange.lock);
    TD_REQUIRE(*line < TD_MOST_LINES, TD_ENOMEM, "rank %u has too many calls at once",
               rank->number);
    return TD_OK;
}

void td_rank_give_line(td_rank *rank, uint32_t line) {
    pthread_mutex_lock(&rank->all->exchange.lock);
    rank->lines_taken[line] = false;
    pthread_mutex_unlock(&rank->all->exchange.lock);
}

/* ---- The start ---- */

static void *move_parcels(void *context) {
    td_ranks *all = context;
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pthread_setname_np(pthread_self(), "ranks");
    if (!td_exchange_run(&all->exchange).code)
        return NULL;
    pthread_mutex_lock(&all->exchange.lock);
    while (all->calls)
        settle(all, all->calls);
    pthread_mutex_unlock(&all->exchange.lock);
    return NULL;
}

/* They open their cards side by side. */
static td_status greet(td_ranks *all) {
    td_greeting greeting = {TD_VERSION, all->options.cpu_only, all->options.log_level,
                            all->options.log_format, all->options.stall_seconds};
    TD_AUTO(td_drop) td_rank_call *calls = NULL;
    TD_ALLOC(calls, all->count);
    for (size_t i = 0; i < all->count; i++) {
        calls[i] = (td_rank_call){
            {{.kind = TD_CALL_GREET, .body_bytes = sizeof greeting}, .body = &greeting},
            &all->ranks[i].offer,
            .answer_bytes = sizeof(td_rank_offer)};
        td_rank_begin(&all->ranks[i], &calls[i]);
    }
    td_error error = {0};
    for (size_t i = 0; i < all->count; i++)
        if (td_rank_await(&calls[i]).code && !error.code)
            error = calls[i].error;
    return td_error_raise(&error);
}

static td_status echo(td_rank *rank, void *bytes, size_t len_bytes, double *seconds) {
    td_rank_call call = {{{.kind = TD_CALL_ECHO, .bulk_bytes = len_bytes}, .bulk = bytes},
                         .bulk = (uint8_t *)bytes + len_bytes,
                         .bulk_bytes = len_bytes};
    double start = td_clock_seconds();
    TD_TRY(td_rank_ask(rank, &call));
    *seconds = fmin(*seconds, td_clock_seconds() - start);
    return TD_OK;
}

/* One rank at a time, since several may share a host or a link. */
static td_status measure(td_rank *rank, uint8_t *bytes) {
    td_rank_call rate = {.parcel.head.kind = TD_CALL_RATE,
                         .answer = &rank->offer.devices->speed,
                         .answer_bytes = sizeof(double)};
    TD_TRY(rank->offer.devices->is_card ? TD_OK : td_rank_ask(rank, &rate));
    rank->call_seconds = INFINITY;
    for (int i = 0; i < ECHOES; i++)
        TD_TRY(echo(rank, bytes, 0, &rank->call_seconds));
    double seconds = 0;
    for (size_t len_bytes = FIRST_ECHO_BYTES;
         len_bytes <= MOST_ECHO_BYTES && seconds < enough_echo_seconds; len_bytes *= 4) {
        seconds = INFINITY;
        for (int i = 0; i < ECHOES && (!i || seconds < 2 * enough_echo_seconds); i++)
            TD_TRY(echo(rank, bytes, len_bytes, &seconds));
        rank->byte_seconds =
            fmax(seconds - rank->call_seconds, seconds / 4) / (2 * (double)len_bytes);
    }
    return TD_OK;
}

td_status td_ranks_new(const td_ranks_options *options, td_ranks **made) {
    static const td_exchange_events events = {place, on_arrived, on_sent, on_tick};
    td_transport *t = options->transport;
    td_ranks *all = *made = calloc(1, sizeof *all + t->size * sizeof *all->ranks);
    TD_REQUIRE(all, TD_ENOMEM, "out of memory");
    all->options = *options;
    all->options.silence_seconds = fmax(options->silence_seconds, least_silence_seconds);
    all->options.stall_seconds = fmax(options->stall_seconds, least_stall_seconds);
    pthread_cond_init(&all->settled, NULL);
    TD_TRY(td_exchange_init(&all->exchange, t, &events, all));
    for (uint32_t number = 0; number < t->size; number++)
        if (number != t->rank)
            all->ranks[all->count++] = (td_rank){.all = all, .number = number};
    all->running = !pthread_create(&all->thread, NULL, move_parcels, all);
    TD_REQUIRE(all->running, TD_ENOMEM, "cannot start a thread");
    TD_TRY(greet(all));
    TD_AUTO(td_drop) uint8_t *bytes = NULL;
    TD_ALLOC(bytes, 2 * (size_t)MOST_ECHO_BYTES);
    for (size_t i = 0; i < all->count; i++)
        TD_TRY(measure(&all->ranks[i], bytes));
    pthread_mutex_lock(&all->exchange.lock);
    for (td_partner *p = all->exchange.partners; p < all->exchange.partners + t->size; p++)
        p->sent_bytes = p->received_bytes = 0;
    pthread_mutex_unlock(&all->exchange.lock);
    return TD_OK;
}

void td_ranks_free(td_ranks *all) {
    if (!all || !all->running) {
        free(all ? all->exchange.partners : NULL);
        free(all);
        return;
    }
    for (size_t i = 0; i < all->count; i++)
        if (td_rank_ask(&all->ranks[i], &(td_rank_call){.parcel.head.kind = TD_CALL_GOODBYE}).code)
            break;
    pthread_mutex_lock(&all->exchange.lock);
    all->exchange.ending = true;
    pthread_mutex_unlock(&all->exchange.lock);
    pthread_join(all->thread, NULL);
    if (!all->exchange.error.code)
        all->options.transport->leave(all->options.transport);
    td_exchange_clear(&all->exchange);
    pthread_cond_destroy(&all->settled);
    free(all);
}
