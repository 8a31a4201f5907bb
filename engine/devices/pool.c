#include "engine/devices/pool.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/devices/gauge.h"
#include "engine/devices/slices.h"

/* A usual piece has this many bytes for each unit of its work. */
static const double usual_bytes_a_unit = 40;

typedef struct {
    td_backend *backend;
    td_gauge gauge;
    uint64_t room_bytes, home_bytes;
    td_pool_use use;
    enum { LOCAL, NEAR, DISTANT } reach;
    double backlog_bytes; /* on its link */
} member;

typedef struct held held;

typedef struct {
    td_backend base;
    pthread_mutex_t placing; /* taken before `lock`; only its holder adds or removes weights */
    pthread_mutex_t lock;
    held *layers;
    uint64_t largest_room_bytes;
    size_t count;
    member members[TD_MAX_DEVICES];
} pool;

/* A key, or with `values` a layer's weights. */
struct held {
    td_resident base;
    pool *pool;
    td_resident *copies[TD_MAX_DEVICES];
    unsigned users[TD_MAX_DEVICES];
    held *next;
    td_conv conv;
    const int32_t *values;
    uint64_t len_bytes;
    member *home;
    bool brief;
};

/* ---- Members ---- */

size_t td_pool_describe(td_backend *b, td_pool_use *uses) {
    pool *p = (pool *)b;
    size_t working = 0;
    pthread_mutex_lock(&p->lock);
    for (size_t i = 0; i < p->count; i++) {
        working += !p->members[i].use.dropped && p->members[i].reach == LOCAL;
        if (uses)
            uses[i] = p->members[i].use;
    }
    pthread_mutex_unlock(&p->lock);
    return working;
}

void td_pool_drop(td_backend *b, size_t index) {
    pool *p = (pool *)b;
    pthread_mutex_lock(&p->lock);
    if (!p->members[index].use.dropped)
        td_log(TD_LOG_ERROR, "dropping device %zu of %zu (%s): %s", index + 1, p->count,
               p->members[index].backend->name, td_error_text());
    p->members[index].use.dropped = true;
    pthread_mutex_unlock(&p->lock);
}

static bool works(pool *p, size_t index) {
    pthread_mutex_lock(&p->lock);
    bool dropped = p->members[index].use.dropped;
    pthread_mutex_unlock(&p->lock);
    return !dropped;
}

/* Passes a member's status on, but for a failure that dropping the member mends. */
static td_status survive(pool *p, size_t index, td_status status) {
    if (status.code != TD_EDEVICE)
        return status;
    td_pool_drop(&p->base, index);
    return TD_OK;
}

static td_status require_member(pool *p) {
    TD_REQUIRE(td_pool_describe(&p->base, NULL), TD_EDEVICE, "every device has failed");
    return TD_OK;
}

/* ---- What members hold ---- */

/* The holder may give up its compute slot for a copy, and must be able to get one again. */
static void begin_placing(pool *p) {
    if (!pthread_mutex_trylock(&p->placing))
        return;
    td_throttle_pause();
    pthread_mutex_lock(&p->placing);
    td_throttle_resume();
}

static void held_destroy(td_resident *resident) {
    held *h = (held *)resident;
    pool *p = h->pool;
    if (h->values) {
        begin_placing(p);
        pthread_mutex_lock(&p->lock);
        held **link = &p->layers;
        while (*link != h)
            link = &(*link)->next;
        *link = h->next;
        for (size_t i = 0; i < p->count; i++)
            p->members[i].use.weight_bytes -= h->copies[i] ? h->len_bytes : 0;
        if (h->home)
            h->home->home_bytes -= h->len_bytes;
        pthread_mutex_unlock(&p->lock);
        pthread_mutex_unlock(&p->placing);
    }
    for (size_t i = 0; i < p->count; i++)
        td_resident_free(h->copies[i]);
    free(h);
}

static td_status held_new(td_backend *b, td_resident **made) {
    held *h;
    TD_ALLOC(h, 1);
    h->base.destroy = held_destroy;
    h->pool = (pool *)b;
    *made = &h->base;
    return TD_OK;
}

/* The secret from its seed, or the keys from the wire and the seed of their uniform halves. */
static td_status key_new(td_backend *b, const td_he_params *params, const td_seed *seed,
                         const uint64_t *wire, td_resident **key) {
    pool *p = (pool *)b;
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_TRY(held_new(b, &made));
    for (size_t i = 0; i < p->count; i++) {
        td_backend *m = p->members[i].backend;
        td_resident **copy = &((held *)made)->copies[i];
        if (works(p, i) && (wire || m->secret_new))
            TD_TRY(survive(p, i,
                           wire ? m->keys_import(m, params, seed, wire, copy)
                                : m->secret_new(m, params, seed, copy)));
    }
    *key = TD_TAKE(made);
    return TD_OK;
}

