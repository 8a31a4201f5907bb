#include "engine/cluster/server.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/clock.h"
#include "base/log.h"
#include "engine/cluster/served_queue.h"
#include "gpu/gpu.h"
#include "he/cheetah/compact.h"

/* Of its host's memory, a CPU offers one part in so many. */
enum { HOST_PARTS = 2 };

/* For a daemon that has not yet said how long it may be silent. */
static const double greeting_seconds = 300;

typedef struct server server;

typedef struct {
    server *server;
    pthread_t thread;
    pthread_cond_t called;
    td_parcel *first, *last;
    td_served_queue *queue;
    td_scratch room;
} line;

/* Keys or weights. */
typedef struct held {
    struct held *next;
    uint64_t id;
    td_resident *resident;
    td_error error; /* why there is none */
    td_conv conv;
    int32_t *values;
} held;

typedef struct {
    td_parcel parcel;
    td_error error;
    union {
        td_rank_offer offer;
        double speed;
        uint32_t *address;
    };
} answer;

struct server {
    td_exchange exchange; /* whose lock is for `lines`, their calls and queues, and `holdings` */
    const td_rank_settings *settings;
    double patience_seconds;
    td_devices devices;
    td_device list[TD_MAX_DEVICES];
    size_t device_count;
    bool uses_card_memory, card_is_current, stopping;
    held *holdings;
    line *lines[TD_MOST_LINES];
};

/* ---- Who it is ---- */

static uint64_t room_of(const server *s, const td_device *device) {
    uint64_t host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    if (s->settings->room_bytes)
        return TD_MIN(s->settings->room_bytes, device->free_bytes);
    return device->backend->memory_bytes
               ? device->free_bytes
               : TD_MIN(host_bytes, td_cgroup_read("").memory_bytes) / HOST_PARTS;
}

static td_status greet(server *s, const td_parcel *call, answer *a) {
    const td_greeting *greeting = call->body;
    TD_REQUIRE(call->head.body_bytes == sizeof *greeting && !strcmp(greeting->release, TD_VERSION),
               TD_EUNSUPPORTED,
               "its tandem-worker is of release " TD_VERSION ", and tandemd is not");
    if (s->settings->logs_as_told) {
        td_log_set_level(greeting->log_level);
        td_log_set_format(greeting->log_format);
    }
    td_device_request request = s->settings->devices;
    request.choice = greeting->cpu_only && !request.choice ? TD_DEVICE_CPU : request.choice;
    request.ot_choice = TD_DEVICE_CPU;
    request.times_cards = true;
    TD_TRY(td_devices_init(&s->devices, &request));
    s->device_count = TD_MIN(td_devices_list(&s->devices, s->list), (size_t)TD_MOST_RANK_DEVICES);
    gethostname(a->offer.host, sizeof a->offer.host - 1);
    for (uint32_t i = 0; i < s->device_count; a->offer.device_count = ++i) {
        const td_device *d = &s->list[i];
        a->offer.devices[i].is_card = d->backend != s->devices.cpu;
        a->offer.devices[i].speed = d->speed;
        a->offer.devices[i].free_bytes = room_of(s, d);
        snprintf(a->offer.devices[i].name, sizeof a->offer.devices->name, "%.127s",
                 d->backend->name);
    }
    pthread_mutex_lock(&s->exchange.lock);
    s->patience_seconds = greeting->stall_seconds;
    s->uses_card_memory = s->exchange.transport->takes_device_memory && a->offer.devices->is_card &&
                          s->devices.card_count == 1;
    pthread_mutex_unlock(&s->exchange.lock);
    a->parcel.head.body_bytes = sizeof a->offer;
    return TD_OK;
}

/* ---- What it holds ---- */

static void held_free(held *h) {
    if (!h)
        return;
    td_resident_free(h->resident);
    td_secret_free(h->values);
    free(h);
}

static td_status import(server *s, td_backend *b, td_parcel *call, held *h) {
    if (call->head.kind == TD_CALL_WEIGHTS) {
        h->conv = *(const td_conv *)call->body;
        h->values = TD_TAKE(call->bulk);
        return b->weights_new(b, &h->conv, h->values, &h->resident);
    }
    const td_keys_call *keys = call->body;
    const td_he_params *params;
    TD_TRY(td_devices_params(&s->devices, keys->set, &params));
    return b->keys_import(b, params, &keys->uniform, call->bulk, &h->resident);
}

/* Nobody awaits keys, so a failure is kept for those who use them. */
static td_status hold(server *s, td_backend *b, td_parcel *call) {
    held *h;
    TD_ALLOC(h, 1);
    h->id = call->head.id;
    td_error_save(&h->error, import(s, b, call, h));
    pthread_mutex_lock(&s->exchange.lock);
    h->next = s->holdings;
    s->holdings = h;
    pthread_mutex_unlock(&s->exchange.lock);
    return td_error_raise(&h->error);
}

