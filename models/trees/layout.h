/* Where each tree's comparisons and leaves lie among its slots, and the matrices that count the
 * wrong turns on the way to each leaf.
 *
 * Every tree has `size` slots of each kind. A small tree has one square matrix. A large one is
 * listed depth first, smaller child first, so that at most log2(size) + 1 subtrees are ever
 * pending, and its leaves are cut into blocks. A block's leaves then depend on a window of
 * comparisons at a public place, and on the counts at the roots of the subtrees that were pending
 * when the block began. Another matrix computes those carries. */
#ifndef TD_MODELS_TREES_LAYOUT_H
#define TD_MODELS_TREES_LAYOUT_H

#include "models/trees/splits.h"

/* Public, and all a function of `size`. Block b's window is the block_size + carries comparisons
 * from b * block_size on. */
typedef struct {
    double size; /* in a double, since shared children can make it any size */
    uint32_t blocks, block_size, carries;
} td_tree_shape;

typedef struct {
    td_comparison *comparisons; /* [tree][slot] */
    uint32_t *leaves;           /* [tree][slot]: the ensemble's node plus one, or 0 for padding */
    /* Both give minus the number of wrong turns. */
    td_layer paths;   /* [tree][leaf's slot][window, then the block's carries] */
    td_layer carries; /* [tree][block][carry][comparison's slot]; empty for one block */
} td_layout;

td_tree_shape td_layout_shape(const td_ensemble *e, const td_splits *splits);

/* Inputs to one row of `paths`. */
uint32_t td_layout_fan_in(const td_tree_shape *shape);

/* `layout` starts zeroed, and needs clearing even after a failure. */
TD_RESULT td_layout_fill(const td_ensemble *e, const td_splits *splits, const td_tree_shape *shape,
                         td_layout *layout);
void td_layout_clear(td_layout *layout);

/* Allocates a layer with a bias for each row, and wipes one. */
TD_RESULT td_layer_init(td_layer *layer, size_t rows, size_t fan_in);
void td_layer_clear(td_layer *layer);

#endif
