/* Every OT correlation, from the base OTs to prepared material. */
#include "base/random.h"
#include "mpc/material.h"
#include "mpc/ot/base_ot.h"
#include "mpc/ot/iknp.h"
#include "tests/support/check.h"
#include "tests/support/pair.h"

static test_pair_report report;

static void run(test_party_fn *party, void *context) {
    test_pair_run(party, context, false, &report);
    assert_ok(test_pair_status(&report));
}

/* Fair coins, to within six standard deviations. */
static void assert_balanced(size_t ones, size_t count) {
    double excess = 2 * (double)ones - (double)count;
    assert_true(excess * excess < 36 * (double)count);
}

static const td_block base_choices[2] = {{0x0123456789abcdef, 0xffff0000}, {~UINT64_C(0), 5}};

static td_status base_party(td_party *me, void *context) {
    return td_base_ots_run(me->channel, base_choices[me->role], (td_base_ots *)context + me->role);
}

TEST(base_ots_give_the_chosen_key_and_not_the_other) {
    static td_base_ots ots[2];
    run(base_party, ots);
    for (int receiver = 0; receiver < 2; receiver++) {
        for (size_t i = 0; i < TD_BASE_OTS; i++) {
            size_t choice = base_choices[receiver][i / 64] >> i % 64 & 1;
            const td_seed *pair = ots[!receiver].pairs[i];
            assert_memory_equal(&ots[receiver].chosen[i], &pair[choice], sizeof(td_seed));
            assert_memory_not_equal(&ots[receiver].chosen[i], &pair[!choice], sizeof(td_seed));
        }
    }
}

/* With one scalar for all of them, the answers would be two points and show the choices. */
TEST(base_ots_send_no_point_twice) {
    enum { POINT_BYTES = 65, POINTS = 1 + TD_BASE_OTS };
    static td_base_ots ots[2];
    static uint8_t points[4 * POINTS][POINT_BYTES];
    for (size_t i = 0; i < 4; i++) {
        if (i % 2 == 0)
            test_pair_run(base_party, ots, true, &report);
        assert_int_equal(report.sent_bytes[i % 2], sizeof points / 4);
        memcpy(points[i * POINTS], report.transcript[i % 2], sizeof points / 4);
        free(report.transcript[i % 2]);
    }
    for (size_t i = 0; i < TD_COUNT(points); i++)
        for (size_t j = 0; j < i; j++)
            assert_true(memcmp(points[i], points[j], POINT_BYTES) != 0);
}

static td_status garbling_party(td_party *me, void *context) {
    uint8_t offer[65] = {4, 1, 2, 3}, theirs[65];
    if (me->role == TD_DATA_OWNER)
        return td_channel_exchange(me->channel, offer, sizeof offer, theirs, sizeof theirs);
    return base_party(me, context);
}

TEST(a_point_off_the_curve_is_refused) {
    static td_base_ots ots[2];
    test_pair_run(garbling_party, ots, false, &report);
    assert_refused(test_pair_status(&report), TD_EPEER, "not on the curve");
}

enum { IKNP_OTS = 4096 };

typedef struct {
    td_block delta, sent[IKNP_OTS], received[IKNP_OTS];
} iknp_side;

static td_status iknp_party(td_party *me, void *context) {
    iknp_side *side = (iknp_side *)context + me->role;
    return td_iknp_run(me->channel, IKNP_OTS, &side->delta, side->sent, side->received);
}

TEST(iknp_blocks_differ_by_the_choice_times_delta) {
    static iknp_side sides[2];
    run(iknp_party, sides);
    for (int sender = 0; sender < 2; sender++) {
        size_t ones = 0;
        for (size_t i = 0; i < IKNP_OTS; i++) {
            td_block got = sides[!sender].received[i];
            td_block expected = sides[sender].sent[i] ^ (sides[sender].delta & (0 - (got[0] & 1)));
            assert_true(got[0] == expected[0] && got[1] == expected[1]);
            ones += got[0] & 1;
        }
        assert_balanced(ones, IKNP_OTS);
    }
    assert_int_not_equal(sides[0].delta[1], sides[1].delta[1]);
}

typedef struct {
    unsigned set;
    const td_supply *supplies;
    size_t count, planes, repeats, forks; /* the first repeats are by forked pairs */
    td_plane *material[2];
} material_case;

