#include "daemon/data_owner/job.h"

#include <string.h>

#include "base/clock.h"
#include "daemon/data_owner/generation.h"
#include "models/graph/values.h"

static const td_offer *offer_of(const td_job *job) {
    return job->served->offer;
}

td_status td_job_new(td_data_owner_session *session, const td_job_order *order, td_job **made) {
    td_served *served = order->served;
    uint32_t samples = order->samples;
    TD_AUTO(td_job_drop) td_job *job = NULL;
    TD_ALLOC(job, 1);
    *job =
        (td_job){.session = session,
                 .model = order->model,
                 .served = served,
                 .done = order->done,
                 .context = order->context,
                 .samples = samples,
                 .price = samples,
                 .arrived = td_clock_seconds(),
                 .size_class = td_served_size_class(served, samples),
                 .run_batch = TD_MIN(session->max_batch, served->protocol->largest_batch(served)),
                 .asked = !session->base.metered,
                 .admitted = !session->base.metered,
                 .prepared = true};
    const td_graph *graph = offer_of(job)->graph;
    TD_ALLOC(job->inputs, graph->input_count);
    TD_ALLOC(job->outputs, graph->output_count);
    TD_ALLOC_SECRET(job->in_range, samples);
    if (served->offer->decoder)
        TD_TRY(td_generation_new(job, order));
    for (uint32_t i = 0; !job->generation && i < graph->input_count; i++) {
        size_t count = samples * td_port_words(&graph->inputs[i]);
        TD_ALLOC_SECRET(job->inputs[i], count);
        memcpy(job->inputs[i], order->inputs[i], count * sizeof **job->inputs);
    }
    *made = TD_TAKE(job);
    return TD_OK;
}

uint64_t td_job_bytes(const td_served *served, uint32_t samples) {
    const td_graph *graph = served->offer->graph;
    uint64_t words = 0;
    for (uint32_t i = 0; i < graph->input_count; i++)
        words += td_port_words(&graph->inputs[i]);
    for (uint32_t i = 0; i < graph->output_count; i++)
        words += td_port_words(&graph->outputs[i]);
    return sizeof(uint64_t) * words * samples;
}

void td_job_free(td_job *job) {
    if (!job)
        return;
    const td_graph *graph = offer_of(job)->graph;
    for (uint32_t i = 0; job->inputs && i < graph->input_count; i++)
        td_secret_free(job->inputs[i]);
    for (uint32_t i = 0; job->outputs && i < graph->output_count; i++)
        td_secret_free(job->outputs[i]);
    td_secret_free(job->in_range);
    td_secret_free(job->generation);
    free(job->inputs);
    free(job->outputs);
    free(job->layers);
    td_waiter_cancel(&job->waiter);
    free(job->ending);
    free(job);
}

td_status td_job_ask_quota(td_job *job) {
    if (job->asked)
        return TD_OK;
    job->asked = true;
    Tandem__Peer__Admit admit = TANDEM__PEER__ADMIT__INIT;
    admit.job = job->id;
    admit.model = job->model;
    admit.samples = job->price;
    return td_control_send(job->session->base.control, TD_CONTROL(ADMIT, admit, &admit));
}

void td_job_fill(const td_seat *seat, td_session_run *run) {
    const td_graph *graph = run->plan->graph;
    for (uint32_t i = 0; i < graph->input_count; i++) {
        const td_port *port = &graph->inputs[i];
        uint64_t *tensor = run->schedule.run->tensors[port->tensor];
        td_values_place(port, seat->job->inputs[i] + seat->first_sample * td_port_words(port),
                        seat->samples,
                        tensor + (size_t)seat->row * graph->nodes[port->tensor].count);
    }
}

/* A model's steps are the same at every batch size. */
static td_status add_costs(const td_seat *seat, const td_session_run *run) {
    td_job *job = seat->job;
    uint32_t rows = run->schedule.run->samples;
    if (!job->layers)
        TD_ALLOC(job->layers, run->plan->step_count);
    job->layer_count = run->plan->step_count;
    for (size_t s = 0; s < job->layer_count; s++) {
        td_layer_cost *sum = &job->layers[s];
        const td_layer_cost *cost = &run->schedule.costs[s];
        sum->node = run->plan->steps[s].named_node;
        sum->kind = run->plan->steps[s].name;
        sum->prepare_seconds += cost->prepare_seconds;
        sum->evaluate_seconds += cost->evaluate_seconds;
        sum->prepare_bytes += cost->prepare_bytes * seat->samples / rows;
        sum->online_bytes += cost->online_bytes * seat->samples / rows;
        sum->rounds += cost->rounds;
    }
    return TD_OK;
}

