#include "models/levelled/network.h"

#include <math.h>
#include <string.h>

/* A layer with few weights to an output gets the room of this many, since its rows differ more. */
enum { MIN_FAN_IN = 16 };

#define MAX_GAIN 0x1p31
#define MAX_INPUT 0x1p40

uint32_t td_levelled_depth(const td_graph *graph) {
    uint32_t depth = 0;
    for (uint32_t i = 0; i < graph->node_count; i++)
        depth += graph->nodes[i].op == TD_OP_MULTIPLY;
    return depth;
}

double td_levelled_gain(const td_graph *graph, uint32_t index) {
    const td_node *node = &graph->nodes[index];
    td_sums sums = td_levelled_sums(node);
    if (node->op == TD_OP_LINEAR)
        return ldexp(TD_MAX(sums.terms, MIN_FAN_IN), (int)graph->format.weight_bits - 1);
    uint32_t scale = 1;
    for (uint32_t i = 0; node->op == TD_OP_POOL && i < sums.positions; i++)
        scale = TD_MAX(scale, node->pool.scale[i]);
    return (double)scale * sums.terms;
}

double td_levelled_range_end(const td_format *format, int end) {
    double exact = format->input_range[end];
    return end ? fmax(exact, (float)exact) : fmin(exact, (float)exact);
}

double td_levelled_bound(const td_graph *graph, uint32_t tensor) {
    double largest =
        fmax(-td_levelled_range_end(&graph->format, 0), td_levelled_range_end(&graph->format, 1));
    double bound = fmax(rint(largest / graph->inputs->unit), 1);
    for (uint32_t i = 1; i <= tensor; i++) {
        double factor = graph->nodes[i].op == TD_OP_MULTIPLY ? bound : td_levelled_gain(graph, i);
        bound = nextafter(bound * factor, INFINITY);
    }
    return bound;
}

uint32_t td_levelled_bits(const td_graph *graph, uint32_t tensor) {
    return (uint32_t)ilogb(td_levelled_bound(graph, tensor)) + 1;
}

uint32_t td_levelled_words(const td_graph *graph) {
    return td_wide_words(td_levelled_bits(graph, graph->node_count - 1));
}

static td_status check_link(const td_graph *graph, uint32_t index) {
    const td_node *node = &graph->nodes[index];
    bool sums = node->op == TD_OP_LINEAR || node->op == TD_OP_POOL || node->op == TD_OP_MOVE;
    bool square = node->op == TD_OP_MULTIPLY && node->inputs[1] == index - 1;
    TD_REQUIRE((sums || square) && node->inputs[0] == index - 1, TD_EINVAL,
               "node %u is no link of a chain of sums and squares", index);
    TD_REQUIRE(square || td_levelled_gain(graph, index) < MAX_GAIN, TD_EUNSUPPORTED,
               "a layer sums %u values to an output, which is too many for \"he\" with %u weight "
               "bits; lower \"weight_bits\" in \"format\"",
               td_levelled_sums(node).terms, graph->format.weight_bits);
    return TD_OK;
}

td_status td_levelled_check(const td_graph *graph) {
    const td_format *format = &graph->format;
    uint32_t last = graph->node_count - 1;
    TD_REQUIRE(format->ring_bits == 64 && format->weight_bits >= 2 &&
                   format->input_range[0] < format->input_range[1] && graph->input_count == 1 &&
                   graph->inputs->encoding == TD_ENCODING_FIXED,
               TD_EINVAL, "the format or the inputs do not suit \"he\"");
    TD_REQUIRE(graph->node_count <= TD_LEVELLED_MAX_NODES, TD_EUNSUPPORTED,
               "the network is too deep for \"he\": it has %u layers, and the limit is %d", last,
               TD_LEVELLED_MAX_NODES - 1);
    for (uint32_t i = 1; i <= last; i++)
        TD_TRY(check_link(graph, i));
    for (uint32_t i = 0; i < graph->output_count; i++)
        TD_REQUIRE(graph->outputs[i].tensor == last, TD_EINVAL, "an output is not the chain's end");
    TD_REQUIRE(td_levelled_bound(graph, 0) <= MAX_INPUT, TD_EUNSUPPORTED,
               "\"input_range\" is too narrow for its distance from zero; widen it");
    TD_REQUIRE(td_levelled_bound(graph, last) < ldexp(1, TD_LEVELLED_MAX_BITS), TD_EUNSUPPORTED,
               "the network is too deep for \"he\": after %u squares its worst case takes over %d "
               "bits; use fewer squares, lower \"weight_bits\" and \"activation_bits\" in "
               "\"format\", or use \"protocol\": \"cheetah\"",
               td_levelled_depth(graph), TD_LEVELLED_MAX_BITS);
    return TD_OK;
}