static td_status material_party(td_party *me, void *context) {
    const material_case *c = context;
    TD_AUTO(td_ot_pair_clear) td_ot_pair ots = {0};
    TD_TRY(td_ot_pair_init(&ots, me->channel, c->set));
    td_ot_pair children[2] = {0};
    td_status status = td_ot_pair_fork(&ots, me->channel, children, c->forks);
    for (size_t i = 0; !status.code && i < c->repeats; i++)
        status = td_material_make(i < c->forks ? &children[i] : &ots, me->channel, &me->scratch,
                                  c->supplies, c->count, c->material[me->role] + i * c->planes);
    td_ot_pair_clear(&children[0]);
    td_ot_pair_clear(&children[1]);
    return status;
}

static size_t ones_in(td_plane plane) {
    size_t ones = 0;
    for (int lane = 0; lane < 8; lane++)
        ones += (size_t)__builtin_popcountll(plane[lane]);
    return ones;
}

/* The receiver has the message that it chose, and the others look like coins to it. */
static void check_supply(const td_supply *s, const td_plane *sender, const td_plane *receiver) {
    size_t messages = (size_t)1 << s->choices, unknown = 0, differing = 0, chosen_ones = 0;
    receiver += s->blocks * td_sender_planes(s);
    for (size_t block = 0; block < s->blocks; block++) {
        for (size_t m = 0; m < messages; m++) {
            td_plane chose = ~(td_plane){0};
            for (size_t i = 0; i < s->choices; i++)
                chose &= m >> i & 1 ? receiver[s->bits + i] : ~receiver[s->bits + i];
            for (size_t bit = 0; bit < s->bits; bit++) {
                td_plane difference =
                    receiver[bit] ^ sender[messages == 2 ? m * s->bits + bit : bit * messages + m];
                assert_int_equal(ones_in(difference & chose), 0);
                differing += ones_in(difference);
                unknown += ones_in(~chose);
            }
        }
        chosen_ones += ones_in(receiver[s->bits]);
        sender += td_sender_planes(s);
        receiver += td_receiver_planes(s);
    }
    assert_balanced(differing, unknown);
    assert_balanced(chosen_ones, s->blocks * TD_BLOCK_VALUES);
}

static void check_material(material_case c) {
    for (size_t i = 0; i < c.count; i++)
        c.planes += td_supply_planes(&c.supplies[i]);
    for (int role = 0; role < 2; role++)
        c.material[role] = td_secret_alloc(c.planes * c.repeats, sizeof(td_plane));
    run(material_party, &c);
    for (size_t i = 0, at = 0; i < c.count * c.repeats;
         at += td_supply_planes(&c.supplies[i++ % c.count]))
        for (int sender = 0; sender < 2; sender++)
            check_supply(&c.supplies[i % c.count], c.material[sender] + at,
                         c.material[!sender] + at);
    td_secret_free(c.material[0]);
    td_secret_free(c.material[1]);
}

TEST(every_kind_of_material_is_correlated_on_every_instruction_set) {
    static const td_supply kinds[] = {{1, 1, 9}, {1, 2, 9}, {1, 17, 3}, {1, 23, 3}, {1, 64, 2},
                                      {2, 2, 5}, {3, 1, 5}, {3, 2, 5},  {4, 1, 7},  {4, 2, 3}};
    for (td_isa isa = TD_ISA_PORTABLE; isa <= td_isa_supported(); isa++) {
        td_isa_limit(isa);
        check_material(
            (material_case){.supplies = kinds, .count = TD_COUNT(kinds), .repeats = 3, .forks = 2});
    }
}

TEST(ferret_stays_correlated_into_its_next_rounds_for_every_set) {
    for (unsigned set = 0; set < TD_LPN_SETS; set++) {
        size_t round = (size_t)td_lpn_sets[set].trees << td_lpn_sets[set].depth;
        size_t runs = 2 * round * TD_QUAD_BLOCKS / TD_OT_RUN;
        td_supply words = {1, 2, runs / 7 | 1};
        check_material((material_case){.set = set, .supplies = &words, .count = 1, .repeats = 7});
    }
}

typedef struct {
    td_quad leaves[1024], sum, keys, encoded[TD_RUN_QUADS];
    uint64_t pads[4][TD_OT_RUN];
    uint32_t offsets[TD_LPN_OFFSETS];
} kernel_outputs;

