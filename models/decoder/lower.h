/* Chooses a decoder's formats, and rounds its weights to them.
 *
 * A norm's result has a known length, so almost every bound follows from the weights and holds for
 * any text. Only the residual's steps come from a sample, which goes through each part of a stage
 * as soon as that is made. */
#ifndef TD_MODELS_DECODER_LOWER_H
#define TD_MODELS_DECODER_LOWER_H

#include "models/decoder/weights.h"

typedef struct {
    td_stored_layer attention_norm, query, key, value, attended;
    td_stored_layer feed_norm, gate, other_half, contract;
} td_stored_block;

typedef struct {
    td_decoder_sizes is; /* but for the curve */
    bool centres;        /* its norms subtract the mean */
    double epsilon;
    double (*activation)(double); /* ReLU less an even function that dies away */
    const double *frequencies;    /* radians a position, for each pair of a head's values */
    td_stored_layer tokens, positions, last_norm, logits;
    const td_stored_block *blocks;
} td_decoder_source;

/* Whatever it has set is the caller's to free, even if it fails. */
TD_RESULT td_decoder_lower(const td_decoder_source *source, unsigned threads, td_decoder **decoder,
                           td_stage_layers **layers);

void td_decoder_layers_free(const td_decoder *decoder, td_stage_layers *layers);

#endif
