/* How the model owner streams a program. A column is all of a tensor's channels at one position,
 * and a tile is a run of columns. Each stage makes its tiles in order, when the next stage needs
 * them, into a ring that keeps only what is still to be read. None of this changes a result. */
#ifndef TD_ENGINE_LEVELLED_TILES_H
#define TD_ENGINE_LEVELLED_TILES_H

#include "engine/levelled/program.h"

/* A value's place is its column times the channels, plus its channel. */
typedef struct {
    uint32_t channels, columns;
    uint32_t *position_of, *column_of;
    /* For a sum, by column: the places of its input that the columns up to this one read lie below
     * `needs`, and those that the columns from this one on read start at `keeps`. */
    uint32_t *needs, *keeps;
} td_columns;

TD_SHARED uint32_t td_columns_place(const td_columns *c, uint32_t value) {
    return c->column_of[value % c->columns] * c->channels + value / c->columns;
}

TD_SHARED uint32_t td_columns_value(const td_columns *c, uint32_t place) {
    return place % c->channels * c->columns + c->position_of[place / c->channels];
}

/* As td_levelled_sources, for the group that has this channel. `c` is the node's own. */
void td_columns_sources(const td_node *node, const td_columns *c, uint32_t column, uint32_t channel,
                        int32_t *sources);

/* By node. The input's columns are in the order of their positions. Free them even on failure. */
TD_RESULT td_columns_new(const td_graph *graph, td_columns **columns);
void td_columns_free(const td_graph *graph, td_columns *columns);

/* By stage, in ciphertexts. A ring holds whole tiles. */
typedef struct {
    uint32_t tile[TD_MAX_STAGES], ring[TD_MAX_STAGES];
} td_tiles;

/* Tiles of as many columns as have at most `target` ciphertexts, and at least one. */
void td_tiles_cut(const td_program *program, const td_columns *columns, uint32_t target,
                  td_tiles *tiles);

#endif
