/* OpenAI's requests for a completion, of a prompt or of a chat. */
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "daemon/api/http/exchange.h"
#include "daemon/api/http/reader.h"
#include "proto/tandem.pb-c.h"

typedef struct {
    Tandem__V1__GenerateRequest request;
    Tandem__V1__ChatMessage *messages;
    uint8_t *contents;
} draft;

static void draft_clear(draft *d) {
    free(d->request.messages);
    td_secret_free(d->request.stop);
    td_secret_free(d->request.prompt_ids);
    td_secret_free(d->messages);
    td_secret_free(d->contents);
}

static ProtobufCBinaryData bytes_of(const td_api_value *text) {
    return (ProtobufCBinaryData){text->size, (uint8_t *)text->text};
}

static bool says(const td_api_value *value, const char *word) {
    return value && value->kind == TD_API_STRING && value->size == strlen(word) &&
           !strcmp(value->text, word);
}

/* ---- Options that are not ours ---- */

/* Those that are read below, and those that do not bear on the answer. */
static const char taken[] =
    " model max_tokens max_completion_tokens temperature top_p seed stop stream stream_options "
    "logprobs top_logprobs conversation ignore_eos user metadata store service_tier "
    "safety_identifier prompt_cache_key parallel_tool_calls ";

/* Any other must ask for nothing. */
static bool is_neutral(const char *key, const td_api_value *value) {
    if (value->kind == TD_API_NUMBER &&
        (!strcmp(key, "n") || !strcmp(key, "best_of") || !strcmp(key, "repetition_penalty")))
        return value->number == 1;
    if (!strcmp(key, "response_format") && value->kind == TD_API_OBJECT)
        return says(td_api_member(value, "type"), "text");
    if (!strcmp(key, "tool_choice"))
        return value->kind == TD_API_NULL || says(value, "none") || says(value, "auto");
    return value->kind == TD_API_NULL ||
           (value->kind <= TD_API_NUMBER ? value->number == 0 : !value->size);
}

static td_status check_keys(const td_api_value *root, const char *input) {
    for (const td_api_value *key = root + 1; key < td_api_after(root);
         key = td_api_after(key + 1)) {
        char spaced[48];
        snprintf(spaced, sizeof spaced, " %s ", key->text);
        TD_REQUIRE(says(key, input) || strstr(taken, spaced) || is_neutral(key->text, key + 1),
                   TD_EINVAL, "\"%.40s\" is not supported", key->text);
    }
    return TD_OK;
}

/* ---- Options ---- */

/* Each leaves its result alone if the key is absent. */
static td_status read_flag(const td_api_value *object, const char *key, bool *flag) {
    const td_api_value *value;
    TD_TRY(td_api_optional(object, key, TD_API_BOOL, &value));
    *flag = value ? value->number != 0 : *flag;
    return TD_OK;
}

static td_status read_real(const td_api_value *root, const char *key, double *real) {
    const td_api_value *value;
    TD_TRY(td_api_optional(root, key, TD_API_NUMBER, &value));
    *real = value ? value->number : *real;
    return TD_OK;
}

static td_status read_count(const td_api_value *root, const char *key, uint32_t least,
                            uint32_t *count) {
    const td_api_value *value = td_api_member(root, key);
    TD_REQUIRE(!value || (td_api_is_whole(value) && value->number >= least), TD_EINVAL,
               "\"%s\" must be a whole number, at least %u", key, least);
    *count = value ? (uint32_t)TD_MIN(value->number, (double)UINT32_MAX) : *count;
    return TD_OK;
}

static td_status read_stops(const td_api_value *given, Tandem__V1__GenerateRequest *request) {
    const bool many = given->kind == TD_API_ARRAY;
    TD_ALLOC_SECRET(request->stop, many ? given->size : 1);
    for (const td_api_value *stop = given + many; stop < td_api_after(given); stop++) {
        TD_REQUIRE(stop->kind == TD_API_STRING, TD_EINVAL,
                   "\"stop\" must be a text or a list of texts");
        request->stop[request->n_stop++] = bytes_of(stop);
    }
    return TD_OK;
}

static td_status read_sampling(const td_api_value *root, bool chats,
                               Tandem__V1__GenerateRequest *request) {
    bool logprobs = !chats && td_api_member(root, "logprobs"), ignore_end = false;
    const td_api_value *seed = td_api_member(root, "seed"), *stop = td_api_member(root, "stop");
    request->top_p = 1;
    TD_TRY(read_count(root, "max_tokens", 1, &request->max_tokens));
    TD_TRY(read_count(root, "max_completion_tokens", 1, &request->max_tokens));
    TD_TRY(read_real(root, "temperature", &request->temperature));
    TD_TRY(read_real(root, "top_p", &request->top_p));
    TD_REQUIRE(request->top_p > 0, TD_EINVAL, "top_p must be above 0, and at most 1");
    TD_TRY(read_count(root, "top_logprobs", 0, &request->top_logprobs));
    TD_TRY(chats ? read_flag(root, "logprobs", &logprobs)
                 : read_count(root, "logprobs", 0, &request->top_logprobs));
    TD_TRY(read_flag(root, "ignore_eos", &ignore_end));
    TD_REQUIRE(!seed || td_api_is_whole(seed), TD_EINVAL,
               "\"seed\" must be a whole number under 2^53");
    request->logprobs = logprobs || request->top_logprobs;
    request->ignore_end = ignore_end;
    request->has_seed = seed != NULL;
    request->seed = seed ? (uint64_t)(int64_t)seed->number : 0;
    return stop ? read_stops(stop, request) : TD_OK;
}

