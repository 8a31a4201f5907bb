/* The model owner's side of engine/levelled/network.h, streamed as engine/levelled/tiles.h
 * describes. */
#include <assert.h>

#include "base/random.h"
#include "engine/levelled/helpers.h"
#include "engine/levelled/limbs.h"
#include "engine/levelled/residues.h"

typedef struct {
    td_bfv *engine;
    td_bfv_keys *keys;
    td_resident *memory;
    uint32_t *unused; /* the rest of the memory */
} device;

typedef struct {
    td_bfv_cts ring;   /* on the device of the stage that reads it */
    td_bfv_cts outbox; /* a tile on its own device, if that is another */
    uint32_t made;     /* places */
    int64_t *bias;     /* mod t */
} stream;

typedef struct {
    const td_network_run *run;
    const td_program *program;
    const td_placement *placement;
    uint32_t plain;
    const td_seed *seed;
    uint64_t *reply;
    td_evaluation *report;

    device devices[TD_MAX_DEVICES];
    td_helpers helpers;
    td_limb_split *split; /* unless NULL, it takes the place of those and of the streams' rings */
    stream streams[TD_MAX_STAGES];
    uint32_t at; /* the stage that last called on a device */
    td_scratch scratch;
} evaluator;

/* What a stage makes next: `count` places from `first` on, into `out` or at `at` of a split ring.
 */
typedef struct {
    uint32_t stage, first, count, at;
    td_bfv_cts out;
} tile;

static void evaluator_clear(evaluator *e) {
    td_helpers_clear(&e->helpers);
    if (e->split)
        td_limb_split_clear(e->split);
    free(e->split);
    for (uint32_t s = 0; s < e->program->stage_count; s++)
        td_secret_free(e->streams[s].bias);
    for (device *d = e->devices; d < e->devices + e->placement->part_count; d++) {
        td_resident_free(d->memory);
        td_resident_free(d->keys);
        td_bfv_free(d->engine);
    }
    td_scratch_clear(&e->scratch);
}

static device *device_of(evaluator *e, uint32_t s) {
    return &e->devices[e->placement->part_of[s]];
}

static td_bfv_cts carve(const evaluator *e, device *d, const td_stage *stage, size_t count) {
    td_bfv_cts cts = {d->engine, d->unused, count, stage->parts, stage->limbs};
    d->unused += count * td_bfv_held_bytes(&e->program->spec, cts.parts, cts.limbs) / 4;
    return cts;
}

static td_status open_device(evaluator *e, uint32_t s, const uint64_t *keys) {
    const td_network *network = e->run->network;
    const td_placement_part *part = &e->placement->parts[e->placement->part_of[s]];
    device *d = device_of(e, s);
    e->at = s;
    TD_TRY(td_bfv_new(part->backend, network->params, part->workspace_bytes, 1, &d->engine));
    TD_TRY(td_bfv_keys_import(d->engine, &network->key_set, keys, &d->keys));
    d->unused = part->rings;
    return part->rings ? TD_OK
                       : td_bfv_memory_new(d->engine, part->ring_bytes, &d->memory, &d->unused);
}

static td_status open_stream(evaluator *e, uint32_t s) {
    const td_stage *stage = &e->program->stages[s];
    const td_graph *graph = e->program->graph;
    const td_layer *layer = &e->run->network->model->layers[stage->node];
    stream *own = &e->streams[s];
    device *d = device_of(e, s), *reader = device_of(e, s + (stage->kind != TD_STAGE_REPLY));
    if (!e->split)
        own->ring = carve(e, reader, stage, e->placement->tiles.ring[s]);
    if (reader != d)
        own->outbox = carve(e, d, stage, e->placement->tiles.tile[s]);
    if (stage->kind == TD_STAGE_SUM && layer->bias) {
        size_t count = graph->nodes[stage->node].count / layer->bias_run;
        TD_ALLOC_SECRET(own->bias, count);
        td_residues_of(layer->bias, count, td_levelled_words(graph), e->run->network->params,
                       e->plain, own->bias);
    }
    return TD_OK;
}

