/* Lowers operations on real tensors to a td_graph. It knows no file format.
 *
 * A tensor is either at activation scale (2^activation_bits) or at product scale (that times
 * 2^weight_bits). The builder converts as late as it can and at most once a tensor, since each
 * truncated value costs a comparison. What it builds depends on shapes, never on a weight. */
#ifndef TD_MODELS_LOWER_BUILDER_H
#define TD_MODELS_LOWER_BUILDER_H

#include "models/model.h"

typedef struct td_builder td_builder;

/* An operation may return the tensor that it was given. */
typedef uint32_t td_tensor;

/* Real weights: weight k of output channel c is scale * values[c * channel_step + k * step]. The
 * values must outlive the builder. */
typedef struct {
    const double *values;
    size_t channel_step, step;
    double scale;
} td_weights;

/* A real constant for one sample: value i is values[i / run]. */
typedef struct {
    const double *values;
    uint32_t run;
} td_runs;

/* A sample as [channels][height][width]. */
typedef struct {
    uint32_t channels, height, width;
} td_planes;

TD_RESULT td_builder_new(const td_format *format, td_builder **builder);
void td_builder_free(td_builder *builder);
TD_DEFINE_DROP(td_builder)

/* Names the nodes made from now on, for messages. The name must outlive the builder. */
void td_builder_name(td_builder *builder, const char *name);

/* Declares, before any of them runs, that several operations read x. Without that, the one reader
 * may fold itself into the layer that made x. */
void td_builder_share(td_builder *builder, td_tensor x);

bool td_builder_is_product(const td_builder *builder, td_tensor x);

/* The builder copies a port, and sets its tensor and unit. */
TD_RESULT td_builder_input(td_builder *builder, const td_port *port, td_tensor *y);
TD_RESULT td_builder_output(td_builder *builder, const td_port *port, td_tensor x);

TD_RESULT td_builder_linear(td_builder *builder, td_tensor x, const td_conv *conv,
                            td_weights weights, td_tensor *y);

/* x * scale[channel] + shift, with secret constants that it copies. `scale` may be NULL for one. */
TD_RESULT td_builder_affine(td_builder *builder, td_tensor x, td_planes planes, const double *scale,
                            td_runs shift, td_tensor *y);

TD_RESULT td_builder_relu(td_builder *builder, td_tensor x, td_tensor *y);
TD_RESULT td_builder_add(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y);
TD_RESULT td_builder_concat(td_builder *builder, const td_tensor *parts, uint32_t count,
                            uint32_t outer, td_tensor *y);

/* y[i0][i1]... = x[i0 * steps[0] + i1 * steps[1] + ...], which transposes or broadcasts. */
TD_RESULT td_builder_strided(td_builder *builder, td_tensor x, uint32_t rank, const size_t *dims,
                             const ptrdiff_t *steps, td_tensor *y);

/* Padding never wins. */
TD_RESULT td_builder_max_pool(td_builder *builder, td_tensor x, uint32_t channels,
                              const td_axis axes[2], td_tensor *y);

/* The divisor counts the taps on the input. With `end_pads`, it also counts those on the leading
 * padding and on the end_pads[axis] positions after the input. */
TD_RESULT td_builder_average_pool(td_builder *builder, td_tensor x, uint32_t channels,
                                  const td_axis axes[2], const uint32_t *end_pads, td_tensor *y);

/* Orders the nodes, drops the dead ones and rounds the weights. Fills in the model's graph, layers
 * and node names; on failure, what it has filled in is for td_model_free. Call it once. */
TD_RESULT td_builder_finish(td_builder *builder, td_model *model);

#endif
