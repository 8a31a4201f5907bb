#include "client/remote.h"

#include <string.h>

#define INFERENCE "/inference.GRPCInferenceService/"
#define TANDEM "/tandem.v1.Tandem/"

/* For calls that the daemon answers from its main loop. */
static const double prompt_seconds = 10;

enum {
    MAX_SAMPLE_VALUES = 1 << 27,
    ENVELOPE_BYTES = 256, /* a message's or a port's fields other than names and values */
};

typedef Inference__ModelMetadataResponse__TensorMetadata tensor_metadata;
typedef Inference__ModelInferRequest__InferInputTensor input_tensor;

td_status td_remote_connect(const char *address, td_grpc_client **client) {
    return td_grpc_client_new(address, prompt_seconds, client);
}

td_status td_remote_status(td_grpc_client *client, td_remote_state **state) {
    Tandem__V1__StatusRequest request = TANDEM__V1__STATUS_REQUEST__INIT;
    ProtobufCMessage *response;
    TD_TRY(td_grpc_client_call(client, TANDEM "Status", &request.base,
                               &tandem__v1__status_response__descriptor, prompt_seconds,
                               &response));
    *state = (td_remote_state *)response;
    return TD_OK;
}

/* ---- Models ---- */

static td_status read_port(const tensor_metadata *tensor, td_remote_port *port) {
    static const struct {
        const char *name;
        td_element element;
    } types[] = {{"FP16", {'f', 2}}, {"FP32", {'f', 4}}, {"FP64", {'f', 8}}, {"INT64", {'i', 8}}};
    *port = (td_remote_port){.name = tensor->name, .datatype = tensor->datatype};
    for (size_t i = 0; i < TD_COUNT(types); i++)
        if (!strcmp(tensor->datatype, types[i].name))
            port->element = types[i].element;
    TD_REQUIRE(port->element.bytes, TD_EUNSUPPORTED, "'%s' has the unknown type %s", tensor->name,
               tensor->datatype);

    TD_REQUIRE(tensor->n_shape >= 1 && tensor->n_shape <= TD_ARRAY_MAX_RANK, TD_EPEER,
               "the daemon gives '%s' %zu axes", tensor->name, tensor->n_shape);
    for (size_t i = 1; i < tensor->n_shape; i++)
        port->sample.dims[port->sample.rank++] = (size_t)tensor->shape[i];
    size_t count = td_dims_count(&port->sample);
    TD_REQUIRE(count && count <= MAX_SAMPLE_VALUES, TD_EPEER,
               "the daemon gives '%s' an impossible shape", tensor->name);
    return TD_OK;
}

static td_status read_ports(tensor_metadata *const *tensors, size_t count, td_remote_port **ports) {
    TD_REQUIRE(count, TD_EPEER, "the daemon describes a model without inputs or outputs");
    TD_ALLOC(*ports, count);
    for (size_t i = 0; i < count; i++)
        TD_TRY(read_port(tensors[i], &(*ports)[i]));
    return TD_OK;
}

static td_status read_preprocess(const Tandem__V1__Preprocess *given, td_preprocess *steps) {
    if (!given)
        return TD_OK;
    bool bicubic = !strcmp(given->interpolation, "bicubic");
    TD_REQUIRE(bicubic || !strcmp(given->interpolation, "bilinear"), TD_EUNSUPPORTED,
               "the model asks for the unknown interpolation '%s'", given->interpolation);
    TD_REQUIRE(given->n_mean == TD_COUNT(steps->mean) && given->n_std == TD_COUNT(steps->std),
               TD_EPEER, "the daemon gives %zu means and %zu deviations", given->n_mean,
               given->n_std);
    *steps = (td_preprocess){
        .present = true,
        .resize_shorter = given->resize_shorter,
        .resize_height = given->resize_height,
        .resize_width = given->resize_width,
        .crop_height = given->crop_height,
        .crop_width = given->crop_width,
        .interpolation = bicubic ? TD_INTERPOLATION_BICUBIC : TD_INTERPOLATION_BILINEAR,
        .scale = given->scale,
        .channel_count = given->channel_count,
    };
    memcpy(steps->mean, given->mean, sizeof steps->mean);
    memcpy(steps->std, given->std, sizeof steps->std);
    return TD_OK;
}

