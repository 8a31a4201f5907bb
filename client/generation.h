/* One answer of a language model, through a daemon's API. */
#ifndef TD_CLIENT_GENERATION_H
#define TD_CLIENT_GENERATION_H

#include "client/library/remote.h"
#include "net/buffer.h"

/* Starts zeroed. */
typedef struct {
    td_buffer text, tokens;             /* the latter are uint32_t */
    Tandem__V1__GenerateResponse *last; /* which has the summary */
    /* If set, hears of each piece of the text. A failure stops the call. */
    td_status (*watch)(void *context, const char *text, size_t len_bytes);
    void *context;
} td_generated;

TD_RESULT td_generate(td_grpc_client *client, const Tandem__V1__GenerateRequest *request,
                      double timeout_seconds, td_generated *answer);
void td_generated_clear(td_generated *answer);

#endif