/* ---- A tile of each kind of stage ---- */

static td_status load_chunk(const evaluator *e, const tile *t, size_t at, size_t count,
                            size_t each_bytes) {
    const uint64_t *wire = (const uint64_t *)e->scratch.bytes;
    if (!e->split)
        return td_bfv_load_seeded(td_bfv_slice(t->out, at, count), wire);
    const td_bfv_cts whole = td_limb_split_whole(e->split, e->program->stages, false);
    for (size_t i = 0; i < count; i++) {
        TD_TRY(td_bfv_load_seeded(whole, wire + i * each_bytes / sizeof *wire));
        TD_TRY(td_limb_split_put(e->split, 0, t->at + at + i, whole));
    }
    return TD_OK;
}

static td_status load(evaluator *e, const tile *t) {
    size_t each_bytes = td_bfv_seeded_bytes(&e->program->spec, e->program->stages->limbs);
    TD_TRY(td_scratch_reserve(&e->scratch, TD_REQUEST_CHUNK * each_bytes));
    for (size_t at = 0; at < t->count; at += TD_REQUEST_CHUNK) {
        size_t count = TD_MIN(t->count - at, TD_REQUEST_CHUNK);
        for (size_t i = 0; i < count; i++) {
            uint64_t follows;
            TD_TRY(td_channel_receive(e->run->channel, &follows, sizeof follows));
            e->report->abandoned = !follows;
            TD_REQUIRE(follows == 1, TD_EPEER, "the peer's request is malformed");
            TD_TRY(
                td_channel_receive(e->run->channel, e->scratch.bytes + i * each_bytes, each_bytes));
        }
        TD_TRY(load_chunk(e, t, at, count, each_bytes));
    }
    return TD_OK;
}

/* Appends where in the ring before stage s a group's inputs are. */
static int32_t *locate(const evaluator *e, uint32_t s, uint32_t column, uint32_t channel,
                       int32_t *sources) {
    uint32_t index = e->program->stages[s].node, ring = e->placement->tiles.ring[s - 1];
    const td_node *node = &e->program->graph->nodes[index];
    const td_columns *own = &e->run->network->columns[index];
    td_columns_sources(node, own, column, channel, sources);
    for (int32_t *end = sources + td_levelled_sums(node).terms; sources < end; sources++)
        if (*sources >= 0)
            *sources = (int32_t)(td_columns_place(own - 1, (uint32_t)*sources) % ring);
    return sources;
}

/* Into the tile from its place `at` on. */
static td_status combine(const evaluator *e, const tile *t, uint32_t at, const td_bfv_layer *call) {
    const td_limb_split *split = e->split;
    if (!split)
        return td_bfv_combine(td_bfv_slice(t->out, at, t->count - at),
                              e->streams[t->stage - 1].ring, call);
    td_bfv_spread out =
        td_bfv_spread_slice(&split->team, &split->rings[t->stage], t->at + at, t->count - at);
    return td_bfv_team_combine(&split->team, &out, &split->rings[t->stage - 1], call);
}

/* A call takes a group of filters over all of the tile's columns, or over one if their biases
 * differ. */
