/* The plain reference of a decoder: one conversation, in the integers that the protocol shares. */
#ifndef TD_MODELS_DECODER_PLAIN_H
#define TD_MODELS_DECODER_PLAIN_H

#include "base/workers.h"
#include "models/decoder/stages.h"

/* The secrets of one layer: weights [output][input], and a bias for each output. */
typedef struct {
    int32_t *weights;
    uint64_t *bias;
} td_dense;

/* By stage, and then by td_product_name. */
typedef td_dense td_stage_layers[TD_PRODUCTS];

typedef struct td_plain td_plain;

/* For up to `slots` tokens. All that it is given must outlive it. */
TD_RESULT td_plain_new(const td_decoder *decoder, td_stage_layers *layers, uint32_t slots,
                       td_workers *workers, td_plain **plain);
void td_plain_free(td_plain *plain);
TD_DEFINE_DROP(td_plain)

/* Appends tokens. The last `scored` of them each give a result of td_stage_run, with its sign. Once
 * a value has left its range, *in_range is false and all results are meaningless. */
TD_RESULT td_plain_append(td_plain *plain, const uint32_t *tokens, uint32_t count, uint32_t scored,
                          uint64_t *results, bool *in_range);

/* For running the parts of stages by hand, on up to 32 more tokens. Arrays last for one stage. */
td_machine *td_plain_begin(td_plain *plain, const uint32_t *tokens, uint32_t count,
                           td_row_state *state);
void td_plain_enter(td_plain *plain, uint32_t stage);
bool td_plain_in_range(const td_plain *plain);

#endif
