#include "engine/pipeline.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/trace.h"
#include "engine/protocol.h"
#include "mpc/ot/schedule.h"

/* Enough pieces in flight that encrypting, both directions of the link and applying all overlap. */
enum { HE_LANES = 6 };

/* One in so many tasks of a kind goes to the oldest run, whatever its size. */
enum { OLDEST_TURN = 4 };

enum { LANE_BYTES = 1 << 20 }; /* a connection's buffers, and the used part of a stack */

typedef struct {
    td_pipeline *pipeline;
    td_task_kind kind;
    uint32_t index, lpn_set; /* index: among the lanes of its kind */
    bool for_brief;
    td_connection *connection;
    pthread_t thread;
    td_worker worker;
    uint64_t sent_bytes, received_bytes; /* under the lock: as of its last task */
    uint64_t scratch_bytes;              /* likewise */
    uint64_t begun, ended;               /* tasks, likewise */
    _Atomic double quiet_since;          /* 0 unless it waits for the peer, or for a task */
} lane;

/* What precedes a task's bulk data. */
typedef struct {
    uint64_t run;
    uint32_t task;
    uint32_t left_out; /* in evaluation: samples at the end of the batch */
} announcement;
_Static_assert(sizeof(announcement) == TD_ANNOUNCEMENT_BYTES, "costs count it");

struct td_pipeline {
    td_pipeline_options options;
    uint32_t lanes_of[TD_TASK_KINDS], lane_count;
    lane *lanes;
    td_keyring keyring;
    td_ot_source **ots; /* one for each OT lane */

    pthread_mutex_t lock;
    pthread_cond_t changed[TD_TASK_KINDS], changed_for_brief[TD_TASK_KINDS];
    unsigned passes[TD_TASK_KINDS]; /* of the oldest run, since it last had a task */
    td_schedule *runs;              /* oldest first */
    uint32_t lanes_ready;
    bool prepares[TD_TASK_KINDS]; /* the keys, or the OTs, are set up */
    uint64_t uncounted_sent_bytes, uncounted_received_bytes;
    atomic_bool stopping;   /* which a long task reads without the lock */
    _Atomic uint64_t beats; /* rises as bytes move or a long task gets on */
    td_error error;
};

static void count_layers_done(td_schedule *run) {
    const td_plan *plan = run->run->plan;
    while (run->layers_done < plan->step_count &&
           run->pieces_done[run->layers_done] == plan->steps[run->layers_done].tasks[TD_TASK_HE])
        run->layers_done++;
}

td_status td_schedule_init(td_schedule *schedule, uint64_t id, td_run *run) {
    schedule->id = id;
    schedule->run = run;
    schedule->size_class = td_served_size_class(run->served, run->plan->key.batch);
    TD_ALLOC(schedule->pieces_done, run->plan->step_count);
    TD_ALLOC(schedule->costs, run->plan->step_count);
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        TD_ALLOC(schedule->states[kind], run->plan->task_count[kind]);
    count_layers_done(schedule);
    return TD_OK;
}

void td_schedule_clear(td_schedule *schedule) {
    td_run_free(schedule->run);
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        free(schedule->states[kind]);
    free(schedule->pieces_done);
    free(schedule->costs);
}

static const td_plan *plan_of(const td_schedule *schedule) {
    return schedule->run->plan;
}

/* ---- Scheduling, under the lock ---- */

static void wake_all(td_pipeline *p) {
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++) {
        pthread_cond_broadcast(&p->changed[kind]);
        pthread_cond_broadcast(&p->changed_for_brief[kind]);
    }
}