static td_status secret_new(td_backend *b, const td_he_params *params, const td_seed *seed,
                            td_he_secret **secret) {
    return key_new(b, params, seed, NULL, secret);
}

static td_status keys_import(td_backend *b, const td_he_params *params, const td_seed *uniform,
                             const uint64_t *wire, td_he_keys **keys) {
    return key_new(b, params, uniform, wire, keys);
}

static bool has_room(const member *m, const held *layer) {
    return m->use.weight_bytes + layer->len_bytes <= m->room_bytes;
}

/* A copy that is in use stays, and so overdraws the room for a while. */
static void evict_for(pool *p, size_t index, const held *layer) {
    member *m = &p->members[index];
    for (held *h = p->layers; h && !has_room(m, layer); h = h->next) {
        pthread_mutex_lock(&p->lock);
        td_resident *copy = h->home == m || h->users[index] ? NULL : TD_TAKE(h->copies[index]);
        m->use.weight_bytes -= copy ? h->len_bytes : 0;
        pthread_mutex_unlock(&p->lock);
        td_resident_free(copy);
    }
}

static td_status copy_to(pool *p, size_t index, held *layer) {
    member *m = &p->members[index];
    td_resident *copy = NULL;
    TD_TRY(
        survive(p, index, m->backend->weights_new(m->backend, &layer->conv, layer->values, &copy)));
    pthread_mutex_lock(&p->lock);
    layer->copies[index] = copy;
    m->use.weight_bytes += copy ? layer->len_bytes : 0;
    pthread_mutex_unlock(&p->lock);
    return TD_OK;
}

/* The one with the most room, among the nearest that have enough. */
static td_status find_home(pool *p, const held *layer, size_t *best) {
    uint64_t most_bytes = 0;
    bool found = false;
    for (unsigned reach = LOCAL; reach <= (layer->brief ? LOCAL : DISTANT); reach++) {
        for (size_t i = 0; i < p->count; i++) {
            uint64_t free_bytes = p->members[i].room_bytes - p->members[i].home_bytes;
            if (p->members[i].reach == reach && works(p, i) && free_bytes >= most_bytes + found) {
                found = true;
                *best = i;
                most_bytes = free_bytes;
            }
        }
        if (found && layer->len_bytes <= most_bytes)
            return TD_OK;
    }
    return td_fail(
        TD_ELIMIT,
        "a layer's weights need %.1f MiB, and no device has more than %.1f left for them",
        (double)layer->len_bytes / (1 << 20), (double)most_bytes / (1 << 20));
}

/* Under `placing`. Gives the layer a home on a member that works, unless it has one. A brief one
 * lives in its members' working memory. */
static td_status settle(pool *p, held *layer) {
    while (!layer->home || !works(p, (size_t)(layer->home - p->members))) {
        TD_TRY(require_member(p));
        size_t best = 0;
        TD_TRY(find_home(p, layer, &best));
        if (!layer->copies[best]) {
            evict_for(p, best, layer);
            TD_TRY(copy_to(p, best, layer));
        }
        if (layer->home)
            layer->home->home_bytes -= layer->len_bytes;
        layer->home = &p->members[best];
        layer->home->home_bytes += layer->len_bytes;
    }
    return TD_OK;
}

static td_status layer_new(td_backend *b, const td_conv *conv, const int32_t *values, bool brief,
                           td_he_weights **weights) {
    pool *p = (pool *)b;
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_TRY(held_new(b, &made));
    held *layer = (held *)made;
    layer->conv = *conv;
    layer->values = values;
    layer->brief = brief;
    layer->len_bytes = brief ? 0 : conv->out_channels * td_conv_fan_in(conv) * sizeof *values;
    begin_placing(p);
    layer->next = p->layers;
    p->layers = layer;
    td_status status = settle(p, layer);
    for (size_t i = 0; !status.code && i < p->count; i++)
        if (!layer->copies[i] && p->members[i].reach <= (brief ? LOCAL : NEAR) && works(p, i) &&
            has_room(&p->members[i], layer))
            status = copy_to(p, i, layer);
    pthread_mutex_unlock(&p->placing);
    TD_TRY(status);
    *weights = TD_TAKE(made);
    return TD_OK;
}

static td_status weights_new(td_backend *b, const td_conv *conv, const int32_t *values,
                             td_he_weights **weights) {
    uint32_t rows = td_slice_rows(conv, ((pool *)b)->largest_room_bytes);
    return rows ? td_slices_new(b, conv, values, rows, weights)
                : layer_new(b, conv, values, false, weights);
}

