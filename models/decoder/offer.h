/* A decoder in an offer. */
#ifndef TD_MODELS_DECODER_OFFER_H
#define TD_MODELS_DECODER_OFFER_H

#include "models/graph/arena.h"
#include "models/graph/offer.h"
#include "proto/offer.pb-c.h"

/* Gives an offer that is otherwise complete a graph for each length. Those compute nothing. They
 * have the ports by which callers ask for the one token that follows a text, or for its logits. */
TD_RESULT td_decoder_offer_add_ports(td_offer *offer);

/* The message borrows the offer's arrays. */
TD_RESULT td_decoder_offer_write(td_arena *arena, const td_offer *offer,
                                 Tandem__Offer__Decoder **message);
TD_RESULT td_decoder_offer_read(const Tandem__Offer__Decoder *message, td_offer *offer);

#endif