/* ---- Prompts ---- */

static td_status read_prompt(const td_api_value *given, Tandem__V1__GenerateRequest *request) {
    TD_REQUIRE(given, TD_EINVAL, "it is missing");
    if (given->kind == TD_API_ARRAY && given->size && given[1].kind != TD_API_NUMBER) {
        TD_REQUIRE(td_api_length(given) == 1, TD_EINVAL,
                   "send each prompt in a request of its own");
        given++;
    }
    if (given->kind == TD_API_STRING) {
        request->prompt = bytes_of(given);
        return TD_OK;
    }
    TD_REQUIRE(given->kind == TD_API_ARRAY && given->size, TD_EINVAL,
               "expected a text or a list of ids");
    TD_ALLOC_SECRET(request->prompt_ids, given->size);
    TD_API_EACH (id, given) {
        TD_REQUIRE(td_api_is_whole(id) && id->number >= 0 && id->number <= UINT32_MAX, TD_EINVAL,
                   "an id is a whole number from 0");
        request->prompt_ids[request->n_prompt_ids++] = (uint32_t)id->number;
    }
    return TD_OK;
}

/* Parts are joined by line ends, at *spare, which moves on. */
static td_status read_parts(const td_api_value *parts, uint8_t **spare,
                            ProtobufCBinaryData *content) {
    content->data = *spare;
    TD_API_EACH (part, parts) {
        const td_api_value *text;
        TD_REQUIRE(part->kind == TD_API_OBJECT && says(td_api_member(part, "type"), "text"),
                   TD_EINVAL, "only parts of the type \"text\" are supported");
        TD_TRY(td_api_required(part, "text", TD_API_STRING, &text));
        if (part > parts + 1)
            *(*spare)++ = '\n';
        *spare = mempcpy(*spare, text->text, text->size);
    }
    content->len = (size_t)(*spare - content->data);
    return TD_OK;
}

static td_status read_message(const td_api_value *given, uint8_t **spare,
                              Tandem__V1__ChatMessage *message) {
    TD_REQUIRE(given->kind == TD_API_OBJECT, TD_EINVAL, "it must be an object");
    const td_api_value *content = td_api_member(given, "content");
    const td_api_value *calls = td_api_member(given, "tool_calls");
    TD_REQUIRE(!calls || is_neutral("", calls), TD_EINVAL, "tools are not supported");
    tandem__v1__chat_message__init(message);
    message->role = NULL;
    TD_TRY(td_api_word(given, "role", &message->role));
    if (!strcmp(message->role, "developer"))
        message->role = "system";
    if (content && content->kind == TD_API_ARRAY)
        return read_parts(content, spare, &message->content);
    TD_TRY(td_api_required(given, "content", TD_API_STRING, &content));
    message->content = bytes_of(content);
    return TD_OK;
}

static td_status read_messages(const td_api_value *root, size_t body_bytes, draft *d) {
    const td_api_value *given;
    TD_TRY(td_api_required(root, "messages", TD_API_ARRAY, &given));
    TD_REQUIRE(given->size, TD_EINVAL, "\"messages\" is empty");
    TD_ALLOC_SECRET(d->messages, td_api_length(given));
    TD_ALLOC(d->request.messages, td_api_length(given));
    TD_ALLOC_SECRET(d->contents, body_bytes);
    uint8_t *spare = d->contents;
    TD_API_EACH (message, given) {
        size_t i = d->request.n_messages++;
        d->request.messages[i] = &d->messages[i];
        TD_TRY_IN(read_message(message, &spare, &d->messages[i]), "message %zu", i);
    }
    return TD_OK;
}

/* ---- Routes ---- */

static td_status complete(td_api_exchange *exchange, const td_api_visit *visit, bool chats) {
    TD_AUTO(td_api_document_clear) td_api_document document = {0};
    TD_AUTO(draft_clear) draft d = {.request = TANDEM__V1__GENERATE_REQUEST__INIT};
    TD_TRY(td_api_document_read(&document, visit->body, visit->body_bytes));
    const td_api_value *root = document.root, *stream_options;
    d.request.model = NULL;
    TD_TRY(td_api_word(root, "model", &d.request.model));
    TD_TRY(td_api_word(root, "conversation", &d.request.conversation));
    if (chats)
        TD_TRY(read_messages(root, visit->body_bytes, &d));
    else
        TD_TRY_IN(read_prompt(td_api_member(root, "prompt"), &d.request), "\"prompt\"");
    TD_TRY(check_keys(root, chats ? "messages" : "prompt"));
    TD_TRY(read_sampling(root, chats, &d.request));
    TD_TRY(read_flag(root, "stream", &exchange->streams));
    TD_TRY(td_api_optional(root, "stream_options", TD_API_OBJECT, &stream_options));
    TD_TRY(read_flag(stream_options, "include_usage", &exchange->completion.tells_usage));
    TD_TRY(td_random_bytes(&exchange->completion.id, sizeof exchange->completion.id));
    exchange->completion.chats = chats;
    exchange->completion.scores = d.request.logprobs;
    exchange->completion.created = time(NULL);
    return td_api_exchange_ask(exchange, td_api_generate, &d.request.base,
                               td_api_openai_completion);
}

td_status td_api_openai_completions(td_api_exchange *exchange, const td_api_visit *visit) {
    return complete(exchange, visit, false);
}

td_status td_api_openai_chat(td_api_exchange *exchange, const td_api_visit *visit) {
    return complete(exchange, visit, true);
}
