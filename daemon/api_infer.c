/* ModelInfer: a request becomes a job, and the job's result the response. */
#include <string.h>

#include "daemon/api_calls.h"
#include "daemon/api_inputs.h"
#include "models/values.h"

typedef Inference__ModelInferResponse__InferOutputTensor output_tensor;
typedef Inference__ModelInferResponse__ParametersEntry parameter_entry;

enum { MAX_ID_BYTES = 1024, MAX_PARAMETERS = 6 };

/* What is left of a request while its job runs. */
typedef struct {
    td_grpc_call *call;
    td_job *job;
    char *model_name, *id;
    uint32_t *outputs; /* the ports asked for, in that order */
    size_t output_count;
    bool layer_costs;
} pending;

static void pending_free(pending *infer) {
    if (!infer)
        return;
    free(infer->model_name);
    free(infer->id);
    free(infer->outputs);
    free(infer);
}
TD_DEFINE_DROP(pending)

/* ---- The response ---- */

typedef struct {
    Inference__InferParameter values[MAX_PARAMETERS];
    parameter_entry entries[MAX_PARAMETERS], *list[MAX_PARAMETERS];
    size_t count;
} parameters;

#define CHOICE(kind) INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_##kind##_PARAM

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

typedef struct {
    struct {
        output_tensor tensor;
        int64_t shape[TD_MAX_RANK + 1];
    } * items;
    output_tensor **list;
    ProtobufCBinaryData *raw; /* in secret memory */
    size_t count;
} outputs;

static void outputs_clear(outputs *all) {
    for (size_t i = 0; i < all->count; i++)
        td_secret_free(all->raw[i].data);
    free(all->items);
    free(all->list);
    free(all->raw);
}

static td_status add_output(outputs *all, const td_job_result *result, uint32_t index) {
    const td_graph *graph = result->offer->graph;
    const td_port *port = &graph->outputs[index];
    size_t i = all->count++, count = result->samples * td_port_count(port);
    output_tensor *tensor = all->list[i] = &all->items[i].tensor;
    inference__model_infer_response__infer_output_tensor__init(tensor);
    tensor->name = port->name;
    tensor->datatype = (char *)td_type_name(port->type);
    tensor->shape = all->items[i].shape;
    tensor->n_shape = td_api_shape(port, result->samples, tensor->shape);

    TD_AUTO(td_secret_drop) double *reals = NULL;
    TD_ALLOC_SECRET(reals, count);
    all->raw[i].len = count * td_type_bytes(port->type);
    TD_ALLOC_SECRET(all->raw[i].data, all->raw[i].len);
    td_values_decode(&graph->format, port, result->outputs[index], result->samples, reals);
    td_type_write(port->type, reals, count, all->raw[i].data);
    return TD_OK;
}

static td_status reply(const pending *infer, const td_job_result *result) {
    TD_TRY(result->status);
    TD_AUTO(outputs_clear) outputs tensors = {0};
    TD_ALLOC(tensors.items, infer->output_count);
    TD_ALLOC(tensors.list, infer->output_count);
    TD_ALLOC(tensors.raw, infer->output_count);
    for (size_t i = 0; i < infer->output_count; i++)
        TD_TRY(add_output(&tensors, result, infer->outputs[i]));

    parameters costs = {0};
    add(&costs, "seconds", CHOICE(DOUBLE))->double_param = result->seconds;
    add(&costs, "bytes", CHOICE(INT64))->int64_param = (int64_t)result->bytes;
    add(&costs, "online_bytes", CHOICE(INT64))->int64_param = (int64_t)result->online_bytes;
    add(&costs, "rounds", CHOICE(INT64))->int64_param = (int64_t)result->rounds;
    add(&costs, "prepared", CHOICE(BOOL))->bool_param = result->prepared;
    TD_AUTO(td_drop) char *layers = NULL;
    if (infer->layer_costs) {
        TD_TRY(print_layer_costs(result, &layers));
        add(&costs, "layer_costs", CHOICE(STRING))->string_param = layers;
    }

    Inference__ModelInferResponse response = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    response.model_name = infer->model_name;
    response.model_version = TD_API_MODEL_VERSION;
    response.id = infer->id;
    response.parameters = costs.list;
    response.n_parameters = costs.count;
    response.outputs = tensors.list;
    response.raw_output_contents = tensors.raw;
    response.n_outputs = response.n_raw_output_contents = tensors.count;
    td_grpc_reply(infer->call, &response.base);
    return TD_OK;
}

static void on_done(void *context, const td_job_result *result) {
    pending *infer = context;
    td_status status = reply(infer, result);
    if (status.code)
        td_grpc_fail(infer->call, status);
    pending_free(infer);
}

