/* The model owner's side of engine/levelled/network.h, streamed as engine/levelled/tiles.h
 * describes. */
#include <assert.h>

#include "base/random.h"
#include "engine/levelled/network.h"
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
    stream streams[TD_MAX_STAGES];
    uint32_t at; /* the stage that last called on a device */
    td_scratch scratch;
} evaluator;

static void evaluator_clear(evaluator *e) {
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

/* ---- A tile of each kind of stage, from the place `first` on ---- */

static td_status load(evaluator *e, td_bfv_cts out) {
    size_t each_bytes = td_bfv_seeded_bytes(&e->program->spec, out.limbs);
    TD_TRY(td_scratch_reserve(&e->scratch, TD_REQUEST_CHUNK * each_bytes));
    for (size_t at = 0; at < out.count; at += TD_REQUEST_CHUNK) {
        size_t count = TD_MIN(out.count - at, TD_REQUEST_CHUNK);
        for (size_t i = 0; i < count; i++) {
            uint64_t follows;
            TD_TRY(td_channel_receive(e->run->channel, &follows, sizeof follows));
            e->report->abandoned = !follows;
            TD_REQUIRE(follows == 1, TD_EPEER, "the peer's request is malformed");
            TD_TRY(
                td_channel_receive(e->run->channel, e->scratch.bytes + i * each_bytes, each_bytes));
        }
        TD_TRY(td_bfv_load_seeded(td_bfv_slice(out, at, count), (uint64_t *)e->scratch.bytes));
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

/* A call takes a group of filters over all of the tile's columns, or over one if their biases
 * differ. */
static td_status convolve(evaluator *e, uint32_t s, uint32_t first, td_bfv_cts out) {
    uint32_t index = e->program->stages[s].node;
    const td_layer *layer = &e->run->network->model->layers[index];
    const td_columns *c = &e->run->network->columns[index];
    td_sums sums = td_levelled_sums(&e->program->graph->nodes[index]);
    uint32_t columns = (uint32_t)out.count / c->channels;
    uint32_t together = layer->bias_run == sums.positions ? columns : 1;
    TD_TRY(td_scratch_reserve(&e->scratch, sums.filters * sizeof(int64_t) +
                                               (size_t)together * sums.terms * sizeof(int32_t)));
    int64_t *bias = (int64_t *)e->scratch.bytes;
    int32_t *sources = (int32_t *)(bias + sums.filters);
    for (uint32_t at = 0; at < out.count; at += together * c->channels) {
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
            TD_TRY(td_bfv_combine(td_bfv_slice(out, at + channel, out.count - at - channel),
                                  e->streams[s - 1].ring, &call));
        }
    }
    return TD_OK;
}

static uint32_t scale_at(const td_node *node, const td_columns *c, uint32_t place) {
    return node->op == TD_OP_POOL ? node->pool.scale[c->position_of[place / c->channels]] : 1;
}

/* A pool or a move. A call takes a run of places with one scale. */
static td_status gather(evaluator *e, uint32_t s, uint32_t first, td_bfv_cts out) {
    uint32_t index = e->program->stages[s].node;
    const td_node *node = &e->program->graph->nodes[index];
    const td_columns *c = &e->run->network->columns[index];
    uint32_t terms = td_levelled_sums(node).terms, end = first + (uint32_t)out.count;
    TD_TRY(td_scratch_reserve(&e->scratch, (out.count + 1) * terms * sizeof(int32_t)));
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
        TD_TRY(td_bfv_combine(td_bfv_slice(out, start - first, call.positions),
                              e->streams[s - 1].ring, &call));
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
static td_status reply(evaluator *e, uint32_t s, uint32_t first, td_bfv_cts in, td_bfv_cts out) {
    const td_columns *c = &e->run->network->columns[e->program->stages[s].node];
    for (uint32_t i = 0; i < in.count; i++) {
        size_t value = td_columns_value(c, first + i);
        size_t index = value * e->program->spec.plains + e->plain;
        td_bfv_cts result = td_bfv_slice(in, i, 1), small = td_bfv_slice(out, i, 1);
        TD_AUTO(td_seed_wipe) td_seed mask = td_seed_derive(e->seed, 2 * index);
        TD_AUTO(td_seed_wipe) td_seed flood = td_seed_derive(e->seed, 2 * index + 1);
        TD_TRY(mask_unused_slots(e, result, &mask));
        TD_TRY(td_bfv_flood(result, device_of(e, s)->keys, e->plain, &flood));
        if (small.limbs < result.limbs)
            TD_TRY(td_bfv_drop_limbs(small, result));
        TD_TRY(td_bfv_store(small.limbs < result.limbs ? small : result,
                            e->reply + index * td_program_result_bytes(e->program) / 8));
    }
    return TD_OK;
}

static td_status compute(evaluator *e, uint32_t s, uint32_t first, td_bfv_cts out) {
    const td_stage *stage = &e->program->stages[s];
    if (stage->kind == TD_STAGE_LOAD)
        return load(e, out);
    if (stage->kind == TD_STAGE_SUM)
        return (e->streams[s].bias ? convolve : gather)(e, s, first, out);
    const td_bfv_keys *keys = device_of(e, s)->keys;
    td_bfv_cts in = td_bfv_slice(e->streams[s - 1].ring, 0, out.count); /* a ring of one tile */
    switch (stage->kind) {
    case TD_STAGE_SQUARE:
        return td_bfv_multiply(out, in, in, e->plain, out.parts == 2 ? keys : NULL);
    case TD_STAGE_RELINEARISE: return td_bfv_relinearise(out, in, keys);
    case TD_STAGE_DROP: return td_bfv_drop_limbs(out, in);
    default: return reply(e, s, first, in, out);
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
    stream *own = &e->streams[s];
    assert(own->ring.count);
    uint32_t first = own->made, count = tile_end(e, s) - first;
    td_bfv_cts tile = td_bfv_slice(own->ring, first % own->ring.count, count);
    own->made += count;
    e->at = s;
    if (!own->outbox.count)
        return compute(e, s, first, tile);
    td_bfv_cts outbox = td_bfv_slice(own->outbox, 0, count);
    TD_TRY(compute(e, s, first, outbox));
    TD_TRY(td_bfv_wait(outbox.engine));
    e->at = s + 1;
    e->report->exchanged_bytes +=
        count * td_bfv_held_bytes(&e->program->spec, tile.parts, tile.limbs);
    return td_bfv_copy(tile, outbox);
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
    for (uint32_t s = 0; s < e->program->stage_count; s++)
        if (!device_of(e, s)->engine)
            TD_TRY(open_device(e, s, keys));
    for (uint32_t s = 0; s < e->program->stage_count; s++)
        TD_TRY(open_stream(e, s));
    TD_TRY(finish_stage(e, e->program->stage_count - 1));
    return finish_stage(e, 0); /* a stride may leave the last inputs unread */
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
                   .report = report};
    e.reply = reply_words;
    *report = (td_evaluation){0};
    td_status status = run_program(&e, keys);
    if (status.code == TD_EDEVICE)
        report->failed = placement->parts[placement->part_of[e.at]].backend;
    return report->abandoned ? TD_OK : status;
}