static td_status convolve(evaluator *e, const tile *t) {
    uint32_t s = t->stage, first = t->first, index = e->program->stages[s].node;
    const td_layer *layer = &e->run->network->model->layers[index];
    const td_columns *c = &e->run->network->columns[index];
    td_sums sums = td_levelled_sums(&e->program->graph->nodes[index]);
    uint32_t columns = t->count / c->channels;
    uint32_t together = layer->bias_run == sums.positions ? columns : 1;
    TD_TRY(td_scratch_reserve(&e->scratch, sums.filters * sizeof(int64_t) +
                                               (size_t)together * sums.terms * sizeof(int32_t)));
    int64_t *bias = (int64_t *)e->scratch.bytes;
    int32_t *sources = (int32_t *)(bias + sums.filters);
    for (uint32_t at = 0; at < t->count; at += together * c->channels) {
        for (uint32_t channel = 0; channel < c->channels; channel += sums.filters) {
            uint32_t place = first + at + channel;
            int32_t *next = sources;
            for (uint32_t i = 0; i < together; i++)
                next = locate(e, s, place / c->channels + i, channel, next);
            for (uint32_t f = 0; f < sums.filters; f++)
                bias[f] = e->streams[s].bias[td_columns_value(c, place + f) / layer->bias_run];
            td_bfv_layer call = {.positions = together,
                                 .filters = sums.filters,
                                 .terms = sums.terms,
                                 .position_pitch = c->channels,
                                 .filter_pitch = 1,
                                 .weight_pitch = sums.terms,
                                 .sources = sources,
                                 .weights = layer->weights + (size_t)channel * sums.terms,
                                 .bias = bias,
                                 .plain = e->plain};
            TD_TRY(combine(e, t, at + channel, &call));
        }
    }
    return TD_OK;
}

static uint32_t scale_at(const td_node *node, const td_columns *c, uint32_t place) {
    return node->op == TD_OP_POOL ? node->pool.scale[c->position_of[place / c->channels]] : 1;
}

/* A pool or a move. A call takes a run of places with one scale. */
static td_status gather(evaluator *e, const tile *t) {
    uint32_t s = t->stage, first = t->first, index = e->program->stages[s].node;
    const td_node *node = &e->program->graph->nodes[index];
    const td_columns *c = &e->run->network->columns[index];
    uint32_t terms = td_levelled_sums(node).terms, end = first + t->count;
    TD_TRY(td_scratch_reserve(&e->scratch, ((size_t)t->count + 1) * terms * sizeof(int32_t)));
    int32_t *weights = (int32_t *)e->scratch.bytes, *sources = weights + terms;
    for (uint32_t place = first; place < end;) {
        uint32_t start = place, scale = scale_at(node, c, place);
        for (uint32_t k = 0; k < terms; k++)
            weights[k] = (int32_t)scale;
        for (int32_t *next = sources; place < end && scale_at(node, c, place) == scale; place++)
            next = locate(e, s, place / c->channels, place % c->channels, next);
        td_bfv_layer call = {.positions = place - start,
                             .filters = 1,
                             .terms = terms,
                             .position_pitch = 1,
                             .filter_pitch = 1,
                             .weight_pitch = terms,
                             .sources = sources,
                             .weights = weights};
        TD_TRY(combine(e, t, start - first, &call));
    }
    return TD_OK;
}

/* Else the slots past the batch would give away results that nobody asked or paid for. */
static td_status mask_unused_slots(evaluator *e, td_bfv_cts ct, const td_seed *seed) {
    size_t n = td_program_slots(e->program);
    unsigned __int128 t = e->run->network->params->t[e->plain];
    TD_TRY(td_scratch_reserve(&e->scratch, 3 * n * sizeof(uint64_t)));
    uint64_t *slots = (uint64_t *)e->scratch.bytes, *random = slots + n;
    td_random_stream(seed, 0, 0, random, 2 * n * sizeof *random);
    for (size_t i = 0; i < n; i++) /* a fraction of 128 bits, times t */
        slots[i] =
            i < e->run->batch ? 0 : (uint64_t)((random[i] * t + (random[n + i] * t >> 64)) >> 64);
    return td_bfv_add_plain(ct, e->plain, (int64_t *)slots);
}

