/* Levelled BFV gives the same bytes on every instruction set, on a card, and for every split by
 * limb. Without a GPU its tests are skipped, unless TANDEM_REQUIRE_GPU is set. */
#include <openssl/sha.h>
#include <stdio.h>

#include "base/cpu.h"
#include "gpu/gpu.h"
#include "tests/support/bfv.h"
#include "tests/support/check.h"
#include "tests/support/seeded.h"

static td_backend *cpu, *cuda;

static const td_bfv_key_set KEYS = {true, 1, {-5}};

typedef struct {
    size_t steps;
    const char *names[32];
    uint8_t digests[32][SHA256_DIGEST_LENGTH];
} transcript;

static void note(transcript *t, const char *name, const void *bytes, size_t len_bytes) {
    t->names[t->steps] = name;
    SHA256(bytes, len_bytes, t->digests[t->steps++]);
}

static void note_array(transcript *t, const char *name, const test_rig *rig, td_bfv_cts cts) {
    TD_AUTO(td_drop) uint64_t *wire = NULL;
    size_t len_bytes;
    assert_ok(test_rig_store(rig, cts, &wire, &len_bytes));
    note(t, name, wire, len_bytes);
}

static void assert_same(const transcript *a, const transcript *b, td_bfv_spec spec) {
    assert_int_equal(a->steps, b->steps);
    for (size_t i = 0; i < a->steps; i++)
        if (memcmp(a->digests[i], b->digests[i], sizeof a->digests[i]) != 0)
            stop_test("%s differs at degree 2^%u with %u + %u limbs and digits of %u", a->names[i],
                      spec.log_n, spec.limbs, spec.special_limbs, spec.digit_limbs);
}

static td_bfv_cts array(test_rig *rig, size_t count, uint32_t parts, uint32_t limbs) {
    td_bfv_cts cts;
    assert_ok(test_rig_array(rig, count, parts, limbs, &cts));
    return cts;
}

static void run_layer(transcript *t, test_rig *rig, td_bfv_cts in, uint32_t filters,
                      uint32_t terms) {
    enum { POSITIONS = 2, MOST = 19 * 133 };
    int32_t sources[MOST], weights[MOST], largest = INT32_MAX / (int32_t)terms;
    int64_t bias[19];
    for (size_t i = 0; i < MOST; i++) {
        sources[i] = (int32_t)seeded_between(&rig->seed, -1, (int64_t)in.count - 1);
        weights[i] = (int32_t)seeded_between(&rig->seed, -largest, largest);
    }
    seeded_fill(&rig->seed, bias, sizeof bias);
    td_bfv_cts out = array(rig, (size_t)POSITIONS * filters, in.parts, in.limbs);
    td_bfv_layer layer = {POSITIONS, filters, terms, filters, 1, terms,
                          sources,   weights, bias,  0,       0};
    assert_ok(td_bfv_combine(out, in, &layer));
    layer.accumulate = true;
    assert_ok(td_bfv_combine(out, in, &layer));
    note_array(t, "a layer", rig, out);
}

