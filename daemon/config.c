#include "daemon/config.h"

#include <stdio.h>
#include <string.h>

#include "base/cgroup.h"
#include "base/cpu.h"
#include "base/file.h"
#include "models/graph/offer.h"
#include "net/address.h"

enum { MAX_THREADS = 64, MAX_DEFAULT_THREADS = 16, MAX_PEERS = 4096, MAX_MODELS = 1024 };

static uint32_t default_threads(void) {
    return TD_MIN(td_usable_cpus(), (unsigned)MAX_DEFAULT_THREADS);
}

/* The usual size, or this part of the cgroup's memory if that is less. */
static uint32_t default_mb(uint32_t usual_mb, uint32_t divisor) {
    uint64_t part_mb = (td_cgroup_read("").memory_bytes >> 20) / divisor;
    return (uint32_t)TD_MAX(TD_MIN(part_mb, usual_mb), 1u);
}

uint32_t td_default_memory_mb(void) {
    return default_mb(2048, 3);
}

/* ---- Addresses ---- */

static td_status read_tcp_address(td_json value, bool dialled, char **text) {
    TD_TRY(td_json_string(value, text));
    if (!*text)
        return TD_OK;
    td_address address;
    TD_TRY_IN(td_address_parse(*text, &address), "%s", value.path);
    TD_REQUIRE(!address.is_unix, TD_EINVAL, "%s: peers connect over TCP; write HOST:PORT",
               value.path);
    TD_REQUIRE(address.port || !dialled, TD_EINVAL, "%s: a peer's port cannot be 0", value.path);
    return TD_OK;
}

static td_status read_own_address(td_json value, const td_config *config, bool must_be_local,
                                  char **text) {
    TD_TRY(td_json_string(value, text));
    if (!*text)
        return TD_OK;
    td_address address;
    TD_TRY_IN(td_address_parse(*text, &address), "%s", value.path);
    TD_REQUIRE(!must_be_local || td_address_is_local(&address), TD_EINVAL,
               "%s: %s is not a loopback address, and the API carries inputs in the clear; use "
               "127.0.0.1:PORT, [::1]:PORT or unix:PATH, or set \"api_tls\"",
               value.path, *text);
    if (!address.is_unix)
        return TD_OK;

    TD_AUTO(td_drop) char *path = NULL;
    char *resolved;
    TD_TRY(td_path_beside(config->path, address.host, &path));
    TD_REQUIRE(asprintf(&resolved, "unix:%s", path) >= 0, TD_ENOMEM, "out of memory");
    free(*text);
    *text = resolved;
    TD_TRY_IN(td_address_parse(*text, &address), "%s", value.path);
    return TD_OK;
}

/* ---- Keys and certificates ---- */

/* A path, or credential:NAME for a file that systemd hands to the service. */
static td_status read_pem_path(td_json object, const char *key, const td_config *config,
                               char **path) {
    static const char prefix[] = "credential:";
    td_json value = td_json_member(object, key);
    TD_AUTO(td_drop) char *text = NULL;
    TD_TRY(td_json_require(value));
    TD_TRY(td_json_string(value, &text));
    if (strncmp(text, prefix, sizeof prefix - 1) != 0)
        return td_path_beside(config->path, text, path);
    const char *name = text + sizeof prefix - 1, *folder = getenv("CREDENTIALS_DIRECTORY");
    TD_REQUIRE(*name && !strchr(name, '/'), TD_EINVAL,
               "%s: a credential's name is not empty and has no slash", value.path);
    TD_REQUIRE(
        folder && *folder, TD_EINVAL,
        "%s: %s needs $CREDENTIALS_DIRECTORY, which systemd sets for a unit with LoadCredential=",
        value.path, text);
    char *joined;
    TD_REQUIRE(asprintf(&joined, "%s/%s", folder, name) >= 0, TD_ENOMEM, "out of memory");
    *path = joined;
    return TD_OK;
}

static td_status read_api_tls(td_json object, td_config *config) {
    if (!object.item)
        return TD_OK;
    TD_TRY(td_json_object(object, TD_JSON_NAMES("certificate", "key", "client_ca")));
    TD_TRY(read_pem_path(object, "certificate", config, &config->api_tls.certificate));
    TD_TRY(read_pem_path(object, "key", config, &config->api_tls.key));
    return read_pem_path(object, "client_ca", config, &config->api_tls.client_ca);
}

