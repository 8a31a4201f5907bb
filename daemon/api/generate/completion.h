/* What a call of Generate has produced, and how much of that its caller has. */
#ifndef TD_DAEMON_API_GENERATE_COMPLETION_H
#define TD_DAEMON_API_GENERATE_COMPLETION_H

#include "base/random.h"
#include "daemon/tokenizer.h"
#include "models/chat/answer.h"
#include "models/chat/sampling.h"
#include "proto/tandem.pb-c.h"

enum { TD_MAX_TOP_LOGPROBS = 20 };

/* Starts zeroed, in secret memory. */
typedef struct {
    uint32_t most_tokens, scores_each; /* the latter: 0, or a token's own and the likeliest */
    double temperature, top_p;
    td_seed seed;
    uint32_t end_ids[TD_MAX_END_IDS], end_id_count;
    td_string stops[TD_MAX_STOP_STRINGS];
    char stop_bytes[TD_MAX_STOP_STRINGS][TD_MAX_STOP_BYTES];
    td_decoder decoder;              /* only its sizes */
    td_offered_tokenizer *tokenizer; /* may be NULL */

    td_answer answer;
    uint32_t *tokens, count;
    td_candidate *scores, *candidates;
    bool stopped;
    uint32_t sent_tokens;
    size_t sent_bytes;
} td_completion;

/* Takes the request's options, or says which the model cannot honour. */
TD_RESULT td_completion_start(td_completion *completion, const Tandem__V1__GenerateRequest *request,
                              const td_offer *offer, td_offered_tokenizer *tokenizer);
void td_completion_clear(td_completion *completion);

/* Takes the result of td_stage_run. */
TD_RESULT td_completion_add(td_completion *completion, const uint64_t *result, uint32_t *token);

/* All that is not yet sent. It points into the completion, and starts zeroed. */
typedef struct {
    Tandem__V1__GenerateResponse message;
    Tandem__V1__TokenScore *scores, **lists;
} td_completion_news;

TD_RESULT td_completion_tell(const td_completion *completion, td_completion_news *news);
void td_completion_news_clear(td_completion_news *news);
void td_completion_mark_sent(td_completion *completion);

#endif
