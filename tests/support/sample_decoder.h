/* A tiny decoder with random weights, which turns its positions and gates its activation. */
#ifndef TD_TESTS_SAMPLE_DECODER_H
#define TD_TESTS_SAMPLE_DECODER_H

#include "engine/generation/protocol.h"

enum { SAMPLE_DECODER_TOKENS = 11, SAMPLE_DECODER_CONTEXT = 64 };

/* As its owner serves it. */
TD_RESULT sample_decoder_new(td_devices *devices, td_served **served);

/* A run with its plan. Starts zeroed. */
typedef struct {
    td_plan *plan;
    td_run *run;
} sample_run;

void sample_run_clear(sample_run *run);

/* Of 32 slots, in blocks of up to 8. */
TD_RESULT sample_conversation(const td_served *served, td_budget *budget, sample_run *conversation);

/* Gives it a block that counts as prepared, though its shares are zeros. */
TD_RESULT sample_block(td_run *conversation, td_block_order order);

#endif
