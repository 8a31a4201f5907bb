/* tandemd: one party's daemon. */
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/accounts/accounts.h"
#include "daemon/api/api.h"
#include "daemon/lifecycle.h"
#include "daemon/process.h"
#include "daemon/snapshot.h"
#include "daemon/state.h"
#include "engine/protocol.h"

enum { EXIT_USAGE = 2, KEEP_GOING = -1 };

static const char usage[] =
    "Usage: tandemd --config FILE [--check]\n"
    "\n"
    "Runs one party of a private inference: a model owner, a data owner or both.\n"
    "\n"
    "  --config FILE  the JSON configuration; `tandem init` writes a pair to start from\n"
    "  --check        validate it with its keys, certificates and models, then exit\n"
    "  --help         show this text\n"
    "  --version      show the version\n"
    "\n"
    "SIGHUP reloads peers, certificates and models, and reopens the audit log. SIGTERM stops it\n"
    "once its jobs are done, and SIGINT or a second SIGTERM at once.\n"
    "Exit codes: 0 done, 1 failed, 2 wrong usage.\n";

typedef struct {
    const char *config;
    bool check;
} arguments;

/* ---- Checking ---- */

/* It leaves the GPUs to the daemon that may be running. So it cannot tell whether a model fits
 * them. */
static td_status check_model(const td_config *config, const td_description *description,
                             td_devices *cpu) {
    TD_AUTO(td_model_drop) td_model *model = NULL;
    TD_AUTO(td_served_drop) td_served *served = NULL;
    bool for_cards = td_protocol_ops_of(description->protocol)->evaluates_on_cards &&
                     config->device != TD_DEVICE_CPU;
    TD_TRY(td_log_unsupported(
        description,
        for_cards ? td_model_load(description, &model)
                  : td_served_load(description, cpu, td_config_role_bytes(config), &served)));
    return td_admit_model(for_cards ? model : served->model);
}

/* It may run as root, so it leaves nothing in `state` unless that is its own folder. */
static td_status check_state(const td_config *config) {
    struct stat folder;
    if (config->state && !stat(config->state, &folder) &&
        (folder.st_uid == geteuid() || !S_ISDIR(folder.st_mode))) {
        TD_TRY(td_state_make(config->state));
        return td_accounts_check(config, true);
    }
    for (size_t i = 0; i < config->model_count; i++)
        config->models[i]->state = NULL;
    return td_accounts_check(config, false);
}

static td_status check(const td_config *config) {
    TD_AUTO(td_tls_drop) td_tls *tls = NULL;
    TD_TRY(td_config_tls(config, &tls));
    TD_TRY(td_tls_check_own_dates(tls));
    TD_TRY(td_tls_check_pinned_dates(tls));
    TD_TRY(td_api_check(config));
    TD_TRY(check_state(config));
    td_log_set_level(TD_LOG_WARNING);
    TD_AUTO(td_devices_clear) td_devices cpu = {0};
    TD_TRY(td_devices_init(
        &cpu, &(td_device_request){.choice = TD_DEVICE_CPU, .threads = config->threads}));
    for (size_t i = 0; i < config->model_count; i++)
        TD_TRY_IN(check_model(config, config->models[i], &cpu), "model \"%s\"",
                  config->models[i]->name);
    printf("%s is valid: %zu model%s, %zu peer%s\n", config->path, config->model_count,
           config->model_count == 1 ? "" : "s", config->peer_count,
           config->peer_count == 1 ? "" : "s");
    return TD_OK;
}

/* ---- The process ---- */

static int wrong_usage(const char *problem, const char *detail) {
    fprintf(stderr, "tandemd: %s%s\nUsage: tandemd --config FILE [--check]; --help says more.\n",
            problem, detail);
    return EXIT_USAGE;
}

/* Returns an exit code, or KEEP_GOING. */
static int parse_arguments(int argc, char **argv, arguments *given) {
    static const struct option options[] = {{"config", required_argument, NULL, 'c'},
                                            {"check", no_argument, NULL, 'k'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'V'},
                                            {0}};
    for (int at = optind, option; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;
         at = optind) {
        switch (option) {
        case 'c': given->config = optarg; break;
        case 'k': given->check = true; break;
        case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
        case 'V': puts("tandemd " TD_VERSION); return EXIT_SUCCESS;
        case ':': return wrong_usage("a value must follow ", argv[at]);
        default: return wrong_usage("unknown option ", argv[at]);
        }
    }
    if (optind < argc)
        return wrong_usage("unexpected argument ", argv[optind]);
    return given->config ? KEEP_GOING : wrong_usage("--config is missing", "");
}

static td_status act(const arguments *given, bool *as_json) {
    TD_AUTO(td_config_drop) td_config *config = NULL;
    TD_TRY(td_config_load(given->config, &config));
    td_log_set_level(config->log_level);
    td_log_set_format(config->log_format);
    *as_json = !given->check && config->log_format == TD_LOG_JSON;
    if (given->check)
        return check(config);
    td_log_never_wait();
    return td_daemon_run(config);
}

int main(int argc, char **argv) {
    arguments given = {0};
    int code = parse_arguments(argc, argv, &given);
    if (code != KEEP_GOING)
        return code;
    td_process_set_limits();
    bool as_json = false;
    if (!act(&given, &as_json).code)
        return EXIT_SUCCESS;
    if (as_json) {
        td_log(TD_LOG_ERROR, "%s", td_error_text());
        return EXIT_FAILURE;
    }
    char text[2 * TD_ERROR_BYTES];
    td_escape_controls(text, sizeof text, td_error_text());
    fprintf(stderr, "tandemd: %s\n", text);
    return EXIT_FAILURE;
}
