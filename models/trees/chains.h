/* ONNX spells a set of categories as a chain of equality tests, which all lead to one subtree or
 * to copies of it. Unmerged, every test would add that subtree's size to the tree. */
#ifndef TD_MODELS_TREES_CHAINS_H
#define TD_MODELS_TREES_CHAINS_H

#include "models/trees/ensemble.h"

/* Makes each such chain one split. */
TD_RESULT td_chains_merge(td_ensemble *e);

/* Gives a set's node its cuts from `first` to the last one, sorted, and each member once. */
void td_chains_close_set(td_ensemble *e, td_tree_node *node, uint32_t first);

#endif
