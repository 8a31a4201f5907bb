/* Products of a few shares, against the products themselves. */
#include "mpc/few_products.h"
#include "tests/support/coins.h"
#include "tests/support/pair.h"
#include "tests/support/seeded.h"

enum { MOST = 70 };

static td_ot_pair ots[2];
static test_pair_report report;

static td_status setup_party(td_party *me, void *context) {
    (void)context;
    return td_ot_pairs_init(&ots[me->role], 1, me->channel, 0, NULL);
}

typedef struct {
    uint32_t ring_bits;
    size_t count;
    uint64_t x[2][MOST], y[2][MOST];
    uint64_t online_bytes[2], left[2];
} job;

static td_status job_party(td_party *me, void *context) {
    job *j = context;
    td_supply supply = td_few_products_supply(j->ring_bits, j->count);
    TD_AUTO(td_secret_drop) td_plane *material = NULL;
    TD_ALLOC_SECRET(material, td_supply_planes(&supply));
    TD_TRY(td_material_make(&ots[me->role], me->channel, &me->scratch, &supply, 1, material));
    uint64_t before = me->channel->sent_bytes;
    TD_TRY(td_few_products(me, j->ring_bits, material, j->x[me->role], j->y[me->role], j->count));
    j->online_bytes[me->role] = me->channel->sent_bytes - before;
    for (size_t i = 0; i < 8 * td_supply_planes(&supply); i++)
        j->left[me->role] |= material[i / 8][i % 8];
    return TD_OK;
}

static void run(job *j, bool record) {
    const job given = *j;
    test_pair_run(job_party, j, record, &report);
    assert_ok(test_pair_status(&report));
    assert_false(j->left[0] || j->left[1]);
    for (size_t i = 0; i < j->count; i++) {
        uint64_t product = (given.x[0][i] + given.x[1][i]) * (given.y[0][i] + given.y[1][i]);
        assert_int_equal((j->x[0][i] + j->x[1][i] - product) & td_low_mask(j->ring_bits), 0);
    }
}

TEST(products_are_exact_in_every_ring) {
    uint64_t seed = 3;
    for (uint32_t ring_bits = 2; ring_bits <= 64; ring_bits++) {
        job j = {ring_bits, .count = (size_t)seeded_between(&seed, 1, MOST)};
        seeded_fill(&seed, j.x, sizeof j.x);
        seeded_fill(&seed, j.y, sizeof j.y);
        run(&j, false);
    }
}

TEST(all_that_is_sent_looks_like_coins_even_for_shares_of_zero) {
    job j = {48, .count = 13};
    run(&j, true);
    for (int role = 0; role < 2; role++) {
        const uint8_t *end = report.transcript[role] + report.sent_bytes[role];
        assert_looks_like_coins(end - j.online_bytes[role], end);
        free(report.transcript[role]);
    }
}

int main(void) {
    test_pair_run(setup_party, NULL, false, &report);
    if (test_pair_status(&report).code)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_exact_in_every_ring),
        cmocka_unit_test(all_that_is_sent_looks_like_coins_even_for_shares_of_zero),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    td_ot_pair_clear(&ots[0]);
    td_ot_pair_clear(&ots[1]);
    return failed;
}
