#include "daemon/data_owner/generation.h"

#include "models/decoder/stages.h"
#include "models/graph/lengths.h"
#include "models/graph/values.h"

enum { OF_PROMPT, OF_TOKENS, COSTS };

static const td_decoder *decoder_of(const td_job *job) {
    return job->served->offer->decoder;
}

static void take_sample(td_job *job) {
    td_generation *g = job->generation;
    const uint32_t *sample = g->prompts + job->finished * (g->width + (size_t)1);
    g->order.prompt_tokens = *sample;
    g->order.prompt = sample + 1;
    g->begun = false;
}

/* The samples of a request are all padded as its longest is. */
void td_generation_place(td_job *job, uint32_t first, uint32_t cached_tokens) {
    td_generation *g = job->generation;
    g->first = first;
    g->cached_tokens = cached_tokens;
    g->prompt_end = first + td_length_for(g->width - cached_tokens, UINT32_MAX);
    g->end = TD_MIN(g->prompt_end + g->order.most_tokens - 1, td_decoder_slots(decoder_of(job)));
    g->end = TD_MAX(g->end, g->prompt_end);
    job->price = (g->end - first) * job->samples;
}

td_status td_generation_new(td_job *job, const td_job_order *order) {
    const size_t pitch = order->tokens + (size_t)1;
    TD_REQUIRE(order->samples <= UINT32_MAX / (2 * TD_MAX_CONTEXT), TD_ELIMIT,
               "a job for a decoder has too many samples");
    td_generation *g = job->generation =
        td_secret_alloc(1, sizeof *g + order->samples * pitch * sizeof *g->prompts);
    TD_REQUIRE(g, TD_ENOMEM, "out of memory");
    TD_ALLOC(job->layers, COSTS);
    job->layer_count = COSTS;
    job->layers[OF_PROMPT].kind = "prompt";
    job->layers[OF_TOKENS] = (td_layer_cost){1, .kind = "tokens"};
    job->prepared = false;
    g->width = order->tokens;
    g->order = order->generation ? *order->generation : (td_generation_order){.most_tokens = 1};
    g->order.most_tokens = TD_MIN(g->order.most_tokens, (uint32_t)TD_MAX_CONTEXT);
    if (g->order.conversation)
        g->order.conversation = memcpy(g->id, g->order.conversation, sizeof g->id);
    if (order->generation) {
        *g->prompts = order->tokens;
        memcpy(g->prompts + 1, g->order.prompt, order->tokens * sizeof *g->prompts);
    } else {
        TD_ALLOC_SECRET(*job->outputs,
                        order->samples * td_port_words(job->served->offer->graph->outputs));
    }
    for (size_t i = 0; !order->generation && i < (size_t)order->samples * order->tokens; i++) {
        uint32_t *sample = g->prompts + i / order->tokens * pitch;
        sample[1 + *sample] = (uint32_t)order->inputs[0][i];
        *sample += (uint32_t)order->inputs[1][i];
    }
    take_sample(job);
    td_generation_place(job, 0, 0);
    return TD_OK;
}

void td_generation_write_prompt(const td_job *job) {
    const td_generation *g = job->generation;
    td_chat *chat = g->conversation->chat;
    const uint32_t start = g->prompt_end - (g->order.prompt_tokens - g->cached_tokens);
    for (uint32_t slot = g->first; slot < g->prompt_end; slot++) {
        chat->in_prompt[slot] = slot > g->first;
        chat->counts[slot] = slot >= start;
        chat->positions[slot] = g->cached_tokens + (slot - start) * chat->counts[slot];
        chat->tokens[slot] = g->order.prompt[chat->positions[slot]];
    }
}

/* ---- Results ---- */

