/* The service tandem.v1.Tandem. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/api/calls.h"
#include "daemon/api/cells.h"
#include "models/graph/numbers.h"
#include "models/graph/values.h"
#include "proto/tandem.pb-c.h"

typedef struct {
    Tandem__V1__PeerState message;
    char problem[TD_ERROR_BYTES];
} peer_entry;

uint64_t td_api_process_bytes(const char *key) {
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

static void describe_peer(const td_peer_state *peer, peer_entry *entry,
                          Tandem__V1__ModelState *models, Tandem__V1__ModelState **model_list) {
    for (size_t i = 0; i < peer->model_count; i++) {
        const td_model_state *from = &peer->models[i];
        Tandem__V1__ModelState *model = model_list[i] = &models[i];
        tandem__v1__model_state__init(model);
        model->name = from->offer->name;
        model->version = from->offer->version;
        model->prepared_jobs = from->prepared_jobs;
        model->gpu_layers = from->gpu_layers;
        model->cpu_layers = from->cpu_layers;
        model->peer_gpu_layers = from->peer_gpu_layers;
        model->peer_cpu_layers = from->peer_cpu_layers;
        model->gpu_products = from->gpu_products;
    }
    Tandem__V1__PeerState *message = &entry->message;
    tandem__v1__peer_state__init(message);
    /* A problem may quote the peer, and one bad byte would make the whole response unreadable. */
    snprintf(entry->problem, sizeof entry->problem, "%s", peer->problem);
    td_utf8_repair(entry->problem);
    message->name = (char *)peer->name;
    message->address = peer->address ? (char *)peer->address : "";
    message->connected = peer->connected;
    message->problem = entry->problem;
    message->device = (char *)peer->device;
    message->models = model_list;
    message->n_models = peer->model_count;
}

typedef struct {
    Tandem__V1__RankState message;
    char host[sizeof((td_rank_offer *)0)->host + 1], *devices[TD_MOST_RANK_DEVICES];
} rank_entry;

/* The daemon's own for NULL. */
static Tandem__V1__RankState *describe_rank(const td_service_state *state, td_rank *rank,
                                            rank_entry *entry) {
    Tandem__V1__RankState *m = &entry->message;
    tandem__v1__rank_state__init(m);
    m->host = entry->host;
    m->devices = entry->devices;
    if (!rank) {
        gethostname(entry->host, sizeof entry->host - 1);
        m->rank = td_ranks_own_number(state->devices->ranks);
        td_device list[TD_MAX_DEVICES];
        const size_t count =
            TD_MIN(td_devices_list(state->devices, list), TD_COUNT(entry->devices));
        for (; m->n_devices < count && !td_device_is_remote(&list[m->n_devices]); m->n_devices++)
            m->devices[m->n_devices] = list[m->n_devices].backend->name;
        m->calls = td_devices_own_calls(state->devices);
    } else {
        const td_rank_counts counts = td_rank_count(rank);
        memcpy(entry->host, rank->offer.host, sizeof rank->offer.host);
        m->rank = rank->number;
        for (; m->n_devices < rank->offer.device_count; m->n_devices++)
            m->devices[m->n_devices] = rank->offer.devices[m->n_devices].name;
        m->calls = counts.calls;
        m->sent_bytes = counts.sent_bytes;
        m->received_bytes = counts.received_bytes;
        m->link_bits_a_second = 8 / rank->byte_seconds;
        m->link_round_trip_seconds = rank->call_seconds;
    }
    td_utf8_repair(entry->host);
    return m;
}