td_status td_pool_brief_weights_new(td_backend *b, const td_conv *conv, const int32_t *values,
                                    td_he_weights **weights) {
    return layer_new(b, conv, values, true, weights);
}

bool td_pool_takes(const td_backend *b, const td_piece *piece) {
    return td_slices_suit(td_slice_rows(&piece->t.layer, ((const pool *)b)->largest_room_bytes),
                          piece);
}

/* ---- Calls ---- */

/* One call's tries. */
typedef struct {
    pool *pool;
    const held *key;
    held *layer;
    double work, len_bytes; /* the latter over a link */
    td_status status;
    size_t index; /* of the member that has it now, with what it holds */
    td_backend *backend;
    const td_resident *its_key, *its_weights;
    bool tried[TD_MAX_DEVICES];
} call;

static call call_new(td_backend *b, const td_resident *key, const td_he_weights *weights,
                     double work) {
    return (call){
        .pool = (pool *)b, .key = (const held *)key, .layer = (held *)weights, .work = work};
}

static bool can_take(const call *c, size_t index) {
    return !c->pool->members[index].use.dropped && !c->tried[index] &&
           (!c->layer || c->layer->copies[index]) && (!c->key || c->key->copies[index]);
}

static double delay_on(const member *m, const call *c, double now) {
    double work = c->work * (1 + td_throttle_waiting(m->use.member.throttle));
    return td_gauge_delay(&m->gauge, work, now) +
           td_link_delay(&m->use.member, m->backlog_bytes + c->len_bytes);
}

static bool choose(call *c) {
    pool *p = c->pool;
    td_soonest soonest = {0};
    pthread_mutex_lock(&p->lock);
    double now = td_clock_seconds();
    for (size_t i = 0; i < p->count; i++)
        if (can_take(c, i))
            td_soonest_consider(&soonest, i, delay_on(&p->members[i], c, now));
    if (soonest.found) {
        member *best = &p->members[soonest.index];
        c->index = soonest.index;
        c->tried[c->index] = true;
        c->backend = best->backend;
        c->its_key = c->key ? c->key->copies[c->index] : NULL;
        if (c->layer) {
            c->its_weights = c->layer->copies[c->index];
            c->layer->users[c->index]++;
        }
        best->use.calls++;
        best->backlog_bytes += c->len_bytes;
        td_gauge_begin(&best->gauge, c->work, now);
    }
    pthread_mutex_unlock(&p->lock);
    return soonest.found;
}

static void release(call *c) {
    pool *p = c->pool;
    pthread_mutex_lock(&p->lock);
    td_gauge_end(&p->members[c->index].gauge, c->work, td_clock_seconds());
    p->members[c->index].backlog_bytes -= c->len_bytes;
    if (c->layer)
        c->layer->users[c->index]--;
    pthread_mutex_unlock(&p->lock);
    if (c->status.code == TD_EDEVICE)
        td_pool_drop(&p->base, c->index);
}

/* Whether to try, or try again, with c->status as the outcome of the last try. */
static bool next_try(call *c) {
    pool *p = c->pool;
    if (c->backend) {
        release(c);
        if (c->status.code != TD_EDEVICE && c->status.code != TD_ENOMEM)
            return false;
    }
    if (choose(c))
        return true;
    if (c->layer && td_pool_describe(&p->base, NULL)) { /* its copies were on dropped members */
        begin_placing(p);
        td_status status = settle(p, c->layer);
        pthread_mutex_unlock(&p->placing);
        if (status.code)
            c->status = status;
        else if (choose(c))
            return true;
    }
    if (!c->status.code)
        c->status = td_fail(TD_EDEVICE, "every device has failed");
    return false;
}

static td_status keys_export(td_backend *b, const td_he_secret *secret, const td_seed *seed,
                             const td_seed *uniform, uint64_t *wire) {
    call c = call_new(b, secret, NULL, 1e4);
    while (next_try(&c))
        c.status = c.backend->keys_export(c.backend, c.its_key, seed, uniform, wire);
    return c.status;
}

static td_status encrypt_piece(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                               const td_seed *mask, const td_seed *seed, uint64_t *request,
                               uint64_t *drawn) {
    call c = call_new(b, secret, NULL, td_piece_count(piece).to_encrypt);
    while (next_try(&c))
        c.status = c.backend->encrypt(c.backend, c.its_key, piece, mask, seed, request, drawn);
    return c.status;
}

