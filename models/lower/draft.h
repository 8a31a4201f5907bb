/* The builder's state, shared by the files of this folder. */
#ifndef TD_MODELS_LOWER_DRAFT_H
#define TD_MODELS_LOWER_DRAFT_H

#include "models/lower/builder.h"

#define TD_NO_TENSOR UINT32_MAX

/* What is publicly known of a tensor. A real value is the integer times `factor` over
 * 2^(activation_bits + shift). */
typedef struct {
    int shift; /* 0 at activation scale; above that it is a product, of any size */
    bool non_negative;
    double factor;  /* positive: what rounding an average's divisor left over */
    uint32_t terms; /* at activation scale, values are sums of this many in the safe range */
} td_facts;

/* The ring has two bits beyond the safe range. A sum of two safe values therefore still fits it at
 * product scale, and the guard is certain to catch a sum of three that has left the range. */
enum { TD_TERMS_SAFE = 1, TD_TERMS_SCALABLE = 2, TD_TERMS_GUARDABLE = 3, TD_TERMS_MANY = 4 };

/* A linear layer or a constant in real numbers. Its arrays are secret memory. */
typedef struct {
    td_weights weights;
    double *gain; /* by output channel, on the weights */
    double *bias; /* for runs of bias_run values */
    uint32_t bias_run;
} td_real_layer;

typedef struct {
    td_node node;
    td_facts facts;
    td_real_layer layer;
    td_layer raw; /* in place of `layer`, for a raw node */
    const char *name;
    bool shared;
    td_tensor guarded, rectified; /* its truncations without and with ReLU, once made */
} td_draft;

struct td_builder {
    td_format format;
    const char *name;
    td_draft *drafts; /* TD_MAX_NODES of them, so they never move */
    uint32_t count, input_count, output_count;
    td_port *inputs, *outputs;
    size_t table_bytes; /* that all moves and pools may take in the offer */
    size_t *left_bytes; /* NULL for no budget */
};

typedef struct {
    td_tensor tensor;
    int64_t factor;
} td_term;

/* builder.c. Appends a node whose parameters the caller then fills in. */
TD_RESULT td_draft_add(td_builder *builder, td_op op, double count, const td_tensor *inputs,
                       uint32_t input_count, td_facts facts, td_tensor *y);

/* Call before allocating what a node keeps, or a table whose entries are at most `largest`. */
TD_RESULT td_draft_reserve(td_builder *builder, double bytes);
TD_RESULT td_draft_reserve_table(td_builder *builder, size_t count, uint64_t largest);

/* The facts of a tensor whose integers are its real values. */
td_facts td_draft_whole(const td_builder *builder);
double td_draft_unit(const td_builder *builder, td_tensor x);

TD_RESULT td_draft_sum(td_builder *builder, const td_term *terms, uint32_t count, int64_t constant,
                       td_facts facts, td_tensor *y);
#define TD_TERMS(...) (td_term[]){__VA_ARGS__}, TD_COUNT(((td_term[]){__VA_ARGS__}))

/* A truncation with no guard: the caller knows the magnitude. */
TD_RESULT td_draft_truncate(td_builder *builder, td_tensor x, uint32_t shift, uint32_t magnitude,
                            bool relu, td_tensor *y);

/* The guarded truncation of x to activation scale, which is made once. */
TD_RESULT td_draft_guard(td_builder *builder, td_tensor x, bool relu, td_tensor *y);

/* Gives x at activation scale as a sum of at most max_terms values in the safe range. */
TD_RESULT td_draft_settle(td_builder *builder, td_tensor x, uint32_t max_terms, td_tensor *y);

/* Gives x with a factor of one. */
TD_RESULT td_draft_drop_factor(td_builder *builder, td_tensor x, td_tensor *y);

/* Finds one factor for tensors that are about to be added, compared or joined. */
TD_RESULT td_draft_agree(td_builder *builder, td_tensor *parts, uint32_t count, double *factor);

/* Appends a copy of the port, bound to x. */
TD_RESULT td_draft_port(td_builder *builder, const td_port *port, bool input, td_tensor x);

/* moves.c. A TD_OP_MOVE whose offsets the caller then fills in, and one that is complete. Neither
 * changes the scale. */
TD_RESULT td_draft_move(td_builder *builder, td_tensor x, uint32_t rank, const size_t *dims,
                        td_tensor *y);
TD_RESULT td_draft_gather(td_builder *builder, td_tensor x, uint32_t rank, const td_walk *axes,
                          td_tensor *y);

TD_SHARED double td_weight_at(const td_weights *weights, size_t channel, size_t k) {
    return weights->values[channel * weights->channel_step + k * weights->step];
}

/* A scalar skips the divisions, which would dominate the folding of many into a wide layer. */
TD_SHARED double td_runs_value(td_runs runs, size_t index) {
    return runs.gain * runs.values[runs.period == 1 ? 0 : index / runs.run % runs.period];
}

/* layers.c. A secret constant with the scale and the factor of `like`. */
TD_RESULT td_draft_constant(td_builder *builder, td_runs values, size_t count, td_facts like,
                            td_tensor *y);

/* tables.c. Whether x is the model's input, but for moves and sums. */
bool td_draft_is_raw_feature(const td_builder *builder, td_tensor x);

/* A power of two that a layer holds exactly, and that leaves of `scale` what another holds well. */
double td_draft_coarse_scale(const td_builder *builder, double scale);

/* pools.c. A TD_OP_POOL whose scales the caller then fills in. */
TD_RESULT td_draft_pool(td_builder *builder, td_tensor x, uint32_t channels, const td_axis axes[2],
                        td_facts facts, td_tensor *y);

/* along.c. The maximum of integers in [-2^magnitude, 2^magnitude). */
TD_RESULT td_draft_max_along(td_builder *builder, td_tensor x, td_along along, uint32_t magnitude,
                             td_tensor *y);

/* rounding.c. Fills in either or both forms of a finished layer, for td_model_free. */
TD_RESULT td_draft_round_layer(const td_format *format, td_draft *draft, td_layer *layer);
TD_RESULT td_draft_unrounded(const td_format *format, const td_draft *draft, td_unrounded *layer);

#endif
