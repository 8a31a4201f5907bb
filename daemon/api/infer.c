/* A request becomes a job, and the job's result the response. */
#include <string.h>

#include "daemon/api/calls.h"
#include "daemon/api/ids.h"
#include "daemon/api/inputs.h"
#include "daemon/api/outputs.h"
#include "daemon/api/texts.h"
#include "proto/tandem.pb-c.h"

typedef Inference__ModelInferResponse__ParametersEntry parameter_entry;

enum { MAX_ID_BYTES = 1024, MAX_PARAMETERS = 9, HEARTBEAT_TICKS = 10 };

static const double progress_seconds = 0.1;

/* The three calls that take a ModelInferRequest differ in how they wrap the answer. */
typedef enum { PLAIN, IN_A_STREAM, AFTER_PROGRESS } manner;

/* What is left of a request while its job runs. */
typedef struct {
    td_api *api;
    td_api_call call;
    manner manner;
    td_api_texts *texts; /* until they are a job */
    td_job *job;
    char *model_name, *id;
    char *revision;         /* that the request insists on, or NULL */
    td_api_version version; /* empty until the model is found */
    td_api_wanted wanted;
    bool *outside;            /* as in td_api_inputs */
    bool layer_costs, tokens; /* the request's parameters */
    td_watch tick;
    td_job_progress reported;
    int ticks_left; /* until it is reported even if it has not changed */
} pending;

static void release(td_watch *tick) {
    free(TD_CONTAINER(tick, pending, tick));
}

static void pending_free(pending *infer) {
    td_api_texts_free(infer->texts);
    free(infer->model_name);
    free(infer->id);
    free(infer->revision);
    td_api_wanted_clear(&infer->wanted);
    td_secret_free(infer->outside);
    td_watch_close(&infer->tick, release);
}

/* ---- Progress ---- */

static void report(td_watch *tick) {
    static const char *const phases[] = {"queued", "preparing", "evaluating"};
    pending *infer = TD_CONTAINER(tick, pending, tick);
    td_watch_set_timer(tick, progress_seconds);
    td_job_progress *last = &infer->reported;
    td_job_progress now = infer->job ? td_job_get_progress(infer->job)
                                     : (td_job_progress){.samples = infer->texts->count};
    if (--infer->ticks_left > 0 && now.phase == last->phase && now.done == last->done &&
        now.finished_samples == last->finished_samples)
        return;
    Tandem__V1__Progress progress = TANDEM__V1__PROGRESS__INIT;
    progress.phase = (char *)phases[now.phase];
    progress.fraction = now.total ? (double)now.done / (double)now.total : 0;
    progress.samples = now.samples;
    progress.finished_samples = now.finished_samples;
    Tandem__V1__InferResponse event = TANDEM__V1__INFER_RESPONSE__INIT;
    event.event_case = TANDEM__V1__INFER_RESPONSE__EVENT_PROGRESS;
    event.progress = &progress;
    if (infer->call.over->send(infer->call.handle, &event.base)) {
        *last = now;
        infer->ticks_left = HEARTBEAT_TICKS;
    }
}

/* ---- The response ---- */

typedef struct {
    Inference__InferParameter values[MAX_PARAMETERS];
    parameter_entry entries[MAX_PARAMETERS], *list[MAX_PARAMETERS];
    size_t count;
} parameters;

static Inference__InferParameter *add(parameters *all, const char *key,
                                      Inference__InferParameter__ParameterChoiceCase choice) {
    size_t i = all->count++;
    inference__infer_parameter__init(&all->values[i]);
    inference__model_infer_response__parameters_entry__init(&all->entries[i]);
    all->values[i].parameter_choice_case = choice;
    all->entries[i].key = (char *)key;
    all->entries[i].value = &all->values[i];
    all->list[i] = &all->entries[i];
    return &all->values[i];
}

