#include "daemon/config.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "net/address.h"

enum { MAX_THREADS = 64, MAX_DEFAULT_THREADS = 16, MAX_PEERS = 4096, MAX_MODELS = 1024 };

static uint32_t default_threads(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) /* more CPUs than the set holds */
        return MAX_DEFAULT_THREADS;
    return (uint32_t)TD_MIN(CPU_COUNT(&allowed), (int)MAX_DEFAULT_THREADS);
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

static td_status read_api(td_json value, td_config *config) {
    TD_TRY(td_json_string(value, &config->api));
    if (!config->api)
        return TD_OK;
    td_address address;
    TD_TRY_IN(td_address_parse(config->api, &address), "%s", value.path);
    TD_REQUIRE(td_address_is_local(&address), TD_EINVAL,
               "%s: %s is not a loopback address, and the API carries inputs in the clear; use "
               "127.0.0.1:PORT, [::1]:PORT or unix:PATH",
               value.path, config->api);
    if (!address.is_unix)
        return TD_OK;

    TD_AUTO(td_drop) char *path = NULL;
    char *resolved;
    TD_TRY(td_path_beside(config->path, address.host, &path));
    TD_REQUIRE(asprintf(&resolved, "unix:%s", path) >= 0, TD_ENOMEM, "out of memory");
    free(config->api);
    config->api = resolved;
    TD_TRY_IN(td_address_parse(config->api, &address), "%s", value.path);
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

static bool has_model(const td_config *config, size_t among_first, const char *name) {
    for (size_t i = 0; i < among_first; i++)
        if (!strcmp(config->models[i]->name, name))
            return true;
    return false;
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
        TD_REQUIRE(!has_model(config, i, model->name), TD_EINVAL, "%s: two models are named \"%s\"",
                   entry.path, model->name);
        config->models[i] = TD_TAKE(model);
    }
    return TD_OK;
}

static td_status read_peer_models(td_json list, const td_config *config, td_peer_config *peer) {
    size_t count;
    TD_TRY(read_length(list, MAX_MODELS, &count));
    TD_ALLOC(peer->models, count);
    peer->model_count = count;
    for (size_t i = 0; i < count; i++) {
        td_json entry = td_json_element(list, i);
        TD_TRY(td_json_string(entry, &peer->models[i]));
        TD_REQUIRE(has_model(config, config->model_count, peer->models[i]), TD_EINVAL,
                   "%s: \"%s\" is not among this file's \"models\"", entry.path, peer->models[i]);
        for (size_t j = 0; j < i; j++)
            TD_REQUIRE(strcmp(peer->models[i], peer->models[j]), TD_EINVAL,
                       "%s: \"%s\" is listed twice", entry.path, peer->models[i]);
    }
    return TD_OK;
}

static td_status read_required_path(td_json object, const char *key, const td_config *config,
                                    char **path) {
    td_json value = td_json_member(object, key);
    TD_TRY(td_json_require(value));
    return td_json_path(value, config->path, path);
}

