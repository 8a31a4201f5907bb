/* A decoder's arithmetic, on any machine. Arrays have their rows one after the other. No result
 * depends on the padding, on the other rows or on how many go through together. */
#ifndef TD_MODELS_DECODER_STAGES_H
#define TD_MODELS_DECODER_STAGES_H

#include "models/decoder/machine.h"

/* What a row keeps from one stage to the next. */
typedef struct {
    td_words residual, queries;
} td_row_state;

/* Runs the machine's stage. The last gives, for each row, its token or all of its logits. */
td_words td_stage_run(td_machine *m, td_row_state state);

/* The signed integers that those are, mod 2^this. A token's is followed by td_token_of. */
uint32_t td_result_ring(const td_decoder *decoder);

TD_SHARED uint32_t td_token_of(const td_decoder *d, uint64_t result) {
    return (uint32_t)(~result & td_low_mask(td_token_bits(d)));
}

/* The parts of a stage, for choosing its formats. The first two give a layer's results plus the
 * residual. The third cuts that to the new residual, and gives its norm. */
td_words td_stage_attend(td_machine *m, td_row_state state);
td_words td_stage_feed(td_machine *m, td_row_state state, td_words normed);
td_words td_stage_norm(td_machine *m, td_product_name name, td_row_state state, td_words x);
void td_stage_project(td_machine *m, td_row_state state, td_words normed);

#endif
