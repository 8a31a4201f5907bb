/* The public side of a graph whose protocol is TD_PROTOCOL_HE: a chain from one input through
 * linear layers, pools, moves and squares. It is never truncated, so its integers are not reduced
 * mod 2^ring but grow from node to node, within bounds that follow from the shapes and the format.
 *
 * In the format, the input range has about 2^activation_bits steps, and the weights of one output
 * have a mean magnitude of at most 2^(weight_bits - 1). */
#ifndef TD_MODELS_LEVELLED_NETWORK_H
#define TD_MODELS_LEVELLED_NETWORK_H

#include "models/graph/graph.h"
#include "models/levelled/wide.h"

#define TD_LEVELLED_MAX_NODES 64
#define TD_LEVELLED_MAX_BITS (64 * TD_WIDE_WORDS - 4)

/* For a graph that has passed the rest of td_graph_check. */
TD_RESULT td_levelled_check(const td_graph *graph);

/* Squares. */
uint32_t td_levelled_depth(const td_graph *graph);

/* For any node but the input or a square: no output exceeds this times the bound on its inputs. For
 * a linear layer that includes the bias, and td_levelled_quantise makes it so. */
double td_levelled_gain(const td_graph *graph, uint32_t index);

/* The worst case of a tensor's magnitudes over the input range, and the bits that it takes. */
double td_levelled_bound(const td_graph *graph, uint32_t tensor);
uint32_t td_levelled_bits(const td_graph *graph, uint32_t tensor);

/* The width of an output's integer, and of each bias in a td_layer. */
uint32_t td_levelled_words(const td_graph *graph);

TD_SHARED const td_node *td_levelled_last(const td_graph *graph) {
    return &graph->nodes[graph->node_count - 1];
}

/* Any node but the input or a square as sums. Output [channel][position] adds up `terms` inputs,
 * and each `filters` channels in a row, a group, read the same ones. A move has one channel. */
typedef struct {
    uint32_t channels, positions, filters, terms;
} td_sums;

td_sums td_levelled_sums(const td_node *node);

/* Fills in the `terms` inputs of a group at a position, with -1 for padding. */
void td_levelled_sources(const td_node *node, uint32_t group, uint32_t position, int32_t *sources);

/* The input range's low (0) or high (1) end, or the float32 nearest to it if that lies beyond. */
double td_levelled_range_end(const td_format *format, int end);

/* td_values_encode for this protocol: it refuses what is outside the format's input range. */
TD_RESULT td_levelled_encode(const td_format *format, const td_port *port, const double *reals,
                             size_t samples, uint64_t *ring);

/* An output's word holds its integer in floating point, and words order as signed integers. */
uint64_t td_levelled_word(const uint64_t *integer, uint32_t words);
double td_levelled_word_value(uint64_t word);

#endif