td_status td_api_status(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)request;
    td_api *api = context;
    td_service_state state;
    TD_TRY(td_api_describe(api, &state));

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

    td_ranks *workers = state.devices->ranks;
    const size_t rank_count = workers ? 1 + td_ranks_count(workers) : 0;
    TD_AUTO(td_drop) rank_entry *ranks = NULL;
    TD_AUTO(td_drop) Tandem__V1__RankState **rank_list = NULL;
    TD_ALLOC(ranks, rank_count);
    TD_ALLOC(rank_list, rank_count);
    for (size_t i = 0; i < rank_count; i++)
        rank_list[i] = describe_rank(&state, i ? td_ranks_at(workers, i - 1) : NULL, &ranks[i]);

    Tandem__V1__StatusResponse response = TANDEM__V1__STATUS_RESPONSE__INIT;
    response.ranks = rank_list;
    response.n_ranks = rank_count;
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
    /* getrusage would count what the process held before exec, which may be a large parent. */
    response.peak_rss_bytes = td_api_process_bytes("VmHWM:");
    response.max_batch = api->limits.batch;
    response.max_message_bytes = api->limits.message_bytes;
    response.max_queue = api->limits.queue;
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

typedef struct {
    Tandem__V1__InputRange inputs[TD_MAX_PORTS + 1], *input_list[TD_MAX_PORTS + 1];
    Tandem__V1__OutputClasses outputs[TD_MAX_PORTS], *output_list[TD_MAX_PORTS];
} port_entries;

static void describe_ports(const td_offer *offer, port_entries *ports) {
    const td_graph *graph = offer->graph;
    static char *const roles[TD_TOKENS_RESULTS] = {"", "ids", "mask", "types"};
    for (uint32_t i = 0; i < graph->input_count; i++) {
        Tandem__V1__InputRange *input = ports->input_list[i] = &ports->inputs[i];
        td_domain domain = td_categories_domain(&offer->categories, graph, i);
        tandem__v1__input_range__init(input);
        input->name = graph->inputs[i].name;
        input->low = domain.low;
        input->high = domain.high;
        input->takes_missing = domain.takes_missing;
        input->role = roles[graph->inputs[i].tokens];
        if (td_api_takes_cells(offer, i))
            input->coded_datatype = (char *)td_type_name(graph->inputs[i].type);
    }
    Tandem__V1__InputRange *text = &ports->inputs[graph->input_count];
    tandem__v1__input_range__init(ports->input_list[graph->input_count] = text);
    text->name = text->role = TD_TEXT_INPUT;
    for (uint32_t i = 0; i < graph->output_count; i++) {
        Tandem__V1__OutputClasses *output = ports->output_list[i] = &ports->outputs[i];
        tandem__v1__output_classes__init(output);
        output->name = graph->outputs[i].name;
        output->classes = graph->outputs[i].classes.items;
        output->n_classes = graph->outputs[i].classes.count;
        output->for_each_token = graph->outputs[i].tokens != TD_TOKENS_NONE;
    }
}

typedef struct {
    Tandem__V1__Categories message;
    Tandem__V1__CategoryRule unseen, missing;
} list_entry;

static Tandem__V1__CategoryRule *describe_rule(td_category_rule rule, Tandem__V1__CategoryRule *m) {
    tandem__v1__category_rule__init(m);
    m->taken = rule.taken;
    m->code = rule.code;
    return m;
}

static Tandem__V1__Categories *describe_list(const td_category_list *list, list_entry *entry) {
    Tandem__V1__Categories *m = &entry->message;
    tandem__v1__categories__init(m);
    m->column = list->column;
    m->texts = list->texts;
    m->n_texts = list->texts ? list->count : 0;
    m->numbers = list->numbers;
    m->n_numbers = list->count - m->n_texts;
    m->unseen = describe_rule(list->unseen, &entry->unseen);
    m->missing = describe_rule(list->missing, &entry->missing);
    return m;
}