static held *find(server *s, uint64_t id, bool removes) {
    pthread_mutex_lock(&s->exchange.lock);
    held **link = &s->holdings;
    while (*link && (*link)->id != id)
        link = &(*link)->next;
    held *found = *link;
    if (found && removes)
        *link = found->next;
    pthread_mutex_unlock(&s->exchange.lock);
    return found;
}

static td_status use(server *s, uint64_t id, const held **found) {
    TD_REQUIRE((*found = find(s, id, false)), TD_ENOMEM, "out of memory");
    return td_error_raise(&(*found)->error);
}

/* ---- Cheetah ---- */

static td_status give_words(answer *a, size_t count, uint64_t **words) {
    TD_ALLOC_SECRET(*words, count);
    a->parcel.bulk = *words;
    a->parcel.owns_bulk = true;
    a->parcel.head.bulk_bytes = count * sizeof **words;
    return TD_OK;
}

static td_status apply(line *l, td_backend *b, const td_parcel *call, answer *a) {
    const td_apply_call *asked = call->body;
    const size_t reply_words = td_piece_reply(&asked->piece).words;
    const held *keys, *weights;
    uint64_t *words;
    TD_TRY(use(l->server, asked->keys, &keys));
    TD_TRY(use(l->server, asked->weights, &weights));
    TD_TRY(give_words(
        a, reply_words + (td_piece_output_count(&asked->piece) << asked->has_fractions), &words));
    const td_compact_call work = {keys->resident, weights->resident, &asked->piece,
                                  &asked->seed,   call->bulk,        asked->has_fractions};
    return td_compact_apply(b, &work, &l->room, words, words + reply_words);
}

static td_status product(server *s, td_backend *b, const td_parcel *call, answer *a) {
    const td_product_call *asked = call->body;
    const held *weights;
    uint64_t *y;
    TD_TRY(use(s, asked->weights, &weights));
    TD_TRY(give_words(a, asked->batch * td_conv_out_count(&weights->conv), &y));
    return b->product(b, weights->resident, asked->ring_bits, asked->shift, asked->batch,
                      call->bulk, y);
}

/* ---- Lines ---- */

static td_served_queue *swap_queue(line *l, td_served_queue *queue) {
    pthread_mutex_lock(&l->server->exchange.lock);
    td_served_queue *was = l->queue;
    l->queue = queue;
    pthread_mutex_unlock(&l->server->exchange.lock);
    return was;
}

static td_status open_queue(line *l, td_backend *b, const td_bfv_spec *spec) {
    td_served_queue *queue = NULL;
    TD_TRY(td_served_queue_new(b, spec, b == l->server->devices.cpu || l->server->uses_card_memory,
                               &queue));
    swap_queue(l, queue);
    return TD_OK;
}

static td_status serve(line *l, td_parcel *call, answer *a) {
    server *s = l->server;
    td_backend *b = s->list[call->head.device].backend;
    switch ((td_call_kind)call->head.kind) {
    case TD_CALL_GREET: return greet(s, call, a);
    case TD_CALL_RATE:
        a->parcel.head.body_bytes = sizeof a->speed;
        return td_devices_rate_cpu(&s->devices, &a->speed);
    case TD_CALL_ECHO:
        a->parcel.bulk = TD_TAKE(call->bulk);
        a->parcel.owns_bulk = true;
        a->parcel.head.bulk_bytes = call->head.bulk_bytes;
        return TD_OK;
    case TD_CALL_KEYS:
    case TD_CALL_WEIGHTS: return hold(s, b, call);
    case TD_CALL_FORGET: held_free(find(s, *(const uint64_t *)call->body, true)); return TD_OK;
    case TD_CALL_GOODBYE: return TD_OK;
    case TD_CALL_APPLY: return apply(l, b, call, a);
    case TD_CALL_PRODUCT: return product(s, b, call, a);
    case TD_CALL_OPEN: return open_queue(l, b, call->body);
    case TD_CALL_ALLOCATE:
        a->parcel.head.body_bytes = sizeof a->address;
        return td_served_queue_allocate(l->queue, *(const size_t *)call->body, &a->address);
    case TD_CALL_PASSES: return td_served_queue_run(l->queue, call, &a->parcel);
    case TD_CALL_CLOSE: td_served_queue_free(swap_queue(l, NULL)); return TD_OK;
    }
    return td_fail(TD_EUNSUPPORTED, "its tandem-worker does not know that call");
}

static void on_sent(void *context, td_parcel *parcel) {
    ((server *)context)->exchange.ending |= parcel->head.kind == TD_CALL_GOODBYE;
    td_secret_free(parcel->owns_bulk ? parcel->bulk : NULL);
    td_secret_free(parcel);
}

