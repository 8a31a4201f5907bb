#include "daemon/lifecycle.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/address_space.h"
#include "daemon/api/api.h"
#include "daemon/notify.h"
#include "daemon/snapshot.h"
#include "engine/cluster/launch.h"
#include "net/background.h"

enum { PULSE_MS = 1000, STATUS_BYTES = 160 };

static const int signal_numbers[] = {SIGHUP, SIGTERM, SIGINT};

typedef enum { RUNNING, DRAINING, STOPPED } phase;

typedef struct {
    uv_loop_t loop;
    uv_signal_t signals[TD_COUNT(signal_numbers)];
    size_t signal_count;
    uv_timer_t pulse, drain_limit;
    uv_prepare_t drain_check;
    const td_config *config;
    td_service *service;
    td_api *api;
    phase phase;
    bool api_drained;
    td_error error;
    char status[STATUS_BYTES]; /* as the service manager last heard it */

    td_background *reloading;
    td_snapshot *loaded;
    bool reload_again, reload_failed;
} daemon_state;

/* ---- Stopping ---- */

/* A further SIGTERM finds no handler, and ends a daemon that is slow to stop. */
static void stop(daemon_state *d) {
    if (d->phase == RUNNING)
        td_notify("STOPPING=1");
    d->phase = STOPPED;
    td_api_close(TD_TAKE(d->api));
    if (d->service)
        td_service_stop(d->service, d->error.code == TD_EDEVICE ? d->error.text : NULL);
    while (d->signal_count)
        uv_close((uv_handle_t *)&d->signals[--d->signal_count], NULL);
    signal(SIGHUP, SIG_IGN);
    uv_close((uv_handle_t *)&d->pulse, NULL);
    uv_close((uv_handle_t *)&d->drain_limit, NULL);
    uv_close((uv_handle_t *)&d->drain_check, NULL);
}

static void stop_if_failed(daemon_state *d, td_status status) {
    if (!status.code)
        return;
    td_error_save(&d->error, status);
    stop(d);
}

static void on_api_drained(void *context) {
    ((daemon_state *)context)->api_drained = true;
}

static void check_drained(uv_prepare_t *handle) {
    daemon_state *d = handle->data;
    if (d->api_drained && td_service_idle(d->service))
        stop(d);
}

static void on_drain_limit(uv_timer_t *handle) {
    daemon_state *d = handle->data;
    td_log(TD_LOG_WARNING, "stopping with work left after %g s (limits.drain_seconds)",
           d->config->limits.drain_seconds);
    stop(d);
}

static void drain(daemon_state *d) {
    td_log(TD_LOG_INFO, "stopping on SIGTERM, once the jobs are done");
    td_notify("STOPPING=1\nSTATUS=Finishing its jobs");
    d->phase = DRAINING;
    td_service_drain(d->service);
    td_api_drain(d->api, on_api_drained, d);
    uv_prepare_start(&d->drain_check, check_drained);
    uv_timer_start(&d->drain_limit, on_drain_limit,
                   (uint64_t)(1e3 * d->config->limits.drain_seconds), 0);
    /* A second after it has lost a rank, a launcher sends SIGTERM, and soon after that SIGKILL. */
    stop_if_failed(d, td_service_check_devices(d->service, 0.7));
}

/* ---- The service manager ---- */

static void report_status(daemon_state *d) {
    td_service_state state;
    if (d->phase != RUNNING || td_service_describe(d->service, &state).code)
        return;
    size_t connected = 0;
    for (size_t i = 0; i < state.peer_count; i++)
        connected += state.peers[i].connected;
    char status[STATUS_BYTES];
    snprintf(status, sizeof status, "%s; %zu of %zu peers connected%s",
             state.ready ? "Ready" : "Not ready", connected, state.peer_count,
             d->reload_failed ? "; the last reload failed" : "");
    if (strcmp(status, d->status) != 0)
        td_notify("STATUS=%s", status);
    memcpy(d->status, status, sizeof status);
}

/* From the main loop, so that one which hangs is noticed. */
static void on_pulse(uv_timer_t *handle) {
    daemon_state *d = handle->data;
    if (td_watchdog_seconds())
        td_notify("WATCHDOG=1");
    report_status(d);
    stop_if_failed(d, td_service_check_devices(d->service, INFINITY));
}

/* ---- Reloading ---- */

static void reload(daemon_state *d);

static td_status load(void *context) {
    daemon_state *d = context;
    TD_AUTO(td_config_drop) td_config *config = NULL;
    TD_TRY(td_config_load(d->config->path, &config));
    TD_REQUIRE(!config->api_tls.key == !d->config->api_tls.key, TD_EINVAL,
               "%s: adding or removing \"api_tls\" needs a restart", config->path);
    TD_REQUIRE(!config->http == !d->config->http, TD_EINVAL,
               "%s: adding or removing \"http\" needs a restart", config->path);
    TD_TRY(td_api_check(config));
    return td_service_load(d->service, TD_TAKE(config), &d->loaded);
}

