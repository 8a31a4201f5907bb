/* From logits to tokens, from tokens to text, and a decoder's inner loops. */
#include "models/chat/answer.h"
#include "models/chat/sampling.h"
#include "models/decoder/decoder.h"
#include "models/decoder/kernels.h"
#include "tests/support/check.h"
#include "tests/support/seeded.h"

#define LOST "\xef\xbf\xbd"

static void assert_ready(const td_answer *answer, const char *text) {
    assert_int_equal(answer->ready_bytes, strlen(text));
    assert_memory_equal(answer->text ? answer->text : "", text, strlen(text));
}

static void add(td_answer *answer, const char *spelling, const char *ready) {
    assert_ok(td_answer_add(answer, (td_string){spelling, strlen(spelling)}));
    assert_ready(answer, ready);
}

TEST(a_character_waits_for_its_last_byte_and_a_broken_one_is_replaced) {
    TD_AUTO(td_answer_clear) td_answer answer = {.drops_space = true};
    add(&answer, "  a\xf0\x9f", " a");
    add(&answer, "\x98", " a");
    add(&answer, "\x80\xe2\x82", " a😀");
    add(&answer, "z\x80\xed\xa0", " a😀" LOST "z" LOST LOST LOST);
    add(&answer, "\xc3", " a😀" LOST "z" LOST LOST LOST);
    assert_ok(td_answer_end(&answer));
    assert_ready(&answer, " a😀" LOST "z" LOST LOST LOST LOST);
}

TEST(what_may_become_a_stop_string_is_held_back) {
    const td_string stops[] = {{"aab", 3}, {"END", 3}};
    TD_AUTO(td_answer_clear) td_answer answer = {stops, .stop_count = TD_COUNT(stops)};
    add(&answer, "xEN", "x");
    add(&answer, "Ta", "xENT");
    add(&answer, "aa", "xENTa");
    assert_false(answer.stopped);
    add(&answer, "b END", "xENTa");
    assert_ok(td_answer_end(&answer));
    assert_ready(&answer, "xENTa");
    assert_true(answer.stopped);
}

TEST(draws_follow_the_temperature_within_top_p) {
    enum { DRAWS = 10000 };
    const double temperature = 0.5, shares[] = {0.1, 0.4, 0.2, 0.3};
    uint64_t logits[TD_COUNT(shares)];
    td_candidate candidates[TD_COUNT(shares)];
    for (size_t i = 0; i < TD_COUNT(shares); i++)
        logits[i] = (uint64_t)llround(ldexp(temperature * log(shares[i]), TD_LOGIT_BITS));
    td_candidates_fill(logits, 4, candidates);
    assert_int_equal(td_candidates_draw(candidates, 4, 0, 1, 0.99), 1);
    td_candidates_sort(candidates, 4);
    for (int narrow = 0; narrow < 2; narrow++) {
        double counts[TD_COUNT(shares)] = {0};
        for (int i = 0; i < DRAWS; i++)
            counts[candidates[td_candidates_draw(candidates, 4, temperature, narrow ? 0.65 : 1,
                                                 (i + 0.5) / DRAWS)]
                       .token]++;
        for (size_t i = 0; i < TD_COUNT(shares); i++)
            assert_near(counts[i] / DRAWS, narrow ? shares[i] / 0.7 * (i % 2 == 1) : shares[i],
                        1e-3);
    }
}

TEST(the_inner_loops_give_their_sums_on_every_instruction_set) {
    enum { ROWS = 7, COUNT = 83 };
    int32_t weights[COUNT], x[ROWS][COUNT];
    uint64_t factors[ROWS], rows[ROWS][COUNT], seed = 2;
    seeded_fill(&seed, weights, sizeof weights);
    seeded_fill(&seed, x, sizeof x);
    seeded_fill(&seed, factors, sizeof factors);
    seeded_fill(&seed, rows, sizeof rows);
    for (td_isa isa = TD_ISA_PORTABLE; isa <= td_isa_supported(); isa++) {
        uint64_t weighed[ROWS], mixed[COUNT] = {0};
        td_isa_limit(isa);
        TD_DISPATCH(td_weigh_rows)(weights, (int32_t *)x, ROWS, COUNT, weighed, 1);
        TD_DISPATCH(td_mix_rows)(factors, (uint64_t *)rows, ROWS, COUNT, mixed);
        for (size_t r = 0; r < ROWS; r++)
            for (size_t k = 0; k < COUNT; k++) {
                weighed[r] -= (uint64_t)((int64_t)weights[k] * x[r][k]);
                mixed[k] -= factors[r] * rows[r][k];
            }
        assert_memory_equal(weighed, (uint64_t[ROWS]){0}, sizeof weighed);
        assert_memory_equal(mixed, (uint64_t[COUNT]){0}, sizeof mixed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_character_waits_for_its_last_byte_and_a_broken_one_is_replaced),
        cmocka_unit_test(what_may_become_a_stop_string_is_held_back),
        cmocka_unit_test(draws_follow_the_temperature_within_top_p),
        cmocka_unit_test(the_inner_loops_give_their_sums_on_every_instruction_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