static td_status print_layer_costs(const td_job_result *result, char **text) {
    TD_AUTO(td_json_drop) cJSON *list = cJSON_CreateArray();
    bool ok = list;
    for (size_t i = 0; ok && i < result->layer_count; i++) {
        const td_layer_cost *layer = &result->layers[i];
        cJSON *item = cJSON_CreateObject();
        ok = cJSON_AddItemToArray(list, item) &&
             cJSON_AddNumberToObject(item, "node", layer->node) &&
             cJSON_AddStringToObject(item, "kind", layer->kind) &&
             cJSON_AddNumberToObject(item, "prepare_seconds", layer->prepare_seconds) &&
             cJSON_AddNumberToObject(item, "evaluate_seconds", layer->evaluate_seconds) &&
             cJSON_AddNumberToObject(item, "prepare_bytes", (double)layer->prepare_bytes) &&
             cJSON_AddNumberToObject(item, "online_bytes", (double)layer->online_bytes) &&
             cJSON_AddNumberToObject(item, "rounds", (double)layer->rounds);
    }
    TD_REQUIRE(ok && (*text = cJSON_PrintUnformatted(list)), TD_ENOMEM, "out of memory");
    return TD_OK;
}

static int64_t count_tokens(const pending *infer, const td_job_result *result) {
    int64_t count = 0;
    for (size_t i = 0; i < (size_t)result->samples * infer->wanted.width; i++)
        count += infer->wanted.mask[i] != 0;
    return count;
}

static void answer(const pending *infer, Inference__ModelInferResponse *response, parameters *all,
                   char *error) {
    if (infer->manner == IN_A_STREAM) /* Triton's clients tell by this that no more will follow */
        add(all, "triton_final_response", TD_API_CHOICE(BOOL))->bool_param = true;
    response->model_name = infer->model_name;
    response->model_version = (char *)infer->version.text;
    response->id = infer->id;
    response->parameters = all->list;
    response->n_parameters = all->count;

    Inference__ModelStreamInferResponse item = INFERENCE__MODEL_STREAM_INFER_RESPONSE__INIT;
    item.error_message = error;
    item.infer_response = response;
    Tandem__V1__InferResponse event = TANDEM__V1__INFER_RESPONSE__INIT;
    event.event_case = TANDEM__V1__INFER_RESPONSE__EVENT_RESULT;
    event.result = response;
    const ProtobufCMessage *wrapped[] = {
        [PLAIN] = &response->base, [IN_A_STREAM] = &item.base, [AFTER_PROGRESS] = &event.base};
    infer->call.over->reply(infer->call.handle, wrapped[infer->manner]);
}

static void fail(const pending *infer, td_status status) {
    if (infer->manner != IN_A_STREAM) {
        infer->call.over->fail(infer->call.handle, status);
        return;
    }
    td_error error;
    td_error_save(&error, status);
    td_utf8_repair(error.text);
    Inference__ModelInferResponse response = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    answer(infer, &response, &(parameters){0}, error.text);
}

static td_status reply(const pending *infer, const td_job_result *result) {
    if (!(infer->wanted.partial && result->status.code == TD_ERANGE && result->in_range))
        TD_TRY(result->status);
    Inference__ModelInferResponse response = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    TD_AUTO(td_api_outputs_clear) td_api_outputs outputs = {0};
    TD_TRY(td_api_outputs_write(&infer->wanted, result, infer->outside, &outputs));
    response.outputs = outputs.list;
    response.raw_output_contents = outputs.raw;
    response.n_outputs = response.n_raw_output_contents = outputs.count;

    parameters costs = {0};
    add(&costs, "seconds", TD_API_CHOICE(DOUBLE))->double_param = result->seconds;
    add(&costs, "bytes", TD_API_CHOICE(INT64))->int64_param = (int64_t)result->bytes;
    add(&costs, "online_bytes", TD_API_CHOICE(INT64))->int64_param = (int64_t)result->online_bytes;
    add(&costs, "rounds", TD_API_CHOICE(INT64))->int64_param = (int64_t)result->rounds;
    add(&costs, "prepared", TD_API_CHOICE(BOOL))->bool_param = result->prepared;
    add(&costs, "revision", TD_API_CHOICE(STRING))->string_param = (char *)result->offer->revision;
    if (infer->tokens)
        add(&costs, "tokens", TD_API_CHOICE(INT64))->int64_param = count_tokens(infer, result);
    TD_AUTO(td_drop) char *layers = NULL;
    if (infer->layer_costs) {
        TD_TRY(print_layer_costs(result, &layers));
        add(&costs, "layer_costs", TD_API_CHOICE(STRING))->string_param = layers;
    }
    answer(infer, &response, &costs, "");
    return TD_OK;
}