static void respond(line *l, td_parcel *call, answer *a) {
    a->parcel =
        (td_parcel){{call->head.id, .kind = call->head.kind}, call->rank, .body = &a->offer};
    td_throttle_enter(l->server->devices.throttle,
                      call->head.kind != TD_CALL_APPLY && call->head.kind != TD_CALL_PASSES);
    td_error_save(&a->error, serve(l, call, a));
    td_throttle_leave();
    if ((a->parcel.head.code = a->error.code)) {
        a->parcel.body = a->error.text;
        a->parcel.head.body_bytes = strlen(a->error.text);
        a->parcel.head.bulk_bytes = 0;
    }
    td_parcel_free(call);
}

/* Each call brings room for its answer, as the next in its list. */
static void *run_line(void *context) {
    line *l = context;
    td_exchange *x = &l->server->exchange;
    pthread_setname_np(pthread_self(), "line");
    pthread_mutex_lock(&x->lock);
    while (!l->server->stopping) {
        td_parcel *call = l->first;
        if (!call) {
            pthread_cond_wait(&l->called, &x->lock);
            continue;
        }
        answer *a = (answer *)call->next;
        l->first = a->parcel.next;
        pthread_mutex_unlock(&x->lock);
        respond(l, call, a);
        pthread_mutex_lock(&x->lock);
        td_exchange_post(x, &a->parcel);
    }
    pthread_mutex_unlock(&x->lock);
    return NULL;
}

static td_status line_new(server *s, line **made) {
    TD_AUTO(td_drop) line *l = NULL;
    TD_ALLOC(l, 1);
    l->server = s;
    pthread_cond_init(&l->called, NULL);
    TD_REQUIRE(!pthread_create(&l->thread, NULL, run_line, l), TD_ENOMEM, "cannot start a thread");
    *made = TD_TAKE(l);
    return TD_OK;
}

static void line_free(line *l) {
    pthread_join(l->thread, NULL);
    for (td_parcel *next; l->first; l->first = next) {
        next = l->first->next;
        td_parcel_free(l->first);
    }
    td_served_queue_free(l->queue);
    td_scratch_clear(&l->room);
    pthread_cond_destroy(&l->called);
    free(l);
}

/* ---- The exchange ---- */

static td_status place(void *context, td_parcel *call) {
    const line *l = ((server *)context)->lines[call->head.line];
    if (call->head.kind == TD_CALL_PASSES)
        call->bulk = td_served_queue_slot(l->queue);
    return TD_OK;
}

static td_status on_arrived(void *context, td_parcel *arrived) {
    server *s = context;
    TD_AUTO(td_parcel_drop) td_parcel *call = arrived;
    line **l = &s->lines[call->head.line];
    answer *a;
    TD_TRY(*l ? TD_OK : line_new(s, l));
    TD_ALLOC_SECRET(a, 1);
    if (call->head.kind == TD_CALL_PASSES && !call->bulk)
        call->bulk = td_served_queue_slot((*l)->queue);
    call->next = &a->parcel;
    *((*l)->first ? &(*l)->last->next : &(*l)->first) = TD_TAKE(call);
    (*l)->last = &a->parcel;
    pthread_cond_signal(&(*l)->called);
    return TD_OK;
}

/* MPI takes a card's memory only on a thread that uses that card. */
static td_status on_tick(void *context) {
    server *s = context;
    if (s->uses_card_memory && !s->card_is_current) {
        TD_TRY(td_gpu_make_current(s->devices.cards->number));
        td_log(TD_LOG_INFO, "ciphertexts go straight between MPI and the card");
    }
    s->card_is_current = s->uses_card_memory;
    const td_partner *daemon = &s->exchange.partners[s->exchange.transport->daemon_rank];
    TD_REQUIRE(td_clock_seconds() - daemon->heard_at <= s->patience_seconds, TD_EUNAVAILABLE,
               "tandemd has been silent for %g s", s->patience_seconds);
    return TD_OK;
}

static void server_free(server *s) {
    pthread_mutex_lock(&s->exchange.lock);
    s->stopping = true;
    for (line **l = s->lines; l < s->lines + TD_MOST_LINES; l++)
        if (*l)
            pthread_cond_signal(&(*l)->called);
    pthread_mutex_unlock(&s->exchange.lock);
    for (line **l = s->lines; l < s->lines + TD_MOST_LINES; l++)
        if (*l)
            line_free(*l);
    while (s->holdings)
        held_free(find(s, s->holdings->id, true));
    td_devices_clear(&s->devices);
    td_exchange_clear(&s->exchange);
    free(s);
}

td_status td_rank_serve(td_transport *transport, const td_rank_settings *settings) {
    static const td_exchange_events events = {place, on_arrived, on_sent, on_tick};
    server *s;
    TD_ALLOC(s, 1);
    s->settings = settings;
    s->patience_seconds = greeting_seconds;
    td_error error;
    td_status status = td_exchange_init(&s->exchange, transport, &events, s);
    td_error_save(&error, status.code ? status : td_exchange_run(&s->exchange));
    if (!error.code)
        transport->leave(transport);
    server_free(s);
    return td_error_raise(&error);
}