static void add_costs(const td_seat *seat, const td_session_run *run) {
    td_job *job = seat->job;
    td_layer_cost *sum =
        &job->layers[seat->first_sample < job->generation->prompt_end ? OF_PROMPT : OF_TOKENS];
    for (uint32_t s = 0, rows = run->plan->key.batch; s < run->plan->step_count; s++) {
        const td_layer_cost *cost = &run->schedule.costs[s];
        sum->prepare_seconds += cost->prepare_seconds;
        sum->evaluate_seconds += cost->evaluate_seconds;
        sum->prepare_bytes += cost->prepare_bytes * seat->samples / rows;
        sum->online_bytes += cost->online_bytes * seat->samples / rows;
        sum->rounds += cost->rounds;
    }
}

static td_status keep_result(td_job *job, const uint64_t *result, bool in_range) {
    const td_decoder *d = decoder_of(job);
    const size_t count = td_port_words(job->served->offer->graph->outputs);
    uint64_t *output = *job->outputs + job->finished * count;
    job->in_range[job->finished++] = in_range;
    for (size_t i = 0; i < count; i++)
        output[i] =
            (d->is.reveals_scores ? result[i] : td_token_of(d, *result)) & -(uint64_t)in_range;
    if (job->finished < job->samples)
        take_sample(job);
    for (size_t sample = 0; job->finished == job->samples && sample < job->samples; sample++)
        TD_REQUIRE(job->in_range[sample], TD_ERANGE,
                   "sample %zu: a value left the range of the model's fixed-point numbers", sample);
    return TD_OK;
}

/* Where the context is full would tell the prompt's exact length, so padding then follows the last
 * token up to the public end. */
static td_status go_on(td_job *job, const uint64_t *result, bool in_range, uint32_t slot) {
    td_generation *g = job->generation;
    td_chat *chat = g->conversation->chat;
    const bool pads = !chat->counts[slot - 1];
    uint32_t token = chat->tokens[slot - 1], position = chat->positions[slot - 1];
    bool wanted = pads || (in_range && g->order.next(g->order.context, result, &token));
    if (!wanted || slot == g->end) {
        job->in_range[job->finished++] = in_range || pads;
        TD_REQUIRE(in_range || pads, TD_ERANGE,
                   "at token %u, a value left the range of the model's fixed-point numbers",
                   slot - g->prompt_end + 1);
        return TD_OK;
    }
    chat->counts[slot] = position + 1 < decoder_of(job)->is.context;
    chat->positions[slot] = position + chat->counts[slot];
    chat->tokens[slot] = token;
    chat->in_prompt[slot] = false;
    return TD_OK;
}

td_status td_generation_collect(const td_seat *seat, const td_session_run *run) {
    td_job *job = seat->job;
    td_generation *g = job->generation;
    const uint32_t slot = seat->first_sample + seat->samples;
    add_costs(seat, run);
    if (td_run_kind_of(run->plan) == TD_RUN_BLOCK)
        return TD_OK;
    g->spent += seat->samples;
    if (slot < g->prompt_end)
        return TD_OK;
    const td_run *pass = run->schedule.run;
    size_t index =
        seat->row + seat->samples - 1 - (run->plan->key.batch - td_pass_scored(run->plan));
    const uint64_t *result = pass->results + index * td_port_words(run->plan->graph->outputs);
    return g->order.next ? go_on(job, result, pass->in_range[index], slot)
                         : keep_result(job, result, pass->in_range[index]);
}

void td_generation_report(const td_job *job, td_job_result *result) {
    const td_generation *g = job->generation;
    result->cached_tokens = g->cached_tokens;
    result->conversation = g->kept ? g->id : NULL;
}

td_job_progress td_generation_progress(const td_job *job, uint64_t scale) {
    const td_generation *g = job->generation;
    return (td_job_progress){g->spent          ? TD_JOB_EVALUATING
                             : g->conversation ? TD_JOB_PREPARING
                                               : TD_JOB_QUEUED,
                             g->spent * scale * job->samples / job->price, scale * job->samples,
                             job->samples, job->finished};
}
