#include "engine/cluster/exchange.h"

#include <sys/prctl.h>

#include "base/clock.h"
#include "base/util.h"

/* Small enough that even a slow link shows life several times a second. */
enum { CHUNK_BYTES = 256 << 10 };

/* Tests of a chunk that is on its way, since each may move only one of MPI's fragments. */
enum { TRIES = 32 };

static const double life_seconds = 0.2, landing_seconds = 0.5, least_pause = 20e-6,
                    most_pause = 1e-3;
static const double pause_share = 0.125; /* of the time since anything moved */

void td_parcel_free(td_parcel *parcel) {
    if (!parcel)
        return;
    td_secret_free(parcel->body);
    td_secret_free(parcel->owns_bulk ? parcel->bulk : NULL);
    td_secret_free(parcel);
}

td_status td_exchange_init(td_exchange *x, td_transport *transport,
                           const td_exchange_events *events, void *context) {
    *x = (td_exchange){.transport = transport, .events = events, .context = context};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&x->posted, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&x->lock, NULL);
    TD_ALLOC(x->partners, transport->size);
    for (uint32_t rank = 0; rank < transport->size; rank++)
        x->partners[rank] = (td_partner){.sign_of_life.rank = rank, .heard_at = td_clock_seconds()};
    return TD_OK;
}

void td_exchange_clear(td_exchange *x) {
    for (uint32_t rank = 0; x->partners && rank < x->transport->size; rank++)
        td_parcel_free(x->partners[rank].in.first);
    free(x->partners);
    pthread_cond_destroy(&x->posted);
    pthread_mutex_destroy(&x->lock);
}

void td_exchange_post(td_exchange *x, td_parcel *parcel) {
    td_flow *out = &x->partners[parcel->rank].out;
    if (x->error.code) {
        x->events->sent(x->context, parcel);
        return;
    }
    parcel->next = NULL;
    *(out->first ? &out->last->next : &out->first) = parcel;
    out->last = parcel;
    pthread_cond_signal(&x->posted);
}

/* ---- Chunks: the head, and then those of the body and of the bulk ---- */

static size_t chunk_count(const td_parcel_head *head) {
    return 1 + td_ceil_div(head->body_bytes, CHUNK_BYTES) +
           td_ceil_div(head->bulk_bytes, CHUNK_BYTES);
}

static void *chunk_of(td_parcel *parcel, size_t index, size_t *len_bytes) {
    *len_bytes = sizeof parcel->head;
    if (!index--)
        return &parcel->head;
    const size_t of_body = td_ceil_div(parcel->head.body_bytes, CHUNK_BYTES);
    const bool in_body = index < of_body;
    const size_t at = (in_body ? index : index - of_body) * CHUNK_BYTES;
    *len_bytes = TD_MIN((in_body ? parcel->head.body_bytes : parcel->head.bulk_bytes) - at,
                        (size_t)CHUNK_BYTES);
    return (uint8_t *)(in_body ? parcel->body : parcel->bulk) + at;
}

/* Keeps transfers of the first parcel's first `count` chunks under way. */
static td_status advance(td_exchange *x, uint32_t rank, bool sends, size_t count, bool *moved) {
    td_transport *t = x->transport;
    td_partner *p = &x->partners[rank];
    td_flow *flow = sends ? &p->out : &p->in;
    const char *problem = NULL;
    for (bool done = true; done && !problem && flow->done < count;) {
        for (size_t len_bytes; !problem && flow->begun < TD_MIN(count, flow->done + TD_TRANSFERS);
             flow->begun++) {
            void *bytes = chunk_of(flow->first, flow->begun, &len_bytes);
            problem = t->begin(t, (td_transfer){rank, sends, flow->begun % TD_TRANSFERS}, bytes,
                               len_bytes);
        }
        done = false;
        for (int tries = sends || flow->done ? TRIES : 1; tries && !problem && !done; tries--)
            problem = t->test(t, (td_transfer){rank, sends, flow->done % TD_TRANSFERS}, &done);
        if (problem || !done)
            break;
        flow->done++;
        *(sends ? &p->spoke_at : &p->heard_at) = td_clock_seconds();
        *moved |= flow->first->head.id != 0;
    }
    TD_REQUIRE(!problem, TD_EDEVICE, "the link to rank %u has failed: %s", rank, problem);
    return TD_OK;
}

static td_parcel *take_first(td_flow *flow) {
    td_parcel *parcel = flow->first;
    flow->first = parcel->next;
    flow->begun = flow->done = 0;
    return parcel;
}

