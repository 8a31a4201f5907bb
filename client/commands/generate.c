/* `tandem generate`, through a running daemon or between two of its own. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/json_builder.h"
#include "client/budget.h"
#include "client/commands/commands.h"
#include "client/daemons.h"
#include "client/generation.h"
#include "client/terminal.h"
#include "models/decoder/decoder.h"

enum { USUAL_TOKENS = 64, MOST_MESSAGES = TD_MAX_CONTEXT };

typedef struct {
    const td_options *options;
    td_grpc_client *client;
    td_progress *progress;
    Tandem__V1__GenerateRequest request;
    Tandem__V1__ChatMessage *messages;
    char version[sizeof "4294967295"], conversation[64];
} talk;

static void talk_clear(talk *t) {
    for (size_t i = 0; i < t->request.n_messages; i++)
        td_secret_free(t->messages[i].content.data);
    free(t->messages);
    free(t->request.messages);
    free(t->request.stop);
    td_progress_free(t->progress);
    td_grpc_client_free(t->client);
}

static ProtobufCBinaryData bytes_of(const char *text) {
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

/* ---- Printing ---- */

static td_status print_piece(void *context, const char *text, size_t len_bytes) {
    td_progress_free(TD_TAKE(((talk *)context)->progress));
    td_print_lines(stdout, text, len_bytes);
    TD_REQUIRE(!fflush(stdout), TD_ECANCELLED, "the answer's reader has gone: %s", strerror(errno));
    return TD_OK;
}

/* cJSON's strings end at a zero byte, so it spells the stretches between those. */
static td_status put_any_text(td_json_builder *json, const char *key, const td_buffer *text) {
    TD_AUTO(td_secret_drop) char *spelled = NULL;
    TD_ALLOC_SECRET(spelled, 6 * text->end + sizeof "\"\"");
    char *at = stpcpy(spelled, "\"");
    for (size_t start = 0; start <= text->end;) {
        char *stretch = (char *)text->bytes + start;
        TD_AUTO(td_drop)
        char *quoted =
            cJSON_PrintUnformatted(&(cJSON){.type = cJSON_String, .valuestring = stretch});
        TD_REQUIRE(quoted, TD_ENOMEM, "out of memory");
        start += strlen(stretch) + 1;
        at = stpcpy(mempcpy(at, quoted + 1, strlen(quoted) - 2),
                    start <= text->end ? "\\u0000" : "\"");
    }
    td_put(json, json->root, key, cJSON_CreateRaw(spelled));
    return TD_OK;
}

static td_status print_json(const td_generated *answer) {
    const Tandem__V1__GenerationSummary *summary = answer->last->summary;
    TD_AUTO(td_json_builder_clear) td_json_builder json = td_json_builder_start();
    TD_TRY(put_any_text(&json, "text", &answer->text));
    cJSON *tokens = td_put_array(&json, json.root, "tokens");
    for (size_t i = 0; i < answer->tokens.end / sizeof(uint32_t); i++)
        td_put_count(&json, tokens, NULL, ((const uint32_t *)answer->tokens.bytes)[i]);
    td_put_text(&json, json.root, "finish_reason", summary->finish_reason);
    td_put_count(&json, json.root, "prompt_tokens", summary->prompt_tokens);
    td_put_count(&json, json.root, "cached_tokens", summary->cached_tokens);
    td_put_number(&json, json.root, "seconds", summary->seconds);
    td_put_number(&json, json.root, "first_token_seconds", summary->first_token_seconds);
    td_put_count(&json, json.root, "bytes", summary->bytes);
    td_put_count(&json, json.root, "rounds", summary->rounds);
    TD_TRY(td_json_builder_print(&json));
    fflush(stdout);
    return TD_OK;
}

static td_status answer_request(talk *t, td_generated *answer) {
    answer->watch = t->options->json ? NULL : print_piece;
    answer->context = t;
    t->progress = t->options->verbose ? NULL : td_progress_new();
    td_progress_set(t->progress, t->options->json ? "generating" : "reading the prompt");
    td_status status = td_generate(t->client, &t->request, t->options->timeout_seconds, answer);
    td_progress_free(TD_TAKE(t->progress));
    if (t->options->json)
        return status.code ? status : print_json(answer);
    if (!status.code || answer->text.end)
        putchar('\n');
    fflush(stdout);
    return status;
}

/* ---- A chat ---- */

static td_status add_message(talk *t, char *role, const void *text, size_t len_bytes) {
    size_t i = t->request.n_messages;
    TD_REQUIRE(i < MOST_MESSAGES, TD_ELIMIT, "a chat has at most %d messages", MOST_MESSAGES);
    Tandem__V1__ChatMessage *message = t->request.messages[i] = &t->messages[i];
    tandem__v1__chat_message__init(message);
    TD_ALLOC_SECRET(message->content.data, len_bytes);
    memcpy(message->content.data, text, message->content.len = len_bytes);
    message->role = role;
    t->request.n_messages++;
    return TD_OK;
}