static void on_cancelled(void *context) {
    pending *infer = context;
    td_job_cancel(infer->job);
    pending_free(infer);
}

/* ---- The request ---- */

/* Parameters that stock clients add by themselves, such as priority, are ignored. */
static td_status read_parameters(const Inference__ModelInferRequest *request, pending *infer) {
    for (size_t i = 0; i < request->n_parameters; i++) {
        const Inference__InferParameter *value = request->parameters[i]->value;
        if (strcmp(request->parameters[i]->key, "layer_costs") != 0)
            continue;
        TD_REQUIRE(value && value->parameter_choice_case == CHOICE(BOOL), TD_EINVAL,
                   "the parameter layer_costs is a bool");
        infer->layer_costs = value->bool_param;
    }
    size_t id_bytes = strlen(request->id);
    TD_REQUIRE(id_bytes <= MAX_ID_BYTES && td_utf8_valid(request->id, id_bytes), TD_EINVAL,
               "a request's id is at most %d bytes of UTF-8", MAX_ID_BYTES);
    TD_REQUIRE((infer->id = strdup(request->id)) &&
                   (infer->model_name = strdup(request->model_name)),
               TD_ENOMEM, "out of memory");
    return TD_OK;
}

/* These two would change what the response must hold, so they cannot be ignored. */
static td_status
check_output_parameters(const Inference__ModelInferRequest__InferRequestedOutputTensor *asked) {
    for (size_t i = 0; i < asked->n_parameters; i++) {
        const char *key = asked->parameters[i]->key;
        TD_REQUIRE(strcmp(key, "classification") && strcmp(key, "shared_memory_region"), TD_EINVAL,
                   "output \"%s\": the parameter %s is not supported; ask for the plain tensor",
                   asked->name, key);
    }
    return TD_OK;
}

static td_status choose_outputs(const Inference__ModelInferRequest *request, const td_graph *graph,
                                pending *infer) {
    TD_ALLOC(infer->outputs, graph->output_count);
    if (!request->n_outputs)
        for (uint32_t i = 0; i < graph->output_count; i++)
            infer->outputs[infer->output_count++] = i;
    for (size_t i = 0; i < request->n_outputs; i++) {
        const char *name = request->outputs[i]->name;
        uint32_t index;
        TD_TRY(td_api_find_port(graph->outputs, graph->output_count, "output", name, &index));
        TD_TRY(check_output_parameters(request->outputs[i]));
        for (size_t j = 0; j < i; j++)
            TD_REQUIRE(infer->outputs[j] != index, TD_EINVAL, "output \"%s\" is asked for twice",
                       name);
        infer->outputs[infer->output_count++] = index;
    }
    return TD_OK;
}

static td_status check_response_size(const pending *infer, const td_graph *graph, uint32_t samples,
                                     size_t limit_bytes) {
    size_t len_bytes = 0;
    for (size_t i = 0; i < infer->output_count && len_bytes <= limit_bytes; i++) {
        const td_port *port = &graph->outputs[infer->outputs[i]];
        len_bytes += samples * td_port_count(port) * td_type_bytes(port->type);
    }
    TD_REQUIRE(len_bytes <= limit_bytes, TD_ELIMIT,
               "the outputs of %u samples would pass the limit of %zu bytes on a message "
               "(limits.message_mb); send fewer",
               samples, limit_bytes);
    return TD_OK;
}

td_status td_api_model_infer(void *context, td_grpc_call *call, const ProtobufCMessage *message) {
    td_api *api = context;
    const td_limits *limits = &api->config->limits;
    const Inference__ModelInferRequest *request = (const void *)message;
    const td_offer *offer;
    TD_TRY(td_api_find(api, request->model_name, request->model_version, &offer));

    TD_AUTO(pending_drop) pending *infer = NULL;
    TD_AUTO(td_api_inputs_clear) td_api_inputs inputs = {0};
    TD_ALLOC(infer, 1);
    infer->call = call;
    TD_TRY(read_parameters(request, infer));
    TD_TRY(choose_outputs(request, offer->graph, infer));
    TD_TRY(td_api_inputs_read(request, offer->graph, limits->batch, &inputs));
    TD_TRY(check_response_size(infer, offer->graph, inputs.samples, limits->message_bytes));
    TD_TRY(td_service_submit(api->service, offer, inputs.samples,
                             (const uint64_t *const *)inputs.values, on_done, infer, &infer->job));
    td_grpc_defer(call, on_cancelled, TD_TAKE(infer));
    return TD_OK;
}
