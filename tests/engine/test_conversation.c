/* What a peer may ask of a conversation, and what it may offer as a decoder. */
#include "engine/generation/cost.h"
#include "engine/generation/gumbel.h"
#include "tests/support/check.h"
#include "tests/support/sample_decoder.h"
#include "tests/support/seeded.h"

static td_devices devices;
static td_served *served;
static td_budget budget = {.limit_bytes = 1 << 30};

static td_status plan_pass(const td_segment *segments, size_t count) {
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    return td_pass_plan(segments, count, &plan);
}

/* As though it had evaluated this many of its tasks. */
static void pass(td_run *conversation, uint32_t rows, uint32_t tasks) {
    TD_AUTO(sample_run_clear) sample_run p = {0};
    assert_ok(td_pass_plan(&(td_segment){conversation, rows, 0}, 1, &p.plan));
    assert_ok(td_run_new(served, p.plan, NULL, &p.run));
    assert_refused(plan_pass(&(td_segment){conversation, 1, 0}, 1), TD_EPEER, "spent");
    assert_refused(sample_block(conversation, (td_block_order){0, 1, 1}), TD_EPEER, "cannot take");
    p.run->evaluations_begun = p.run->evaluations_done =
        TD_MIN(tasks, p.plan->task_count[TD_TASK_EVALUATE]);
}

TEST(a_pass_takes_only_prepared_rows_and_each_once) {
    TD_AUTO(sample_run_clear) sample_run c = {0};
    assert_ok(sample_conversation(served, &budget, &c));
    const td_segment one = {c.run, 1, 0};
    assert_refused(plan_pass(&one, 1), TD_EPEER, "not prepared");
    assert_ok(sample_block(c.run, (td_block_order){0, 4, 1}));
    assert_refused(plan_pass(&(td_segment){c.run, 5, 0}, 1), TD_EPEER, "not prepared");
    assert_refused(plan_pass(&(td_segment){c.run, 1, NAN}, 1), TD_EPEER, "not prepared");
    assert_refused(plan_pass((td_segment[]){one, one}, 2), TD_EPEER, "spent");
    pass(c.run, 3, 0);
    assert_int_equal(td_conversation_describe(c.run).filled, 0);
    pass(c.run, 4, UINT32_MAX);
    assert_int_equal(td_conversation_describe(c.run).filled, 4);
    assert_refused(plan_pass(&one, 1), TD_EPEER, "not prepared");
}

TEST(a_pass_that_is_broken_off_ends_its_conversation) {
    TD_AUTO(sample_run_clear) sample_run c = {0};
    assert_ok(sample_conversation(served, &budget, &c));
    assert_ok(sample_block(c.run, (td_block_order){0, 4, 1}));
    pass(c.run, 4, 1);
    assert_refused(plan_pass(&(td_segment){c.run, 1, 0}, 1), TD_EPEER, "spent");
    assert_refused(sample_block(c.run, (td_block_order){0, 4, 1}), TD_EPEER, "cannot take");
}

TEST(a_block_follows_the_last_or_goes_back_with_new_seeds) {
    TD_AUTO(sample_run_clear) sample_run c = {0};
    assert_ok(sample_conversation(served, &budget, &c));
    const td_block_order wrong[] = {{0, 0, 0}, {0, 9, 1}, {0, 4, 5}, {1, 4, 1}, {UINT32_MAX, 2, 1}};
    for (size_t i = 0; i < TD_COUNT(wrong); i++)
        assert_refused(sample_block(c.run, wrong[i]), TD_EPEER, "cannot take");
    assert_ok(sample_block(c.run, (td_block_order){0, 4, 0}));
    assert_ok(sample_block(c.run, (td_block_order){4, 4, 1}));
    assert_refused(sample_block(c.run, (td_block_order){8, 4, 1}), TD_EPEER, "cannot take");
    pass(c.run, 4, UINT32_MAX);

    td_seed before[4], *seeds = ((td_conversation *)c.run->own)->seeds;
    memcpy(before, seeds, sizeof before);
    assert_ok(sample_block(c.run, (td_block_order){2, 2, 1}));
    for (size_t slot = 0; slot < TD_COUNT(before); slot++)
        assert_int_equal(!memcmp(&before[slot], &seeds[slot], sizeof *seeds), slot < 2);
    td_conversation_state now = td_conversation_describe(c.run);
    assert_true(now.filled == 2 && now.ready == 4 && now.planned == 4);
}