static td_status adopt(daemon_state *d) {
    const td_config *config = d->loaded->config;
    TD_TRY(td_api_reload(d->api, config));
    TD_TRY(td_service_adopt(d->service, d->loaded));
    d->loaded = NULL;
    td_log_set_level(config->log_level);
    const char *key = td_config_needs_restart(d->config, config);
    if (key)
        td_log(TD_LOG_WARNING, "%s: the change to \"%s\" waits for a restart", config->path, key);
    td_log(TD_LOG_INFO, "reloaded %s: %zu model%s, %zu peer%s", config->path, config->model_count,
           config->model_count == 1 ? "" : "s", config->peer_count,
           config->peer_count == 1 ? "" : "s");
    return TD_OK;
}

static void on_loaded(void *context, td_status status) {
    daemon_state *d = context;
    d->reloading = NULL;
    if (d->phase == RUNNING) {
        status = status.code ? status : adopt(d);
        if ((d->reload_failed = status.code))
            td_log(TD_LOG_ERROR, "the reload failed, and the old configuration stays: %s",
                   td_error_text());
        td_service_count_reload(d->service, status);
        report_status(d);
        if (!d->reload_again)
            td_notify("READY=1");
    }
    td_snapshot_free(TD_TAKE(d->loaded));
    if (d->reload_again)
        reload(d);
}

/* The file may have changed since a reload in progress read it. */
static void reload(daemon_state *d) {
    if (d->phase != RUNNING)
        return;
    td_notify("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, uv_hrtime() / 1000);
    if ((d->reload_again = d->reloading))
        return;
    td_status status = td_background_start(&d->loop, load, on_loaded, d, &d->reloading);
    if (status.code)
        on_loaded(d, status);
}

/* ---- Starting ---- */

static void on_signal(uv_signal_t *handle, int number) {
    daemon_state *d = handle->data;
    if (number == SIGHUP) {
        td_service_reopen_audit_log(d->service); /* even if the reload fails */
        reload(d);
    } else if (number == SIGTERM && d->phase == RUNNING) {
        drain(d);
    } else {
        td_log(TD_LOG_INFO, "stopping at once on %s",
               number == SIGINT ? "SIGINT" : "a second SIGTERM");
        stop(d);
    }
}

/* Loading a model can take a minute, and until that is done there is nothing to finish. */
static void on_early_signal(int number) {
    (void)number;
    _exit(EXIT_SUCCESS);
}

/* The first `count` of signal_numbers. */
static td_status watch_signals(daemon_state *d, size_t count) {
    /* ThreadSanitizer 14 makes a thread's record of pending signals in its first blocking call, and
     * drops a signal that arrives meanwhile. So that call comes before there is a handler. */
    poll(NULL, 0, 0);
    for (size_t i = d->signal_count; i < count; i++) {
        uv_signal_t *handle = &d->signals[i];
        int failure = uv_signal_init(&d->loop, handle);
        if (!failure) {
            d->signal_count++;
            handle->data = d;
            failure = uv_signal_start(handle, on_signal, signal_numbers[i]);
        }
        TD_REQUIRE(!failure, TD_EIO, "cannot watch signals: %s", uv_strerror(failure));
    }
    return TD_OK;
}

static td_status start(daemon_state *d) {
    uv_timer_init(&d->loop, &d->pulse);
    uv_timer_init(&d->loop, &d->drain_limit);
    uv_prepare_init(&d->loop, &d->drain_check);
    d->pulse.data = d->drain_limit.data = d->drain_check.data = d;
    TD_TRY(td_address_space_check(&d->loop));
    td_transport *transport;
    TD_TRY(td_launch_join_as_daemon(&transport));
    TD_TRY(watch_signals(d, 1));
    signal(SIGTERM, on_early_signal);
    signal(SIGINT, on_early_signal);
    if (d->config->model_count)
        td_notify("STATUS=Loading its models");
    TD_TRY(td_service_new(&d->loop, d->config, transport, &d->service));
    TD_TRY(watch_signals(d, TD_COUNT(signal_numbers)));
    TD_TRY(td_api_new(&d->loop, d->config, d->service, &d->api));
    double watchdog_ms = 1e3 * td_watchdog_seconds();
    uint64_t every_ms =
        watchdog_ms ? (uint64_t)TD_MIN(watchdog_ms / 3 + 1, (double)PULSE_MS) : PULSE_MS;
    uv_timer_start(&d->pulse, on_pulse, 0, every_ms);
    td_notify("READY=1");
    return TD_OK;
}

td_status td_daemon_run(const td_config *config) {
    daemon_state d = {.config = config};
    int failure = uv_loop_init(&d.loop);
    TD_REQUIRE(!failure, TD_EIO, "cannot start the event loop: %s", uv_strerror(failure));
    stop_if_failed(&d, start(&d));
    uv_run(&d.loop, UV_RUN_DEFAULT);
    if (d.service)
        td_service_free(d.service);
    uv_loop_close(&d.loop);
    return td_error_raise(&d.error);
}
