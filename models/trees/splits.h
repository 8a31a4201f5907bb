/* An ensemble's splits as comparisons of the input's keys (models/graph/encoding.h), with the
 * stages before the trees folded into them. */
#ifndef TD_MODELS_TREES_SPLITS_H
#define TD_MODELS_TREES_SPLITS_H

#include "models/trees/ensemble.h"

/* Asks whether a column is at or above the key. Column 2f is feature f with NaN lowest, and column
 * 2f + 1 has NaN highest. */
typedef struct {
    uint32_t column;
    int64_t key;
} td_comparison;

/* A split takes child[c0 - c1 + c2 ...] for the results of its comparisons, one at least. */
typedef struct {
    uint32_t first, count, child[2];
    /* Of the subtree with every shared child written out: leaves, and comparisons plus one. */
    double leaves, size;
} td_split;

typedef struct {
    td_split *nodes; /* as the ensemble's; a leaf has no comparisons */
    td_comparison *comparisons;
} td_splits;

/* `splits` starts zeroed, and needs clearing even after a failure. Refuses a cycle. */
TD_RESULT td_splits_make(const td_ensemble *e, td_encoding encoding, td_splits *splits);
void td_splits_clear(td_splits *splits);

#endif