td_status td_remote_model_new(td_grpc_client *client, const char *name, td_remote_model **model) {
    TD_AUTO(td_remote_model_drop) td_remote_model *made = NULL;
    TD_ALLOC(made, 1);
    made->name = name;

    ProtobufCMessage *response;
    Inference__ModelMetadataRequest ports = INFERENCE__MODEL_METADATA_REQUEST__INIT;
    ports.name = (char *)name;
    TD_TRY(td_grpc_client_call(client, INFERENCE "ModelMetadata", &ports.base,
                               &inference__model_metadata_response__descriptor, prompt_seconds,
                               &response));
    made->metadata = (Inference__ModelMetadataResponse *)response;

    Tandem__V1__DescribeModelRequest rest = TANDEM__V1__DESCRIBE_MODEL_REQUEST__INIT;
    rest.name = (char *)name;
    TD_TRY(td_grpc_client_call(client, TANDEM "DescribeModel", &rest.base,
                               &tandem__v1__describe_model_response__descriptor, prompt_seconds,
                               &response));
    made->description = (Tandem__V1__DescribeModelResponse *)response;

    made->input_count = made->metadata->n_inputs;
    made->output_count = made->metadata->n_outputs;
    TD_TRY(read_ports(made->metadata->inputs, made->input_count, &made->inputs));
    TD_TRY(read_ports(made->metadata->outputs, made->output_count, &made->outputs));
    TD_TRY(read_preprocess(made->description->preprocess, &made->preprocess));
    *model = TD_TAKE(made);
    return TD_OK;
}

void td_remote_model_free(td_remote_model *model) {
    if (!model)
        return;
    td_message_free(model->metadata);
    td_message_free(model->description);
    free(model->inputs);
    free(model->outputs);
    free(model);
}

/* ---- Jobs ---- */

static size_t sample_bytes(const td_remote_port *port) {
    return td_dims_count(&port->sample) * port->element.bytes;
}

static size_t samples_that_fit(size_t message_bytes, const char *model, const td_remote_port *ports,
                               size_t count) {
    size_t fixed_bytes = ENVELOPE_BYTES + strlen(model), each_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        fixed_bytes += ENVELOPE_BYTES + strlen(ports[i].name);
        each_bytes += sample_bytes(&ports[i]);
    }
    return message_bytes > fixed_bytes ? (message_bytes - fixed_bytes) / TD_MAX(each_bytes, 1) : 0;
}

size_t td_remote_batch_limit(const td_remote_state *state, const td_remote_model *model) {
    size_t room = state->max_message_bytes;
    size_t asked = samples_that_fit(room, model->name, model->inputs, model->input_count);
    size_t answered = samples_that_fit(room, model->name, model->outputs, model->output_count);
    size_t fitting = TD_MIN(asked, answered), allowed = TD_MIN(fitting, state->max_batch);
    return TD_MAX(allowed, 1);
}

/* The memory behind one input of a request. */
typedef struct {
    input_tensor tensor;
    int64_t shape[TD_ARRAY_MAX_RANK];
} input_slot;

static void fill_input(const td_remote_port *port, const double *values, size_t samples,
                       input_slot *slot, uint8_t *bytes) {
    inference__model_infer_request__infer_input_tensor__init(&slot->tensor);
    td_dims shape = td_dims_batched(&port->sample, samples);
    for (uint32_t i = 0; i < shape.rank; i++)
        slot->shape[i] = (int64_t)shape.dims[i];
    slot->tensor.name = (char *)port->name;
    slot->tensor.datatype = (char *)port->datatype;
    slot->tensor.shape = slot->shape;
    slot->tensor.n_shape = shape.rank;
    for (size_t i = 0, count = td_dims_count(&shape); i < count; i++)
        td_element_store(port->element, values[i], bytes + i * port->element.bytes);
}

