/* A model lowered to a few integer primitives. The graph is public; a td_layer is secret.
 *
 * Node i makes tensor i from earlier tensors. A tensor is a flat row-major array of `count`
 * integers mod 2^ring for each sample. Samples never mix. */
#ifndef TD_MODELS_GRAPH_H
#define TD_MODELS_GRAPH_H

#include "base/memory.h"
#include "models/conv.h"

#define TD_MAX_RANK 8

typedef enum { TD_ROUNDING_EXACT, TD_ROUNDING_FAST } td_rounding;

typedef struct {
    uint32_t ring_bits, weight_bits, activation_bits;
    td_rounding rounding;
} td_format;

#define TD_FORMAT_DEFAULT ((td_format){40, 16, 12, TD_ROUNDING_EXACT})

/* Activations are safe in [-2^this, 2^this) as integers: 22 by default, which is +-1024. */
TD_SHARED uint32_t td_format_magnitude_bits(const td_format *format) {
    return format->ring_bits - 2 - format->weight_bits;
}

typedef enum {
    /* The data owner's values, which it has checked to be in the safe range. */
    TD_OP_INPUT,
    /* conv(inputs[0]) + bias, with the td_layer of this node. */
    TD_OP_LINEAR,
    /* The sum of inputs[i] << add.shift[i] over two inputs of the node's count. */
    TD_OP_ADD,
    /* Each input is [concat.outer][its count / outer]; the rows are joined in order. */
    TD_OP_CONCAT,
    /* A gather from inputs[0]; see td_move. */
    TD_OP_MOVE,
    /* Window sums of inputs[0] times public integers; see td_pool. */
    TD_OP_POOL,
    /* The larger of two inputs of the node's count, both in the safe range. */
    TD_OP_MAX,
    /* With m the magnitude bits and s = truncate.shift (0 or the weight bits):
     *   v = inputs[0] + (s ? 2^(s-1) : 0), read as a signed integer of s + m + 2 bits;
     *   the sample is out of range unless -2^(s+m) <= v < 2^(s+m);
     *   the result is floor(v / 2^s), or with truncate.relu the larger of that and 0. */
    TD_OP_TRUNCATE,
} td_op;

/* out[i0][i1]... = in[offsets0[i0] + offsets1[i1] + ...], or 0 where any offset is -1. */
typedef struct {
    uint32_t rank, dims[TD_MAX_RANK];
    int32_t *offsets; /* the axes' tables, one after the other */
} td_move;

/* out[c][y][x] = scale[y * x.out + x] * (the sum of the window of in[c]). */
typedef struct {
    uint32_t channels;
    td_axis y, x;
    uint32_t *scale;
} td_pool;

typedef struct {
    td_op op;
    uint32_t count;
    uint32_t input_count, *inputs;
    union {
        td_conv conv;
        struct {
            uint32_t shift[2];
        } add;
        struct {
            uint32_t outer;
        } concat;
        td_move move;
        td_pool pool;
        struct {
            uint32_t shift;
            bool relu;
        } truncate;
    };
} td_node;

typedef enum { TD_TYPE_FP32, TD_TYPE_FP16, TD_TYPE_FP64 } td_type;

/* What the data owner applies to an output in the clear. */
typedef enum { TD_FINISH_NONE, TD_FINISH_SOFTMAX } td_finish;

/* An input or output as callers see it. A real value is the tensor's integer times `unit`. */
typedef struct {
    char *name;
    td_type type;
    uint32_t rank, dims[TD_MAX_RANK]; /* of one sample */
    uint32_t tensor;
    double unit;
    td_finish finish;
    uint32_t finish_size, finish_inner; /* normalises the middle of [..][size][inner] */
} td_port;

typedef struct {
    td_format format;
    uint32_t node_count, input_count, output_count;
    td_node *nodes;
    td_port *inputs, *outputs;
} td_graph;

/* The secrets of one TD_OP_LINEAR node. */
typedef struct {
    int32_t *weights;
    uint64_t *bias;    /* output i of a sample gets bias[i / bias_run] */
    uint32_t bias_run; /* y.out * x.out for a bias per channel, 1 for a bias per value */
} td_layer;

/* What a party accepts of a graph, from a file or a peer. */
#define TD_MAX_NODES 16384u
#define TD_MAX_PORTS 256u              /* inputs, and outputs */
#define TD_MAX_TENSOR_COUNT (1u << 27) /* values in one sample of one tensor */
#define TD_MAX_LAYER_WEIGHTS (1u << 30)

/* Refuses a format that the protocols cannot run, and says why. */
TD_RESULT td_format_check(const td_format *format);

/* After this passes, evaluating the graph reads and writes nothing out of bounds. */
TD_RESULT td_graph_check(const td_graph *graph);

/* Free what a node owns, and an array of ports with their names. */
void td_node_clear(td_node *node);
void td_ports_free(td_port *ports, uint32_t count);

void td_graph_free(td_graph *graph);
TD_DEFINE_DROP(td_graph)

#endif