#define STEP(call, result)                                                                         \
    do {                                                                                           \
        assert_ok(call);                                                                           \
        note_array(&t, #call, &rig, result);                                                       \
    } while (0)

/* Every operation once. Whether the results decrypt does not matter here. */
static transcript run_all(td_backend *backend, td_bfv_spec spec, size_t count,
                          size_t workspace_bytes) {
    transcript t = {0};
    TD_AUTO(test_rig_clear) test_rig rig = {0};
    TD_AUTO(td_drop) int64_t *slots = calloc(count << spec.log_n, sizeof *slots);
    assert_ok(test_rig_init(&rig, backend, spec, KEYS, workspace_bytes));
    note(&t, "the keys' wire", rig.keys_wire, td_bfv_keys_wire_bytes(&spec, &KEYS));
    td_bfv_cts a = array(&rig, count, 2, spec.limbs), b = array(&rig, count, 2, spec.limbs);
    td_bfv_cts wide = array(&rig, count, 3, spec.limbs),
               low = array(&rig, count, 2, spec.limbs - 1);
    td_seed seeds[2] = {test_rig_seed(&rig), {{1}}};
    STEP(test_rig_encrypt(&rig, a, 0, slots), a);
    STEP(td_bfv_encrypt_public(b, rig.keys, 0, slots, &seeds[0]), b);
    STEP(td_bfv_subtract(b, a, b), b);
    STEP(td_bfv_multiply(wide, a, b, 0, NULL), wide);
    STEP(td_bfv_multiply_plain(wide, 0, slots), wide);
    STEP(td_bfv_relinearise(a, wide, rig.keys), a);
    STEP(td_bfv_rotate(a, a, -5, rig.keys), a);
    STEP(td_bfv_drop_limbs(low, a), low);
    STEP(td_bfv_multiply(low, low, low, 0, rig.keys), low);
    STEP(td_bfv_flood(low, rig.keys, 0, &seeds[1]), low);
    low.limbs = 1;
    STEP(td_bfv_drop_limbs(low, a), low);
    STEP(td_bfv_load(low, (const uint64_t *)slots), low);
    assert_ok(td_bfv_decrypt(wide, rig.secret, 0, (uint64_t *)slots));
    note(&t, "decryption", slots, count * sizeof *slots << spec.log_n);
    run_layer(&t, &rig, wide, 1, 4);
    run_layer(&t, &rig, low, 5, 25);
    run_layer(&t, &rig, low, 19, 133);
    return t;
}

TEST(every_instruction_set_and_chunking_gives_the_portable_bytes) {
    static const td_bfv_spec specs[] = {{12, 3, 0, 1, 20, 1}, {14, 13, 1, 3, 60, 1}};
    for (size_t i = 0; i < TD_COUNT(specs); i++) {
        size_t count = i ? 1 : 25;
        td_isa_limit(TD_ISA_PORTABLE);
        transcript portable = run_all(cpu, specs[i], count, 0);
        for (td_isa isa = TD_ISA_AVX2; isa <= td_isa_supported(); isa++) {
            td_isa_limit(isa);
            transcript fast = run_all(cpu, specs[i], count, 16 << 20);
            assert_same(&portable, &fast, specs[i]);
        }
    }
}

TEST(a_card_gives_the_cpus_bytes) {
    static const struct {
        td_bfv_spec spec;
        size_t count, workspace_bytes;
    } cases[] = {{{12, 2, 1, 1, 20, 1}, 3, 0},        {{12, 3, 0, 2, 30, 1}, 19, 0},
                 {{13, 6, 1, 1, 20, 1}, 11, 1 << 28}, {{13, 5, 2, 3, 45, 1}, 3, 0},
                 {{14, 13, 1, 1, 60, 1}, 2, 0},       {{14, 7, 0, 2, 55, 1}, 9, 1 << 28},
                 {{15, 4, 1, 1, 20, 1}, 2, 1 << 28},  {{15, 20, 1, 1, 20, 1}, 1, 0},
                 {{15, 25, 2, 2, 20, 1}, 1, 0},       {{15, 29, 0, 3, 60, 1}, 2, 0}};
    if (!cuda)
        skip();
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        transcript host = run_all(cpu, cases[i].spec, cases[i].count, 0);
        transcript card = run_all(cuda, cases[i].spec, cases[i].count, cases[i].workspace_bytes);
        assert_same(&host, &card, cases[i].spec);
    }
}

/* ---- Teams ---- */

typedef struct {
    uint32_t count;
    double speeds[4];
    bool staged;
    uint32_t bounds[5]; /* of 5 limbs */
} split;

static const td_bfv_spec SPLIT_SPEC = {13, 5, 2, 2, 40, 1};
static const split SPLITS[] = {{2, {1, 1}, false, {0, 3, 5}},
                               {2, {1, 3}, true, {0, 1, 5}},
                               {4, {1, 2, 1, 1}, false, {0, 1, 3, 4, 5}},
                               {4, {2, 0.01, 1, 2}, true, {0, 2, 3, 5}}};

