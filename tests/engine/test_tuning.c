/* What a session chooses for its link and its parties, and where it makes its OTs. */
#include "engine/devices/ots.h"
#include "engine/devices/pool.h"
#include "tests/support/check.h"

enum { THREADS = 8 };

#define GIB (UINT64_C(1) << 30)

static td_tuning of_cards(td_link_speed link) {
    return td_tuning_for(link, THREADS, td_speed_of_card(), td_speed_of_card());
}

TEST(slower_links_and_faster_parties_spend_more_to_save_bytes) {
    const td_link_speed loopback = {80e9, 30e-6};
    td_tuning fast = td_tuning_of_cpus(loopback, THREADS);
    td_tuning slow = td_tuning_of_cpus(TD_LINK_WAN, THREADS), cards = of_cards(TD_LINK_WAN);
    assert_true(fast.lpn_set < slow.lpn_set && slow.lpn_set < cards.lpn_set);
    assert_true(fast.ot_price > slow.ot_price && slow.ot_price > cards.ot_price);
    assert_true(fast.byte_nanos < slow.byte_nanos && slow.byte_nanos < cards.byte_nanos);
    assert_true(of_cards(TD_LINK_LAN).flight_bits < cards.flight_bits);
}

TEST(a_party_without_a_card_is_never_given_a_large_table) {
    td_party_speed cpu = td_speed_of_cpu(THREADS), card = td_speed_of_card();
    assert_int_equal(td_tuning_for(TD_LINK_WAN, THREADS, card, cpu).lpn_set, TD_CPU_LPN_SET);
    assert_int_equal(td_tuning_for(TD_LINK_WAN, THREADS, cpu, card).lpn_set, TD_CPU_LPN_SET);
    assert_int_equal(td_ot_lanes(THREADS, card, cpu), THREADS);
}

TEST(any_link_and_any_claim_of_a_peer_give_a_tuning_within_bounds) {
    const td_link_speed links[] = {{1e6, 2}, {1e6, 0}, {1e12, 0}, {1e12, 2}, {0, 1}};
    const td_party_speed speeds[] = {{0}, {UINT32_MAX, UINT32_MAX, true}, td_speed_of_card()};
    for (size_t i = 0; i < TD_COUNT(links) * 9; i++) {
        td_tuning tuning =
            td_tuning_for(links[i / 9], i & 1 ? 1 : 64, speeds[i % 3], speeds[i / 3 % 3]);
        assert_ok(td_tuning_check(&tuning));
    }
}

/* The CPU's back end stands for the card. */
static td_devices with_card(td_device_choice choice, uint64_t memory_bytes, double ots_a_second) {
    td_devices d = {0};
    assert_ok(td_devices_init(&d, &(td_device_request){TD_DEVICE_CPU, .threads = THREADS}));
    td_device card = {.speed = 1};
    assert_ok(td_backend_cpu_new(1, NULL, &card.backend));
    card.backend->memory_bytes = memory_bytes;
    assert_ok(td_backend_pool_new(&card, 1, &d.pool));
    d.backends[TD_ON_GPU] = d.pool;
    d.cards[0].backend = card.backend;
    d.cards[0].ots_a_second = ots_a_second;
    d.card_count = 1;
    d.ot_choice = choice;
    return d;
}

TEST(sessions_get_smaller_tables_and_then_the_cpu_as_a_card_fills) {
    TD_AUTO(td_devices_clear) td_devices d = with_card(TD_DEVICE_AUTO, 14 * GIB, 8e9);
    td_ot_offer first = td_ot_offer_begin(&d), second = td_ot_offer_begin(&d);
    td_ot_offer third = td_ot_offer_begin(&d);
    assert_int_equal(first.speed.largest_lpn_set, TD_LPN_SETS - 1);
    assert_int_equal(second.speed.largest_lpn_set, TD_LPN_SETS - 2);
    assert_int_equal(third.speed.largest_lpn_set, TD_CPU_LPN_SET);
    assert_int_equal(td_ot_offer_card_lanes(&first, &d, TD_LPN_SETS - 1, 4), 4);
    assert_int_equal(td_ot_offer_card_lanes(&third, &d, 0, THREADS), 0);
    td_ot_offer_end(&first);
    assert_int_equal(td_ot_offer_begin(&d).speed.largest_lpn_set, TD_LPN_SETS - 1);
}

TEST(a_slow_card_shares_the_lanes_with_the_cpu_unless_it_is_asked_for) {
    double core = 1e6 * td_speed_of_cpu(1).million_ots;
    TD_AUTO(td_devices_clear) td_devices d = with_card(TD_DEVICE_AUTO, 80 * GIB, 3.5 * core);
    td_ot_offer offer = td_ot_offer_begin(&d);
    assert_int_equal(offer.speed.largest_lpn_set, TD_CPU_LPN_SET);
    assert_int_equal(td_ot_offer_card_lanes(&offer, &d, 0, THREADS), 3);
    assert_true(offer.speed.million_ots > td_speed_of_cpu(THREADS).million_ots);
    d.ot_choice = TD_DEVICE_CUDA;
    offer = td_ot_offer_begin(&d);
    assert_int_equal(td_ot_offer_card_lanes(&offer, &d, 0, THREADS), THREADS);
}

TEST(later_sessions_avoid_a_card_that_failed_or_was_full_but_not_one_whose_peer_left) {
    const td_status failures[] = {{TD_EPEER}, {TD_ENOMEM}, {TD_EDEVICE}};
    for (size_t i = 0; i < TD_COUNT(failures); i++) {
        TD_AUTO(td_devices_clear) td_devices d = with_card(TD_DEVICE_AUTO, 80 * GIB, 8e9);
        td_ot_offer offer = td_ot_offer_begin(&d);
        td_ot_offer_blame(&offer, &d, failures[i]);
        assert_int_equal(td_ot_offer_begin(&d).card != NULL, failures[i].code == TD_EPEER);
        assert_int_equal(td_devices_best(&d) == TD_ON_CPU, failures[i].code == TD_EDEVICE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slower_links_and_faster_parties_spend_more_to_save_bytes),
        cmocka_unit_test(a_party_without_a_card_is_never_given_a_large_table),
        cmocka_unit_test(any_link_and_any_claim_of_a_peer_give_a_tuning_within_bounds),
        cmocka_unit_test(sessions_get_smaller_tables_and_then_the_cpu_as_a_card_fills),
        cmocka_unit_test(a_slow_card_shares_the_lanes_with_the_cpu_unless_it_is_asked_for),
        cmocka_unit_test(
            later_sessions_avoid_a_card_that_failed_or_was_full_but_not_one_whose_peer_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