static void finish_sending(td_exchange *x, td_partner *p) {
    td_parcel *parcel = take_first(&p->out);
    if (parcel == &p->sign_of_life)
        return;
    p->sent_bytes += parcel->head.body_bytes + parcel->head.bulk_bytes;
    x->events->sent(x->context, parcel);
}

static td_status send_to(td_exchange *x, uint32_t rank, bool *moved) {
    td_partner *p = &x->partners[rank];
    if (!p->out.first && !x->ending && td_clock_seconds() - p->spoke_at > life_seconds)
        td_exchange_post(x, &p->sign_of_life);
    while (p->out.first) {
        size_t count = chunk_count(&p->out.first->head);
        TD_TRY(advance(x, rank, true, count, moved));
        if (p->out.done < count)
            break;
        finish_sending(x, p);
    }
    return TD_OK;
}

static td_status make_room(td_exchange *x, td_parcel *parcel) {
    TD_REQUIRE((parcel->body = td_secret_alloc(parcel->head.body_bytes + 1, 1)), TD_ENOMEM,
               "out of memory");
    if (!parcel->head.bulk_bytes)
        return TD_OK;
    TD_TRY(x->events->place(x->context, parcel));
    parcel->owns_bulk = !parcel->bulk;
    TD_REQUIRE(parcel->bulk || (parcel->bulk = td_secret_alloc(parcel->head.bulk_bytes, 1)),
               TD_ENOMEM, "out of memory");
    return TD_OK;
}

static td_status receive_from(td_exchange *x, uint32_t rank, bool *moved) {
    td_partner *p = &x->partners[rank];
    for (;;) {
        if (!p->in.first)
            TD_ALLOC_SECRET(p->in.first, 1);
        td_parcel *parcel = p->in.first;
        parcel->rank = rank;
        TD_TRY(advance(x, rank, false, 1, moved));
        if (!p->in.done)
            return TD_OK;
        TD_TRY(parcel->body ? TD_OK : make_room(x, parcel));
        TD_TRY(advance(x, rank, false, chunk_count(&parcel->head), moved));
        if (p->in.done < chunk_count(&parcel->head))
            return TD_OK;
        p->received_bytes += parcel->head.body_bytes + parcel->head.bulk_bytes;
        if (take_first(&p->in)->head.id)
            TD_TRY(x->events->arrived(x->context, parcel));
        else
            td_parcel_free(parcel);
    }
}

/* ---- The loop ---- */

static void pause_for(td_exchange *x, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += (long)(1e9 * seconds);
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_timedwait(&x->posted, &x->lock, &until);
}

static td_status run_locked(td_exchange *x) {
    const td_transport *t = x->transport;
    for (double moved_at = 0;;) {
        bool moved = false, sending = false;
        for (uint32_t rank = 0; rank < t->size; rank++) {
            if ((rank == t->daemon_rank) == (t->rank == t->daemon_rank))
                continue;
            TD_TRY(receive_from(x, rank, &moved));
            TD_TRY(send_to(x, rank, &moved));
            sending |= x->partners[rank].out.first != NULL;
        }
        if (x->ending && !sending)
            return TD_OK;
        TD_TRY(x->events->tick(x->context));
        moved_at = moved ? td_clock_seconds() : moved_at;
        pause_for(x,
                  TD_MIN(least_pause + pause_share * (td_clock_seconds() - moved_at), most_pause));
    }
}

/* A network card may write by itself. So after a failure, chunks that are on their way get time to
 * land before their memory is given back. */
static void let_chunks_land(td_exchange *x) {
    const double until = td_clock_seconds() + landing_seconds;
    for (bool waits = true, moved = false; waits && td_clock_seconds() < until;
         pause_for(x, most_pause)) {
        waits = false;
        for (uint32_t rank = 0; rank < x->transport->size; rank++) {
            const td_flow *in = &x->partners[rank].in;
            waits |= in->done && !advance(x, rank, false, in->begun, &moved).code &&
                     in->done < in->begun;
        }
    }
}

td_status td_exchange_run(td_exchange *x) {
    prctl(PR_SET_TIMERSLACK, 1000);
    pthread_mutex_lock(&x->lock);
    td_error error;
    td_error_save(&error, run_locked(x));
    if (error.code)
        let_chunks_land(x);
    x->error = error;
    for (td_partner *p = x->partners; p < x->partners + x->transport->size; p++)
        while (p->out.first)
            finish_sending(x, p);
    pthread_mutex_unlock(&x->lock);
    return td_error_raise(&x->error);
}
