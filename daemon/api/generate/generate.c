/* A request to generate becomes a job, and the job's tokens a stream of responses. */
#include <openssl/crypto.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/api/generate/completion.h"
#include "daemon/api/texts.h"

enum { MAX_MESSAGES = TD_MAX_CONTEXT, ID_DIGITS = 2 * TD_CONVERSATION_ID_BYTES };

typedef struct {
    td_api *api;
    td_api_call call;
    char model[TD_API_NAME_BYTES], revision[sizeof((td_offer *)0)->revision];
    td_api_version version;
    bool keeps, resumes;
    uint8_t conversation[TD_CONVERSATION_ID_BYTES];
    td_api_texts *texts; /* until they are a job */
    td_job *job;
    uint32_t prompt_tokens;
    double submitted_at, first_token_seconds;
    td_completion completion;
    td_error error; /* that ended the job early */
} pending;

static void pending_free(pending *p) {
    td_api_texts_free(p->texts);
    td_completion_clear(&p->completion);
    td_secret_free(p);
}

static void on_cancelled(void *context) {
    pending *p = context;
    if (p->job)
        td_job_cancel(p->job);
    pending_free(p);
}

static void finish(pending *p, td_status status) {
    if (status.code)
        p->call.over->fail(p->call.handle, status);
    pending_free(p);
}

/* ---- Responses ---- */

/* What a slow caller cannot take yet goes into the next. */
static td_status respond(pending *p, Tandem__V1__GenerationSummary *summary) {
    TD_AUTO(td_completion_news_clear) td_completion_news news = {0};
    TD_TRY(td_completion_tell(&p->completion, &news));
    news.message.model = p->model;
    news.message.revision = p->revision;
    news.message.summary = summary;
    if (summary)
        p->call.over->reply(p->call.handle, &news.message.base);
    else if (p->call.over->send(p->call.handle, &news.message.base))
        td_completion_mark_sent(&p->completion);
    return TD_OK;
}

static bool on_token(void *context, const uint64_t *result, uint32_t *token) {
    pending *p = context;
    td_completion *c = &p->completion;
    if (!c->count)
        p->first_token_seconds = td_clock_seconds() - p->submitted_at;
    td_status status = td_completion_add(c, result, token);
    td_error_save(&p->error, status.code ? status : respond(p, NULL));
    return !p->error.code && !c->stopped && c->count < c->most_tokens;
}

static td_status sum_up(pending *p, const td_job_result *result) {
    TD_TRY(result->status);
    TD_TRY(td_error_raise(&p->error));
    TD_TRY(td_answer_end(&p->completion.answer));
    char id[ID_DIGITS + 1] = "";
    if (result->conversation)
        OPENSSL_buf2hexstr_ex(id, sizeof id, NULL, result->conversation, sizeof p->conversation, 0);
    Tandem__V1__GenerationSummary summary = TANDEM__V1__GENERATION_SUMMARY__INIT;
    summary.finish_reason = p->completion.stopped ? "stop" : "length";
    summary.prompt_tokens = p->prompt_tokens;
    summary.cached_tokens = result->cached_tokens;
    summary.completion_tokens = p->completion.count;
    summary.conversation = id;
    summary.seconds = result->seconds;
    summary.bytes = result->bytes;
    summary.rounds = result->rounds;
    summary.first_token_seconds = p->first_token_seconds;
    summary.first_token_bytes = result->layers->prepare_bytes + result->layers->online_bytes;
    summary.first_token_rounds = result->layers->rounds;
    td_status status = respond(p, &summary);
    td_wipe(id, sizeof id);
    return status;
}

static void on_done(void *context, const td_job_result *result) {
    finish(context, sum_up(context, result));
}

/* ---- The prompt ---- */

static td_status submit(pending *p, const td_offer *offer, const uint32_t *ids, size_t count) {
    const td_decoder_sizes *is = &offer->decoder->is;
    TD_REQUIRE(count, TD_EINVAL, "the prompt is empty");
    TD_REQUIRE(count <= is->context, TD_EINVAL,
               "the prompt does not fit the model's context of %u tokens: it has %zu", is->context,
               count);
    bool known = true;
    for (size_t i = 0; i < count; i++)
        known &= ids[i] < is->vocabulary;
    TD_REQUIRE(known, TD_EINVAL, "the model's ids are from 0 to %u", is->vocabulary - 1);
    memcpy(p->revision, offer->revision, sizeof p->revision);
    p->prompt_tokens = (uint32_t)count;
    p->submitted_at = td_clock_seconds();
    td_generation_order order = {.prompt = ids,
                                 .prompt_tokens = p->prompt_tokens,
                                 .most_tokens = p->completion.most_tokens,
                                 .temperature = is->reveals_scores ? 0 : p->completion.temperature,
                                 .keeps = p->keeps,
                                 .conversation = p->resumes ? p->conversation : NULL,
                                 .next = on_token,
                                 .done = on_done,
                                 .context = p};
    return td_service_generate(p->api->service, offer, &order, &p->job);
}

