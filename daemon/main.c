/* tandemd: one party's daemon. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "daemon/api.h"
#include "models/model.h"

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
    "SIGTERM and SIGINT stop it. Exit codes: 0 done, 1 failed, 2 wrong usage.\n";

typedef struct {
    const char *config;
    bool check;
} arguments;

static const int stop_signals[] = {SIGTERM, SIGINT};

typedef struct {
    uv_loop_t loop;
    uv_signal_t signals[TD_COUNT(stop_signals)];
    size_t signal_count;
    td_service *service;
    td_api *api;
} daemon_state;

/* ---- Running ---- */

/* A second signal finds no handler, and ends a daemon that is slow to stop. */
static void stop(daemon_state *daemon) {
    td_api_close(TD_TAKE(daemon->api));
    if (daemon->service)
        td_service_stop(daemon->service);
    while (daemon->signal_count)
        uv_close((uv_handle_t *)&daemon->signals[--daemon->signal_count], NULL);
}

static void on_signal(uv_signal_t *handle, int number) {
    td_log(TD_LOG_INFO, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    stop(handle->data);
}

static td_status watch_signals(daemon_state *daemon) {
    for (size_t i = 0; i < TD_COUNT(stop_signals); i++) {
        uv_signal_t *handle = &daemon->signals[i];
        int failure = uv_signal_init(&daemon->loop, handle);
        if (!failure) {
            daemon->signal_count++;
            handle->data = daemon;
            failure = uv_signal_start(handle, on_signal, stop_signals[i]);
        }
        TD_REQUIRE(!failure, TD_EIO, "cannot watch signals: %s", uv_strerror(failure));
    }
    return TD_OK;
}

/* A certificate out of date is only a warning here, since other peers may be unaffected. */
static td_status start(daemon_state *daemon, const td_config *config) {
    TD_TRY(watch_signals(daemon));
    TD_AUTO(td_tls_drop) td_tls *tls = NULL;
    TD_TRY(td_config_tls(config, &tls));
    if (td_tls_check_own_dates(tls).code || td_tls_check_pinned_dates(tls).code)
        td_log(TD_LOG_WARNING, "%s", td_error_text());
    TD_TRY(td_service_new(&daemon->loop, config, &daemon->service));
    return td_api_new(&daemon->loop, config, daemon->service, &daemon->api);
}

static td_status run(const td_config *config) {
    daemon_state daemon = {0};
    int failure = uv_loop_init(&daemon.loop);
    TD_REQUIRE(!failure, TD_EIO, "cannot start the event loop: %s", uv_strerror(failure));
    td_error error;
    td_error_save(&error, start(&daemon, config));
    if (error.code)
        stop(&daemon);
    uv_run(&daemon.loop, UV_RUN_DEFAULT);
    if (daemon.service)
        td_service_free(daemon.service);
    uv_loop_close(&daemon.loop);
    return td_error_raise(&error);
}

/* ---- Checking ---- */

static td_status check(const td_config *config) {
    TD_AUTO(td_tls_drop) td_tls *tls = NULL;
    TD_TRY(td_config_tls(config, &tls));
    TD_TRY(td_tls_check_own_dates(tls));
    TD_TRY(td_tls_check_pinned_dates(tls));
    TD_TRY(td_api_check(config));
    for (size_t i = 0; i < config->model_count; i++) {
        TD_AUTO(td_model_drop) td_model *model = NULL;
        TD_TRY_IN(td_model_load(config->models[i], &model), "model \"%s\"",
                  config->models[i]->name);
    }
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

/* A core dump would put keys, weights and inputs on disk. Every lane and caller needs a file
 * descriptor, and the usual soft limit of 1024 is there only for select(2). */
static void set_process_limits(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    signal(SIGPIPE, SIG_IGN);
}

static td_status act(const arguments *given) {
    TD_AUTO(td_config_drop) td_config *config = NULL;
    TD_TRY(td_config_load(given->config, &config));
    td_log_set_level(config->log_level);
    td_log_set_format(config->log_format);
    return given->check ? check(config) : run(config);
}

int main(int argc, char **argv) {
    arguments given = {0};
    int code = parse_arguments(argc, argv, &given);
    if (code != KEEP_GOING)
        return code;
    set_process_limits();
    if (!act(&given).code)
        return EXIT_SUCCESS;
    char text[2 * TD_ERROR_BYTES];
    td_escape_controls(text, sizeof text, td_error_text());
    fprintf(stderr, "tandemd: %s\n", text);
    return EXIT_FAILURE;
}