static td_aes aes_under(td_block key) {
    td_aes aes = {0};
    assert_ok(td_aes_init(&aes, key));
    return aes;
}

static void run_kernels(const td_quad *table, kernel_outputs *out) {
    const td_ot_kernels *k = TD_DISPATCH(td_ot_kernels);
    td_aes aes = aes_under((td_block){table[0][0], table[0][1]});
    memset(out, 0, sizeof *out);
    memcpy(out->leaves, table + 1, 2 * sizeof *table);
    td_quad places = {77, 77, 0, 0, 511, 511, 300, 300};
    for (size_t width = 2; width < TD_COUNT(out->leaves); width *= 2)
        k->expand(&aes, out->leaves, width, &(td_patch){table[width], places & (width / 2 - 1)},
                  &out->sum);
    k->draw(&aes, 4096, 16, out->offsets);
    k->derive(&aes, UINT64_C(5) << 32, &out->keys);
    k->set_key(&aes, (td_block){out->keys[6], out->keys[7]});
    td_ot_run run = {{table[3], places},    places,      out->leaves, table, 256,
                     TD_COUNT(out->leaves), out->offsets};
    k->encode(&run, out->encoded);
    k->hash(&run, &aes, 999, table + 4, out->pads[0], out->pads[1]);
    k->hash(&run, &aes, 5, NULL, out->pads[2], out->pads[3]);
    td_aes_clear(&aes);
}

/* The correlation would hold for a lopsided matrix too, which would hide nothing. */
TEST(the_matrix_reaches_the_whole_table_evenly_and_does_not_repeat) {
    enum { BATCHES = 64, USED = TD_LPN_WEIGHT * TD_LPN_ROWS };
    static uint32_t offsets[BATCHES][TD_LPN_OFFSETS];
    static const td_block key = {7, 8};
    td_aes aes = aes_under(key);
    for (unsigned set = 0; set < TD_LPN_SETS; set++) {
        uint32_t log_k = td_lpn_sets[set].log_k;
        size_t ones[32] = {0}, repeats = 0;
        for (size_t batch = 0; batch < BATCHES; batch++) {
            TD_DISPATCH(td_ot_kernels)->draw(&aes, batch, log_k, offsets[batch]);
            for (size_t i = 0; i < USED; i++) {
                size_t entry = offsets[batch][i] / sizeof(td_quad);
                assert_true(offsets[batch][i] % sizeof(td_quad) == 0 && entry >> log_k == 0);
                for (uint32_t bit = 0; bit < log_k; bit++)
                    ones[bit] += entry >> bit & 1;
                repeats += batch && offsets[batch][i] == offsets[batch - 1][i];
                repeats +=
                    offsets[batch][i] == offsets[batch][(i + TD_LPN_OFFSETS / 3) % TD_LPN_OFFSETS];
            }
        }
        for (uint32_t bit = 0; bit < log_k; bit++)
            assert_balanced(ones[bit], (size_t)BATCHES * USED);
        assert_true(repeats < 40); /* ten are expected of the smaller table */
    }
    td_aes_clear(&aes);
}

TEST(every_instruction_set_gives_the_portable_blocks) {
    static td_quad table[1 << 16];
    static kernel_outputs portable, other;
    td_random_stream(&(td_seed){{1}}, 0, 0, table, sizeof table);
    td_isa_limit(TD_ISA_PORTABLE);
    run_kernels(table, &portable);
    if (td_isa_supported() == TD_ISA_PORTABLE)
        skip();
    for (td_isa isa = TD_ISA_AVX2; isa <= td_isa_supported(); isa++) {
        td_isa_limit(isa);
        run_kernels(table, &other);
        assert_true(!memcmp((const uint8_t *)&portable, (const uint8_t *)&other, sizeof other));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(base_ots_give_the_chosen_key_and_not_the_other),
        cmocka_unit_test(base_ots_send_no_point_twice),
        cmocka_unit_test(a_point_off_the_curve_is_refused),
        cmocka_unit_test(iknp_blocks_differ_by_the_choice_times_delta),
        cmocka_unit_test(every_kind_of_material_is_correlated_on_every_instruction_set),
        cmocka_unit_test(ferret_stays_correlated_into_its_next_rounds_for_every_set),
        cmocka_unit_test(the_matrix_reaches_the_whole_table_evenly_and_does_not_repeat),
        cmocka_unit_test(every_instruction_set_gives_the_portable_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