td_status td_job_collect(const td_seat *seat, const td_session_run *run) {
    td_job *job = seat->job;
    const td_graph *graph = run->plan->graph;
    const uint64_t *from = run->schedule.run->results + seat->row * run->plan->output_count;
    for (size_t s = 0, sample = seat->first_sample; s < seat->samples; s++, sample++) {
        job->in_range[sample] = run->schedule.run->in_range[seat->row + s];
        uint64_t kept = -(uint64_t)job->in_range[sample];
        for (uint32_t i = 0; i < graph->output_count; i++) {
            size_t count = td_port_words(&graph->outputs[i]);
            if (!job->outputs[i])
                TD_ALLOC_SECRET(job->outputs[i], job->samples * count);
            for (size_t at = sample * count; at < (sample + 1) * count; at++)
                job->outputs[i][at] = *from++ & kept;
        }
    }
    job->finished += seat->samples;
    TD_TRY(add_costs(seat, run));
    for (size_t sample = 0; job->finished == job->samples && sample < job->samples; sample++)
        if (!job->in_range[sample])
            return td_values_out_of_range(&graph->format, sample);
    return TD_OK;
}

void td_job_count(const td_job *job, td_outcome outcome) {
    td_model_counts *counts = td_session_counts(&job->session->base, job->served);
    td_counts_add(counts, outcome, job->price);
    if (outcome == TD_JOB_OK)
        td_counts_add_cost(counts, job->layers, job->layer_count,
                           td_clock_seconds() - job->arrived);
}

td_audit_entry td_job_audit_entry(const td_job *job, td_outcome outcome) {
    td_audit_entry entry =
        td_session_audit_entry(&job->session->base, job->served, job->price, outcome);
    for (size_t i = 0; i < job->layer_count; i++)
        entry.bytes += job->layers[i].prepare_bytes + job->layers[i].online_bytes;
    return entry;
}

void td_job_report(const td_job *job, td_status status) {
    bool whole = !status.code || status.code == TD_ERANGE;
    td_job_result result = {.status = status,
                            .in_range =
                                whole && job->finished == job->samples ? job->in_range : NULL,
                            .offer = offer_of(job),
                            .samples = job->samples,
                            .outputs = (const uint64_t *const *)job->outputs,
                            .seconds = td_clock_seconds() - job->arrived,
                            .prepared = job->prepared,
                            .layers = job->layers,
                            .layer_count = job->layer_count};
    for (size_t i = 0; i < job->layer_count; i++) {
        const td_layer_cost *layer = &job->layers[i];
        result.bytes += layer->prepare_bytes + layer->online_bytes;
        result.online_bytes += layer->online_bytes;
        result.rounds += layer->rounds;
    }
    if (job->generation)
        td_generation_report(job, &result);
    job->done(job->context, &result);
}

td_job_progress td_job_get_progress(const td_job *job) {
    enum { SCALE = 1000 };
    if (job->generation)
        return td_generation_progress(job, SCALE);
    td_job_progress progress = {job->finished ? TD_JOB_EVALUATING : TD_JOB_QUEUED,
                                (uint64_t)job->finished * SCALE, (uint64_t)job->samples * SCALE,
                                job->samples, job->finished};
    const td_session *s = &job->session->base;
    for (const td_session_run *run = s->runs; run; run = run->next) {
        if (!run->seat_count)
            continue;
        const td_seat *seat = run->seats, *end = seat + run->seat_count;
        while (seat < end && seat->job != job)
            seat++;
        if (seat == end || !run->granted)
            continue;
        td_run_progress tasks = td_session_progress(s, run);
        progress.done += tasks.done * seat->samples * SCALE / tasks.total;
        if (progress.phase != TD_JOB_EVALUATING)
            progress.phase = tasks.evaluating ? TD_JOB_EVALUATING : TD_JOB_PREPARING;
    }
    return progress;
}
