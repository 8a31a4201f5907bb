#include "client/bench/measure.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "client/bench/timeline.h"
#include "client/operands.h"
#include "client/system.h"
#include "client/terminal.h"

enum { DEFAULT_REPEAT = 3, CALLERS = 3, MIN_SUSTAINED_JOBS = 6 };

static const double poll_seconds = 0.005;

typedef struct {
    const td_options *options;
    td_figures *figures;
    td_daemons *daemons;
    td_progress *progress;
    td_grpc_client *client; /* the data owner's API */
    td_remote_model *model;
    double **inputs; /* by port */
    double *times;   /* of the repeats */
    double slowest_seconds;
    double last_start, last_end; /* of the last job that ran alone */
    bool partial;                /* made-up inputs may leave fitted ranges, which changes no cost */
} bench;

static void bench_clear(bench *b) {
    td_progress_free(b->progress);
    for (size_t i = 0; b->inputs && i < b->model->input_count; i++)
        free(b->inputs[i]);
    free(b->inputs);
    free(b->times);
    td_remote_model_free(b->model);
    td_grpc_client_free(b->client);
    td_daemons_free(b->daemons);
}

void td_figures_clear(td_figures *figures) {
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        td_message_free(figures->parties[party].state);
    free(figures->layer_costs);
    *figures = (td_figures){0};
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* ---- Daemons ---- */

/* Starts the parties from `first` on, and times them until the data owner has a session. */
static td_status start(bench *b, td_trial_party first, td_trial_mode mode, double *seconds) {
    td_progress_set(b->progress, "opening a session");
    double begin = td_clock_seconds();
    for (int party = first; party < TD_TRIAL_PARTIES; party++)
        TD_TRY(td_daemons_start(b->daemons, party, mode));
    TD_TRY(td_daemons_wait_ready(b->daemons));
    *seconds = td_clock_seconds() - begin;
    td_grpc_client_free(TD_TAKE(b->client));
    return td_daemons_connect(b->daemons, TD_TRIAL_DATA_OWNER, &b->client);
}

static td_status find_model_state(const td_remote_state *state,
                                  const Tandem__V1__ModelState **model) {
    TD_REQUIRE(state->n_peers == 1 && state->peers[0]->n_models == 1, TD_EUNAVAILABLE,
               "the data owner lost its session: %s",
               state->n_peers ? state->peers[0]->problem : "");
    *model = state->peers[0]->models[0];
    return TD_OK;
}

/* Notes what only the running daemon can tell, and then what only its end can. */
static td_status stop(bench *b, td_trial_party party) {
    td_party_usage *parties = b->figures->parties, *usage = &parties[party];
    td_message_free(TD_TAKE(usage->state));
    TD_TRY(td_daemons_status(b->daemons, party, &usage->state));
    usage->peak_gpu_bytes = TD_MAX(usage->peak_gpu_bytes, usage->state->peak_gpu_bytes);
    if (party == TD_TRIAL_DATA_OWNER) {
        const Tandem__V1__ModelState *model;
        TD_TRY(find_model_state(usage->state, &model));
        usage->gpu_layers = model->gpu_layers;
        usage->cpu_layers = model->cpu_layers;
        parties[TD_TRIAL_MODEL_OWNER].gpu_layers = model->peer_gpu_layers;
        parties[TD_TRIAL_MODEL_OWNER].cpu_layers = model->peer_cpu_layers;
        parties[TD_TRIAL_MODEL_OWNER].gpu_products = model->gpu_products;
    }
    TD_TRY(td_daemons_stop(b->daemons, party));
    usage->peak_rss_bytes = td_daemons_peak_rss_bytes(b->daemons, party);
    return TD_OK;
}

/* ---- Jobs ---- */

static td_status choose_tokens(bench *b) {
    size_t most = b->model->tokens, given = b->options->tokens;
    TD_REQUIRE(most || !given, TD_EINVAL, "--tokens is for a model of texts, and this is none");
    b->figures->tokens = (uint32_t)(given            ? given
                                    : b->model->mask ? TD_MIN(most, (size_t)TD_USUAL_TOKENS)
                                                     : most);
    td_remote_model_set_tokens(b->model, b->figures->tokens);
    return TD_OK;
}

/* One text with no padding. */
static double make_token(const bench *b, const td_remote_port *port, unsigned short seed[3]) {
    if (strcmp(port->role, "ids") != 0)
        return port == b->model->mask;
    double id = floor(erand48(seed) * port->high);
    return id + (port->high > 0 && id >= b->model->description->texts->pad_id);
}

/* A column of categories gets its list's first, since others may be refused. */
static void set_categories(const bench *b, size_t port, size_t first_column) {
    const Tandem__V1__DescribeModelResponse *description = b->model->description;
    size_t width = td_dims_count(&b->model->inputs[port].sample);
    for (size_t i = 0; i < description->n_categories; i++) {
        const Tandem__V1__Categories *list = description->categories[i];
        size_t place = list->column - first_column;
        for (size_t sample = 0; place < width && sample < b->figures->batch; sample++)
            b->inputs[port][sample * width + place] = list->n_numbers ? list->numbers[0] : 0;
    }
}

static td_status make_inputs(bench *b, const char *name) {
    TD_AUTO(td_message_drop) td_remote_state *state = NULL;
    TD_TRY(td_remote_status(b->client, &state));
    TD_TRY(td_remote_model_new(b->client, name, &b->model));
    TD_TRY(choose_tokens(b));
    size_t limit = td_remote_batch_limit(state, b->model);
    TD_REQUIRE(b->figures->batch <= limit, TD_ELIMIT,
               "--batch is %u, but a job of this model holds at most %zu samples",
               b->figures->batch, limit);

    unsigned short seed[3] = {1, 2, 3};
    TD_ALLOC(b->inputs, b->model->input_count);
    for (size_t port = 0, first_column = 0; port < b->model->input_count; port++) {
        size_t count = b->figures->batch * td_dims_count(&b->model->inputs[port].sample);
        TD_ALLOC(b->inputs[port], count);
        const td_remote_port *p = &b->model->inputs[port];
        bool fits = p->low <= 0 && p->high >= 1;
        for (size_t i = 0; b->model->tokens && i < count; i++)
            b->inputs[port][i] = make_token(b, p, seed);
        for (size_t i = 0; !b->model->tokens && i < count; i++) {
            double value =
                fits ? erand48(seed) : p->low + (p->high - p->low) * (0.25 + erand48(seed) / 2);
            b->inputs[port][i] = p->element.kind == 'f' ? value : rint(value);
        }
        set_categories(b, port, first_column);
        first_column += td_dims_count(&p->sample);
    }
    return TD_OK;
}

/* With `record`, the job's traffic and layers become the ones reported. */
static td_status submit(const bench *b, td_grpc_client *client, bool record, td_remote_cost *cost) {
    td_remote_job job = {.samples = b->figures->batch, .inputs = (const double *const *)b->inputs};
    TD_AUTO(td_drop) bool *in_range = NULL;
    if (b->partial)
        TD_ALLOC(in_range, job.samples);
    job.in_range = in_range;
    if (record) {
        free(TD_TAKE(b->figures->layer_costs));
        job.layer_costs = &b->figures->layer_costs;
    }
    TD_TRY(td_remote_infer(client, b->model, &job, cost));
    if (record)
        b->figures->cost = *cost;
    return TD_OK;
}

static td_status time_job(bench *b, bool record, double *seconds, bool *prepared) {
    td_remote_cost cost;
    b->last_start = td_clock_seconds();
    TD_TRY(submit(b, b->client, record, &cost));
    b->last_end = td_clock_seconds();
    *seconds = b->last_end - b->last_start;
    *prepared = cost.prepared;
    b->slowest_seconds = fmax(b->slowest_seconds, *seconds);
    return TD_OK;
}

static td_status measure_cold(bench *b) {
    uint32_t repeat = b->figures->repeat;
    for (uint32_t i = 0; i < repeat; i++) {
        bool prepared;
        td_progress_set(b->progress, "cold job %u of %u", i + 1, repeat);
        TD_TRY(time_job(b, true, &b->times[i], &prepared));
        TD_REQUIRE(!prepared, TD_EINTERNAL, "a job that should have been cold found material");
    }
    b->figures->first_s = b->times[0];
    b->figures->cold_s = median(b->times, repeat);
    return TD_OK;
}

typedef struct {
    const bench *bench;
    atomic_int *jobs_left;
    bool record; /* its first job */
    pthread_t thread;
    td_error error;
} caller;

static td_status call_until_done(caller *c) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_TRY(td_daemons_connect(c->bench->daemons, TD_TRIAL_DATA_OWNER, &client));
    /* Each caller's first job is set aside for it, so that the recording caller gets one. */
    do {
        td_remote_cost cost;
        TD_TRY(submit(c->bench, client, c->record, &cost));
        c->record = false;
    } while (atomic_fetch_sub(c->jobs_left, 1) > 0);
    return TD_OK;
}