TEST(a_segment_has_one_result_and_rows_that_are_dropped_are_counted) {
    TD_AUTO(sample_run_clear) sample_run c = {0};
    assert_ok(sample_conversation(served, &budget, &c));
    assert_ok(sample_block(c.run, (td_block_order){0, 4, 4}));
    assert_refused(plan_pass(&(td_segment){c.run, 2, 0}, 1), TD_EPEER, "scored row before");
    pass(c.run, 1, UINT32_MAX);
    assert_ok(sample_block(c.run, (td_block_order){0, 2, 1}));
    assert_int_equal(td_conversation_take_wasted(c.run), 3 + 2);
}

TEST(a_conversation_leaves_nothing_in_its_memory) {
    sample_run c = {0};
    assert_ok(sample_conversation(served, &budget, &c));
    const td_budget_block *block = c.run->block;
    memset(block->bytes, 1, c.plan->bytes);
    sample_run_clear(&c);
    assert_ptr_equal(budget.spare, block);
    assert_null(memchr(block->bytes, 1, block->cap_bytes));
}

static td_status accept_and_plan(const uint8_t *bytes, size_t len_bytes) {
    TD_AUTO(td_offer_drop) td_offer *offer = NULL;
    td_generation_cost cost;
    TD_TRY(td_offer_decode(bytes, len_bytes, &offer));
    return td_generation_predict(offer, (td_plan_key){1, 1, td_tuning_of_cpus(TD_LINK_LAN, 1)}, 16,
                                 &cost);
}

TEST(an_offer_with_any_size_or_format_changed_is_refused_or_can_be_planned) {
    td_decoder *d = served->offer->decoder;
    const size_t sizes = sizeof d->is / sizeof(uint32_t), all = sizes + sizeof *d->stages / 2;
    unsigned refused = 0, tried = 0;
    uint64_t seed = 5;
    for (size_t i = 0; i < all; i++) {
        uint32_t *word = i < sizes ? (uint32_t *)&d->is + i : (uint32_t *)d->stages + (i - sizes);
        const uint32_t was = *word, others[] = {0, (uint32_t)seeded_between(&seed, 1, 70), ~0u};
        bool sizes_arrays =
            word == &d->is.blocks || word == &d->is.head_size || word == &d->is.curve_bits;
        for (size_t k = 0; k < (sizes_arrays ? 1 : TD_COUNT(others)); k++, tried++) {
            TD_AUTO(td_drop) uint8_t *bytes = NULL;
            size_t len_bytes;
            *word = others[k];
            assert_ok(td_offer_encode(served->offer, &bytes, &len_bytes));
            *word = was;
            td_status status = accept_and_plan(bytes, len_bytes);
            assert_int_not_equal(status.code, TD_EINTERNAL);
            refused += status.code != TD_SUCCESS;
        }
    }
    assert_in_range(refused, tried / 4, tried - 1);
}

TEST(gumbel_noise_has_its_distribution_on_every_instruction_set) {
    enum { COUNT = 100001, SCALE = 1024 };
    static uint64_t values[COUNT], portable[COUNT];
    td_seed seed;
    seeded_fill(&(uint64_t){7}, &seed, sizeof seed);
    for (td_isa isa = TD_ISA_PORTABLE; isa <= td_isa_supported(); isa++) {
        td_isa_limit(isa);
        memset(values, 0, sizeof values);
        TD_DISPATCH(td_gumbel_add)(&seed, SCALE, isa ? values : portable, COUNT);
        assert_true(!isa || !memcmp(values, portable, sizeof values));
    }
    for (int64_t edge = -2; edge <= 8; edge++) {
        size_t below = 0;
        for (size_t i = 0; i < COUNT; i++)
            below += (int64_t)portable[i] < edge * SCALE;
        assert_frequency(below, COUNT, exp(-exp(-(double)edge)));
    }
}

int main(void) {
    if (td_devices_init(&devices, &(td_device_request){.choice = TD_DEVICE_CPU, .threads = 1})
            .code ||
        sample_decoder_new(&devices, &served).code)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pass_takes_only_prepared_rows_and_each_once),
        cmocka_unit_test(a_pass_that_is_broken_off_ends_its_conversation),
        cmocka_unit_test(a_block_follows_the_last_or_goes_back_with_new_seeds),
        cmocka_unit_test(a_segment_has_one_result_and_rows_that_are_dropped_are_counted),
        cmocka_unit_test(a_conversation_leaves_nothing_in_its_memory),
        cmocka_unit_test(an_offer_with_any_size_or_format_changed_is_refused_or_can_be_planned),
        cmocka_unit_test(gumbel_noise_has_its_distribution_on_every_instruction_set),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    td_budget_clear(&budget);
    td_served_free(served);
    td_devices_clear(&devices);
    return failed;
}