static td_status read_trust(td_json entry, const td_config *config, td_peer_config *peer) {
    td_json name = td_json_member(entry, "certificate_name");
    if (!td_json_member(entry, "ca").item && !name.item)
        return read_pem_path(entry, "certificate", config, &peer->certificate);
    TD_REQUIRE(!td_json_member(entry, "certificate").item, TD_EINVAL,
               "%s: give either \"certificate\", or \"ca\" and \"certificate_name\"", entry.path);
    TD_TRY(read_pem_path(entry, "ca", config, &peer->ca));
    TD_TRY(td_json_require(name));
    TD_TRY(td_json_string(name, &peer->certificate_name));
    /* To OpenSSL a leading dot means any name under that domain. */
    TD_REQUIRE(peer->certificate_name[0] != '.' && !strchr(peer->certificate_name, '*'), TD_EINVAL,
               "%s: write one whole name, with no wildcard", name.path);
    return TD_OK;
}

/* ---- Models and peers ---- */

static td_status read_length(td_json list, size_t max, size_t *count) {
    *count = 0;
    TD_TRY(td_json_array(list, count));
    TD_REQUIRE(*count <= max, TD_EINVAL, "%s: has %zu entries; the limit is %zu", list.path, *count,
               max);
    return TD_OK;
}

static size_t count_versions(const td_config *config, const char *name) {
    size_t count = 0;
    for (size_t i = 0; i < config->model_count; i++)
        count += !strcmp(config->models[i]->name, name);
    return count;
}

static td_status read_models(td_json list, td_config *config) {
    size_t count;
    TD_TRY(read_length(list, MAX_MODELS, &count));
    TD_ALLOC(config->models, count);
    config->model_count = count;
    for (size_t i = 0; i < count; i++) {
        td_json entry = td_json_element(list, i);
        TD_AUTO(td_description_drop) td_description *model = NULL;
        TD_TRY(td_description_parse(entry, config->path, &model));
        for (size_t j = 0; j < i; j++)
            TD_REQUIRE(
                strcmp(config->models[j]->name, model->name) ||
                    td_description_version(config->models[j]) != td_description_version(model),
                TD_EINVAL, "%s: two models are named \"%s\"; give each a \"version\" of its own",
                entry.path, model->name);
        config->models[i] = TD_TAKE(model);
    }
    return TD_OK;
}

static td_status read_peer_models(td_json list, const td_config *config, td_peer_config *peer) {
    size_t count;
    TD_TRY(read_length(list, TD_SESSION_MODELS, &count));
    TD_ALLOC(peer->models, count + 1);
    peer->model_count = count;
    for (size_t i = 0, offered = 0; i < count; i++) {
        td_json entry = td_json_element(list, i);
        TD_TRY(td_json_string(entry, &peer->models[i]));
        TD_REQUIRE(count_versions(config, peer->models[i]), TD_EINVAL,
                   "%s: \"%s\" is not among this file's \"models\"", entry.path, peer->models[i]);
        for (size_t j = 0; j < i; j++)
            TD_REQUIRE(strcmp(peer->models[i], peer->models[j]), TD_EINVAL,
                       "%s: \"%s\" is listed twice", entry.path, peer->models[i]);
        offered += count_versions(config, peer->models[i]);
        TD_REQUIRE(offered <= TD_SESSION_MODELS, TD_EINVAL,
                   "%s: with all their versions these are over %d models", list.path,
                   TD_SESSION_MODELS);
    }
    return TD_OK;
}

static td_status read_quota(td_json object, td_quota *quota) {
    quota->set = true;
    td_json samples = td_json_member(object, "samples");
    TD_TRY(td_json_require(samples));
    TD_TRY(td_json_u64(samples, 0, UINT64_C(1) << 53, &quota->samples));
    return td_json_number(td_json_member(object, "seconds"), 0.1, 1e9, &quota->seconds);
}

