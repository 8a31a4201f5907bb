#include "client/trial.h"

#include <string.h>

#include "base/cpu.h"
#include "base/json_builder.h"
#include "client/system.h"
#include "models/graph/numbers.h"
#include "models/hub/decoders.h"
#include "models/kind.h"
#include "net/tls/tls.h"

enum { MAX_THREADS = 64, MAX_MESSAGE_MB = 2047 }; /* that a configuration may ask for */
enum { MAX_SLOTS = 32768 };

static const char *const names[] = {"model-owner", "data-owner"};

const char *td_trial_party_title(td_trial_party party) {
    return party == TD_TRIAL_MODEL_OWNER ? "model owner" : "data owner";
}

td_status td_trial_open_model(const char *path, const td_options *options, td_description **model) {
    TD_TRY(td_description_open(path, model));
    (*model)->state = options->state;
    (*model)->threads = options->threads;
    (*model)->publish_categories |= options->publish_categories;
    if (options->rounding) {
        (*model)->format.rounding =
            strcmp(options->rounding, "fast") ? TD_ROUNDING_EXACT : TD_ROUNDING_FAST;
        (*model)->format_keys |= TD_FORMAT_KEY_ROUNDING;
    }
    return TD_OK;
}

td_status td_trial_generates(const td_description *model, bool *generates) {
    TD_AUTO(td_hub_folder_clear) td_hub_folder folder = {0};
    if (td_kind_of(model->file) == TD_KIND_HUB)
        TD_TRY(td_hub_folder_read(&folder, model->file));
    *generates = td_hub_is_decoder(&folder);
    return TD_OK;
}

bool td_trial_assume_range(td_description *model) {
    if (td_numbers_of(model->protocol)->has_ring || model->has_input_range)
        return false;
    model->has_input_range = true;
    model->input_range[0] = 0;
    model->input_range[1] = 1;
    return true;
}

uint32_t td_trial_threads(const td_options *options) {
    uint32_t half = td_usable_cpus() / 2;
    return options->threads ? options->threads : TD_MIN(TD_MAX(half, 1), MAX_THREADS);
}

td_status td_trial_set_folder(td_trial *trial, const char *folder) {
    static const char *const extensions[TD_TRIAL_FILES] = {"key", "crt",  "json",
                                                           "log", "sock", "trace"};
    const char *slash = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        for (int file = 0; file < TD_TRIAL_FILES; file++) {
            int len = snprintf(trial->paths[party][file], PATH_MAX, "%s%s%s.%s", folder, slash,
                               names[party], extensions[file]);
            TD_REQUIRE(*folder && len < PATH_MAX, TD_EINVAL, "'%.200s' cannot name a folder",
                       folder);
        }
    return TD_OK;
}

td_status td_trial_write_keys(const td_trial *trial) {
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        TD_TRY(td_tls_keygen(names[party], trial->paths[party][TD_TRIAL_CERTIFICATE],
                             trial->paths[party][TD_TRIAL_KEY]));
    return TD_OK;
}

/* Files are named relative to the configuration, so that the folder can move. */
static void put_file(td_json_builder *config, cJSON *parent, const char *key, const char *path) {
    td_put_text(config, parent, key, strrchr(path, '/') + 1);
}

static void put_loopback(td_json_builder *config, cJSON *parent, const char *key, uint16_t port) {
    char address[32];
    snprintf(address, sizeof address, "127.0.0.1:%u", port);
    td_put_text(config, parent, key, address);
}

static td_status put_role(td_json_builder *config, const td_trial *trial, td_trial_party party) {
    cJSON *root = config->root;
    if (!trial->api_port) {
        char address[PATH_MAX + sizeof "unix:"];
        snprintf(address, sizeof address, "unix:%s", trial->paths[party][TD_TRIAL_SOCKET]);
        td_put_text(config, root, "api", address);
    } else if (party == TD_TRIAL_DATA_OWNER) {
        put_loopback(config, root, "api", trial->api_port);
        if (trial->http_port)
            put_loopback(config, root, "http", trial->http_port);
    }
    if (party == TD_TRIAL_MODEL_OWNER) {
        cJSON *entry;
        put_loopback(config, root, "listen", trial->listen_port);
        TD_TRY(td_description_to_json(trial->model, &entry));
        td_put(config, td_put_array(config, root, "models"), NULL, entry);
        td_put_text(config, root, "state", trial->state);
    }

    cJSON *peer = td_put_object(config, td_put_array(config, root, "peers"), NULL);
    td_put_text(config, peer, "name", names[!party]);
    put_file(config, peer, "certificate", trial->paths[!party][TD_TRIAL_CERTIFICATE]);
    if (party == TD_TRIAL_MODEL_OWNER)
        td_put_text(config, td_put_array(config, peer, "models"), NULL, trial->model->name);
    else
        put_loopback(config, peer, "address", trial->dial_port);
    return TD_OK;
}

static const char *device_of(const td_options *options, td_trial_party party) {
    const char *own =
        party == TD_TRIAL_MODEL_OWNER ? options->model_owner_device : options->data_owner_device;
    return own ? own : options->device ? options->device : "auto";
}

/* --ot-device is for the parties that may use a GPU. If there is none, both get it, and refuse
 * "cuda". */
static void put_resources(td_json_builder *config, const td_trial *trial, td_trial_party party) {
    const td_options *options = trial->options;
    const char *device = device_of(options, party);
    td_put_text(config, config->root, "device", device);
    if (strcmp(device, "cpu") != 0 || !strcmp(device_of(options, !party), "cpu"))
        td_put_text(config, config->root, "ot_device", options->ot_device);
    td_put_count(config, config->root, "threads", td_trial_threads(options));
    if (trial->memory_mb)
        td_put_count(config, config->root, "memory_mb", trial->memory_mb);
    td_put_text(config, config->root, "link", options->link);
}

/* `bench` sends its batch as one job, and under "he" a full run costs no more than one sample. */
static void put_limits(td_json_builder *config, const td_trial *trial) {
    uint32_t slots = !td_numbers_of(trial->model->protocol)->has_ring ? MAX_SLOTS : 0;
    uint32_t batch = TD_MAX(trial->options->batch, slots);
    if (batch < 2)
        return;
    cJSON *limits = td_put_object(config, config->root, "limits");
    td_put_count(config, limits, "batch", batch);
    td_put_count(config, limits, "message_mb", MAX_MESSAGE_MB);
}

td_status td_trial_write_config(const td_trial *trial, td_trial_party party, td_trial_mode mode) {
    TD_AUTO(td_json_builder_clear) td_json_builder config = td_json_builder_start();
    cJSON *identity = td_put_object(&config, config.root, "identity");
    put_file(&config, identity, "certificate", trial->paths[party][TD_TRIAL_CERTIFICATE]);
    put_file(&config, identity, "key", trial->paths[party][TD_TRIAL_KEY]);
    TD_TRY(put_role(&config, trial, party));
    put_resources(&config, trial, party);
    put_limits(&config, trial);
    if (mode.prepare_ahead >= 0)
        td_put_number(&config, config.root, "prepare_ahead", mode.prepare_ahead);
    if (mode.trace)
        put_file(&config, config.root, "trace", trial->paths[party][TD_TRIAL_TRACE]);
    TD_TRY(td_json_builder_check(&config));
    return td_json_write(trial->paths[party][TD_TRIAL_CONFIG], config.root);
}
