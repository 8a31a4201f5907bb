/* From an ensemble to a model: pick each comparison's column and subtract its key, compare, count
 * the wrong turns to each leaf, test the counts for zero, and add up the leaves that pass. The
 * graph depends on td_tree_sizes and the ports alone. */
#ifndef TD_MODELS_TREES_LOWER_H
#define TD_MODELS_TREES_LOWER_H

#include "models/model.h"
#include "models/trees/ensemble.h"

/* The memory that an ensemble's matrices may take. */
#define TD_MAX_ENSEMBLE_BYTES ((uint64_t)3 << 30)

/* Fills in the model as td_builder_finish does, and the offer's columns and labels where it has
 * none. An ensemble that is too large is TD_ELIMIT before any matrix is made. May change `e`. */
TD_RESULT td_ensemble_lower(td_ensemble *e, const td_description *description, uint64_t limit_bytes,
                            td_model *model);

#endif