/* After the peer's models, which are the keys that "models" may have here. */
static td_status read_quotas(td_json object, td_peer_config *peer) {
    TD_ALLOC(peer->model_quotas, peer->model_count);
    if (!(peer->has_quotas = object.item))
        return TD_OK;
    TD_TRY(td_json_object(object, TD_JSON_NAMES("samples", "seconds", "models")));
    td_json by_model = td_json_member(object, "models");
    TD_TRY(td_json_object(by_model, (const char *const *)peer->models));
    for (size_t i = 0; i < peer->model_count; i++) {
        td_json own = td_json_member(by_model, peer->models[i]);
        TD_TRY(td_json_object(own, TD_JSON_NAMES("samples", "seconds")));
        if (own.item)
            TD_TRY(read_quota(own, &peer->model_quotas[i]));
    }
    bool only_by_model = cJSON_GetArraySize(by_model.item) && cJSON_GetArraySize(object.item) == 1;
    return only_by_model ? TD_OK : read_quota(object, &peer->quota);
}

static td_status read_peer(td_json entry, const td_config *config, td_peer_config *peer) {
    TD_TRY(td_json_object(entry, TD_JSON_NAMES("name", "address", "certificate", "ca",
                                               "certificate_name", "models", "quota", "share")));
    td_json name = td_json_member(entry, "name");
    TD_TRY(td_json_require(name));
    TD_TRY(td_json_string(name, &peer->name));
    /* It stands before the slash in PEER/NAME, so it follows the same rule as NAME. */
    TD_REQUIRE(!td_model_name_check(peer->name).code, TD_EINVAL,
               "%s: a name has 1 to 128 bytes, with no slash and no control character", name.path);
    TD_TRY(read_tcp_address(td_json_member(entry, "address"), true, &peer->address));
    TD_TRY(read_trust(entry, config, peer));
    td_json quota = td_json_member(entry, "quota");
    TD_REQUIRE(config->listen || !quota.item, TD_EINVAL, "%s.quota: only a model owner sets quotas",
               entry.path);
    peer->share = 1;
    TD_TRY(td_json_u32(td_json_member(entry, "share"), 1, 1000, &peer->share));
    TD_TRY(read_peer_models(td_json_member(entry, "models"), config, peer));
    return read_quotas(quota, peer);
}

static td_status read_peers(td_json list, td_config *config) {
    size_t count;
    TD_TRY(read_length(list, MAX_PEERS, &count));
    TD_ALLOC(config->peers, count);
    config->peer_count = count;
    for (size_t i = 0; i < count; i++) {
        td_json entry = td_json_element(list, i);
        TD_TRY(read_peer(entry, config, &config->peers[i]));
        for (size_t j = 0; j < i; j++)
            TD_REQUIRE(strcmp(config->peers[i].name, config->peers[j].name), TD_EINVAL,
                       "%s: two peers are named \"%s\"", entry.path, config->peers[i].name);
    }
    return TD_OK;
}

const td_peer_config *td_config_dialled(const td_config *config) {
    for (size_t i = 0; i < config->peer_count; i++)
        if (config->peers[i].address)
            return &config->peers[i];
    return NULL;
}

/* Half a role is a mistake that would otherwise show only as a daemon that never gets ready. */
static td_status check_roles(const td_config *config) {
    const td_peer_config *dialled = td_config_dialled(config);
    bool has_api = config->api || config->http;
    TD_REQUIRE(config->listen || has_api, TD_EINVAL,
               "this daemon has no role: a model owner needs \"listen\" and \"models\", a data "
               "owner \"api\" or \"http\", and a peer with an \"address\"");
    TD_REQUIRE(!config->listen || config->model_count, TD_EINVAL,
               "listen: there are no \"models\" to offer");
    TD_REQUIRE(config->listen || !config->model_count, TD_EINVAL,
               "models: no peer can reach them without \"listen\"");
    TD_REQUIRE(has_api || !dialled, TD_EINVAL,
               "peers: \"%s\" has an \"address\", but there is no \"api\" to take jobs for it",
               dialled->name);
    TD_REQUIRE(has_api || !config->api_tls.key, TD_EINVAL, "api_tls: there is no \"api\"");
    TD_REQUIRE(config->listen || dialled, TD_EINVAL,
               "%s: no peer has an \"address\", so there is no model to serve",
               config->api ? "api" : "http");
    return TD_OK;
}