static bool is_ready(const td_pipeline *p, const td_schedule *run, td_task_kind kind,
                     uint32_t task) {
    const td_plan_step *step = &plan_of(run)->steps[plan_of(run)->step_of[kind][task]];
    if (kind != TD_TASK_EVALUATE)
        return p->prepares[kind] && run->done[TD_TASK_EVALUATE] >= step->ots_after;
    const uint8_t *ots = run->states[TD_TASK_OT] + step->first_task[TD_TASK_OT];
    return run->active && p->prepares[TD_TASK_HE] && run->done[kind] >= step->first_task[kind] &&
           run->layers_done > step->last_layer &&
           (!step->tasks[TD_TASK_OT] ||
            ots[(task - step->first_task[kind]) / step->ot_slices] == TD_TASK_DONE);
}

static bool is_finished(const td_schedule *run) {
    return run->done[TD_TASK_EVALUATE] == plan_of(run)->task_count[TD_TASK_EVALUATE];
}

static bool is_prepared(const td_schedule *run) {
    return run->done[TD_TASK_HE] == plan_of(run)->task_count[TD_TASK_HE] &&
           run->done[TD_TASK_OT] == plan_of(run)->task_count[TD_TASK_OT];
}

static uint64_t total(const uint32_t counts[TD_TASK_KINDS]) {
    return (uint64_t)counts[TD_TASK_HE] + counts[TD_TASK_OT] + counts[TD_TASK_EVALUATE];
}

/* A small run of a large job is not. */
static bool is_brief(const td_schedule *run) {
    return !run->size_class && td_served_is_brief(run->run->served, plan_of(run)->key.batch);
}

/* The data owner's choice among the runs that have a task ready. */
typedef struct {
    td_schedule *smallest, *oldest; /* the second is active, or NULL */
    td_schedule *brief;             /* unless all runs are */
} choice;

static bool goes_before(const td_schedule *run, const td_schedule *older) {
    return !older || run->size_class < older->size_class;
}

static choice choose(const td_pipeline *p, td_task_kind kind) {
    uint32_t least_active = UINT32_MAX;
    bool any_long = false;
    for (const td_schedule *run = p->runs; run; run = run->next) {
        if (run->active && !run->stopped)
            least_active = TD_MIN(least_active, run->size_class);
        any_long |= !is_brief(run);
    }
    choice c = {0};
    for (td_schedule *run = p->runs; run; run = run->next) {
        if (run->stopped || (!run->active && run->size_class >= least_active) ||
            run->taken[kind] == plan_of(run)->task_count[kind] ||
            !is_ready(p, run, kind, run->taken[kind]))
            continue;
        if (goes_before(run, c.smallest))
            c.smallest = run;
        if (!c.oldest && run->active)
            c.oldest = run;
        if (any_long && is_brief(run) && goes_before(run, c.brief))
            c.brief = run;
    }
    return c;
}

static td_schedule *take_turn(td_pipeline *p, const lane *l) {
    choice c = choose(p, l->kind);
    if (l->for_brief)
        return c.brief;
    unsigned *passes = &p->passes[l->kind];
    *passes = c.oldest && c.oldest != c.smallest ? (*passes + 1) % OLDEST_TURN : 0;
    return c.oldest && !*passes && c.oldest != c.smallest ? c.oldest : c.smallest;
}

static void call_lane(td_pipeline *p, td_task_kind kind) {
    choice c = choose(p, kind);
    if (c.smallest)
        pthread_cond_signal(&p->changed[kind]);
    if (c.brief)
        pthread_cond_signal(&p->changed_for_brief[kind]);
}

/* Wakes as many of the data owner's evaluation lanes as the run has tasks ready. */
static void call_lanes(td_pipeline *p, const td_schedule *run, uint32_t already) {
    const td_task_kind kind = TD_TASK_EVALUATE;
    for (uint32_t task = run->taken[kind] + already, called = 0;
         called < p->lanes_of[kind] && task < plan_of(run)->task_count[kind] &&
         is_ready(p, run, kind, task);
         task++, called++)
        pthread_cond_signal(&p->changed[kind]);
    if (is_brief(run) && choose(p, kind).brief)
        pthread_cond_signal(&p->changed_for_brief[kind]);
}