static td_status take_turn(talk *t, const char *text, size_t len_bytes) {
    TD_AUTO(td_generated_clear) td_generated answer = {0};
    TD_TRY(add_message(t, "user", text, len_bytes));
    TD_TRY(answer_request(t, &answer));
    const char *id = answer.last->summary->conversation;
    snprintf(t->conversation, sizeof t->conversation, "%s", *id ? id : "new");
    return add_message(t, "assistant", answer.text.bytes, answer.text.end);
}

static td_status chat(talk *t) {
    const td_options *options = t->options;
    TD_ALLOC(t->messages, MOST_MESSAGES);
    TD_ALLOC(t->request.messages, MOST_MESSAGES);
    t->request.conversation = strcpy(t->conversation, "new");
    if (options->system)
        TD_TRY(add_message(t, "system", options->system, strlen(options->system)));
    if (options->operand_count > 1)
        TD_TRY(take_turn(t, options->operands[1], strlen(options->operands[1])));
    TD_AUTO(td_drop) char *line = NULL;
    for (size_t cap_bytes = 0;;) {
        if (isatty(STDIN_FILENO))
            fputs("> ", stderr);
        ssize_t len_bytes = getline(&line, &cap_bytes, stdin);
        if (len_bytes < 0)
            return TD_OK;
        while (len_bytes && (line[len_bytes - 1] == '\n' || line[len_bytes - 1] == '\r'))
            len_bytes--;
        TD_TRY(len_bytes ? take_turn(t, line, (size_t)len_bytes) : TD_OK);
    }
}

/* ---- The command ---- */

static td_status converse(talk *t, const char *name) {
    const td_options *options = t->options;
    Tandem__V1__GenerateRequest *request = &t->request;
    if (options->model_version)
        snprintf(t->version, sizeof t->version, "%u", options->model_version);
    request->model = (char *)name;
    request->version = t->version;
    request->max_tokens = options->max_tokens || options->chat ? options->max_tokens : USUAL_TOKENS;
    request->temperature = options->temperature;
    TD_ALLOC(request->stop, options->stops.count);
    for (; request->n_stop < options->stops.count; request->n_stop++)
        request->stop[request->n_stop] = bytes_of(options->stops.items[request->n_stop]);
    if (options->chat)
        return chat(t);
    TD_AUTO(td_generated_clear) td_generated answer = {0};
    request->prompt = bytes_of(options->operands[1]);
    return answer_request(t, &answer);
}

static td_status start_daemons(const td_options *options, const td_description *model,
                               td_daemons **daemons) {
    TD_AUTO(td_progress_drop) td_progress *progress = options->verbose ? NULL : td_progress_new();
    td_progress_set(progress, "starting both parties");
    TD_TRY(td_daemons_new(options, model, td_budget_for_decoder(options), daemons));
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        TD_TRY(td_daemons_start(*daemons, party, (td_trial_mode){.prepare_ahead = 0}));
    return td_daemons_wait_ready(*daemons);
}

static td_status generate_between_daemons(talk *t) {
    const td_options *options = t->options;
    TD_AUTO(td_description_drop) td_description *model = NULL;
    TD_AUTO(td_daemons_drop) td_daemons *daemons = NULL;
    bool generates;
    TD_REQUIRE(!options->model_version && !options->tls.ca && !options->tls.certificate &&
                   !options->tls.key && !options->tls.server_name,
               TD_EINVAL, "--model-version and the options for TLS need --api");
    TD_TRY(td_trial_open_model(options->operands[0], options, &model));
    TD_TRY(td_trial_generates(model, &generates));
    TD_REQUIRE(generates, TD_EINVAL,
               "%s is no Hugging Face folder of GPT-2, Llama, Mistral or Qwen2, so it does not "
               "generate text; `tandem check` says what it is",
               model->file);
    TD_TRY(start_daemons(options, model, &daemons));
    TD_TRY(td_daemons_connect(daemons, TD_TRIAL_DATA_OWNER, &t->client));
    TD_TRY(td_daemons_explain(daemons, converse(t, model->name)));
    td_grpc_client_free(TD_TAKE(t->client));
    TD_TRY(td_daemons_stop(daemons, TD_TRIAL_DATA_OWNER));
    return td_daemons_stop(daemons, TD_TRIAL_MODEL_OWNER);
}

td_status td_command_generate(const td_options *options) {
    TD_AUTO(talk_clear) talk t = {options, .request = TANDEM__V1__GENERATE_REQUEST__INIT};
    if (!options->api)
        return generate_between_daemons(&t);
    TD_REQUIRE(!options->device && !options->model_owner_device && !options->data_owner_device &&
                   !options->ot_device && !options->threads && !options->memory_mb,
               TD_EINVAL,
               "with --api, the daemons' configurations set devices, threads and memory");
    TD_TRY(td_remote_connect_tls(options->api, &options->tls, &t.client));
    return converse(&t, options->operands[0]);
}