static td_status submit_texts(pending *p) {
    const td_offer *offer;
    TD_TRY(td_api_texts_find_model(p->texts, p->model, p->version.text, &offer));
    return submit(p, offer, p->texts->ids, p->texts->id_count);
}

static void on_tokenised(void *context, td_status status) {
    pending *p = context;
    status = status.code ? status : submit_texts(p);
    td_api_texts_free(TD_TAKE(p->texts));
    if (status.code)
        finish(p, status);
}

static td_status read_role(const char *name, td_chat_role *role) {
    static const char *const names[] = {TD_CHAT_ROLE_NAMES};
    for (*role = 0; *role < TD_CHAT_ROLES; ++*role)
        if (!strcmp(name, names[*role]))
            return TD_OK;
    return td_fail(TD_EINVAL, "its role must be \"system\", \"user\" or \"assistant\"");
}

static td_status read_messages(const Tandem__V1__GenerateRequest *request, const td_chat_form *form,
                               td_api_texts **texts) {
    const size_t count = request->n_messages;
    if (td_chat_form_check(form).code)
        return (td_status){TD_EINVAL};
    TD_REQUIRE(count <= MAX_MESSAGES, TD_EINVAL, "a chat has at most %d messages", MAX_MESSAGES);
    TD_AUTO(td_secret_drop) ProtobufCBinaryData *contents = NULL;
    TD_ALLOC_SECRET(contents, count);
    for (size_t i = 0; i < count; i++)
        contents[i] = request->messages[i]->content;
    TD_TRY(td_api_texts_copy(contents, (uint32_t)count, texts));
    TD_ALLOC_SECRET((*texts)->messages, count);
    for (size_t i = 0; i < count; i++)
        TD_TRY_IN(read_role(request->messages[i]->role, &(*texts)->messages[i].role), "message %zu",
                  i);
    return td_chat_form_copy(form, &(*texts)->form);
}

static td_status read_prompt(const Tandem__V1__GenerateRequest *request, const td_offer *offer,
                             pending *p) {
    TD_REQUIRE(!!request->prompt.len + !!request->n_prompt_ids + !!request->n_messages <= 1,
               TD_EINVAL, "send only one of prompt, prompt_ids and messages");
    if (request->n_prompt_ids)
        return submit(p, offer, request->prompt_ids, request->n_prompt_ids);
    TD_REQUIRE(p->completion.tokenizer, TD_EINVAL, "the model has no tokeniser; send ids");
    TD_TRY(request->n_messages ? read_messages(request, &offer->text.chat, &p->texts)
                               : td_api_texts_copy(&request->prompt, 1, &p->texts));
    p->texts->most_ids = offer->decoder->is.context;
    return td_api_texts_tokenise(p->texts, p->api, p->completion.tokenizer, on_tokenised, p);
}

/* ---- The request ---- */

static td_status read_conversation(const char *id, pending *p) {
    p->keeps = *id;
    p->resumes = p->keeps && strcmp(id, "new") != 0;
    TD_REQUIRE(!p->resumes ||
                   (strlen(id) == ID_DIGITS && strspn(id, "0123456789ABCDEF") == ID_DIGITS &&
                    OPENSSL_hexstr2buf_ex(p->conversation, sizeof p->conversation, NULL, id, 0)),
               TD_EINVAL, "conversation is \"new\", or the id that its last turn gave");
    return TD_OK;
}

static td_status read_request(const Tandem__V1__GenerateRequest *request, pending *p) {
    const td_offer *offer;
    TD_TRY(td_api_find(p->api, request->model, request->version, &offer));
    TD_REQUIRE(offer->decoder, TD_EINVAL, "model \"%s\" does not generate text", request->model);
    snprintf(p->model, sizeof p->model, "%s", request->model);
    p->version = td_api_version_of(offer->version);
    TD_TRY(read_conversation(request->conversation, p));
    TD_TRY(td_completion_start(&p->completion, request, offer,
                               td_service_tokenizer(p->api->service, offer)));
    return read_prompt(request, offer, p);
}

td_status td_api_generate(td_api *api, td_api_call call, const ProtobufCMessage *request) {
    pending *p;
    TD_ALLOC_SECRET(p, 1);
    p->api = api;
    p->call = call;
    td_status status = read_request((const void *)request, p);
    if (status.code)
        pending_free(p);
    else
        call.over->defer(call.handle, on_cancelled, p);
    return status;
}