/* Each value has its own seeds, so that the tiles do not matter. */
static td_status reply(evaluator *e, const tile *t, uint32_t i, td_bfv_cts result,
                       td_bfv_cts small) {
    const td_columns *c = &e->run->network->columns[e->program->stages[t->stage].node];
    size_t index = (size_t)td_columns_value(c, t->first + i) * e->program->spec.plains + e->plain;
    TD_AUTO(td_seed_wipe) td_seed mask = td_seed_derive(e->seed, 2 * index);
    TD_AUTO(td_seed_wipe) td_seed flood = td_seed_derive(e->seed, 2 * index + 1);
    TD_TRY(mask_unused_slots(e, result, &mask));
    TD_TRY(td_bfv_flood(result, e->split ? e->split->public_key : device_of(e, t->stage)->keys,
                        e->plain, &flood));
    if (small.limbs < result.limbs)
        TD_TRY(td_bfv_drop_limbs(small, result));
    return td_bfv_store(small.limbs < result.limbs ? small : result,
                        e->reply + index * td_program_result_bytes(e->program) / 8);
}

/* This and the next are for the stages that go place by place. They read a ring of one tile. */
static td_status compute_whole(evaluator *e, const tile *t) {
    const td_stage *stage = &e->program->stages[t->stage];
    const td_bfv_cts in = td_bfv_slice(e->streams[t->stage - 1].ring, 0, t->count);
    if (stage->kind == TD_STAGE_DROP)
        return td_bfv_drop_limbs(t->out, in);
    if (stage->kind != TD_STAGE_REPLY)
        return td_helpers_run(&e->helpers, stage,
                              e->placement->parts[e->placement->part_of[t->stage]].backend,
                              device_of(e, t->stage)->keys, t->out, in);
    for (uint32_t i = 0; i < t->count; i++)
        TD_TRY(reply(e, t, i, td_bfv_slice(in, i, 1), td_bfv_slice(t->out, i, 1)));
    return TD_OK;
}

static td_status compute_by_limb(evaluator *e, const tile *t) {
    const td_stage *stage = &e->program->stages[t->stage];
    const td_limb_split *split = e->split;
    const td_bfv_team *team = &split->team;
    if (stage->kind == TD_STAGE_SQUARE || stage->kind == TD_STAGE_RELINEARISE) {
        td_bfv_spread in = td_bfv_spread_slice(team, &split->rings[t->stage - 1], 0, t->count);
        td_bfv_spread out = td_bfv_spread_slice(team, &split->rings[t->stage], t->at, t->count);
        return stage->kind == TD_STAGE_RELINEARISE
                   ? td_bfv_team_relinearise(team, &out, &in, &split->keys)
                   : td_bfv_team_multiply(team, &out, &in, &in, e->plain,
                                          out.parts == 2 ? &split->keys : NULL);
    }
    const td_bfv_cts in = td_limb_split_whole(split, stage - 1, false);
    const td_bfv_cts out = td_limb_split_whole(split, stage, true);
    for (uint32_t i = 0; i < t->count; i++) {
        TD_TRY(td_limb_split_get(split, t->stage - 1, i, in));
        TD_TRY(stage->kind == TD_STAGE_REPLY ? reply(e, t, i, in, out)
                                             : td_bfv_drop_limbs(out, in));
        if (stage->kind == TD_STAGE_DROP)
            TD_TRY(td_limb_split_put(split, t->stage, t->at + i, out));
    }
    return TD_OK;
}

static td_status compute(evaluator *e, const tile *t) {
    switch (e->program->stages[t->stage].kind) {
    case TD_STAGE_LOAD: return load(e, t);
    case TD_STAGE_SUM: return (e->streams[t->stage].bias ? convolve : gather)(e, t);
    default: return (e->split ? compute_by_limb : compute_whole)(e, t);
    }
}

/* ---- Streaming ---- */

static uint32_t tile_end(const evaluator *e, uint32_t s) {
    return TD_MIN(e->streams[s].made + e->placement->tiles.tile[s],
                  e->program->graph->nodes[e->program->stages[s].node].count);
}

