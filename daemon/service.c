#include "daemon/service.h"

#include <malloc.h>
#include <string.h>

#include "base/trace.h"
#include "daemon/data_owner/ahead.h"
#include "daemon/data_owner/data_owner.h"
#include "daemon/model_owner/model_owner.h"

enum { TICK_MS = 250, DAY_SECONDS = 86400, WARNING_DAYS = 14, TRIM_BYTES = 256 << 20 };

struct td_service {
    td_host host;
    td_model_owner model_owner;
    td_data_owner data_owner;
    uv_timer_t tick;
    time_t next_warning;
    uint64_t reloads, failed_reloads;
    td_peer_state *peer_states;
    td_model_state *model_states;
};

/* ---- Snapshots ---- */

static void release_peers(td_peer **peers, size_t count) {
    for (size_t i = 0; i < count; i++)
        td_peer_release(peers[i]);
    free(peers);
}

static size_t peer_count(const td_host *host) {
    return host->snapshot ? host->snapshot->config->peer_count : 0;
}

static td_status find_or_make_peer(const td_host *host, const char *name, td_peer **peer) {
    for (size_t i = 0; i < peer_count(host); i++) {
        if (!strcmp(host->peers[i]->name, name)) {
            *peer = td_peer_hold(host->peers[i]);
            return TD_OK;
        }
    }
    return td_peer_new(name, peer);
}

static td_status replace_peers(td_host *host, const td_config *config) {
    td_peer **peers;
    TD_ALLOC(peers, config->peer_count);
    for (size_t i = 0; i < config->peer_count; i++) {
        td_status status = find_or_make_peer(host, config->peers[i].name, &peers[i]);
        if (status.code) {
            release_peers(peers, i);
            return status;
        }
    }
    for (size_t i = 0; i < peer_count(host); i++)
        host->peers[i]->config = NULL;
    release_peers(host->peers, peer_count(host));
    host->peers = peers;
    for (size_t i = 0; i < config->peer_count; i++) {
        peers[i]->config = &config->peers[i];
        peers[i]->index = i;
        td_throttle_weigh(host->devices.throttle, &peers[i]->account, config->peers[i].share);
    }
    return TD_OK;
}

td_status td_service_adopt(td_service *service, td_snapshot *snapshot) {
    td_host *host = &service->host;
    TD_TRY(td_quotas_configure(&host->accounts.quotas, snapshot->config, &snapshot->ledger));
    TD_TRY(replace_peers(host, snapshot->config));
    td_audit_open(&host->accounts.audit, snapshot->config->audit_log);
    TD_AUTO(td_snapshot_drop) td_snapshot *before = host->snapshot;
    host->snapshot = snapshot;
    bool new_identity = before && !td_tls_same_identity(before->tls, snapshot->tls);
    td_model_owner_review(&service->model_owner, new_identity);
    td_data_owner_review(&service->data_owner, new_identity);
    service->next_warning = 0;
    return TD_OK;
}

td_status td_service_load(td_service *service, td_config *given, td_snapshot **loaded) {
    TD_AUTO(td_config_drop) td_config *config = given;
    td_host *host = &service->host;
    TD_REQUIRE(!config->listen == !host->config->listen && !config->api == !host->config->api,
               TD_EINVAL, "%s: adding or removing \"listen\" or \"api\" needs a restart",
               config->path);
    TD_REQUIRE(td_config_dialled(host->config) || !td_config_dialled(config), TD_EINVAL,
               "%s: the first peer with an \"address\" adds a role, which needs a restart",
               config->path);
    TD_AUTO(td_snapshot_drop) td_snapshot *snapshot = NULL;
    TD_TRY(td_snapshot_new(config, host->snapshot, &host->devices,
                           host->budgets[TD_MODEL_OWNER].base.limit_bytes, &snapshot));
    snapshot->owned = TD_TAKE(config);
    TD_TRY(td_tls_check_own_dates(snapshot->tls));
    TD_TRY(td_accounts_load(&host->accounts, snapshot->config, &snapshot->ledger));
    *loaded = TD_TAKE(snapshot);
    return TD_OK;
}

void td_service_count_reload(td_service *service, td_status outcome) {
    *(outcome.code ? &service->failed_reloads : &service->reloads) += 1;
}

void td_service_reopen_audit_log(td_service *service) {
    td_audit_open(&service->host.accounts.audit, service->host.accounts.audit.path);
}

/* ---- Life ---- */

static void on_freed_for_peers(td_loop_budget *budget) {
    td_service *service = TD_CONTAINER(budget, td_service, host.budgets[TD_MODEL_OWNER]);
    td_grants_grant(&service->model_owner.sessions);
}

static void on_freed_for_jobs(td_loop_budget *budget) {
    td_service *service = TD_CONTAINER(budget, td_service, host.budgets[TD_DATA_OWNER]);
    td_data_owner_schedule(&service->data_owner);
}