static td_status read_peer(td_json entry, const td_config *config, td_peer_config *peer) {
    TD_TRY(td_json_object(entry, TD_JSON_NAMES("name", "address", "certificate", "models")));
    td_json name = td_json_member(entry, "name");
    TD_TRY(td_json_require(name));
    TD_TRY(td_json_string(name, &peer->name));
    /* It stands before the slash in PEER/NAME, so it follows the same rule as NAME. */
    TD_REQUIRE(!td_model_name_check(peer->name).code, TD_EINVAL,
               "%s: a name has 1 to 128 bytes, with no slash and no control character", name.path);
    TD_TRY(read_tcp_address(td_json_member(entry, "address"), true, &peer->address));
    TD_TRY(read_required_path(entry, "certificate", config, &peer->certificate));
    return read_peer_models(td_json_member(entry, "models"), config, peer);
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

/* Half a role is a mistake that would otherwise show only as a daemon that never gets ready. */
static td_status check_roles(const td_config *config) {
    const td_peer_config *dialled = NULL;
    for (size_t i = 0; i < config->peer_count && !dialled; i++)
        if (config->peers[i].address)
            dialled = &config->peers[i];
    TD_REQUIRE(config->listen || config->api, TD_EINVAL,
               "this daemon has no role: a model owner needs \"listen\" and \"models\", a data "
               "owner \"api\" and a peer with an \"address\"");
    TD_REQUIRE(!config->listen || config->model_count, TD_EINVAL,
               "listen: there are no \"models\" to offer");
    TD_REQUIRE(config->listen || !config->model_count, TD_EINVAL,
               "models: no peer can reach them without \"listen\"");
    TD_REQUIRE(config->api || !dialled, TD_EINVAL,
               "peers: \"%s\" has an \"address\", but there is no \"api\" to take jobs for it",
               dialled->name);
    TD_REQUIRE(config->listen || dialled, TD_EINVAL,
               "api: no peer has an \"address\", so there is no model to serve");
    return TD_OK;
}

/* ---- Resources ---- */

static td_status read_limits(td_json object, td_limits *limits) {
    *limits = (td_limits){.queue = 256,
                          .batch = 4096,
                          .handshake_seconds = 10,
                          .peer_timeout_seconds = 8,
                          .stall_seconds = 300};
    uint32_t message_mb = 256;
    TD_TRY(td_json_object(object, TD_JSON_NAMES("queue", "batch", "message_mb", "handshake_seconds",
                                                "peer_timeout_seconds", "stall_seconds")));
    TD_TRY(td_json_u32(td_json_member(object, "queue"), 1, 1 << 20, &limits->queue));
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

static td_status read_resources(td_json root, td_config *config) {
    int device = TD_DEVICE_AUTO, link = TD_LINK_AUTO, log_level = TD_LOG_INFO;
    uint32_t memory_mb = 2048;
    config->threads = default_threads();
    config->prepare_ahead = 1;
    TD_TRY(td_json_choice(td_json_member(root, "device"), TD_JSON_NAMES("auto", "cpu", "cuda"),
                          &device));
    TD_TRY(
        td_json_choice(td_json_member(root, "link"), TD_JSON_NAMES("auto", "lan", "wan"), &link));
    TD_TRY(td_json_choice(td_json_member(root, "log_level"),
                          TD_JSON_NAMES("error", "warning", "info", "debug"), &log_level));
    TD_TRY(td_json_u32(td_json_member(root, "threads"), 1, MAX_THREADS, &config->threads));
    TD_TRY(td_json_u32(td_json_member(root, "memory_mb"), 1, 1 << 24, &memory_mb));
    TD_TRY(td_json_u32(td_json_member(root, "prepare_ahead"), 0, 1024, &config->prepare_ahead));
    TD_TRY(td_json_path(td_json_member(root, "trace"), config->path, &config->trace));
    config->device = (td_device_choice)device;
    config->link = (td_link_choice)link;
    config->log_level = (td_log_level)log_level;
    config->memory_bytes = (uint64_t)memory_mb << 20;
    return read_limits(td_json_member(root, "limits"), &config->limits);
}

/* ---- The file ---- */

static td_status read_config(td_json root, td_config *config) {
    TD_TRY(td_json_object(root, TD_JSON_NAMES("identity", "listen", "api", "models", "peers",
                                              "device", "threads", "memory_mb", "prepare_ahead",
                                              "link", "trace", "log_level", "limits")));
    td_json identity = td_json_member(root, "identity");
    TD_TRY(td_json_require(identity));
    TD_TRY(td_json_object(identity, TD_JSON_NAMES("certificate", "key")));
    TD_TRY(read_required_path(identity, "certificate", config, &config->certificate));
    TD_TRY(read_required_path(identity, "key", config, &config->key));
    TD_TRY(read_tcp_address(td_json_member(root, "listen"), false, &config->listen));
    TD_TRY(read_api(td_json_member(root, "api"), config));
    TD_TRY(read_models(td_json_member(root, "models"), config));
    TD_TRY(read_peers(td_json_member(root, "peers"), config));
    TD_TRY(read_resources(root, config));
    return check_roles(config);
}

td_status td_config_load(const char *path, td_config **out) {
    TD_AUTO(td_json_drop) cJSON *root = NULL;
    TD_TRY(td_json_read(path, &root));
    TD_AUTO(td_config_drop) td_config *config = NULL;
    TD_ALLOC(config, 1);
    TD_REQUIRE((config->path = strdup(path)), TD_ENOMEM, "out of memory");
    TD_TRY_IN(read_config(td_json_root(root), config), "%s", path);
    *out = TD_TAKE(config);
    return TD_OK;
}

static void peer_clear(td_peer_config *peer) {
    for (size_t i = 0; i < peer->model_count; i++)
        free(peer->models[i]);
    free(peer->models);
    free(peer->name);
    free(peer->address);
    free(peer->certificate);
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
    free(config->path);
    free(config->certificate);
    free(config->key);
    free(config->listen);
    free(config->api);
    free(config->trace);
    free(config);
}

td_status td_config_tls(const td_config *config, td_tls **tls) {
    TD_AUTO(td_drop) const char **pins = NULL;
    TD_ALLOC(pins, config->peer_count);
    for (size_t i = 0; i < config->peer_count; i++)
        pins[i] = config->peers[i].certificate;
    return td_tls_new(config->certificate, config->key, pins, config->peer_count, tls);
}