/* ---- Resources ---- */

static td_status read_limits(td_json object, td_limits *limits) {
    *limits = (td_limits){.queue = 256,
                          .batch = 4096,
                          .connections = 4096,
                          .api_connections = 512,
                          .api_streams = 1024,
                          .graph_nodes = TD_MAX_NODES,
                          .idle_seconds = 600,
                          .drain_seconds = 25,
                          .chat_seconds = 300,
                          .handshake_seconds = 10,
                          .peer_timeout_seconds = 8,
                          .stall_seconds = 300};
    uint32_t queue_mb = default_mb(2048, 8), message_mb = default_mb(256, 64),
             graph_mb = TD_MAX_OFFER_BYTES >> 20, sessions_mb = default_mb(4096, 4);
    TD_TRY(td_json_object(
        object, TD_JSON_NAMES("queue", "queue_mb", "batch", "message_mb", "handshake_seconds",
                              "peer_timeout_seconds", "stall_seconds", "connections",
                              "api_connections", "api_streams", "idle_seconds", "graph_nodes",
                              "graph_mb", "drain_seconds", "sessions_mb", "chat_seconds")));
    TD_TRY(td_json_u32(td_json_member(object, "sessions_mb"), 1, 1 << 24, &sessions_mb));
    limits->sessions_bytes = (uint64_t)sessions_mb << 20;
    TD_TRY(td_json_u32(td_json_member(object, "connections"), 1, 1 << 20, &limits->connections));
    TD_TRY(td_json_u32(td_json_member(object, "api_connections"), 1, 1 << 20,
                       &limits->api_connections));
    TD_TRY(td_json_u32(td_json_member(object, "api_streams"), 1, 1 << 20, &limits->api_streams));
    TD_TRY(
        td_json_u32(td_json_member(object, "graph_nodes"), 1, TD_MAX_NODES, &limits->graph_nodes));
    TD_TRY(td_json_u32(td_json_member(object, "graph_mb"), 1, TD_MAX_OFFER_BYTES >> 20, &graph_mb));
    limits->graph_bytes = (size_t)graph_mb << 20;
    TD_TRY(td_json_number(td_json_member(object, "chat_seconds"), 0, 86400, &limits->chat_seconds));
    TD_TRY(td_json_number(td_json_member(object, "idle_seconds"), 0.1, 1e9, &limits->idle_seconds));
    TD_TRY(
        td_json_number(td_json_member(object, "drain_seconds"), 0, 86400, &limits->drain_seconds));
    TD_TRY(td_json_u32(td_json_member(object, "queue"), 1, 1 << 20, &limits->queue));
    TD_TRY(td_json_u32(td_json_member(object, "queue_mb"), 1, 1 << 24, &queue_mb));
    limits->queue_bytes = (uint64_t)queue_mb << 20;
    TD_TRY(td_json_u32(td_json_member(object, "batch"), 1, 1 << 20, &limits->batch));
    /* A protobuf message ends at 2 GiB. */
    TD_TRY(td_json_u32(td_json_member(object, "message_mb"), 1, 2047, &message_mb));
    limits->message_bytes = (size_t)message_mb << 20;
    TD_TRY(td_json_number(td_json_member(object, "handshake_seconds"), 0.1, 3600,
                          &limits->handshake_seconds));
    TD_TRY(td_json_number(td_json_member(object, "peer_timeout_seconds"), 0.1, 3600,
                          &limits->peer_timeout_seconds));
    return td_json_number(td_json_member(object, "stall_seconds"), 0.1, 86400,
                          &limits->stall_seconds);
}

static td_status read_cards(td_json list, td_config *config) {
    TD_TRY(read_length(list, TD_MAX_DEVICES, &config->card_count));
    TD_REQUIRE(!list.item || (config->card_count && config->device != TD_DEVICE_CPU), TD_EINVAL,
               "%s: list one card or more, and do not set \"device\" to \"cpu\"", list.path);
    for (size_t i = 0; i < config->card_count; i++) {
        td_json entry = td_json_element(list, i);
        TD_TRY(td_json_u32(entry, 0, 255, &config->cards[i]));
        for (size_t j = 0; j < i; j++)
            TD_REQUIRE(config->cards[i] != config->cards[j], TD_EINVAL,
                       "%s: card %u is listed twice", entry.path, config->cards[i]);
    }
    return TD_OK;
}

