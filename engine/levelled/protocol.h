/* "protocol": "he" (engine/levelled/network.h). Nothing is prepared. The request has a task for
 * each plaintext modulus, in which the model owner evaluates as it receives, and then comes the
 * reply. */
#ifndef TD_ENGINE_LEVELLED_PROTOCOL_H
#define TD_ENGINE_LEVELLED_PROTOCOL_H

#include "engine/protocol.h"

extern const td_protocol_ops td_levelled_ops;

#endif