/* ---- Geometry ---- */

static td_conv windows_of(const td_node *node) {
    const td_pool *pool = &node->pool;
    return node->op == TD_OP_LINEAR
               ? node->conv
               : (td_conv){pool->channels, pool->channels, pool->channels, pool->y, pool->x};
}

td_sums td_levelled_sums(const td_node *node) {
    if (node->op == TD_OP_MOVE)
        return (td_sums){1, node->count, 1, 1};
    td_conv conv = windows_of(node);
    return (td_sums){conv.out_channels, conv.y.out * conv.x.out, conv.out_channels / conv.groups,
                     (uint32_t)td_conv_fan_in(&conv)};
}

static int32_t moved_from(const td_move *move, uint32_t position) {
    const int32_t *table = move->offsets;
    for (uint32_t axis = 0; axis < move->rank; axis++)
        table += move->dims[axis];
    int32_t source = 0, signs = 0;
    for (uint32_t axis = move->rank; axis--; position /= move->dims[axis]) {
        table -= move->dims[axis];
        source += table[position % move->dims[axis]];
        signs |= table[position % move->dims[axis]];
    }
    return signs < 0 ? -1 : source;
}

void td_levelled_sources(const td_node *node, uint32_t group, uint32_t position, int32_t *sources) {
    if (node->op == TD_OP_MOVE) {
        *sources = moved_from(&node->move, position);
        return;
    }
    td_conv conv = windows_of(node);
    const td_axis y = conv.y, x = conv.x;
    int64_t planes = conv.in_channels / conv.groups;
    int64_t top = (int64_t)(position / x.out) * y.stride - y.pad;
    int64_t left = (int64_t)(position % x.out) * x.stride - x.pad;
    for (int64_t c = group * planes; c < (group + 1) * planes; c++)
        for (int64_t ky = 0, iy = top; ky < y.kernel; ky++, iy += y.dilation)
            for (int64_t kx = 0, ix = left; kx < x.kernel; kx++, ix += x.dilation)
                *sources++ = iy >= 0 && iy < y.in && ix >= 0 && ix < x.in
                                 ? (int32_t)((c * y.in + iy) * x.in + ix)
                                 : -1;
}

/* ---- Values ---- */

td_status td_levelled_encode(const td_format *format, const td_port *port, const double *reals,
                             size_t samples, uint64_t *ring) {
    size_t count = td_port_count(port);
    double low = td_levelled_range_end(format, 0), high = td_levelled_range_end(format, 1);
    for (size_t i = 0; i < samples * count; i++) {
        TD_REQUIRE(!isnan(reals[i]), TD_EINVAL,
                   "sample %zu of input '%s' holds NaN; fill in the missing value", i / count,
                   port->name);
        TD_REQUIRE(reals[i] >= low && reals[i] <= high, TD_ERANGE,
                   "sample %zu of input '%s' is outside the allowed range, %.15g to %.15g; check "
                   "the input's scaling, or have the model's owner widen its \"input_range\"",
                   i / count, port->name, format->input_range[0], format->input_range[1]);
        ring[i] = (uint64_t)(int64_t)rint(reals[i] / port->unit);
    }
    return TD_OK;
}

/* From sign and magnitude to two's complement order, or back. */
static uint64_t reorder(uint64_t bits) {
    return bits ^ (uint64_t)((int64_t)bits >> 63) >> 1;
}

uint64_t td_levelled_word(const uint64_t *integer, uint32_t words) {
    double real = td_wide_real(integer, words);
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return reorder(bits);
}

double td_levelled_word_value(uint64_t word) {
    double real;
    memcpy(&real, &(uint64_t){reorder(word)}, sizeof real);
    return real;
}