static void *run_caller(void *context) {
    caller *c = context;
    td_error_save(&c->error, call_until_done(c));
    if (c->error.code)
        atomic_store(c->jobs_left, 0);
    return NULL;
}

static td_status measure_sustained(bench *b) {
    int jobs = TD_MAX(MIN_SUSTAINED_JOBS, 2 * (int)b->figures->repeat), started = 0;
    atomic_int jobs_left = jobs - CALLERS;
    caller callers[CALLERS];
    td_status status = TD_OK;
    td_progress_set(b->progress, "%d jobs from %d callers", jobs, CALLERS);

    double begin = td_clock_seconds();
    while (started < CALLERS && !status.code) {
        caller *c = &callers[started];
        *c = (caller){b, &jobs_left, .record = !started && !b->figures->layer_costs};
        status = td_side_thread_start(&c->thread, run_caller, c);
        started += !status.code;
    }
    for (int i = 0; i < started; i++)
        pthread_join(callers[i].thread, NULL);
    double seconds = td_clock_seconds() - begin;

    TD_TRY(status);
    for (int i = 0; i < started; i++)
        TD_TRY(td_error_raise(&callers[i].error));
    b->figures->sustained_s = seconds / jobs;
    b->slowest_seconds = fmax(b->slowest_seconds, b->figures->sustained_s);
    return TD_OK;
}

