/* All that is public about a model. Of the ONNX file's names only the ports' appear in it. */
#ifndef TD_MODELS_GRAPH_OFFER_H
#define TD_MODELS_GRAPH_OFFER_H

#include "models/graph/graph.h"
#include "models/graph/metadata.h"

#define TD_MAX_OFFER_BYTES (16u << 20)

typedef struct {
    char *name;
    td_graph *graph;
    td_names labels, columns; /* a peer's may be of any length: check before indexing */
    td_preprocess preprocess;
} td_offer;

/* Equal offers give equal bytes. The caller frees them. */
TD_RESULT td_offer_encode(const td_offer *offer, uint8_t **bytes, size_t *len_bytes);

/* Reads a peer's bytes in bounded memory. The graph has passed td_graph_check and every string is
 * valid UTF-8; anything else is TD_EPEER. */
TD_RESULT td_offer_decode(const uint8_t *bytes, size_t len_bytes, td_offer **offer);

void td_offer_free(td_offer *offer);
TD_DEFINE_DROP(td_offer)

#endif
