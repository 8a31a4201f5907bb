#include "engine/levelled/tiles.h"

#include <string.h>

#define UNPLACED UINT32_MAX

static void give_column(td_columns *c, uint32_t position, uint32_t *count) {
    if (c->column_of[position] == UNPLACED) {
        c->position_of[*count] = position;
        c->column_of[position] = (*count)++;
    }
}

/* What a pool reads is made window by window, so that no row of it has to wait for the next. */
static td_status order_columns(const td_graph *graph, td_columns *columns, uint32_t tensor) {
    td_columns *c = &columns[tensor];
    c->channels = td_program_channels(graph, tensor);
    c->columns = graph->nodes[tensor].count / c->channels;
    TD_ALLOC(c->position_of, c->columns);
    TD_ALLOC(c->column_of, c->columns);
    memset(c->column_of, 0xff, c->columns * sizeof *c->column_of);

    uint32_t count = 0, origin = tensor;
    while (graph->nodes[origin].op == TD_OP_MULTIPLY)
        origin--;
    const td_node *pool = td_program_reader(graph, tensor);
    if (origin && pool && pool->op == TD_OP_POOL && pool->pool.channels == c->channels) {
        const td_columns *windows = &columns[pool - graph->nodes];
        uint32_t terms = td_levelled_sums(pool).terms;
        TD_AUTO(td_drop) int32_t *sources = NULL;
        TD_ALLOC(sources, terms);
        for (uint32_t w = 0; w < windows->columns; w++) {
            td_levelled_sources(pool, 0, windows->position_of[w], sources);
            for (uint32_t k = 0; k < terms; k++)
                if (sources[k] >= 0)
                    give_column(c, (uint32_t)sources[k], &count);
        }
    }
    for (uint32_t position = 0; position < c->columns; position++)
        give_column(c, position, &count);
    return TD_OK;
}

static td_status find_reach(const td_node *node, const td_columns *in, td_columns *c) {
    td_sums sums = td_levelled_sums(node);
    TD_AUTO(td_drop) int32_t *sources = NULL;
    TD_ALLOC(sources, sums.terms);
    TD_ALLOC(c->needs, c->columns);
    TD_ALLOC(c->keeps, c->columns);
    for (uint32_t column = 0, needs = 0; column < c->columns; column++) {
        uint32_t keeps = UNPLACED;
        for (uint32_t channel = 0; channel < c->channels; channel += sums.filters) {
            td_columns_sources(node, c, column, channel, sources);
            for (uint32_t k = 0; k < sums.terms; k++) {
                if (sources[k] < 0)
                    continue;
                uint32_t place = td_columns_place(in, (uint32_t)sources[k]);
                needs = TD_MAX(needs, place + 1);
                keeps = TD_MIN(keeps, place);
            }
        }
        c->needs[column] = needs;
        c->keeps[column] = keeps;
    }
    for (uint32_t column = c->columns - 1; column--;)
        c->keeps[column] = TD_MIN(c->keeps[column], c->keeps[column + 1]);
    return TD_OK;
}

void td_columns_sources(const td_node *node, const td_columns *c, uint32_t column, uint32_t channel,
                        int32_t *sources) {
    td_sums sums = td_levelled_sums(node);
    uint32_t value = channel * c->columns + c->position_of[column];
    td_levelled_sources(node, value / sums.positions / sums.filters, value % sums.positions,
                        sources);
}

td_status td_columns_new(const td_graph *graph, td_columns **made) {
    TD_ALLOC(*made, graph->node_count);
    td_columns *columns = *made;
    for (uint32_t i = graph->node_count; i--;)
        TD_TRY(order_columns(graph, columns, i));
    for (uint32_t i = 1; i < graph->node_count; i++)
        if (graph->nodes[i].op != TD_OP_MULTIPLY)
            TD_TRY(find_reach(&graph->nodes[i], &columns[i - 1], &columns[i]));
    return TD_OK;
}

void td_columns_free(const td_graph *graph, td_columns *columns) {
    for (uint32_t i = 0; columns && i < graph->node_count; i++) {
        free(columns[i].position_of);
        free(columns[i].column_of);
        free(columns[i].needs);
        free(columns[i].keeps);
    }
    free(columns);
}

/* The most tiles of its input that a sum ever has to span. */
static uint32_t span_tiles(const td_columns *c, uint32_t tile_columns, uint32_t input_tile) {

    uint32_t most = 1;
    for (uint32_t first = 0; first < c->columns; first += tile_columns) {
        uint32_t needs = c->needs[TD_MIN(first + tile_columns, c->columns) - 1];
        if (c->keeps[first] < needs)
            most = TD_MAX(most, (needs - 1) / input_tile + 1 - c->keeps[first] / input_tile);
    }
    return most;
}

void td_tiles_cut(const td_program *program, const td_columns *columns, uint32_t target,
                  td_tiles *tiles) {
    for (uint32_t s = 0; s < program->stage_count; s++) {
        const td_columns *c = &columns[program->stages[s].node];
        uint32_t tile_columns = TD_MIN(TD_MAX(target / c->channels, 1u), c->columns);
        tiles->ring[s] = tiles->tile[s] = tile_columns * c->channels;
        if (s && program->stages[s].kind == TD_STAGE_SUM)
            tiles->ring[s - 1] *= span_tiles(c, tile_columns, tiles->tile[s - 1]);
    }
}
