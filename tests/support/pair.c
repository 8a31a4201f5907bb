#include "tests/support/pair.h"

#include <pthread.h>
#include <string.h>

#include "base/util.h"

/* What one party has sent and the other has not yet read. It grows, so sending never waits. */
typedef struct {
    uint8_t *bytes;
    size_t read, written, cap;
} queue;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    queue from[2];
    bool closed, record;
} memory_link;

typedef struct {
    td_channel channel;
    td_role role;
    memory_link *link;
    test_party_fn *party;
    void *context;
    td_error *error;
} end;

static void append(queue *q, bool keep, const void *bytes, size_t len_bytes) {
    if (!keep && q->read == q->written)
        q->read = q->written = 0;
    if (q->written + len_bytes > q->cap) {
        q->cap = 2 * (q->written + len_bytes);
        uint8_t *grown = realloc(q->bytes, q->cap);
        if (!grown)
            abort();
        q->bytes = grown;
    }
    memcpy(q->bytes + q->written, bytes, len_bytes);
    q->written += len_bytes;
}

static td_status transfer(td_channel *channel, const void *out, size_t out_bytes, void *in,
                          size_t in_bytes) {
    end *me = (end *)channel;
    memory_link *link = me->link;
    queue *inbox = &link->from[!me->role];
    pthread_mutex_lock(&link->lock);
    if (out_bytes)
        append(&link->from[me->role], link->record, out, out_bytes);
    pthread_cond_broadcast(&link->changed);
    while (inbox->written - inbox->read < in_bytes && !link->closed)
        pthread_cond_wait(&link->changed, &link->lock);
    bool arrived = inbox->written - inbox->read >= in_bytes;
    if (arrived && in_bytes) {
        memcpy(in, inbox->bytes + inbox->read, in_bytes);
        inbox->read += in_bytes;
    }
    pthread_mutex_unlock(&link->lock);
    TD_REQUIRE(arrived, TD_EUNAVAILABLE, "the other party has gone");
    return TD_OK;
}

static void *run_party(void *argument) {
    end *me = argument;
    td_party party = {.role = me->role, .channel = &me->channel};
    td_error_save(me->error, me->party(&party, me->context));
    td_scratch_clear(&party.scratch);
    pthread_mutex_lock(&me->link->lock);
    me->link->closed = true;
    pthread_cond_broadcast(&me->link->changed);
    pthread_mutex_unlock(&me->link->lock);
    return NULL;
}

void test_pair_run(test_party_fn *party, void *context, bool record, test_pair_report *report) {
    memory_link link = {
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .record = record};
    end ends[2];
    for (td_role role = 0; role < 2; role++)
        ends[role] =
            (end){{.transfer = transfer}, role, &link, party, context, &report->error[role]};
    pthread_t other;
    if (pthread_create(&other, NULL, run_party, &ends[1]))
        abort();
    run_party(&ends[0]);
    pthread_join(other, NULL);
    for (td_role role = 0; role < 2; role++) {
        report->sent_bytes[role] = ends[role].channel.sent_bytes;
        report->flights[role] = ends[role].channel.flights;
        report->transcript[role] = record ? TD_TAKE(link.from[role].bytes) : NULL;
        free(link.from[role].bytes);
    }
}

td_status test_pair_status(const test_pair_report *report) {
    bool second = report->error[0].code == TD_SUCCESS ||
                  (report->error[0].code == TD_EUNAVAILABLE && report->error[1].code);
    return td_error_raise(&report->error[second]);
}
