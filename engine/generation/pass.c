/* A pass has a step for each stage. Its rows are cut into parts, each with a task that makes its
 * OTs and one that evaluates it. The OTs run a few stages ahead, in rooms that take turns. */
#include <string.h>

#include "engine/generation/shares.h"

enum { ROOMS = 3, MOST_PART_ROWS = 8 };

typedef struct {
    uint32_t first_row, rows;
    size_t material_at; /* in its step's room */
    td_stage_needs needs;
} pass_part;

typedef struct {
    const td_generation_run_ops *ops;
    uint32_t row_count, scored, segment_count, part_count;
    td_segment segments[TD_MAX_BLOCK_ROWS];
    td_token_row rows[TD_MAX_BLOCK_ROWS];
    td_row_home homes[TD_MAX_BLOCK_ROWS]; /* by segment */
    pass_part *parts;                     /* by task */
    size_t state_bytes, room_bytes;
    td_cost cost;
} pass_plan;

/* A run's `own`, with the data owner's secrets. */
typedef struct {
    td_token_row rows[TD_MAX_BLOCK_ROWS];
    uint64_t results[];
} pass_run;

static td_conversation *conversation_of(const pass_plan *p, size_t segment) {
    return p->homes[segment].conversation;
}

/* ---- The run ---- */

static td_status make_material(td_worker *w, const td_stage_needs *needs, uint8_t *material) {
    for (const td_material_order *order = needs->orders; order < needs->orders + needs->order_count;
         material += td_material_bytes(order++))
        TD_TRY(w->ots->make(w->ots, &w->party, order, (td_plane *)material));
    return TD_OK;
}

static td_status run_task(const td_task *task) {
    td_run *run = task->run;
    const pass_plan *p = run->plan->own;
    const td_decoder *d = run->served->offer->decoder;
    const pass_part *part =
        &p->parts[run->plan->steps[task->step].first_task[task->kind] + task->part];
    uint8_t *work = conversation_of(p, 0)->work;
    uint8_t *material =
        work + p->state_bytes + task->step % ROOMS * p->room_bytes + part->material_at;
    if (task->kind == TD_TASK_OT)
        return make_material(task->worker, &part->needs, material);

    const size_t width = d->is.width, query_width = td_query_width(d), first = part->first_row;
    uint64_t *residuals = (uint64_t *)work, *queries = residuals + p->row_count * width;
    const size_t result = task->step < d->is.blocks ? 0 : first - (p->row_count - p->scored);
    const td_stage_work stage = {task->step,
                                 part->rows,
                                 ((const pass_run *)run->own)->rows + first,
                                 {{residuals + first * width, part->rows * width},
                                  {queries + first * query_width, part->rows * query_width}},
                                 &part->needs,
                                 material,
                                 run->results + result * td_result_count(d),
                                 run->in_range + result};
    return td_shares_run_stage(task->worker, run, &stage);
}

static td_status start(td_run *run) {
    const pass_plan *p = run->plan->own;
    size_t results = p->scored * td_result_count(run->served->offer->decoder);
    pass_run *own = run->own = td_secret_alloc(1, sizeof *own + results * sizeof *own->results);
    TD_REQUIRE(own, TD_ENOMEM, "out of memory");
    run->results = own->results;
    memcpy(own->rows, p->rows, p->row_count * sizeof *p->rows);
    for (size_t i = 0; i < p->segment_count; i++) {
        p->segments[i].conversation->guests++;
        conversation_of(p, i)->passing = true;
    }
    return TD_OK;
}

/* One that was broken off has spent masks, so its conversations cannot go on. One that never began
 * leaves them as they were. */
static void end(td_run *run) {
    const pass_plan *p = run->plan->own;
    bool whole = run->evaluations_done == run->plan->task_count[TD_TASK_EVALUATE];
    td_wipe(conversation_of(p, 0)->work, p->state_bytes);
    for (size_t i = 0; i < p->segment_count; i++) {
        td_conversation *c = conversation_of(p, i);
        td_conversation_block *block = td_conversation_block_at(c, c->filled);
        p->segments[i].conversation->guests--;
        c->passing = false;
        c->spoiled |= run->evaluations_begun && !whole;
        uint32_t rows = whole ? p->segments[i].rows : 0;
        c->filled += rows;
        c->passed += rows;
        c->unpassed -= TD_MIN(rows, c->unpassed);
        if (c->filled < block->order.first + block->order.rows)
            continue;
        block->state = TD_BLOCK_EMPTY;
        td_seed_wipe(&block->seed);
    }
    td_secret_free(run->own);
}

void td_pass_set_row(td_run *pass, uint32_t row, uint32_t token, uint32_t position,
                     const uint8_t *counts) {
    td_token_row *own = &((pass_run *)pass->own)->rows[row];
    own->token = token;
    own->position = position;
    own->counts = counts;
}

uint32_t td_pass_scored(const td_plan *plan) {
    return ((const pass_plan *)plan->own)->scored;
}

/* ---- Planning ---- */

static void clear_plan(void *own) {
    pass_plan *p = own;
    for (size_t i = 0; i < p->part_count; i++)
        td_stage_needs_clear(&p->parts[i].needs);
    free(p->parts);
}

static uint64_t traffic(const td_plan *plan) {
    return ((const pass_plan *)plan->own)->cost.bytes;
}

static const td_generation_run_ops ops = {TD_RUN_PASS, start, end, run_task, clear_plan, traffic};

static uint32_t part_count(const td_plan *plan, uint32_t rows) {
    return (uint32_t)TD_MAX(TD_MIN(td_ceil_div(rows, 2), plan->key.threads),
                            td_ceil_div(rows, MOST_PART_ROWS));
}

