/* All that is public about a model. Of the ONNX file's names only the ports' appear in it. */
#ifndef TD_MODELS_GRAPH_OFFER_H
#define TD_MODELS_GRAPH_OFFER_H

#include "models/chat/form.h"
#include "models/decoder/decoder.h"
#include "models/graph/categories.h"
#include "models/graph/graph.h"
#include "models/graph/metadata.h"

#define TD_MAX_OFFER_BYTES (16u << 20)

enum { TD_MAX_END_IDS = 16 };

/* How a model's texts become its inputs. */
typedef struct {
    uint8_t *tokenizer; /* its public form (models/text/tokenizer.h), unparsed; may be NULL */
    size_t tokenizer_bytes;
    uint32_t pad_id;
    /* Its positions count only ids other than pad_id. So the mask must be 1 for just those, and
     * they must come first. */
    bool pads_last;
    /* Of a decoder. */
    uint32_t end_ids[TD_MAX_END_IDS], end_id_count;
    td_chat_form chat;
} td_text_rules;

typedef struct td_offer {
    char *name;
    td_graph *graph;
    td_decoder *decoder;      /* unless NULL, the graph has only ports (models/decoder/offer.h) */
    td_names labels, columns; /* a peer's may be of any length: check before indexing */
    td_categories categories; /* none without "publish_categories" */
    td_preprocess preprocess;
    td_text_rules text;
    /* Which a daemon sends beside the offer's bytes. */
    uint32_t version;
    char revision[33];
    /* The same model at the next length (models/graph/lengths.h), or NULL. It is freed with this
     * offer, and borrows all but its graph. */
    struct td_offer *longer;
    bool borrows;
} td_offer;

/* Gives the longest offer of a model a `longer` one, which has no graph yet. */
TD_RESULT td_offer_lengthen(td_offer *offer);

/* At all its lengths. */
void td_offer_stamp(td_offer *offer, uint32_t version, const char revision[33]);

/* Equal offers give equal bytes. The caller frees them. */
TD_RESULT td_offer_encode(const td_offer *offer, uint8_t **bytes, size_t *len_bytes);

/* Reads a peer's bytes in bounded memory. The graph has passed td_graph_check and every string is
 * valid UTF-8; anything else is TD_EPEER. */
TD_RESULT td_offer_decode(const uint8_t *bytes, size_t len_bytes, td_offer **offer);

void td_offer_free(td_offer *offer);
TD_DEFINE_DROP(td_offer)

#endif