static void on_done(void *context, const td_job_result *result) {
    pending *infer = context;
    td_status status = reply(infer, result);
    if (status.code)
        fail(infer, status);
    pending_free(infer);
}

static void on_cancelled(void *context) {
    pending *infer = context;
    if (infer->job)
        td_job_cancel(infer->job);
    pending_free(infer);
}

/* ---- The request ---- */

static td_status read_revision(const Inference__InferParameter *value, pending *infer) {
    TD_REQUIRE(value && value->parameter_choice_case == TD_API_CHOICE(STRING), TD_EINVAL,
               "the parameter revision is a string");
    free(infer->revision);
    TD_REQUIRE((infer->revision = strndup(value->string_param, MAX_ID_BYTES)), TD_ENOMEM,
               "out of memory");
    return TD_OK;
}

static td_status check_revision(const pending *infer, const td_offer *offer) {
    TD_REQUIRE(!infer->revision || !strcmp(infer->revision, offer->revision), TD_EUNAVAILABLE,
               "the model was replaced, and its revision is now %s; start again", offer->revision);
    return TD_OK;
}

/* Parameters that stock clients add by themselves, such as priority, are ignored. */
static td_status read_parameters(const Inference__ModelInferRequest *request, pending *infer) {
    for (size_t i = 0; i < request->n_parameters; i++) {
        const char *key = request->parameters[i]->key;
        const Inference__InferParameter *value = request->parameters[i]->value;
        bool *flag = !strcmp(key, "layer_costs") ? &infer->layer_costs
                     : !strcmp(key, "tokens")    ? &infer->tokens
                     : !strcmp(key, "partial")   ? &infer->wanted.partial
                                                 : NULL;
        if (!strcmp(key, "revision"))
            TD_TRY(read_revision(value, infer));
        if (!flag)
            continue;
        TD_REQUIRE(value && value->parameter_choice_case == TD_API_CHOICE(BOOL), TD_EINVAL,
                   "the parameter %s is a bool", key);
        *flag = value->bool_param;
    }
    return TD_OK;
}

/* Keeps what is safe to echo. */
static td_status read_names(const Inference__ModelInferRequest *request, pending *infer) {
    size_t id_bytes = strlen(request->id);
    TD_REQUIRE(id_bytes <= MAX_ID_BYTES && td_utf8_valid(request->id, id_bytes), TD_EINVAL,
               "a request's id is at most %d bytes of UTF-8", MAX_ID_BYTES);
    TD_REQUIRE((infer->id = strdup(request->id)) &&
                   (infer->model_name = strndup(request->model_name, MAX_ID_BYTES)),
               TD_ENOMEM, "out of memory");
    td_utf8_repair(infer->model_name);
    return TD_OK;
}

static td_status submit(pending *infer, const td_offer *offer, td_api_inputs *inputs) {
    infer->outside = TD_TAKE(inputs->outside);
    TD_TRY(td_api_outputs_fit(&infer->wanted, offer, inputs->samples,
                              infer->api->limits.message_bytes));
    TD_REQUIRE(
        !infer->call.as_json ||
            td_api_outputs_count(&infer->wanted, offer, inputs->samples) <= TD_API_JSON_VALUES,
        TD_ELIMIT,
        "the outputs have more than %u values, the limit for JSON; send fewer samples, or ask "
        "for binary outputs",
        TD_API_JSON_VALUES);
    return td_service_submit(infer->api->service, offer, inputs->samples,
                             (const uint64_t *const *)inputs->values, on_done, infer, &infer->job);
}

