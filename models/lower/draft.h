/* The builder's state, shared by the files of this folder. */
#ifndef TD_MODELS_LOWER_DRAFT_H
#define TD_MODELS_LOWER_DRAFT_H

#include "models/lower/builder.h"

#define TD_NO_TENSOR UINT32_MAX

/* What is publicly known of a tensor. A real value is the integer times `factor` over the scale. */
typedef struct {
    bool product, non_negative;
    double factor;  /* positive: what rounding an average's divisor left over */
    uint32_t terms; /* at activation scale, values are sums of this many in the safe range */
} td_facts;

/* A linear layer in real numbers. Its arrays are secret memory. */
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
    size_t table_entries; /* of all moves and pools */
};

/* Appends a node whose parameters the caller then fills in. */
TD_RESULT td_draft_add(td_builder *builder, td_op op, double count, const td_tensor *inputs,
                       uint32_t input_count, td_facts facts, td_tensor *y);

/* Appends a TD_OP_MOVE whose offsets the caller then fills in. */
TD_RESULT td_draft_move(td_builder *builder, td_tensor x, uint32_t rank, const size_t *dims,
                        td_tensor *y);

/* Call before allocating a node's table. */
TD_RESULT td_draft_reserve_table(td_builder *builder, size_t count);

/* Gives x at activation scale as a sum of at most max_terms values in the safe range. */
TD_RESULT td_draft_settle(td_builder *builder, td_tensor x, uint32_t max_terms, td_tensor *y);

/* The ring has two bits beyond the safe range. A sum of two safe values therefore still fits it at
 * product scale, and the guard is certain to catch a sum of three that has left the range. */
enum { TD_TERMS_SAFE = 1, TD_TERMS_SCALABLE = 2, TD_TERMS_GUARDABLE = 3 };

/* Rounds a finished layer to integers; the caller frees what is filled in. */
TD_RESULT td_draft_round_layer(const td_format *format, const td_draft *draft, td_layer *layer);

#endif