/* For OTs that waited for an evaluation. */
static void call_makers(td_pipeline *p) {
    if (p->options.role == TD_DATA_OWNER)
        call_lane(p, TD_TASK_OT);
    else
        pthread_cond_broadcast(&p->changed[TD_TASK_OT]);
}

static void record_cost(const lane *l, td_schedule *run, uint32_t s, double started,
                        const td_channel *before) {
    const td_channel *after = l->worker.party.channel;
    const td_plan_step *step = &plan_of(run)->steps[s];
    td_layer_cost *cost = &run->costs[s];
    uint64_t bytes =
        after->sent_bytes - before->sent_bytes + after->received_bytes - before->received_bytes;
    double now = td_clock_seconds();
    if (l->kind != TD_TASK_EVALUATE) {
        cost->prepare_bytes += bytes + sizeof(announcement);
        cost->prepare_seconds += now - started;
        return;
    }
    cost->online_bytes += bytes + sizeof(announcement);
    cost->evaluate_seconds = now - run->step_started;
    uint64_t rounds =
        plan_of(run)->protocol->untimed_steps
            ? 1
            : (after->flights - before->flights) *
                  td_ceil_div(step->tasks[l->kind], td_evaluation_lanes(plan_of(run)->key.threads));
    cost->rounds = TD_MAX(cost->rounds, rounds); /* a slice that is left out has none */
}

static void record_traffic(lane *l) {
    const td_channel *channel = l->worker.party.channel;
    l->pipeline->uncounted_sent_bytes += channel->sent_bytes - l->sent_bytes;
    l->pipeline->uncounted_received_bytes += channel->received_bytes - l->received_bytes;
    l->scratch_bytes = l->worker.party.scratch.cap_bytes + l->worker.room.cap_bytes;
    l->sent_bytes = channel->sent_bytes;
    l->received_bytes = channel->received_bytes;
}

static void start_task(lane *l, td_schedule *run, uint32_t task) {
    l->quiet_since = 0;
    l->begun++;
    const td_plan_step *step = &plan_of(run)->steps[plan_of(run)->step_of[l->kind][task]];
    if (l->kind == TD_TASK_EVALUATE && task == step->first_task[l->kind])
        run->step_started = td_clock_seconds();
}

static void finish_task(lane *l, td_schedule *run, uint32_t task, double started,
                        const td_channel *before) {
    td_pipeline *p = l->pipeline;
    uint32_t s = plan_of(run)->step_of[l->kind][task];
    const td_plan_step *step = &plan_of(run)->steps[s];
    pthread_mutex_lock(&p->lock);
    run->states[l->kind][task] = TD_TASK_DONE;
    run->done[l->kind]++;
    l->ended++;
    run->pieces_done[s] += l->kind == TD_TASK_HE;
    count_layers_done(run);
    record_cost(l, run, s, started, before);
    record_traffic(l);

    bool evaluates = l->kind == TD_TASK_EVALUATE;
    if (!evaluates || run->done[l->kind] == step->first_task[l->kind] + step->tasks[l->kind]) {
        if (p->options.role == TD_DATA_OWNER) /* this lane takes one itself, if it may */
            call_lanes(p, run, evaluates && !l->for_brief);
        else
            pthread_cond_broadcast(&p->changed[TD_TASK_EVALUATE]);
        if (evaluates && plan_of(run)->steps[plan_of(run)->step_count - 1].ots_after)
            call_makers(p);
    }
    if (run->stopped || (evaluates ? is_finished(run) : is_prepared(run)))
        p->options.wake(p->options.context);
    pthread_mutex_unlock(&p->lock);
}

/* ---- Lanes ---- */

static td_status stopped(void) {
    return td_fail(TD_ECANCELLED, "the session has ended");
}