static td_status submit_tokens(pending *infer, const td_offer *offer, td_tokens *tokens) {
    TD_AUTO(td_api_inputs_clear) td_api_inputs inputs = {.partial = infer->wanted.partial};
    while (td_graph_tokens(offer->graph) < tokens->width)
        offer = offer->longer;
    TD_TRY(td_api_inputs_pad(tokens, offer, &inputs));
    infer->wanted.width = tokens->width;
    infer->wanted.mask = TD_TAKE(tokens->rows[TD_TOKENS_MASK]);
    return submit(infer, offer, &inputs);
}

static td_status submit_texts(pending *infer) {
    const td_offer *offer;
    TD_TRY(td_api_texts_find_model(infer->texts, infer->model_name, infer->version.text, &offer));
    TD_TRY(check_revision(infer, offer));
    return submit_tokens(infer, offer, &infer->texts->tokens);
}

static void on_tokenised(void *context, td_status status) {
    pending *infer = context;
    status = status.code ? status : submit_texts(infer);
    td_api_texts_free(TD_TAKE(infer->texts));
    if (!status.code)
        return;
    fail(infer, status);
    pending_free(infer);
}

static td_status read_texts(const Inference__ModelInferRequest *request, const td_offer *offer,
                            pending *infer) {
    td_api *api = infer->api;
    td_offered_tokenizer *tokenizer = td_service_tokenizer(api->service, offer);
    TD_REQUIRE(tokenizer, TD_EINVAL, "the model has no tokeniser; send ids as \"%s\"",
               td_graph_token_port(offer->graph, TD_TOKENS_IDS)->name);
    TD_TRY(td_api_texts_new(request, api->limits.batch, &infer->texts));
    return td_api_texts_tokenise(infer->texts, api, tokenizer, on_tokenised, infer);
}

static td_status read_request(const Inference__ModelInferRequest *request, pending *infer) {
    const td_offer *offer;
    uint32_t max_samples = infer->api->limits.batch;
    TD_TRY(read_names(request, infer));
    TD_TRY(td_api_find(infer->api, request->model_name, request->model_version, &offer));
    infer->version = td_api_version_of(offer->version);
    TD_TRY(read_parameters(request, infer));
    TD_TRY(check_revision(infer, offer));
    TD_TRY(td_api_outputs_choose(request, offer->graph, &infer->wanted));
    if (td_api_has_texts(request, offer->graph))
        return read_texts(request, offer, infer);
    if (td_graph_tokens(offer->graph)) {
        TD_AUTO(td_tokens_clear) td_tokens tokens = {0};
        TD_TRY(td_api_ids_read(request, offer, max_samples, &tokens));
        return submit_tokens(infer, offer, &tokens);
    }
    TD_AUTO(td_api_inputs_clear) td_api_inputs inputs = {.partial = infer->wanted.partial};
    TD_TRY(td_api_inputs_read(request, offer, max_samples, &inputs));
    return submit(infer, offer, &inputs);
}

static td_status start(td_api *api, td_api_call call, const ProtobufCMessage *request, manner how) {
    pending *infer;
    TD_ALLOC(infer, 1);
    infer->api = api;
    infer->call = call;
    infer->manner = how;
    td_watch_init(&infer->tick, api->loop, NULL, report);
    td_status status = read_request((const void *)request, infer);
    if (status.code) {
        fail(infer, status);
        pending_free(infer);
        return TD_OK;
    }
    call.over->defer(call.handle, on_cancelled, infer);
    if (how == AFTER_PROGRESS)
        report(&infer->tick);
    return TD_OK;
}

td_status td_api_model_infer(td_api *api, td_api_call call, const ProtobufCMessage *request) {
    return start(api, call, request, PLAIN);
}

td_status td_api_model_stream_infer(td_api *api, td_api_call call,
                                    const ProtobufCMessage *request) {
    return start(api, call, request, IN_A_STREAM);
}

td_status td_api_infer_with_progress(td_api *api, td_api_call call,
                                     const ProtobufCMessage *request) {
    return start(api, call, request, AFTER_PROGRESS);
}