static bool can_make_tile(const evaluator *e, uint32_t s) {
    const td_stage *stage = &e->program->stages[s];
    const td_columns *c = &e->run->network->columns[stage->node];
    uint32_t end = tile_end(e, s);
    return !s || e->streams[s - 1].made >=
                     (stage->kind == TD_STAGE_SUM ? c->needs[end / c->channels - 1] : end);
}

static td_status make_tile(evaluator *e, uint32_t s) {
    TD_TRY(td_network_beat(e->run));
    td_throttle_yield();
    td_helpers_give_way(&e->helpers);
    stream *own = &e->streams[s];
    assert(e->placement->tiles.ring[s]);
    tile t = {s, own->made, tile_end(e, s) - own->made,
              .at = own->made % e->placement->tiles.ring[s]};
    own->made += t.count;
    e->at = s;
    if (e->split)
        return compute(e, &t);
    const td_bfv_cts home = td_bfv_slice(own->ring, t.at, t.count);
    t.out = own->outbox.count ? td_bfv_slice(own->outbox, 0, t.count) : home;
    TD_TRY(compute(e, &t));
    if (!own->outbox.count)
        return TD_OK;
    TD_TRY(td_bfv_wait(t.out.engine));
    e->at = s + 1;
    e->report->exchanged_bytes +=
        t.count * td_bfv_held_bytes(&e->program->spec, home.parts, home.limbs);
    return td_bfv_copy(home, t.out);
}

/* Makes all of a stage. Each turn goes back to the last stage whose next tile has its inputs. */
static td_status finish_stage(evaluator *e, uint32_t last) {
    while (e->streams[last].made < tile_end(e, last)) {
        uint32_t s = last;
        while (!can_make_tile(e, s))
            s--;
        TD_TRY(make_tile(e, s));
    }
    return TD_OK;
}

static td_status run_program(evaluator *e, const uint64_t *keys) {
    if (e->placement->by_limb) {
        TD_ALLOC(e->split, 1);
        TD_TRY(td_limb_split_init(e->split, e->run->network, e->placement, keys));
    }
    for (uint32_t s = 0; s < e->program->stage_count; s++)
        if (!e->split && !device_of(e, s)->engine)
            TD_TRY(open_device(e, s, keys));
    for (uint32_t s = 0; s < e->program->stage_count; s++)
        TD_TRY(open_stream(e, s));
    TD_TRY(finish_stage(e, e->program->stage_count - 1));
    return finish_stage(e, 0); /* a stride may leave the last inputs unread */
}

/* With helpers, the next evaluation that has that device to itself shows which it was. */
static td_backend *find_failed(const evaluator *e) {
    const size_t part =
        e->split ? td_limb_split_find_failed(e->split) : e->placement->part_of[e->at];
    return part < e->placement->part_count && !td_helpers_are_hired(&e->helpers)
               ? e->placement->parts[part].backend
               : NULL;
}

td_status td_network_evaluate(const td_network_run *run, const td_placement *placement,
                              const uint64_t *keys, uint32_t plain, const td_seed *seed,
                              uint64_t *reply_words, td_evaluation *report) {
    TD_AUTO(evaluator_clear)
    evaluator e = {.run = run,
                   .program = &run->network->program,
                   .placement = placement,
                   .plain = plain,
                   .seed = seed,
                   .report = report,
                   .helpers = {run->network, &placement->crowd, keys, plain, .report = report}};
    e.reply = reply_words;
    *report = (td_evaluation){0};
    td_status status = run_program(&e, keys);
    for (uint32_t m = 0; e.split && m < e.split->team.members; m++) {
        td_bfv_traffic traffic = td_bfv_received(e.split->team.engines[m]);
        report->exchanged_bytes += traffic.direct_bytes + traffic.staged_bytes;
    }
    report->failed = status.code == TD_EDEVICE ? find_failed(&e) : NULL;
    return report->abandoned ? TD_OK : status;
}