static td_status lead(lane *l, td_schedule **chosen, uint32_t *task) {
    td_pipeline *p = l->pipeline;
    td_schedule *run = NULL;
    pthread_mutex_lock(&p->lock);
    l->quiet_since = td_clock_seconds();
    while (!p->stopping && !(run = take_turn(p, l)))
        pthread_cond_wait(&(l->for_brief ? p->changed_for_brief : p->changed)[l->kind], &p->lock);
    if (run) {
        *task = run->taken[l->kind]++;
        start_task(l, run, *task);
        call_lane(p, l->kind); /* another run may have been counting on this lane */
    }
    pthread_mutex_unlock(&p->lock);
    if (!run)
        return stopped();
    *chosen = run;
    l->connection->stall_seconds =
        plan_of(run)->protocol->untimed_steps ? 0 : p->options.stall_seconds;
    announcement named = {run->id, *task, 0};
    if (l->kind == TD_TASK_EVALUATE)
        named.left_out = plan_of(run)->key.batch - run->run->samples;
    return td_channel_send(l->worker.party.channel, &named, sizeof named);
}

/* An untimed step waits for as long as the one before it is being evaluated. */
static bool awaits_evaluation(const td_schedule *run) {
    return plan_of(run)->protocol->untimed_steps && run->active &&
           total(run->taken) > total(run->done) + 1;
}

/* The first task of evaluation settles it, unless a payment has. */
static td_status agree_on_samples(td_schedule *run, uint32_t left_out) {
    uint32_t batch = plan_of(run)->key.batch;
    TD_REQUIRE(left_out < (plan_of(run)->protocol->flat_cost ? 1 : batch) &&
                   (!run->sized || batch - left_out == run->run->samples),
               TD_EPEER, "the peer named a task with other samples than its run has");
    if (!run->sized)
        run->run->samples = batch - left_out;
    run->sized = true;
    return TD_OK;
}

static td_status claim(lane *l, announcement named, td_schedule **claimed) {
    td_pipeline *p = l->pipeline;
    td_schedule *run = p->runs;
    while (run && run->id != named.run)
        run = run->next;
    TD_REQUIRE(run && named.task < plan_of(run)->task_count[l->kind] &&
                   run->states[l->kind][named.task] == TD_TASK_WAITING,
               TD_EPEER, "the peer named a task that is unknown or already done");
    run->states[l->kind][named.task] = TD_TASK_TAKEN;
    run->taken[l->kind]++;

    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    time_t patience = (time_t)p->options.stall_seconds + 1;
    deadline.tv_sec += patience;
    for (bool late = false; !p->stopping && !is_ready(p, run, l->kind, named.task);) {
        TD_REQUIRE(
            !late || awaits_evaluation(run), TD_EPEER,
            "a task that the peer named did not become ready in %.0f s (limits.stall_seconds)",
            p->options.stall_seconds);
        deadline.tv_sec += late ? patience : 0;
        late = pthread_cond_timedwait(&p->changed[l->kind], &p->lock, &deadline);
    }

    start_task(l, run, named.task);
    *claimed = run;
    if (p->stopping)
        return stopped();
    return l->kind == TD_TASK_EVALUATE ? agree_on_samples(run, named.left_out) : TD_OK;
}

static td_status follow(lane *l, td_schedule **run, uint32_t *task) {
    td_pipeline *p = l->pipeline;
    announcement named;
    l->connection->stall_seconds = 0;
    TD_TRY(td_channel_receive(l->worker.party.channel, &named, sizeof named));
    l->connection->stall_seconds = p->options.stall_seconds;
    *task = named.task;
    pthread_mutex_lock(&p->lock);
    td_status status = claim(l, named, run);
    pthread_mutex_unlock(&p->lock);
    return status;
}

/* The first lane of a kind sets up for all of them. */
static td_status set_up(lane *l) {
    td_pipeline *p = l->pipeline;
    td_channel *channel = l->worker.party.channel;
    if (l->kind == TD_TASK_OT)
        return td_ot_offer_open(&p->options.ots, p->options.devices, channel, l->lpn_set, p->ots,
                                p->lanes_of[TD_TASK_OT]);
    for (size_t i = 0; l->kind == TD_TASK_HE && i < p->options.model_count; i++)
        TD_TRY(td_keyring_add(&p->keyring, &l->worker, p->options.models[i]));
    return TD_OK;
}