static td_status read_link(td_json value, td_link_speed *link) {
    TD_AUTO(td_drop) char *text = NULL;
    TD_TRY(td_json_string(value, &text));
    if (text && strcmp(text, "auto") != 0)
        TD_TRY_IN(td_link_speed_parse(text, link), "%s: it is not auto", value.path);
    return TD_OK;
}

static td_status read_resources(td_json root, td_config *config) {
    int device = TD_DEVICE_AUTO, ot_device = TD_DEVICE_AUTO, log_level = TD_LOG_INFO,
        log_format = TD_LOG_AUTO;
    uint32_t memory_mb = td_default_memory_mb();
    config->threads = default_threads();
    config->prepare_ahead = 1;
    TD_TRY(td_json_choice(td_json_member(root, "device"), TD_JSON_NAMES("auto", "cpu", "cuda"),
                          &device));
    TD_TRY(td_json_choice(td_json_member(root, "ot_device"), TD_JSON_NAMES("auto", "cpu", "cuda"),
                          &ot_device));
    TD_REQUIRE(device != TD_DEVICE_CPU || ot_device != TD_DEVICE_CUDA, TD_EINVAL,
               "ot_device: it is \"cuda\", but \"device\": \"cpu\" keeps everything off the GPU");
    TD_TRY(read_link(td_json_member(root, "link"), &config->link));
    TD_TRY(td_json_choice(td_json_member(root, "log_level"),
                          TD_JSON_NAMES("error", "warning", "info", "debug"), &log_level));
    TD_TRY(td_json_choice(td_json_member(root, "log_format"), TD_JSON_NAMES(TD_LOG_FORMAT_NAMES),
                          &log_format));
    TD_TRY(td_json_u32(td_json_member(root, "threads"), 1, MAX_THREADS, &config->threads));
    TD_TRY(td_json_u32(td_json_member(root, "memory_mb"), 1, 1 << 24, &memory_mb));
    TD_TRY(td_json_u32(td_json_member(root, "prepare_ahead"), 0, 1024, &config->prepare_ahead));
    TD_TRY(td_json_path(td_json_member(root, "trace"), config->path, &config->trace));
    config->device = (td_device_choice)device;
    config->ot_device = (td_device_choice)ot_device;
    config->log_level = (td_log_level)log_level;
    config->memory_bytes = (uint64_t)memory_mb << 20;
    config->log_format = (td_log_format)log_format;
    TD_TRY(read_cards(td_json_member(root, "devices"), config));
    return read_limits(td_json_member(root, "limits"), &config->limits);
}

/* ---- The file ---- */

/* systemd sets the variable for a unit with StateDirectory=. */
static td_status read_state(td_json value, td_config *config) {
    const char *given = getenv("STATE_DIRECTORY");
    TD_TRY(td_json_path(value, config->path, &config->state));
    if (!config->state && given && *given == '/')
        TD_REQUIRE((config->state = strndup(given, strcspn(given, ":"))), TD_ENOMEM,
                   "out of memory");
    for (size_t i = 0; i < config->model_count; i++) {
        config->models[i]->state = config->state;
        config->models[i]->threads = config->threads;
    }
    return TD_OK;
}