/* Preparing is most of a cold job, so one that takes ten times as long is not coming. */
static td_status wait_for_material(bench *b, bool *came) {
    double patience = b->slowest_seconds > 0 ? 10 + 10 * b->slowest_seconds : 300;
    for (double begin = td_clock_seconds();; td_pause_seconds(poll_seconds)) {
        TD_AUTO(td_message_drop) td_remote_state *state = NULL;
        const Tandem__V1__ModelState *model;
        TD_TRY(td_remote_status(b->client, &state));
        TD_TRY(find_model_state(state, &model));
        *came = model->prepared_jobs > 0;
        if (*came || td_clock_seconds() - begin > patience)
            return TD_OK;
    }
}

/* Leaves ready_s unmeasured if the daemons prepare nothing for this job. A daemon cannot know the
 * size of a batch or a text before it has seen one, so the first job may miss, and is not counted.
 */
static td_status measure_ready(bench *b) {
    uint32_t repeat = b->figures->repeat, misses_left = b->figures->batch > 1 || b->figures->tokens;
    for (uint32_t i = 0; i < repeat;) {
        bool prepared;
        td_progress_set(b->progress, "prepared job %u of %u", i + 1, repeat);
        TD_TRY(wait_for_material(b, &prepared));
        if (prepared)
            TD_TRY(time_job(b, !b->figures->layer_costs, &b->times[i], &prepared));
        if (prepared)
            i++;
        else if (!misses_left--)
            return TD_OK;
    }
    b->figures->ready_s = median(b->times, repeat);
    return TD_OK;
}

static int by_token_time(const void *a, const void *b) {
    const td_token_figures *x = a, *y = b;
    return isnan(x->token_s) ? ascending(&x->first_token_s, &y->first_token_s)
                             : ascending(&x->token_s, &y->token_s);
}