static td_status work(lane *l) {
    td_pipeline *p = l->pipeline;
    td_throttle_enter(p->options.devices->throttle, false);
    td_status status = l->index ? TD_OK : set_up(l);
    td_throttle_leave();
    TD_TRY(status);
    pthread_mutex_lock(&p->lock);
    p->prepares[l->kind] |= !l->index;
    p->lanes_ready++;
    record_traffic(l);
    if (!l->index)
        wake_all(p);
    pthread_mutex_unlock(&p->lock);
    p->options.wake(p->options.context);

    for (;;) {
        td_schedule *run = NULL;
        uint32_t task = 0;
        TD_TRY(p->options.role == TD_DATA_OWNER ? lead(l, &run, &task) : follow(l, &run, &task));
        td_channel before = *l->worker.party.channel;
        double started = td_clock_seconds();
        l->worker.ots = l->kind == TD_TASK_OT ? p->ots[l->index] : NULL;
        /* The data owner breaks off a cancelled run; the model owner stops only with its session.
         */
        l->worker.stop = p->options.role == TD_DATA_OWNER ? &run->stopped : &p->stopping;
        TD_TRY(td_task_run(&l->worker, run->run, l->kind, task));
        finish_task(l, run, task, started, &before);
    }
}

static void lend_slot(void *context, bool waiting) {
    lane *l = context;
    l->quiet_since = waiting ? td_clock_seconds() : 0;
    if (waiting) {
        td_throttle_pause();
        return;
    }
    l->pipeline->beats++;
    td_throttle_resume();
}

static void *run_lane(void *argument) {
    static const char *const names[] = {TD_TASK_KIND_NAMES};
    lane *l = argument;
    td_pipeline *p = l->pipeline;
    td_trace_name_thread(names[l->kind], l->index);
    l->connection->stall_seconds = p->options.stall_seconds;
    l->connection->waiting = lend_slot;
    l->connection->context = l;
    td_throttle_charge_to(p->options.account);
    td_status status = work(l);
    if (l->kind == TD_TASK_OT)
        td_ot_offer_blame(&p->options.ots, p->options.devices, status);
    pthread_mutex_lock(&p->lock);
    if (!p->error.code)
        td_error_save(&p->error, status);
    pthread_mutex_unlock(&p->lock);
    p->options.wake(p->options.context);
    return NULL;
}

/* ---- The owner's side ---- */

static uint32_t usual_lanes(const td_pipeline_options *options, td_task_kind kind) {
    return (uint32_t[]){HE_LANES, options->ot_lanes, td_evaluation_lanes(options->threads)}[kind];
}

static uint32_t all_lanes(const td_pipeline_options *options, td_task_kind kind) {
    return usual_lanes(options, kind) +
           (kind != TD_TASK_OT || options->largest_lpn_set <= TD_CPU_LPN_SET);
}

uint32_t td_pipeline_usual_lanes(const td_pipeline_options *options) {
    uint32_t count = 0;
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        count += usual_lanes(options, kind);
    return count;
}

static uint64_t bytes_with(const td_pipeline_options *options, uint32_t lpn_set) {
    uint64_t sum = 0, keys_bytes[TD_PROTOCOLS] = {0};
    for (size_t i = 0; i < options->model_count; i++) {
        const td_served *served = options->models[i];
        uint64_t *most = &keys_bytes[served->offer->graph->format.protocol];
        *most = TD_MAX(*most, served->protocol->keys_bytes(served));
    }
    for (td_protocol protocol = 0; protocol < TD_PROTOCOLS; protocol++)
        sum += keys_bytes[protocol];
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        sum += all_lanes(options, kind) * (uint64_t)LANE_BYTES;
    uint32_t lanes = all_lanes(options, TD_TASK_OT);
    lanes -= td_ot_offer_card_lanes(&options->ots, options->devices, lpn_set, lanes);
    return sum + (uint64_t)lanes * 4 * td_lpn_base_quads(td_lpn_sets[lpn_set]) * sizeof(td_quad);
}

