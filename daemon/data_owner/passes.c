#include "daemon/data_owner/passes.h"

#include "daemon/data_owner/generation.h"
#include "daemon/data_owner/runs.h"

static td_run *conversation_of(const td_job *job) {
    return job->generation->conversation->schedule.run;
}

static bool is_under_way(const td_job *job) {
    return job->generation && job->started && job->generation->conversation->granted;
}

/* ---- Blocks ---- */

/* Those after the prompt start at the usual size and double, so a short answer wastes little. */
static td_status open_block(td_job *job, uint32_t first, uint32_t most_rows) {
    const td_generation *g = job->generation;
    bool in_prompt = first < g->prompt_end;
    uint32_t rows = in_prompt ? g->prompt_end - first
                              : TD_MIN(first - g->prompt_end + TD_USUAL_BLOCK_ROWS, g->end - first);
    Tandem__Peer__Block block = TANDEM__PEER__BLOCK__INIT;
    block.conversation = g->conversation->id;
    block.first = first;
    block.rows = TD_MIN(rows, most_rows);
    block.scored = in_prompt ? block.rows == rows : block.rows;
    Tandem__Peer__Open open = TANDEM__PEER__OPEN__INIT;
    open.model = job->model;
    open.block = &block;
    td_plan *plan;
    td_session_run *run;
    TD_TRY(td_block_plan(conversation_of(job), (td_block_order){first, block.rows, block.scored},
                         &plan));
    TD_TRY(td_runs_open_as(job->session, open, job->served, plan, &run));
    return td_runs_seat_as(job->session, run, &(td_seat){job, first, block.rows, 0}, 1);
}

/* A prompt may go back, which must wait for the runs of the turn or the sample before it. */
static td_status open_blocks(td_job *job) {
    td_generation *g = job->generation;
    td_conversation_state state = td_conversation_describe(conversation_of(job));
    if (!g->begun && conversation_of(job)->guests)
        return TD_OK;
    if (!g->begun) {
        td_generation_write_prompt(job);
        TD_TRY(open_block(job, g->first, state.sizes.block_rows));
        g->begun = true;
    }
    while ((state = td_conversation_describe(conversation_of(job))).takes_block &&
           state.planned < g->end)
        TD_TRY(open_block(job, state.planned, state.sizes.block_rows));
    return TD_OK;
}

/* ---- Passes ---- */

/* The rows that it could pass now; a seat of none otherwise. */
static td_seat next_rows(td_job *job) {
    if (!is_under_way(job) || !job->generation->begun)
        return (td_seat){0};
    td_conversation_state state = td_conversation_describe(conversation_of(job));
    uint32_t rows = state.passing ? 0 : state.ready - state.filled;
    return (td_seat){job, state.filled,
                     state.filled < job->generation->prompt_end ? rows : TD_MIN(rows, 1u), 0};
}

static bool is_token(const td_seat *seat) {
    return seat->job && seat->first_sample >= seat->job->generation->prompt_end;
}

/* Takes fewer seats, or fewer rows of a single one, until they fit. */
static td_status plan_pass(td_seat *seats, uint32_t *count, td_plan **plan) {
    td_segment segments[TD_MAX_BLOCK_ROWS];
    for (;;) {
        for (uint32_t i = 0; i < *count; i++) {
            const td_job *job = seats[i].job;
            seats[i].row = i;
            segments[i] = (td_segment){conversation_of(job), seats[i].samples,
                                       job->generation->order.temperature};
        }
        td_status status = td_pass_plan(segments, *count, plan);
        uint32_t *halved = *count > 1 ? count : &seats->samples;
        if (status.code != TD_ELIMIT || *halved == 1)
            return status;
        *halved = (*halved + 1) / 2;
    }
}

static td_status open_pass(td_seat *seats, uint32_t *taken) {
    td_job *first = seats->job;
    td_plan *plan;
    TD_TRY(plan_pass(seats, taken, &plan));
    const uint32_t count = *taken;
    Tandem__Peer__Segment segments[TD_MAX_BLOCK_ROWS], *list[TD_MAX_BLOCK_ROWS];
    for (uint32_t i = 0; i < count; i++) {
        tandem__peer__segment__init(list[i] = &segments[i]);
        segments[i].conversation = seats[i].job->generation->conversation->id;
        segments[i].rows = seats[i].samples;
        segments[i].temperature = seats[i].job->generation->order.temperature;
    }
    Tandem__Peer__Open open = TANDEM__PEER__OPEN__INIT;
    open.model = first->model;
    open.pass = list;
    open.n_pass = count;
    td_session_run *run;
    TD_TRY(td_runs_open_as(first->session, open, first->served, plan, &run));
    for (const td_seat *seat = seats; seat < seats + count; seat++) {
        const td_chat *chat = seat->job->generation->conversation->chat;
        for (uint32_t i = 0, slot = seat->first_sample; i < seat->samples; i++, slot++)
            td_pass_set_row(run->schedule.run, seat->row + i, chat->tokens[slot],
                            chat->positions[slot], chat->counts);
    }
    return td_runs_seat_as(first->session, run, seats, count);
}

static uint32_t count_token_passes(const td_job *job) {
    uint32_t count = 0;
    for (const td_session_run *run = job->session->base.runs; run; run = run->next)
        count += run->served == job->served && run->seat_count &&
                 td_run_kind_of(run->plan) == TD_RUN_PASS && is_token(run->seats);
    return count;
}

/* A model's conversations share a few passes, which do not wait for each other. This opens one for
 * the job and later ones, unless there are enough. */
static td_status pass_tokens(const td_data_owner *owner, td_job *job) {
    const uint32_t most_passes = TD_MAX(job->session->base.threads / 2, 1u);
    if (count_token_passes(job) >= most_passes)
        return TD_OK;
    uint32_t talking = 0, count = 0;
    for (const td_job *each = owner->jobs; each; each = each->next)
        talking += each->served == job->served && is_under_way(each);
    td_seat seats[TD_MAX_BLOCK_ROWS];
    const size_t most_rows = TD_MIN(td_ceil_div(talking, most_passes), TD_COUNT(seats));
    for (td_job *each = job; each && count < most_rows; each = each->next) {
        seats[count] = each->served == job->served ? next_rows(each) : (td_seat){0};
        count += seats[count].samples && is_token(&seats[count]);
    }
    for (uint32_t first = 0, taken; first < count; first += taken) {
        taken = count - first;
        TD_TRY(open_pass(seats + first, &taken));
    }
    return TD_OK;
}

td_status td_passes_start(td_data_owner *owner, td_job **failed) {
    for (td_job *job = owner->jobs; (*failed = job); job = job->next) {
        td_seat seat = next_rows(job);
        if (seat.samples)
            TD_TRY(is_token(&seat) ? pass_tokens(owner, job) : open_pass(&seat, &(uint32_t){1}));
        if (is_under_way(job))
            TD_TRY(open_blocks(job));
    }
    return TD_OK;
}
