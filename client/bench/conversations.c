#include "client/bench/conversations.h"

#include <math.h>

#include "base/clock.h"
#include "client/generation.h"
#include "client/system.h"

typedef struct {
    const td_daemons *daemons;
    Tandem__V1__GenerateRequest request;
    td_generated answer;
    double start, end;
    pthread_t thread;
    td_error error;
} speaker;

static td_status speak(speaker *s) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_TRY(td_daemons_connect(s->daemons, TD_TRIAL_DATA_OWNER, &client));
    s->start = td_clock_seconds();
    TD_TRY(td_generate(client, &s->request, 0, &s->answer));
    s->end = td_clock_seconds();
    return TD_OK;
}

static void *run_speaker(void *context) {
    speaker *s = context;
    td_error_save(&s->error, speak(s));
    return NULL;
}

static td_status add_up(const speaker *speakers, uint32_t count, td_token_figures *figures) {
    double earliest = INFINITY, latest = 0, later_tokens = 0;
    *figures = (td_token_figures){0};
    for (const speaker *s = speakers; s < speakers + count; s++) {
        TD_TRY(td_error_raise(&s->error));
        const Tandem__V1__GenerationSummary *sum = s->answer.last->summary;
        double first_token_at = s->end - (sum->seconds - sum->first_token_seconds);
        figures->first_token_s += (first_token_at - s->start) / count;
        figures->first_token_bytes += (double)sum->first_token_bytes / count;
        figures->first_token_rounds += (double)sum->first_token_rounds / count;
        figures->token_s += s->end - first_token_at;
        figures->token_bytes += (double)(sum->bytes - sum->first_token_bytes);
        figures->token_rounds += (double)(sum->rounds - sum->first_token_rounds);
        later_tokens += sum->completion_tokens - 1;
        earliest = fmin(earliest, first_token_at);
        latest = fmax(latest, s->end);
    }
    later_tokens = later_tokens > 0 ? later_tokens : NAN;
    figures->token_s /= later_tokens;
    figures->token_bytes /= later_tokens;
    figures->token_rounds /= later_tokens;
    figures->tokens_per_s = later_tokens / (latest - earliest);
    return TD_OK;
}

td_status td_conversations_time(const td_daemons *daemons, const td_remote_model *model,
                                uint32_t count, uint32_t tokens, uint32_t generated,
                                td_token_figures *figures) {
    const Tandem__V1__Generation *sizes = model->description->generation;
    TD_REQUIRE(tokens + generated - 1 <= sizes->context, TD_EINVAL,
               "--tokens and --generate do not fit the model's context of %u", sizes->context);
    TD_AUTO(td_drop) speaker *speakers = NULL;
    TD_AUTO(td_drop) uint32_t *ids = NULL;
    TD_ALLOC(speakers, count);
    TD_ALLOC(ids, (size_t)count * tokens);
    unsigned short seed[3] = {1, 2, 3};
    for (size_t i = 0; i < (size_t)count * tokens; i++)
        ids[i] = (uint32_t)(erand48(seed) * sizes->vocabulary);

    td_status status = TD_OK;
    uint32_t started = 0;
    for (; started < count && !status.code; started += !status.code) {
        speaker *s = &speakers[started];
        *s = (speaker){daemons, .request = TANDEM__V1__GENERATE_REQUEST__INIT};
        s->request.model = (char *)model->name;
        s->request.prompt_ids = ids + (size_t)started * tokens;
        s->request.n_prompt_ids = tokens;
        s->request.max_tokens = generated;
        s->request.ignore_end = true;
        status = td_side_thread_start(&s->thread, run_speaker, s);
    }
    for (uint32_t i = 0; i < started; i++)
        pthread_join(speakers[i].thread, NULL);
    status = status.code ? status : add_up(speakers, count, figures);
    for (uint32_t i = 0; i < started; i++)
        td_generated_clear(&speakers[i].answer);
    return status;
}