/* A second try uses the seed again, but nothing of the first has left. */
static td_status apply(td_backend *b, const td_he_keys *keys, const td_he_weights *weights,
                       const td_piece *piece, const td_seed *seed, const uint64_t *request,
                       uint64_t *reply, td_he_share share) {
    if (td_slices_are(weights))
        return td_slices_apply(
            b, &(td_compact_call){keys, weights, piece, seed, request, share.fractions != NULL},
            reply, share);
    const td_piece_work work = td_piece_count(piece);
    call c = call_new(b, keys, weights, work.to_apply);
    c.len_bytes = work.bytes + (double)(td_piece_output_count(piece) * sizeof *share.values);
    while (next_try(&c))
        c.status = c.backend->apply(c.backend, c.its_key, c.its_weights, piece, seed, request,
                                    reply, share);
    return c.status;
}

static td_status decrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const uint64_t *reply, td_he_share share) {
    call c = call_new(b, secret, NULL, td_piece_count(piece).to_decrypt);
    while (next_try(&c))
        c.status = c.backend->decrypt(c.backend, c.its_key, piece, reply, share);
    return c.status;
}

static td_status product(td_backend *b, const td_he_weights *weights, uint32_t ring_bits,
                         uint32_t shift, uint32_t batch, const uint64_t *x, uint64_t *y) {
    if (td_slices_are(weights))
        return td_slices_product(b, weights, ring_bits, shift, batch, x, y);
    const td_conv *conv = &((const held *)weights)->conv;
    double multiplications = (double)td_conv_out_count(conv) * (double)td_conv_fan_in(conv) * batch;
    call c = call_new(b, NULL, weights, multiplications * 1e-4);
    c.len_bytes = (double)(batch * (td_conv_in_count(conv) + td_conv_out_count(conv)) * sizeof *x);
    while (c.status.code != TD_EDEVICE && next_try(&c)) {
        c.status = c.backend->product(c.backend, c.its_weights, ring_bits, shift, batch, x, y);
        if (c.status.code == TD_EDEVICE)
            release(&c);
    }
    return c.status;
}

/* One member's pin serves all. */
static td_status pin(td_backend *b, void *block, size_t len_bytes, td_resident **made) {
    pool *p = (pool *)b;
    size_t index = 0;
    while (index + 1 < p->count && p->members[index + 1].reach == LOCAL && !works(p, index))
        index++;
    td_backend *first = p->members[index].backend;
    return first->pin(first, block, len_bytes, made);
}

static uint64_t peak_device_bytes(td_backend *b) {
    pool *p = (pool *)b;
    uint64_t sum = 0;
    for (member *m = p->members; m < p->members + p->count; m++)
        sum += m->backend->peak_device_bytes(m->backend);
    return sum;
}

static void destroy(td_backend *b) {
    pool *p = (pool *)b;
    for (size_t i = 0; i < p->count; i++)
        td_backend_free(p->members[i].backend);
    pthread_mutex_destroy(&p->lock);
    pthread_mutex_destroy(&p->placing);
    free(p);
}

td_status td_backend_pool_new(const td_device *members, size_t count, td_backend **made) {
    pool *p = calloc(1, sizeof *p);
    for (size_t i = 0; !p && i < count; i++)
        td_backend_free(members[i].backend);
    TD_REQUIRE(p, TD_ENOMEM, "out of memory");
    const td_backend *first = members->backend;
    p->base = (td_backend){.kind = first->kind,
                           .secret_new = secret_new,
                           .keys_export = keys_export,
                           .keys_import = keys_import,
                           .weights_new = weights_new,
                           .encrypt = encrypt_piece,
                           .apply = apply,
                           .decrypt = decrypt,
                           .product = product,
                           .pin = first->pin ? pin : NULL,
                           .peak_device_bytes = peak_device_bytes,
                           .destroy = destroy};
    snprintf(p->base.name, sizeof p->base.name, count > 1 ? "%.200s and %zu more" : "%.200s",
             first->name, count - 1);
    pthread_mutex_init(&p->lock, NULL);
    pthread_mutex_init(&p->placing, NULL);
    for (const td_device *d = members; d < members + count; d++) {
        bool pays = usual_bytes_a_unit * d->link.byte_seconds < 2 / members->speed;
        p->members[p->count++] = (member){.backend = d->backend,
                                          .gauge.rated_speed = d->speed,
                                          .room_bytes = d->free_bytes,
                                          .use.member = *d,
                                          .reach = !td_device_is_remote(d) ? LOCAL
                                                   : pays                  ? NEAR
                                                                           : DISTANT};
        p->largest_room_bytes = TD_MAX(p->largest_room_bytes, d->free_bytes);
    }
    *made = &p->base;
    return TD_OK;
}