uint64_t td_pipeline_expected_bytes(const td_pipeline_options *options) {
    return bytes_with(options, options->largest_lpn_set);
}

uint64_t td_pipeline_bytes(td_pipeline *p) {
    const lane *first_ot = &p->lanes[p->lanes_of[TD_TASK_HE]];
    uint64_t sum = bytes_with(&p->options, first_ot->connection ? first_ot->lpn_set
                                                                : p->options.largest_lpn_set);
    pthread_mutex_lock(&p->lock);
    for (const lane *l = p->lanes; l < p->lanes + p->lane_count; l++)
        sum += l->scratch_bytes;
    pthread_mutex_unlock(&p->lock);
    return sum;
}

td_status td_pipeline_new(const td_pipeline_options *options, td_pipeline **made) {
    TD_AUTO(td_drop) td_pipeline *p = NULL;
    TD_ALLOC(p, 1);
    p->options = *options;
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        p->lanes_of[kind] = all_lanes(options, kind);
    TD_AUTO(td_drop) td_ot_source **ots = NULL;
    TD_ALLOC(ots, p->lanes_of[TD_TASK_OT]);
    TD_ALLOC(p->lanes, total(p->lanes_of));
    p->ots = TD_TAKE(ots);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_mutex_init(&p->lock, NULL);
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++) {
        pthread_cond_init(&p->changed[kind], &monotonic);
        pthread_cond_init(&p->changed_for_brief[kind], &monotonic);
        for (uint32_t i = 0; i < p->lanes_of[kind]; i++)
            p->lanes[p->lane_count++] = (lane){.pipeline = p,
                                               .kind = kind,
                                               .index = i,
                                               .for_brief = i == usual_lanes(options, kind)};
    }
    pthread_condattr_destroy(&monotonic);
    *made = TD_TAKE(p);
    return TD_OK;
}

uint32_t td_pipeline_lanes(const td_pipeline *p) {
    return p->lane_count;
}

td_status td_pipeline_attach(td_pipeline *p, uint32_t index, uint32_t lpn_set,
                             td_connection *given) {
    TD_AUTO(td_connection_drop) td_connection *connection = given;
    TD_REQUIRE(index < p->lane_count && !p->lanes[index].connection &&
                   lpn_set <= p->options.largest_lpn_set,
               TD_EPEER, "the peer attached a lane that does not exist or is taken");
    lane *l = &p->lanes[index];
    l->lpn_set = lpn_set;
    l->connection = connection;
    l->worker = (td_worker){.party = {.role = p->options.role, .channel = &connection->channel},
                            .devices = p->options.devices,
                            .keyring = &p->keyring,
                            .beats = &p->beats};
    if (pthread_create(&l->thread, NULL, run_lane, l)) {
        l->connection = NULL;
        return td_fail(TD_ENOMEM, "cannot start a thread");
    }
    connection = NULL;
    return TD_OK;
}

td_status td_pipeline_check(td_pipeline *p, bool *ready) {
    pthread_mutex_lock(&p->lock);
    *ready = p->lanes_ready == p->lane_count;
    td_status status = td_error_raise(&p->error);
    pthread_mutex_unlock(&p->lock);
    return status;
}

bool td_pipeline_count(td_pipeline *p, uint64_t *sent_bytes, uint64_t *received_bytes) {
    pthread_mutex_lock(&p->lock);
    bool any =
        atomic_exchange(&p->beats, 0) || p->uncounted_sent_bytes || p->uncounted_received_bytes;
    *sent_bytes += p->uncounted_sent_bytes;
    *received_bytes += p->uncounted_received_bytes;
    p->uncounted_sent_bytes = p->uncounted_received_bytes = 0;
    pthread_mutex_unlock(&p->lock);
    return any;
}