static void share_memory(td_host *host) {
    uint64_t each = td_config_role_bytes(host->config);
    if (each < host->config->memory_bytes)
        td_log(TD_LOG_INFO, "each of the two roles has half of memory_mb");
    host->budgets[TD_MODEL_OWNER] = td_loop_budget_of(host->loop, each, on_freed_for_peers);
    host->budgets[TD_DATA_OWNER] = td_loop_budget_of(host->loop, each, on_freed_for_jobs);
}

/* Daily, and when our certificate expires. The daemon goes on, since a reload can mend it. */
static void warn_of_dates(td_service *service) {
    const td_tls *tls = service->host.snapshot->tls;
    time_t now = time(NULL);
    if (now < service->next_warning)
        return;
    int64_t left = td_tls_expiry(tls) - now;
    service->next_warning = now + (left >= 0 && left < DAY_SECONDS ? left + 1 : DAY_SECONDS);
    if (td_tls_check_own_dates(tls).code)
        td_log(TD_LOG_ERROR, "not ready, and no peer will accept this daemon: %s", td_error_text());
    else if (left < (int64_t)WARNING_DAYS * DAY_SECONDS)
        td_log(TD_LOG_WARNING,
               "this daemon's certificate expires in %.1f days; replace it and send SIGHUP",
               (double)left / DAY_SECONDS);
    if (td_tls_check_pinned_dates(tls).code)
        td_log(TD_LOG_WARNING, "a peer will be refused: %s", td_error_text());
}

static uint64_t session_bytes(const td_service *service) {
    uint64_t sum = td_model_owner_sessions_bytes(&service->model_owner.sessions);
    for (const td_dialler *d = service->data_owner.diallers; d; d = d->next)
        for (const td_data_owner_session *each = d->sessions; each; each = each->next)
            sum += each->base.pipeline ? td_pipeline_bytes(each->base.pipeline) : 0;
    return sum;
}

/* What was kept for the next job goes once there is no session, a little at a time. */
static void give_memory_back(td_service *service) {
    td_host *host = &service->host;
    if (session_bytes(service))
        return;
    bool any = td_budget_trim(&host->budgets[TD_MODEL_OWNER].base, TRIM_BYTES);
    any |= td_budget_trim(&host->budgets[TD_DATA_OWNER].base, TRIM_BYTES);
    any |= host->devices.cpu && td_backend_cpu_trim(host->devices.cpu);
    if (any)
        malloc_trim(0);
}

static void on_tick(uv_timer_t *timer) {
    td_service *service = timer->data;
    warn_of_dates(service);
    give_memory_back(service);
    td_accounts_tick(&service->host.accounts);
    td_model_owner_tick(&service->model_owner);
    td_data_owner_schedule(&service->data_owner);
}

td_status td_service_new(uv_loop_t *loop, const td_config *config, td_transport *transport,
                         td_service **made) {
    TD_ALLOC(*made, 1);
    td_service *service = *made;
    td_host *host = service->model_owner.sessions.host = &service->host;
    host->loop = loop;
    host->config = config;
    share_memory(host);
    td_accounts_init(&host->accounts, loop);
    td_data_owner_init(&service->data_owner, host);
    uv_timer_init(loop, &service->tick);
    service->tick.data = service;

    if (config->trace)
        TD_TRY(td_trace_start());
    const td_ranks_options ranks = {
        transport,          config->device == TD_DEVICE_CPU,     config->log_level,
        config->log_format, config->limits.peer_timeout_seconds, config->limits.stall_seconds};
    TD_TRY(
        td_devices_init(&host->devices, &(td_device_request){config->device, config->threads,
                                                             config->cards, config->card_count,
                                                             config->ot_device, .ranks = ranks}));
    TD_AUTO(td_snapshot_drop) td_snapshot *snapshot = NULL;
    TD_TRY(td_snapshot_new(config, NULL, &host->devices,
                           host->budgets[TD_MODEL_OWNER].base.limit_bytes, &snapshot));
    TD_TRY(td_accounts_load(&host->accounts, config, &snapshot->ledger));
    TD_TRY(td_service_adopt(service, snapshot));
    snapshot = NULL;
    uv_timer_start(&service->tick, on_tick, 0, TICK_MS);
    return config->listen ? td_model_owner_listen(&service->model_owner) : TD_OK;
}

void td_service_drain(td_service *service) {
    service->host.draining = true;
    td_model_owner_drain(&service->model_owner);
}

bool td_service_idle(const td_service *service) {
    return !service->data_owner.jobs && !service->model_owner.sessions.first;
}

