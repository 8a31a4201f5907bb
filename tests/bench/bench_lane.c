/* Throughput and latency of one lane over loopback, with a thread at each end. */
#include <stdio.h>

#include "base/clock.h"
#include "base/util.h"
#include "tests/support/loopback.h"

enum { MAX_BYTES = 4 << 20 };

typedef struct {
    size_t len_bytes, repeats;
    bool both_ways;
} trial;

static const trial trials[] = {
    {MAX_BYTES, 500, false}, {MAX_BYTES, 250, true}, {1 << 10, 20000, true},
    {16 << 10, 10000, true}, {64 << 10, 5000, true}, {300 << 10, 2000, true},
};

typedef struct {
    td_connection *lane;
    bool reports;
    td_error error;
} party;

static td_status run_trial(const party *me, const trial *t, uint8_t *out, uint8_t *in) {
    td_channel *channel = &me->lane->channel;
    size_t out_bytes = t->both_ways || !me->reports ? t->len_bytes : 0;
    size_t in_bytes = t->both_ways || me->reports ? t->len_bytes : 0;
    TD_TRY(td_channel_exchange(channel, out, 1, in, 1));
    double start = td_clock_seconds();
    for (size_t i = 0; i < t->repeats; i++)
        TD_TRY(td_channel_exchange(channel, out, out_bytes, in, in_bytes));
    double each = (td_clock_seconds() - start) / (double)t->repeats;
    if (me->reports)
        printf("%-8s %5zu KiB  %8.1f us  %5.2f GB/s\n", t->both_ways ? "exchange" : "one way",
               t->len_bytes >> 10, each * 1e6, (double)(out_bytes + in_bytes) / each * 1e-9);
    return TD_OK;
}

static td_status run_trials(const party *me) {
    TD_AUTO(td_secret_drop) uint8_t *out = NULL;
    TD_AUTO(td_secret_drop) uint8_t *in = NULL;
    TD_ALLOC_SECRET(out, MAX_BYTES);
    TD_ALLOC_SECRET(in, MAX_BYTES);
    td_wipe(out, MAX_BYTES); /* untouched pages would all be the same one, and stay in cache */
    for (size_t i = 0; i < TD_COUNT(trials); i++)
        TD_TRY(run_trial(me, &trials[i], out, in));
    return TD_OK;
}

static void *run_party(void *context) {
    party *me = context;
    td_error_save(&me->error, run_trials(me));
    if (me->error.code)
        me->lane->interrupt(me->lane);
    return NULL;
}

static td_status measure(void) {
    td_connection *lanes[2];
    TD_TRY(loopback_lanes(lanes));
    TD_AUTO(td_connection_drop) td_connection *ours = lanes[0];
    TD_AUTO(td_connection_drop) td_connection *theirs = lanes[1];
    party me = {.lane = ours, .reports = true}, other = {.lane = theirs};
    pthread_t thread;
    TD_REQUIRE(!pthread_create(&thread, NULL, run_party, &other), TD_EIO, "cannot start a thread");
    run_party(&me);
    pthread_join(thread, NULL);
    TD_TRY(td_error_raise(&me.error));
    return td_error_raise(&other.error);
}

int main(void) {
    if (loopback_enter_folder(NULL)) {
        perror("cannot make a temporary folder");
        return 1;
    }
    td_status status = measure();
    if (status.code)
        fprintf(stderr, "%s\n", td_error_text());
    return loopback_leave_folder(NULL) || status.code;
}