static td_status send_job(td_grpc_client *client, const td_remote_model *model,
                          const td_remote_job *job, ProtobufCMessage **response) {
    TD_AUTO(td_drop) input_slot *slots = NULL;
    TD_AUTO(td_drop) input_tensor **tensors = NULL;
    TD_AUTO(td_drop) ProtobufCBinaryData *contents = NULL;
    TD_AUTO(td_secret_drop) uint8_t *bytes = NULL;
    size_t count = model->input_count, total_bytes = 0;
    for (size_t i = 0; i < count; i++)
        total_bytes += job->samples * sample_bytes(&model->inputs[i]);
    TD_ALLOC(slots, count);
    TD_ALLOC(tensors, count);
    TD_ALLOC(contents, count);
    TD_ALLOC_SECRET(bytes, total_bytes);
    for (size_t i = 0, used = 0; i < count; used += contents[i++].len) {
        const td_remote_port *port = &model->inputs[i];
        fill_input(port, job->inputs[i], job->samples, &slots[i], bytes + used);
        tensors[i] = &slots[i].tensor;
        contents[i] = (ProtobufCBinaryData){job->samples * sample_bytes(port), bytes + used};
    }

    Inference__InferParameter yes = INFERENCE__INFER_PARAMETER__INIT;
    yes.parameter_choice_case = INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_BOOL_PARAM;
    yes.bool_param = true;
    Inference__ModelInferRequest__ParametersEntry entry =
        INFERENCE__MODEL_INFER_REQUEST__PARAMETERS_ENTRY__INIT;
    entry.key = "layer_costs";
    entry.value = &yes;
    Inference__ModelInferRequest__ParametersEntry *parameters[] = {&entry};

    Inference__ModelInferRequest request = INFERENCE__MODEL_INFER_REQUEST__INIT;
    request.model_name = (char *)model->name;
    request.parameters = parameters;
    request.n_parameters = job->layer_costs ? 1 : 0;
    request.inputs = tensors;
    request.raw_input_contents = contents;
    request.n_inputs = request.n_raw_input_contents = count;
    return td_grpc_client_call(client, INFERENCE "ModelInfer", &request.base,
                               &inference__model_infer_response__descriptor, job->timeout_seconds,
                               response);
}

static td_status read_output(const Inference__ModelInferResponse *response,
                             const td_remote_port *port, size_t samples, double *values) {
    size_t at = 0;
    while (at < response->n_outputs && strcmp(response->outputs[at]->name, port->name) != 0)
        at++;
    TD_REQUIRE(at < response->n_outputs && at < response->n_raw_output_contents &&
                   !strcmp(response->outputs[at]->datatype, port->datatype) &&
                   response->raw_output_contents[at].len == samples * sample_bytes(port),
               TD_EPEER, "the daemon's output '%s' is not what it described", port->name);
    const uint8_t *bytes = response->raw_output_contents[at].data;
    for (size_t i = 0, count = samples * td_dims_count(&port->sample); i < count; i++)
        values[i] = td_element_load(port->element, bytes + i * port->element.bytes);
    return TD_OK;
}

static td_status find_parameter(const Inference__ModelInferResponse *response, const char *key,
                                Inference__InferParameter__ParameterChoiceCase kind,
                                const Inference__InferParameter **found) {
    for (size_t i = 0; i < response->n_parameters; i++) {
        *found = response->parameters[i]->value;
        if (!strcmp(response->parameters[i]->key, key) && *found &&
            (*found)->parameter_choice_case == kind)
            return TD_OK;
    }
    return td_fail(TD_EPEER, "the daemon's reply lacks the parameter '%s'", key);
}

static td_status read_cost(const Inference__ModelInferResponse *response, td_remote_cost *cost,
                           char **layer_costs) {
#define KIND(name) INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_##name##_PARAM
    const Inference__InferParameter *bytes, *online_bytes, *rounds, *prepared, *layers;
    TD_TRY(find_parameter(response, "bytes", KIND(INT64), &bytes));
    TD_TRY(find_parameter(response, "online_bytes", KIND(INT64), &online_bytes));
    TD_TRY(find_parameter(response, "rounds", KIND(INT64), &rounds));
    TD_TRY(find_parameter(response, "prepared", KIND(BOOL), &prepared));
    if (layer_costs) {
        TD_TRY(find_parameter(response, "layer_costs", KIND(STRING), &layers));
        TD_REQUIRE((*layer_costs = strdup(layers->string_param)), TD_ENOMEM, "out of memory");
    }
#undef KIND
    *cost = (td_remote_cost){(uint64_t)bytes->int64_param, (uint64_t)online_bytes->int64_param,
                             (uint64_t)rounds->int64_param, prepared->bool_param != 0};
    return TD_OK;
}

td_status td_remote_infer(td_grpc_client *client, const td_remote_model *model,
                          const td_remote_job *job, td_remote_cost *cost) {
    TD_AUTO(td_message_drop) ProtobufCMessage *message = NULL;
    TD_TRY(send_job(client, model, job, &message));
    const Inference__ModelInferResponse *response = (Inference__ModelInferResponse *)message;
    for (size_t i = 0; job->outputs && i < model->output_count; i++)
        TD_TRY(read_output(response, &model->outputs[i], job->samples, job->outputs[i]));
    return read_cost(response, cost, job->layer_costs);
}