static td_schedule **link_to(td_pipeline *p, const td_schedule *run) {
    td_schedule **link = &p->runs;
    while (*link != run)
        link = &(*link)->next;
    return link;
}

/* A change to the runs matters only to lanes that choose. */
static void unlock_and_reconsider(td_pipeline *p) {
    for (td_task_kind kind = 0; p->options.role == TD_DATA_OWNER && kind < TD_TASK_KINDS; kind++)
        call_lane(p, kind);
    pthread_mutex_unlock(&p->lock);
}

void td_pipeline_add(td_pipeline *p, td_schedule *schedule) {
    pthread_mutex_lock(&p->lock);
    *link_to(p, NULL) = schedule;
    unlock_and_reconsider(p);
}

void td_pipeline_activate(td_pipeline *p, td_schedule *schedule, uint32_t samples,
                          uint32_t size_class) {
    pthread_mutex_lock(&p->lock);
    schedule->active = schedule->sized = true;
    schedule->run->samples = samples;
    schedule->size_class = size_class;
    if (p->options.role == TD_MODEL_OWNER)
        pthread_cond_broadcast(&p->changed[TD_TASK_EVALUATE]);
    unlock_and_reconsider(p);
}

void td_pipeline_stop_run(td_pipeline *p, td_schedule *schedule) {
    pthread_mutex_lock(&p->lock);
    schedule->stopped = true;
    unlock_and_reconsider(p);
}

td_run_progress td_pipeline_progress(td_pipeline *p, const td_schedule *schedule) {
    pthread_mutex_lock(&p->lock);
    td_run_progress progress = {total(schedule->taken),
                                total(schedule->done),
                                total(plan_of(schedule)->task_count),
                                is_prepared(schedule),
                                schedule->taken[TD_TASK_EVALUATE] > 0,
                                is_finished(schedule),
                                schedule->run->samples};
    pthread_mutex_unlock(&p->lock);
    return progress;
}

bool td_pipeline_remove(td_pipeline *p, td_schedule *schedule) {
    pthread_mutex_lock(&p->lock);
    bool idle = total(schedule->taken) == total(schedule->done);
    if (idle)
        *link_to(p, schedule) = schedule->next;
    unlock_and_reconsider(p);
    return idle;
}

td_lane_state td_pipeline_lane_state(td_pipeline *p, uint32_t index) {
    const lane *l = &p->lanes[index];
    pthread_mutex_lock(&p->lock);
    double since = l->quiet_since;
    td_lane_state state = {since ? td_clock_seconds() - since : 0, l->begun, l->ended};
    pthread_mutex_unlock(&p->lock);
    return state;
}

void td_pipeline_interrupt(td_pipeline *p) {
    pthread_mutex_lock(&p->lock);
    p->stopping = true;
    wake_all(p);
    pthread_mutex_unlock(&p->lock);
    for (lane *l = p->lanes; l < p->lanes + p->lane_count; l++)
        if (l->connection)
            l->connection->interrupt(l->connection);
}

void td_pipeline_free(td_pipeline *p) {
    if (!p)
        return;
    for (lane *l = p->lanes; l < p->lanes + p->lane_count; l++) {
        if (l->connection)
            pthread_join(l->thread, NULL);
        td_connection_free(l->connection);
        td_scratch_clear(&l->worker.party.scratch);
        td_scratch_clear(&l->worker.room);
    }
    for (uint32_t i = 0; i < p->lanes_of[TD_TASK_OT]; i++)
        td_ot_source_free(p->ots[i]);
    free(p->ots);
    td_keyring_clear(&p->keyring);
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++) {
        pthread_cond_destroy(&p->changed[kind]);
        pthread_cond_destroy(&p->changed_for_brief[kind]);
    }
    pthread_mutex_destroy(&p->lock);
    free(p->lanes);
    free(p);
}