static void assert_gathered(test_rig *rig, const td_bfv_team *team, const td_bfv_spread *spread,
                            td_bfv_cts expected, td_bfv_cts room) {
    transcript t[2] = {{0}};
    room.parts = expected.parts;
    assert_ok(td_bfv_gather(team, room, spread));
    note_array(&t[0], "a team's result", rig, expected);
    note_array(&t[1], "a team's result", rig, room);
    assert_same(&t[0], &t[1], rig->params->spec);
}

/* Against the rig's one engine. `mixed` teams have some pairs that cannot copy directly. */
static void check_team(test_rig *rig, const td_bfv_team *team, uint32_t limbs, bool mixed) {
    enum { COUNT = 3 };
    static int64_t slots[COUNT << 13];
    TD_AUTO(td_bfv_holdings_clear) td_bfv_holdings keys = {0}, of_a = {0}, of_b = {0}, of_c = {0};
    td_bfv_cts a = array(rig, COUNT, 2, limbs), b = array(rig, COUNT, 2, limbs);
    td_bfv_cts c = array(rig, COUNT, 3, limbs), room = array(rig, COUNT, 3, limbs);
    td_bfv_spread sa, sb, sc;
    assert_ok(test_rig_encrypt(rig, a, 0, slots));
    assert_ok(test_rig_encrypt(rig, b, 0, slots));
    assert_ok(td_bfv_team_keys_import(team, &KEYS, rig->keys_wire, &keys));
    assert_ok(td_bfv_spread_new(team, COUNT, 2, limbs, &of_a, &sa));
    assert_ok(td_bfv_spread_new(team, COUNT, 2, limbs, &of_b, &sb));
    assert_ok(td_bfv_spread_new(team, COUNT, 3, limbs, &of_c, &sc));
    assert_ok(td_bfv_scatter(team, &sa, a));
    assert_ok(td_bfv_scatter(team, &sb, b));
    td_bfv_traffic before = test_team_received(team);

    assert_ok(td_bfv_team_multiply(team, &sc, &sa, &sb, 0, NULL));
    assert_ok(td_bfv_multiply(c, a, b, 0, NULL));
    assert_gathered(rig, team, &sc, c, room);
    assert_ok(td_bfv_team_relinearise(team, &sa, &sc, &keys));
    assert_ok(td_bfv_team_rotate(team, &sa, &sa, -5, &keys));
    assert_ok(td_bfv_team_multiply(team, &sa, &sa, &sa, 0, &keys));
    assert_ok(td_bfv_relinearise(a, c, rig->keys));
    assert_ok(td_bfv_rotate(a, a, -5, rig->keys));
    assert_ok(td_bfv_multiply(a, a, a, 0, rig->keys));
    assert_gathered(rig, team, &sa, a, room);

    /* The header's counts: a multiplication, a square and three key switches. */
    uint32_t others = 0, more = td_bfv_auxiliary_limbs(&SPLIT_SPEC, limbs);
    while (others + 1 < team->members && team->bounds[others + 1] < limbs)
        others++;
    uint64_t bytes = td_bfv_held_bytes(&SPLIT_SPEC, COUNT * others, (7 + 5 + 3) * limbs + 6 * more);
    uint64_t staged = test_team_received(team).staged_bytes - before.staged_bytes;
    assert_int_equal(test_team_received(team).direct_bytes - before.direct_bytes + staged, bytes);
    if (mixed)
        assert_true(staged > 0);
    else
        assert_int_equal(staged, team->staged ? bytes : 0);
}