td_status td_service_check_devices(const td_service *service, double silence_seconds) {
    const td_devices *devices = &service->host.devices;
    TD_TRY(td_ranks_check(devices->ranks, silence_seconds));
    td_device list[TD_MAX_DEVICES];
    bool any = td_devices_list(devices, list);
    TD_REQUIRE(any &&
                   (devices->ot_choice != TD_DEVICE_CUDA || td_devices_best(devices) == TD_ON_GPU),
               TD_EDEVICE,
               "every GPU has failed, and \"%s\" is \"cuda\" (\"auto\" would go on with the CPU)",
               any ? "ot_device" : "device");
    return TD_OK;
}

void td_service_stop(td_service *service, const char *failure) {
    uv_close((uv_handle_t *)&service->tick, NULL);
    td_data_owner_stop(&service->data_owner);
    td_model_owner_stop(&service->model_owner, failure);
    td_accounts_tick(&service->host.accounts);
}

void td_service_free(td_service *service) {
    td_host *host = &service->host;
    release_peers(host->peers, peer_count(host));
    td_accounts_clear(&host->accounts);
    td_snapshot_free(host->snapshot);
    td_budget_clear(&host->budgets[TD_MODEL_OWNER].base);
    td_budget_clear(&host->budgets[TD_DATA_OWNER].base);
    td_devices_clear(&host->devices);
    if (td_trace_enabled() && td_trace_finish(host->config->trace).code)
        td_log(TD_LOG_WARNING, "%s", td_error_text());
    free(service->peer_states);
    free(service->model_states);
    free(service);
}

/* ---- Models and jobs ---- */

/* This version, or else the latest; NULL if the session has none. */
static const td_offer *find_in(const td_data_owner_session *session, const char *name,
                               uint32_t version) {
    const td_offer *found = NULL;
    for (size_t m = 0; session && m < session->base.model_count; m++) {
        const td_offer *offer = session->base.models[m]->offer;
        if (session->remote[m].withdrawn || strcmp(offer->name, name) != 0)
            continue;
        if (offer->version == version)
            return offer;
        found = found && found->version > offer->version ? found : offer;
    }
    return found;
}

td_status td_service_find(td_service *service, const char *name, uint32_t version,
                          const td_offer **offer) {
    const char *slash = strchr(name, '/'), *model = slash ? slash + 1 : name;
    const td_dialler *found = NULL, *away = NULL;
    for (const td_dialler *d = service->data_owner.diallers; d; d = d->next) {
        size_t len = strlen(d->peer->name);
        if (slash && (name + len != slash || strncmp(name, d->peer->name, len) != 0))
            continue;
        const td_data_owner_session *p = td_dialler_ready(d);
        away = p ? away : d;
        const td_offer *own = find_in(p, model, version);
        if (!own)
            continue;
        TD_REQUIRE(!found, TD_EINVAL, "peers %s and %s both offer \"%s\"; ask for PEER/%s",
                   found->peer->name, d->peer->name, model, model);
        found = d;
        *offer = own;
    }
    TD_REQUIRE(found || !away, TD_EUNAVAILABLE, "peer %s is not connected: %s", away->peer->name,
               away->problem.text);
    TD_REQUIRE(found, TD_ENOTFOUND, "no peer offers a model \"%s\"; `tandem status` lists them",
               name);
    TD_REQUIRE(!version || (*offer)->version == version, TD_ENOTFOUND,
               "model \"%s\" has no version %u; its latest is %u", name, version,
               (*offer)->version);
    return TD_OK;
}

/* NULL for an offer that no ready session has. */
static td_data_owner_session *session_of(const td_service *service, const td_offer *offer,
                                         uint32_t *model) {
    for (const td_dialler *d = service->data_owner.diallers; d; d = d->next) {
        td_data_owner_session *p = td_dialler_ready(d);
        for (*model = 0; p && *model < p->base.model_count; ++*model)
            for (const td_offer *own = p->base.models[*model]->offer; own; own = own->longer)
                if (own == offer)
                    return p;
    }
    return NULL;
}

td_offered_tokenizer *td_service_tokenizer(td_service *service, const td_offer *offer) {
    uint32_t model;
    const td_data_owner_session *p = session_of(service, offer, &model);
    return p ? p->remote[model].tokenizer : NULL;
}

td_status td_service_submit(td_service *service, const td_offer *offer, uint32_t samples,
                            const uint64_t *const *inputs, td_job_done *done, void *context,
                            td_job **job) {
    td_job_order order = {.samples = samples, .inputs = inputs, .done = done, .context = context};
    td_data_owner_session *p = session_of(service, offer, &order.model);
    TD_REQUIRE(p, TD_EINTERNAL, "a job names a model that was not looked up");
    order.tokens = td_graph_tokens(offer->graph);
    order.served =
        td_served_at_length(p->base.models[order.model], offer->decoder ? 0 : order.tokens);
    return td_data_owner_submit(&service->data_owner, p, &order, job);
}

