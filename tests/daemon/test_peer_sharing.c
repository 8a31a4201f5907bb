/* What divides a daemon among its peers: quotas, compute slots, and the pace of redialling. */
#include <pthread.h>
#include <sched.h>

#include "daemon/data_owner/dialler.h"
#include "tests/support/check.h"
#include "tests/support/seeded.h"

TEST(no_period_exceeds_the_quota_and_little_of_it_is_lost) {
    enum { STEPS = 20000 };
    static double times[STEPS];
    static uint64_t sums[STEPS + 1];
    const td_quota quota = {true, 500, 10};
    td_meter meter = {0};
    uint64_t seed = 1;
    size_t period = 0, longer = 0;
    double now = 0;
    for (size_t i = 0; i < STEPS; i++) {
        times[i] = now += 1e-4 * (double)(seeded_next(&seed) % (i % 1000 ? 800 : 200000));
        while (now - times[period] >= quota.seconds)
            period++;
        while (now - times[longer] >= 1.01 * quota.seconds)
            longer++;
        uint64_t samples = 1 + seeded_next(&seed) % 5;
        bool admitted = !td_meter_admit(&meter, &quota, samples, now).code;
        if (admitted)
            td_meter_charge(&meter, &quota, samples, now);
        sums[i + 1] = sums[i] + (admitted ? samples : 0);
        assert_true(sums[i + 1] - sums[period] <= quota.samples);
        assert_true(admitted || sums[i] - sums[longer] + samples > quota.samples);
    }
    assert_in_range(sums[STEPS], STEPS, 5 * STEPS / 2);
}

TEST(held_samples_never_lapse_and_nor_does_a_quota_without_a_period) {
    td_quota quota = {true, 5, 1};
    td_meter meter = {0};
    assert_ok(td_meter_admit(&meter, &quota, 4, 0));
    assert_refused(td_meter_admit(&meter, &quota, 2, 100), TD_ELIMIT,
                   "5 samples in 1 s has 1 left");
    td_meter_charge(&meter, &quota, 4, 100);
    assert_int_equal(td_meter_left(&meter, &quota, 100.5), 1);
    assert_int_equal(td_meter_left(&meter, &quota, 101), 5);
    quota.seconds = 0;
    assert_int_equal(td_meter_left(&meter, &quota, 1e9), 1);
    quota.samples = 2;
    assert_int_equal(td_meter_left(&meter, &quota, 1e9), 0);
}

/* The throttle gets this clock, which moves only while a thread holds the one slot. */
static _Atomic long now_ms;
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);  /* NOLINT */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now) { /* NOLINT */
    (void)clock;
    *now = (struct timespec){now_ms / 1000, now_ms % 1000 * 1000000};
    return 0;
}

enum { TURNS = 400, THREADS = 8 };

static td_throttle *throttle;
static td_throttle_account accounts[2];
static unsigned turns[2];
static atomic_uint arrived;

/* The sleep lets the thread that had the slot before join the queue again. */
static void *take_turns(void *account) {
    td_throttle_charge_to(account);
    arrived++;
    for (bool more = true; more;) {
        td_throttle_enter(throttle, false);
        now_ms++;
        more = turns[0] + turns[1] < TURNS;
        turns[account != accounts] += more;
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        td_throttle_leave();
    }
    return NULL;
}

TEST(busy_peers_get_the_slots_by_share_whatever_their_threads) {
    assert_ok(td_throttle_new(1, &throttle));
    td_throttle_weigh(throttle, &accounts[0], 3);
    td_throttle_weigh(throttle, &accounts[1], 1);
    td_throttle_enter(throttle, false);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_false(pthread_create(&threads[i], NULL, take_turns, &accounts[i >= 3]));
    while (arrived < THREADS)
        sched_yield();
    td_throttle_leave();
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_in_range(turns[0], TURNS * 70 / 100, TURNS * 80 / 100);
    td_throttle_free(throttle);
}

TEST(redialling_slows_down_to_a_bound_with_jitter) {
    assert_int_equal(td_back_off_ms(0, 0), 20);
    for (unsigned failures = 1; failures < 100; failures++) {
        uint64_t longest = td_back_off_ms(failures, 0),
                 shortest = td_back_off_ms(failures, UINT16_MAX);
        assert_true(longest > td_back_off_ms(failures - 1, 0) || longest == 2000);
        assert_in_range(shortest, longest / 2, longest / 2 + 1);
    }
    assert_int_equal(td_back_off_ms(UINT32_MAX, 0), 2000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_period_exceeds_the_quota_and_little_of_it_is_lost),
        cmocka_unit_test(held_samples_never_lapse_and_nor_does_a_quota_without_a_period),
        cmocka_unit_test(busy_peers_get_the_slots_by_share_whatever_their_threads),
        cmocka_unit_test(redialling_slows_down_to_a_bound_with_jitter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
