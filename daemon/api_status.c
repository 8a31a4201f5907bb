/* The service tandem.v1.Tandem. */
#include <stdio.h>
#include <string.h>

#include "daemon/api_calls.h"
#include "models/values.h"
#include "proto/tandem.pb-c.h"

typedef struct {
    Tandem__V1__PeerState message;
    char problem[TD_ERROR_BYTES];
} peer_entry;

/* getrusage would count what the process held before exec, which may be a large parent. */
static uint64_t peak_rss_bytes(void) {
    static const char key[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    uint64_t kilobytes = 0;
    for (char line[256]; !kilobytes && fgets(line, sizeof line, status);)
        if (!strncmp(line, key, strlen(key)))
            kilobytes = strtoull(line + strlen(key), NULL, 10);
    fclose(status);
    return kilobytes << 10;
}

/* A problem may quote the peer, and one bad byte would make the whole response unreadable. */
static void copy_as_utf8(char *copy, size_t cap_bytes, const char *text) {
    snprintf(copy, cap_bytes, "%s", text);
    if (!td_utf8_valid(copy, strlen(copy)))
        for (; *copy; copy++)
            if ((uint8_t)*copy > 0x7f)
                *copy = '?';
}

static void describe_peer(const td_peer_state *peer, peer_entry *entry,
                          Tandem__V1__ModelState *models, Tandem__V1__ModelState **model_list) {
    for (size_t i = 0; i < peer->model_count; i++) {
        const td_model_state *from = &peer->models[i];
        Tandem__V1__ModelState *model = model_list[i] = &models[i];
        tandem__v1__model_state__init(model);
        model->name = from->offer->name;
        model->prepared_jobs = from->prepared_jobs;
        model->gpu_layers = from->gpu_layers;
        model->cpu_layers = from->cpu_layers;
        model->peer_gpu_layers = from->peer_gpu_layers;
        model->peer_cpu_layers = from->peer_cpu_layers;
        model->gpu_products = from->gpu_products;
    }
    Tandem__V1__PeerState *message = &entry->message;
    tandem__v1__peer_state__init(message);
    copy_as_utf8(entry->problem, sizeof entry->problem, peer->problem);
    message->name = (char *)peer->name;
    message->address = peer->address ? (char *)peer->address : "";
    message->connected = peer->connected;
    message->problem = entry->problem;
    message->device = (char *)peer->device;
    message->models = model_list;
    message->n_models = peer->model_count;
}

td_status td_api_status(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)request;
    td_api *api = context;
    td_service_state state;
    TD_TRY(td_service_describe(api->service, &state));

    size_t model_count = 0;
    for (size_t i = 0; i < state.peer_count; i++)
        model_count += state.peers[i].model_count;
    TD_AUTO(td_drop) peer_entry *peers = NULL;
    TD_AUTO(td_drop) Tandem__V1__PeerState **peer_list = NULL;
    TD_AUTO(td_drop) Tandem__V1__ModelState *models = NULL;
    TD_AUTO(td_drop) Tandem__V1__ModelState **model_list = NULL;
    TD_ALLOC(peers, state.peer_count);
    TD_ALLOC(peer_list, state.peer_count);
    TD_ALLOC(models, model_count);
    TD_ALLOC(model_list, model_count);
    for (size_t i = 0, first = 0; i < state.peer_count; first += state.peers[i++].model_count) {
        describe_peer(&state.peers[i], &peers[i], models + first, model_list + first);
        peer_list[i] = &peers[i].message;
    }

    Tandem__V1__StatusResponse response = TANDEM__V1__STATUS_RESPONSE__INIT;
    response.version = TD_VERSION;
    response.ready = state.ready;
    response.peers = peer_list;
    response.n_peers = state.peer_count;
    response.device = (char *)state.device;
    response.device_name = (char *)state.device_name;
    response.threads = state.threads;
    response.queued_jobs = state.queued_jobs;
    response.running_jobs = state.running_jobs;
    response.material_bytes = state.material_bytes;
    response.budget_bytes = state.budget_bytes;
    response.peak_gpu_bytes = state.peak_gpu_bytes;
    response.peak_rss_bytes = peak_rss_bytes();
    response.max_batch = api->config->limits.batch;
    response.max_message_bytes = api->config->limits.message_bytes;
    response.max_queue = api->config->limits.queue;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

static Tandem__V1__Format describe_format(const td_format *from) {
    Tandem__V1__Format format = TANDEM__V1__FORMAT__INIT;
    format.ring = from->ring_bits;
    format.weight_bits = from->weight_bits;
    format.activation_bits = from->activation_bits;
    format.rounding = from->rounding == TD_ROUNDING_FAST ? "fast" : "exact";
    format.limit = td_format_limit(from);
    return format;
}

static Tandem__V1__Preprocess describe_preprocess(const td_preprocess *from) {
    Tandem__V1__Preprocess steps = TANDEM__V1__PREPROCESS__INIT;
    steps.resize_shorter = from->resize_shorter;
    steps.resize_height = from->resize_height;
    steps.resize_width = from->resize_width;
    steps.crop_height = from->crop_height;
    steps.crop_width = from->crop_width;
    steps.interpolation = from->interpolation == TD_INTERPOLATION_BICUBIC ? "bicubic" : "bilinear";
    steps.scale = from->scale;
    steps.channel_count = from->channel_count;
    steps.mean = (double *)from->mean;
    steps.std = (double *)from->std;
    steps.n_mean = steps.n_std = TD_MAX_PICTURE_CHANNELS;
    return steps;
}

td_status td_api_describe_model(void *context, td_grpc_call *call,
                                const ProtobufCMessage *message) {
    const Tandem__V1__DescribeModelRequest *request = (const void *)message;
    const td_offer *offer;
    TD_TRY(td_api_find(context, request->name, "", &offer));
    Tandem__V1__Format format = describe_format(&offer->graph->format);
    Tandem__V1__Preprocess preprocess = describe_preprocess(&offer->preprocess);

    Tandem__V1__DescribeModelResponse response = TANDEM__V1__DESCRIBE_MODEL_RESPONSE__INIT;
    response.name = request->name;
    response.format = &format;
    response.preprocess = offer->preprocess.present ? &preprocess : NULL;
    response.labels = offer->labels.items;
    response.n_labels = offer->labels.count;
    response.columns = offer->columns.items;
    response.n_columns = offer->columns.count;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}