static td_status read_config(td_json root, td_config *config) {
    TD_TRY(td_json_object(root, TD_JSON_NAMES("identity", "listen", "api", "models", "peers",
                                              "device", "threads", "memory_mb", "prepare_ahead",
                                              "link", "trace", "log_level", "limits", "api_tls",
                                              "metrics", "log_format", "devices", "ot_device",
                                              "state", "audit_log", "http", "revision_key")));
    td_json identity = td_json_member(root, "identity");
    TD_TRY(td_json_require(identity));
    TD_TRY(td_json_object(identity, TD_JSON_NAMES("certificate", "key")));
    TD_TRY(read_pem_path(identity, "certificate", config, &config->certificate));
    TD_TRY(read_pem_path(identity, "key", config, &config->key));
    if (td_json_member(root, "revision_key").item)
        TD_TRY(read_pem_path(root, "revision_key", config, &config->revision_key));
    TD_TRY(read_tcp_address(td_json_member(root, "listen"), false, &config->listen));
    TD_TRY(read_api_tls(td_json_member(root, "api_tls"), config));
    TD_TRY(
        read_own_address(td_json_member(root, "api"), config, !config->api_tls.key, &config->api));
    TD_TRY(read_own_address(td_json_member(root, "http"), config, !config->api_tls.key,
                            &config->http));
    TD_TRY(read_own_address(td_json_member(root, "metrics"), config, false, &config->metrics));
    TD_TRY(read_models(td_json_member(root, "models"), config));
    TD_TRY(read_peers(td_json_member(root, "peers"), config));
    TD_TRY(read_resources(root, config));
    TD_TRY(read_state(td_json_member(root, "state"), config));
    TD_TRY(td_json_path(td_json_member(root, "audit_log"), config->path, &config->audit_log));
    return check_roles(config);
}

td_status td_config_load(const char *path, td_config **out) {
    TD_AUTO(td_json_drop) cJSON *root = NULL;
    TD_TRY(td_json_read(path, &root));
    TD_AUTO(td_config_drop) td_config *config = NULL;
    TD_ALLOC(config, 1);
    TD_REQUIRE((config->path = strdup(path)), TD_ENOMEM, "out of memory");
    TD_TRY_IN(read_config(td_json_root(root), config), "%s", path);
    config->json = TD_TAKE(root);
    *out = TD_TAKE(config);
    return TD_OK;
}

static void peer_clear(td_peer_config *peer) {
    for (size_t i = 0; i < peer->model_count; i++)
        free(peer->models[i]);
    free(peer->models);
    free(peer->model_quotas);
    free(peer->name);
    free(peer->address);
    free(peer->certificate);
    free(peer->ca);
    free(peer->certificate_name);
}

void td_config_free(td_config *config) {
    if (!config)
        return;
    for (size_t i = 0; i < config->model_count; i++)
        td_description_free(config->models[i]);
    for (size_t i = 0; i < config->peer_count; i++)
        peer_clear(&config->peers[i]);
    free(config->models);
    free(config->peers);
    cJSON_Delete(config->json);
    free(config->path);
    free(config->certificate);
    free(config->key);
    free(config->revision_key);
    free(config->listen);
    free(config->api);
    free(config->http);
    free(config->api_tls.certificate);
    free(config->api_tls.key);
    free(config->api_tls.client_ca);
    free(config->metrics);
    free(config->trace);
    free(config->state);
    free(config->audit_log);
    free(config);
}

/* A data owner holds its own room while it waits for the model owner's. If both roles drew on one
 * pool, two daemons that use each other's models could each fill theirs and wait for ever. */
uint64_t td_config_role_bytes(const td_config *config) {
    return config->memory_bytes / (config->listen && td_config_dialled(config) ? 2 : 1);
}

const char *td_config_needs_restart(const td_config *running, const td_config *wanted) {
    static const char *const keys[] = {
        "listen",        "api",  "metrics", "device",     "devices", "threads",   "memory_mb",
        "prepare_ahead", "link", "trace",   "log_format", "limits",  "ot_device", "http"};
    for (size_t i = 0; i < TD_COUNT(keys); i++) {
        const cJSON *before = cJSON_GetObjectItemCaseSensitive(running->json, keys[i]);
        const cJSON *after = cJSON_GetObjectItemCaseSensitive(wanted->json, keys[i]);
        if ((before || after) && !cJSON_Compare(before, after, true))
            return keys[i];
    }
    return NULL;
}

td_status td_config_tls(const td_config *config, td_tls **tls) {
    TD_AUTO(td_drop) td_tls_peer *peers = NULL;
    TD_ALLOC(peers, config->peer_count);
    for (size_t i = 0; i < config->peer_count; i++)
        peers[i] = (td_tls_peer){config->peers[i].certificate, config->peers[i].ca,
                                 config->peers[i].certificate_name};
    return td_tls_new(config->certificate, config->key, peers, config->peer_count, tls);
}