static void check_splits(td_backend *const backends[4], bool mixed) {
    TD_AUTO(test_rig_clear) test_rig rig = {0};
    assert_ok(test_rig_init(&rig, cpu, SPLIT_SPEC, KEYS, 0));
    td_bfv *engines[4];
    for (size_t i = 0; i < 4; i++)
        assert_ok(td_bfv_new(backends[i], rig.params, i % 2 * (8 << 20), 1, &engines[i]));
    for (size_t i = 0; i < TD_COUNT(SPLITS); i++) {
        td_bfv_team team;
        assert_ok(td_bfv_team_init(&team, engines, SPLITS[i].speeds, SPLITS[i].count));
        assert_memory_equal(team.bounds, SPLITS[i].bounds, sizeof SPLITS[i].bounds);
        team.staged = SPLITS[i].staged;
        check_team(&rig, &team, 5, mixed);
        if (i == 2) /* where the last member has no limb left */
            check_team(&rig, &team, 4, mixed);
    }
    td_bfv_cts here = array(&rig, 2, 2, 5), back = array(&rig, 2, 2, 5), there;
    td_resident *memory;
    static int64_t slots[2 << 13];
    assert_ok(test_rig_encrypt(&rig, here, 0, slots));
    assert_ok(td_bfv_cts_new(engines[0], 2, 2, 5, &memory, &there));
    assert_ok(td_bfv_copy(there, here));
    assert_ok(td_bfv_copy(back, there));
    assert_memory_equal(back.words, here.words, 2 * td_bfv_held_bytes(&SPLIT_SPEC, 2, 5));
    td_resident_free(memory);
    for (size_t i = 0; i < 4; i++)
        td_bfv_free(engines[i]);
}

TEST(every_split_over_cpus_gives_one_engines_bytes) {
    check_splits((td_backend *[]){cpu, cpu, cpu, cpu}, false);
}

TEST(every_split_of_one_card_opened_four_times_gives_one_engines_bytes) {
    if (!cuda)
        skip();
    td_backend *cards[4];
    for (size_t i = 0; i < 4; i++)
        assert_ok(td_backend_cuda_new(0, 24 << 20, &cards[i]));
    check_splits(cards, false);
    check_splits((td_backend *[]){cards[0], cpu, cards[1], cards[2]}, true);
    for (size_t i = 0; i < 4; i++)
        td_backend_free(cards[i]);
}

TEST(an_engine_and_its_keys_hold_no_more_of_a_card_than_they_say) {
    if (!cuda)
        skip();
    td_bfv_spec spec = {15, 9, 1, 2, 60, 1};
    TD_AUTO(test_rig_clear) test_rig rig = {0};
    assert_ok(test_rig_init(&rig, cpu, spec, KEYS, 0));
    TD_AUTO(td_backend_drop) td_backend *card = NULL;
    TD_AUTO(td_bfv_drop) td_bfv *engine = NULL;
    TD_AUTO(td_resident_drop) td_resident *keys = NULL, *memory = NULL, *more = NULL;
    size_t budget = td_bfv_engine_bytes(&spec, 0) + td_bfv_keys_held_bytes(&spec, &KEYS) +
                    td_bfv_held_bytes(&spec, 2, 9);
    td_bfv_cts a;
    assert_ok(td_backend_cuda_new(0, budget, &card));
    assert_ok(td_bfv_new(card, rig.params, 0, 1, &engine));
    assert_ok(td_bfv_keys_import(engine, &KEYS, rig.keys_wire, &keys));
    assert_ok(td_bfv_cts_new(engine, 1, 2, 9, &memory, &a));
    assert_ok(td_bfv_load(a, rig.keys_wire));
    assert_ok(td_bfv_multiply(a, a, a, 0, keys));
    assert_ok(td_bfv_wait(engine));
    assert_refused(td_bfv_cts_new(engine, 1, 2, 9, &more, &a), TD_ENOMEM, "GPU");
}

int main(int argc, char **argv) {
    if (td_backend_cpu_new(4, NULL, &cpu).code)
        return 1;
    if (td_backend_cuda_new(0, 0, &cuda).code) {
        printf("No GPU: %s\n", td_error_text());
        if (getenv("TANDEM_REQUIRE_GPU"))
            return 1;
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_set_and_chunking_gives_the_portable_bytes),
        cmocka_unit_test(a_card_gives_the_cpus_bytes),
        cmocka_unit_test(every_split_over_cpus_gives_one_engines_bytes),
        cmocka_unit_test(every_split_of_one_card_opened_four_times_gives_one_engines_bytes),
        cmocka_unit_test(an_engine_and_its_keys_hold_no_more_of_a_card_than_they_say),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    td_backend_free(cuda);
    td_backend_free(cpu);
    return failed;
}
