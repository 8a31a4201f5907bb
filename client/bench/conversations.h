/* Times conversations that run side by side. */
#ifndef TD_CLIENT_BENCH_CONVERSATIONS_H
#define TD_CLIENT_BENCH_CONVERSATIONS_H

#include "client/daemons.h"

/* Means over the conversations. Those of later tokens are NaN if there are none. */
typedef struct {
    double first_token_s, first_token_bytes, first_token_rounds;
    double token_s, token_bytes, token_rounds;
    double tokens_per_s; /* the later ones of all, from the earliest first token to the last end */
} td_token_figures;

/* Each has a made-up prompt of `tokens` ids, and writes `generated` more. */
TD_RESULT td_conversations_time(const td_daemons *daemons, const td_remote_model *model,
                                uint32_t count, uint32_t tokens, uint32_t generated,
                                td_token_figures *figures);

#endif
