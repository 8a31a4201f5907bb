/* The proof that no value wraps unseen, and the rings that it needs.
 *
 * Sums and products are right in any ring, so only a comparison or an opening can be misled. Going
 * forward, bounds show how large each true value can be. One that meets no guard must provably fit
 * what reads it, and a guard gets a ring in which no value within the bounds looks like one in its
 * range. Going backward, each tensor then takes the widest ring that a reader needs. By induction,
 * all values are true ones up to the first that leaves a range, and that one's guard sees it. */
#ifndef TD_MODELS_GRAPH_RINGS_H
#define TD_MODELS_GRAPH_RINGS_H

#include "models/graph/graph.h"

/* For td_graph_check, once the geometry has passed. Sets what graph.h marks as derived. */
TD_RESULT td_graph_find_rings(td_graph *graph);

#endif
