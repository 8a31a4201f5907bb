#include "tests/support/cluster.h"

#include <string.h>

#include "engine/cluster/remote.h"

enum { MOST_RANKS = TEST_MOST_WORKERS + 1, PATIENCE_SECONDS = 300 };

typedef struct message {
    struct message *next;
    size_t len_bytes;
    uint8_t bytes[];
} message;

typedef struct {
    td_transport transport;
    test_cluster *cluster;
    pthread_t thread;
    bool running, silent;
    struct {
        message *first, *last;
        void *into[TD_TRANSFERS];
        size_t len_bytes[TD_TRANSFERS];
    } from[MOST_RANKS];
} end;

struct test_cluster {
    pthread_mutex_t lock;
    td_rank_settings settings;
    td_ranks *ranks;
    bool over;
    end ends[MOST_RANKS]; /* the daemon's first */
};

static const char *begin(td_transport *t, td_transfer transfer, void *bytes, size_t len_bytes) {
    end *own = (end *)t;
    if (!transfer.sends) {
        own->from[transfer.rank].into[transfer.slot] = bytes;
        own->from[transfer.rank].len_bytes[transfer.slot] = len_bytes;
        return NULL;
    }
    message *m = malloc(sizeof *m + len_bytes);
    if (!m)
        return "out of memory";
    *m = (message){NULL, len_bytes};
    memcpy(m->bytes, bytes, len_bytes);
    __auto_type queue = &own->cluster->ends[transfer.rank].from[t->rank];
    pthread_mutex_lock(&own->cluster->lock);
    *(queue->first ? &queue->last->next : &queue->first) = m;
    queue->last = m;
    pthread_mutex_unlock(&own->cluster->lock);
    return NULL;
}

static const char *test(td_transport *t, td_transfer transfer, bool *done) {
    test_cluster *c = ((end *)t)->cluster;
    __auto_type queue = &((end *)t)->from[transfer.rank];
    pthread_mutex_lock(&c->lock);
    TD_AUTO(td_drop)
    message *m = transfer.sends || c->ends[transfer.rank].silent ? NULL : queue->first;
    queue->first = m ? m->next : queue->first;
    const bool over = c->over;
    pthread_mutex_unlock(&c->lock);
    *done = transfer.sends || m;
    if (m && m->len_bytes != queue->len_bytes[transfer.slot])
        return "the lengths differ";
    if (m)
        memcpy(queue->into[transfer.slot], m->bytes, m->len_bytes);
    return over ? "the test is over" : NULL;
}

static void leave(td_transport *t) {
    (void)t;
}

static void *work(void *context) {
    end *own = context;
    td_status ignored = td_rank_serve(&own->transport, &own->cluster->settings);
    (void)ignored;
    return NULL;
}

td_status test_cluster_new(const test_cluster_options *options, test_cluster **made) {
    TD_ALLOC(*made, 1);
    test_cluster *c = *made;
    pthread_mutex_init(&c->lock, NULL);
    c->settings.devices = (td_device_request){
        .choice = options->on_cards ? TD_DEVICE_CUDA : TD_DEVICE_CPU, .threads = 1};
    for (uint32_t i = 0; i <= options->workers; i++)
        c->ends[i] = (end){{i, (uint32_t)options->workers + 1, 0, 1, false, begin, test, leave},
                           .cluster = c};
    for (end *e = c->ends + 1; e <= c->ends + options->workers; e++)
        e->running = !pthread_create(&e->thread, NULL, work, e);
    return td_ranks_new(
        &(td_ranks_options){&c->ends->transport,
                            .silence_seconds = options->silence_seconds ?: PATIENCE_SECONDS,
                            .stall_seconds = PATIENCE_SECONDS},
        &c->ranks);
}

void test_cluster_free(test_cluster *c) {
    if (!c)
        return;
    td_ranks_free(c->ranks);
    pthread_mutex_lock(&c->lock);
    c->over = true;
    pthread_mutex_unlock(&c->lock);
    for (end *e = c->ends; e < c->ends + MOST_RANKS; e++)
        if (e->running)
            pthread_join(e->thread, NULL);
    for (size_t i = 0; i < (size_t)MOST_RANKS * MOST_RANKS; i++)
        for (message *m = c->ends[i / MOST_RANKS].from[i % MOST_RANKS].first, *next; m; m = next) {
            next = m->next;
            free(m);
        }
    pthread_mutex_destroy(&c->lock);
    free(c);
}

td_ranks *test_cluster_ranks(const test_cluster *c) {
    return c->ranks;
}

td_status test_cluster_device(const test_cluster *c, size_t worker, td_device *device) {
    return td_remote_device_new(td_ranks_at(c->ranks, worker), 0, device);
}

void test_cluster_silence(test_cluster *c, size_t worker) {
    pthread_mutex_lock(&c->lock);
    c->ends[1 + worker].silent = true;
    pthread_mutex_unlock(&c->lock);
}