static td_status plan_step(const td_served *served, td_plan *plan, uint32_t stage) {
    pass_plan *p = plan->own;
    const uint32_t rows = stage < served->offer->decoder->is.blocks ? p->row_count : p->scored;
    const uint32_t parts = part_count(plan, rows), skipped = p->row_count - rows;
    plan->steps[stage] = (td_plan_step){
        "stage", stage, .tasks = {[TD_TASK_OT] = parts, [TD_TASK_EVALUATE] = parts}, .ot_slices = 1,
        .ots_after = stage < ROOMS ? 0 : (stage - ROOMS + 1) * part_count(plan, p->row_count)};
    size_t room_bytes = 0;
    uint64_t rounds = 0;
    for (uint32_t i = 0; i < parts; i++) {
        pass_part *part = &p->parts[p->part_count++];
        *part = (pass_part){skipped + rows * i / parts, rows * (i + 1) / parts - rows * i / parts,
                            .material_at = room_bytes};
        TD_TRY(td_stage_needs_count(served, &plan->key.tuning, stage, p->rows + part->first_row,
                                    part->rows, &part->needs));
        room_bytes += part->needs.material_bytes;
        p->cost.bytes += part->needs.cost.bytes;
        p->cost.online_bytes += part->needs.cost.online_bytes;
        p->cost.ots += part->needs.cost.ots;
        rounds = TD_MAX(rounds, part->needs.cost.rounds + 1);
    }
    p->cost.rounds += rounds * td_ceil_div(parts, td_evaluation_lanes(plan->key.threads));
    p->room_bytes = TD_MAX(p->room_bytes, room_bytes);
    return TD_OK;
}

/* Once it has its rows. */
static td_status plan_steps(const td_served *served, td_plan *plan) {
    const td_decoder *d = served->offer->decoder;
    pass_plan *p = plan->own;
    plan->key.batch = p->row_count;
    plan->step_count = d->is.blocks + (p->scored > 0);
    TD_ALLOC(p->parts, (size_t)plan->step_count * part_count(plan, p->row_count));
    for (uint32_t stage = 0; stage < plan->step_count; stage++)
        TD_TRY(plan_step(served, plan, stage));
    p->state_bytes = td_round_up(
        p->row_count * (d->is.width + td_query_width(d)) * sizeof(uint64_t), sizeof(td_plane));
    p->cost.memory_bytes = p->state_bytes + ROOMS * p->room_bytes;
    const uint64_t facts[] = {p->cost.online_bytes, p->cost.ots, p->cost.rounds,
                              p->cost.memory_bytes};
    memcpy(plan->hash, facts, sizeof plan->hash);
    return td_plan_number_tasks(plan);
}

static td_status plan_new(const td_served *served, td_plan_key key, td_plan **plan) {
    return td_generation_plan_new(served, key, served->offer->decoder->is.blocks + 1, &ops,
                                  sizeof(pass_plan), plan);
}

static td_status add_segment(pass_plan *p, td_segment segment) {
    td_conversation *c = segment.conversation->own;
    const td_conversation_block *block = td_conversation_block_at(c, c->filled);
    bool again = false;
    for (size_t i = 0; i < p->segment_count; i++)
        again |= conversation_of(p, i) == c;
    TD_REQUIRE(block && !again && !c->passing && !c->spoiled && segment.rows &&
                   segment.rows <= block->order.first + block->order.rows - c->filled &&
                   segment.rows <= TD_MAX_BLOCK_ROWS - p->row_count && segment.temperature >= 0 &&
                   segment.temperature <= TD_MAX_TEMPERATURE,
               TD_EPEER, "the peer asked for rows that are not prepared, or are spent");
    td_row_home *home = &p->homes[p->segment_count];
    *home = (td_row_home){c, block};
    p->segments[p->segment_count++] = segment;
    for (uint32_t slot = c->filled; slot < c->filled + segment.rows; slot++) {
        bool scored = slot + block->order.scored >= block->order.first + block->order.rows;
        TD_REQUIRE(scored ? slot + 1 == c->filled + segment.rows : !p->scored, TD_EPEER,
                   "the peer put a scored row before another");
        p->scored += scored;
        p->rows[p->row_count++] = (td_token_row){slot, home, .temperature = segment.temperature};
    }
    return TD_OK;
}

td_status td_pass_plan(const td_segment *segments, size_t count, td_plan **made) {
    const td_run *host = segments->conversation;
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    TD_TRY(plan_new(host->served, host->plan->key, &plan));
    pass_plan *p = plan->own;
    for (size_t i = 0; i < count; i++) {
        TD_REQUIRE(segments[i].conversation->served == host->served, TD_EPEER,
                   "the peer put two models into one pass");
        TD_TRY(add_segment(p, segments[i]));
    }
    TD_TRY(plan_steps(host->served, plan));
    TD_REQUIRE(p->cost.memory_bytes <= conversation_of(p, 0)->sizes.work_bytes, TD_ELIMIT,
               "a pass of %u rows does not fit its conversation's memory", p->row_count);
    *made = TD_TAKE(plan);
    return TD_OK;
}

td_status td_pass_cost(const td_served *served, td_plan_key key, td_block_order rows,
                       td_cost *cost) {
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    TD_TRY(plan_new(served, key, &plan));
    pass_plan *p = plan->own;
    for (p->scored = rows.scored; p->row_count < rows.rows; p->row_count++)
        p->rows[p->row_count].slot = rows.first + p->row_count;
    TD_TRY(plan_steps(served, plan));
    *cost = p->cost;
    return TD_OK;
}