static Tandem__V1__Texts describe_texts(td_api *api, const td_offer *offer, td_token_limits *limits,
                                        bool with_tokenizer) {
    const td_offered_tokenizer *offered = td_service_tokenizer(api->service, offer);
    Tandem__V1__Texts texts = TANDEM__V1__TEXTS__INIT;
    texts.lengths = limits->lengths;
    texts.n_lengths = limits->length_count;
    texts.pad_id = limits->pad_id;
    texts.pads_last = limits->pads_last;
    texts.tokenizer_kind = offered ? (char *)td_tokenizer_kind(offered->tokenizer) : "";
    if (with_tokenizer)
        texts.tokenizer = (ProtobufCBinaryData){offer->text.tokenizer_bytes, offer->text.tokenizer};
    return texts;
}

/* A label that the data owner picks from scores has a finish. */
static bool reveals_label_only(const td_graph *graph) {
    const td_port *port = &graph->outputs[0];
    return graph->output_count == 1 && !strcmp(port->name, "label") &&
           port->type == TD_TYPE_INT64 && port->finish == TD_FINISH_NONE;
}

static char *reveal_of(const td_offer *offer) {
    if (offer->decoder)
        return offer->decoder->is.reveals_scores ? "scores" : "token";
    return reveals_label_only(offer->graph) ? "label" : "scores";
}

static Tandem__V1__Generation *describe_generation(const td_offer *offer,
                                                   Tandem__V1__Generation *m) {
    if (!offer->decoder)
        return NULL;
    m->context = offer->decoder->is.context;
    m->vocabulary = offer->decoder->is.vocabulary;
    if (offer->text.chat.kind > TD_CHAT_UNKNOWN)
        m->chat_form = offer->text.chat.texts[TD_CHAT_NAME];
    return m;
}

td_status td_api_describe_model(void *context, td_grpc_call *call,
                                const ProtobufCMessage *message) {
    const Tandem__V1__DescribeModelRequest *request = (const void *)message;
    const td_offer *offer;
    TD_TRY(td_api_find(context, request->name, request->version, &offer));
    Tandem__V1__Format format = describe_format(&offer->graph->format);
    Tandem__V1__Preprocess preprocess = describe_preprocess(&offer->preprocess);
    td_token_limits limits = td_token_limits_of(offer);
    Tandem__V1__Texts texts = describe_texts(context, offer, &limits, request->with_tokenizer);
    Tandem__V1__Generation generation = TANDEM__V1__GENERATION__INIT;
    port_entries ports;
    describe_ports(offer, &ports);
    TD_AUTO(td_drop) list_entry *lists = NULL;
    TD_AUTO(td_drop) Tandem__V1__Categories **categories = NULL;
    TD_ALLOC(lists, offer->categories.count);
    TD_ALLOC(categories, offer->categories.count);
    for (uint32_t i = 0; i < offer->categories.count; i++)
        categories[i] = describe_list(&offer->categories.lists[i], &lists[i]);

    Tandem__V1__DescribeModelResponse response = TANDEM__V1__DESCRIBE_MODEL_RESPONSE__INIT;
    response.name = request->name;
    response.version = offer->version;
    response.revision = (char *)offer->revision;
    const td_number_system *numbers = td_numbers_of(offer->graph->format.protocol);
    response.format = numbers->has_ring ? &format : NULL;
    response.preprocess = offer->preprocess.present ? &preprocess : NULL;
    response.labels = offer->labels.items;
    response.n_labels = offer->labels.count;
    response.columns = offer->columns.items;
    response.n_columns = offer->columns.count;
    response.categories = categories;
    response.n_categories = offer->categories.count;
    response.categories_required = offer->categories.required;
    response.categories_incomplete = offer->categories.incomplete;
    response.inputs = ports.input_list;
    response.n_inputs = td_api_input_count(offer);
    response.outputs = ports.output_list;
    response.n_outputs = offer->graph->output_count;
    response.texts = limits.length_count ? &texts : NULL;
    response.protocol = (char *)numbers->name;
    response.reveal = reveal_of(offer);
    response.generation = describe_generation(offer, &generation);
    td_grpc_reply(call, &response.base);
    return TD_OK;
}