static td_status measure_generation(bench *b) {
    td_figures *figures = b->figures;
    TD_AUTO(td_drop) td_token_figures *runs = NULL;
    TD_ALLOC(runs, figures->repeat);
    for (uint32_t i = 0; i < figures->repeat; i++) {
        td_progress_set(b->progress, "generation %u of %u", i + 1, figures->repeat);
        b->last_start = td_clock_seconds();
        TD_TRY(td_conversations_time(b->daemons, b->model, figures->batch, figures->tokens,
                                     b->options->generate, &runs[i]));
        b->last_end = td_clock_seconds();
        b->times[i] = runs[i].first_token_s;
    }
    qsort(runs, figures->repeat, sizeof *runs, by_token_time);
    figures->generation = runs[figures->repeat / 2];
    figures->generation.first_token_s = median(b->times, figures->repeat);
    return TD_OK;
}

static td_status measure_all(bench *b, const char *name, unsigned wanted) {
    td_figures *figures = b->figures;
    const char *trace = b->options->trace;
    td_trial_mode cold = {.prepare_ahead = 0, .trace = trace != NULL};
    TD_TRY(start(b, TD_TRIAL_MODEL_OWNER, cold, &figures->setup_s));
    TD_TRY(make_inputs(b, name));
    if (wanted & TD_MEASURE_COLD)
        TD_TRY(measure_cold(b));
    if (b->options->generate)
        TD_TRY(measure_generation(b));
    double cold_start = b->last_start, cold_end = b->last_end;
    if (wanted & TD_MEASURE_SUSTAINED)
        TD_TRY(measure_sustained(b));
    TD_TRY(stop(b, TD_TRIAL_DATA_OWNER));

    td_trial_mode ahead = {.prepare_ahead = wanted & TD_MEASURE_READY ? 1 : 0};
    TD_TRY(start(b, TD_TRIAL_DATA_OWNER, ahead, &figures->session_s));
    if (wanted & TD_MEASURE_READY)
        TD_TRY(measure_ready(b));
    TD_TRY(stop(b, TD_TRIAL_DATA_OWNER));
    TD_TRY(stop(b, TD_TRIAL_MODEL_OWNER));
    if (!trace)
        return TD_OK;

    td_timeline_source sources[TD_TRIAL_PARTIES];
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        sources[party] = (td_timeline_source){td_trial_party_title(party),
                                              td_daemons_path(b->daemons, party, TD_TRIAL_TRACE)};
    return td_timeline_merge(sources, TD_TRIAL_PARTIES, cold_start, cold_end, trace);
}

td_status td_measure(const td_options *options, const td_description *model, uint32_t memory_mb,
                     td_figures *figures) {
    bool generates;
    TD_TRY(td_trial_generates(model, &generates));
    TD_REQUIRE(generates || !options->generate, TD_EINVAL,
               "--generate is for a model that generates text, and this is none");
    TD_REQUIRE(!generates || !(options->only & TD_MEASURE_READY), TD_EINVAL,
               "a conversation prepares as it goes, so there is no `ready` to measure");
    *figures = (td_figures){
        .batch = options->batch ? options->batch : 1,
        .repeat = options->repeat ? options->repeat : DEFAULT_REPEAT,
        .first_s = NAN,
        .cold_s = NAN,
        .ready_s = NAN,
        .sustained_s = NAN,
    };
    unsigned wanted = options->only ? options->only : generates ? TD_MEASURE_COLD : ~0u;
    TD_AUTO(bench_clear)
    bench b = {.options = options, .figures = figures, .partial = model->fitted.count};
    b.progress = options->verbose ? NULL : td_progress_new();
    TD_ALLOC(b.times, figures->repeat);
    TD_TRY(td_daemons_new(options, model, memory_mb, &b.daemons));
    TD_TRY(td_daemons_explain(b.daemons, measure_all(&b, model->name, wanted)));

    static const char unprepared[] =
        "the daemons did not prepare a whole job ahead, so there is no "
        "ready_s; raise --memory-mb or lower --batch";
    TD_REQUIRE(wanted != TD_MEASURE_READY || !isnan(figures->ready_s), TD_ELIMIT, "%s", unprepared);
    td_progress_free(TD_TAKE(b.progress));
    if ((wanted & TD_MEASURE_READY) && isnan(figures->ready_s))
        td_note("%s", unprepared);
    return TD_OK;
}