td_status td_service_generate(td_service *service, const td_offer *offer,
                              const td_generation_order *generation, td_job **job) {
    td_job_order order = {.samples = 1,
                          .done = generation->done,
                          .context = generation->context,
                          .tokens = generation->prompt_tokens,
                          .generation = generation};
    td_data_owner_session *p = session_of(service, offer, &order.model);
    TD_REQUIRE(p, TD_EINTERNAL, "a job names a model that was not looked up");
    order.served = p->base.models[order.model];
    return td_data_owner_submit(&service->data_owner, p, &order, job);
}

/* ---- Status ---- */

static const td_session *session_with(const td_service *service, const td_peer *peer) {
    const td_dialler *dialler = td_data_owner_dialler(&service->data_owner, peer);
    return dialler ? (const td_session *)td_dialler_ready(dialler)
                   : td_model_owner_ready_session(&service->model_owner, peer);
}

static td_peer_state describe_peer(const td_service *service, const td_peer *peer,
                                   td_model_state *models) {
    const td_dialler *dialler = td_data_owner_dialler(&service->data_owner, peer);
    const td_session *s = session_with(service, peer);
    td_peer_state state = {.name = peer->name,
                           .address = peer->config->address,
                           .device = "",
                           .problem = dialler ? dialler->problem.text : "it has not connected",
                           .as_model_owner = peer->counts[TD_MODEL_OWNER],
                           .as_data_owner = peer->counts[TD_DATA_OWNER],
                           .has_quota = peer->config->quota.set,
                           .quota_samples = peer->config->quota.samples,
                           .quota_left =
                               td_quotas_left(&service->host.accounts.quotas, peer->name)};
    if (!s)
        return state;
    const td_data_owner_session *p = dialler ? (const td_data_owner_session *)s : NULL;
    for (uint32_t m = 0; m < s->model_count; m++) {
        if (p && p->remote[m].withdrawn)
            continue;
        const td_served *served = s->models[m];
        td_model_state *model = &models[state.model_count++];
        *model = (td_model_state){.offer = served->offer,
                                  .gpu_layers = served->layers[TD_ON_GPU],
                                  .cpu_layers = served->layers[TD_ON_CPU],
                                  .gpu_products = served->gpu_products};
        if (p) {
            model->prepared_jobs = td_ahead_count(p, m);
            model->peer_gpu_layers = p->remote[m].peer_layers[TD_ON_GPU];
            model->peer_cpu_layers = p->remote[m].peer_layers[TD_ON_CPU];
        }
    }
    state.connected = true;
    state.problem = "";
    state.device = td_session_peer_uses_gpu(s) ? "cuda" : "cpu";
    state.models = models;
    return state;
}

td_status td_service_describe(td_service *service, td_service_state *state) {
    const td_host *host = &service->host;
    size_t models = 0, peers = peer_count(host);
    for (size_t i = 0; i < peers; i++) {
        const td_session *s = session_with(service, host->peers[i]);
        models += s ? s->model_count : 0;
    }
    free(TD_TAKE(service->peer_states));
    TD_ALLOC(service->peer_states, peers);
    free(TD_TAKE(service->model_states));
    TD_ALLOC(service->model_states, models);

    td_backend *best = host->devices.backends[td_devices_best(&host->devices)];
    *state = (td_service_state){.ready = !host->draining && !td_accounts_failing(&host->accounts) &&
                                         !td_tls_check_own_dates(host->snapshot->tls).code,
                                .peers = service->peer_states,
                                .peer_count = peers,
                                .device = best->kind,
                                .device_name = best->name,
                                .devices = &host->devices,
                                .threads = host->config->threads,
                                .material_bytes = host->budgets[TD_MODEL_OWNER].base.held_bytes +
                                                  host->budgets[TD_DATA_OWNER].base.held_bytes,
                                .spare_bytes = host->budgets[TD_MODEL_OWNER].base.spare_bytes +
                                               host->budgets[TD_DATA_OWNER].base.spare_bytes,
                                .session_bytes = session_bytes(service),
                                .budget_bytes = host->config->memory_bytes,
                                .peak_gpu_bytes = best->peak_device_bytes(best),
                                .draining = host->draining,
                                .reloads = service->reloads,
                                .failed_reloads = service->failed_reloads,
                                .certificate_expiry = td_tls_expiry(host->snapshot->tls)};

    memcpy(state->refusals, host->refusals, sizeof state->refusals);
    for (size_t i = 0, used = 0; i < peers; used += service->peer_states[i++].model_count) {
        service->peer_states[i] =
            describe_peer(service, host->peers[i], service->model_states + used);
        state->ready &= service->peer_states[i].connected || !service->peer_states[i].address;
    }
    for (const td_job *job = service->data_owner.jobs; job; job = job->next)
        *(job->started ? &state->running_jobs : &state->queued_jobs) += 1;
    return TD_OK;
}
