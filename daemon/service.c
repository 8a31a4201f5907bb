#include "daemon/service.h"

#include <string.h>

#include "base/trace.h"
#include "daemon/data_owner.h"
#include "daemon/model_owner.h"

enum { TICK_MS = 250 };

struct td_service {
    td_host host;
    td_model_owner *model_owner; /* NULL unless it listens */
    td_data_owner data_owner;
    uv_timer_t tick;
    td_peer_state *peer_states;
    td_model_state *model_states;
};

/* ---- Life ---- */

static void on_freed_for_peers(td_budget *budget) {
    td_service *service = TD_CONTAINER(budget, td_service, host.budgets[TD_MODEL_OWNER]);
    td_model_owner_grant(service->model_owner);
}

static void on_freed_for_jobs(td_budget *budget) {
    td_service *service = TD_CONTAINER(budget, td_service, host.budgets[TD_DATA_OWNER]);
    td_data_owner_schedule(&service->data_owner);
}

/* A data owner holds its own room while it waits for the model owner's. If both roles drew on one
 * pool, two daemons that use each other's models could each fill theirs and wait for ever. */
static void share_memory(td_host *host) {
    const td_config *config = host->config;
    bool both = config->listen && config->api;
    uint64_t each = config->memory_bytes / (both ? 2 : 1);
    if (both)
        td_log(TD_LOG_INFO, "each of the two roles has half of memory_mb");
    host->budgets[TD_MODEL_OWNER] =
        (td_budget){.loop = host->loop, .limit_bytes = each, .freed = on_freed_for_peers};
    host->budgets[TD_DATA_OWNER] =
        (td_budget){.loop = host->loop, .limit_bytes = each, .freed = on_freed_for_jobs};
}

static void on_tick(uv_timer_t *timer) {
    td_service *service = timer->data;
    if (service->model_owner)
        td_model_owner_tick(service->model_owner);
    td_data_owner_schedule(&service->data_owner);
}

td_status td_service_new(uv_loop_t *loop, const td_config *config, td_service **made) {
    TD_ALLOC(*made, 1);
    td_service *service = *made;
    td_host *host = &service->host;
    host->loop = loop;
    host->config = config;
    share_memory(host);
    service->data_owner = (td_data_owner){.host = host};
    uv_timer_init(loop, &service->tick);
    service->tick.data = service;
    uv_timer_start(&service->tick, on_tick, TICK_MS, TICK_MS);

    TD_TRY(td_data_owner_start(&service->data_owner));
    TD_ALLOC(service->peer_states, config->peer_count);
    TD_TRY(td_config_tls(config, &host->tls));
    if (config->trace)
        TD_TRY(td_trace_start());
    TD_TRY(
        td_devices_init(&host->devices, &(td_device_request){config->device, config->threads,
                                                             config->cards, config->card_count}));
    return config->listen ? td_model_owner_new(host, &service->model_owner) : TD_OK;
}

void td_service_stop(td_service *service) {
    uv_close((uv_handle_t *)&service->tick, NULL);
    td_data_owner_stop(&service->data_owner);
    if (service->model_owner)
        td_model_owner_stop(service->model_owner);
}

void td_service_free(td_service *service) {
    td_host *host = &service->host;
    td_model_owner_free(service->model_owner);
    td_data_owner_clear(&service->data_owner);
    td_budget_clear(&host->budgets[TD_MODEL_OWNER]);
    td_budget_clear(&host->budgets[TD_DATA_OWNER]);
    td_devices_clear(&host->devices);
    td_tls_free(host->tls);
    if (td_trace_enabled() && td_trace_finish(host->config->trace).code)
        td_log(TD_LOG_WARNING, "%s", td_error_text());
    free(service->peer_states);
    free(service->model_states);
    free(service);
}

/* ---- Models and jobs ---- */

static const char *peer_name(const td_dialler *dialler) {
    return dialler->host->config->peers[dialler->peer].name;
}

td_status td_service_find(td_service *service, const char *name, const td_offer **offer) {
    const char *slash = strchr(name, '/'), *model = slash ? slash + 1 : name;
    const td_dialler *found = NULL, *away = NULL;
    for (size_t i = 0; i < service->data_owner.dialler_count; i++) {
        const td_dialler *d = &service->data_owner.diallers[i];
        size_t len = strlen(peer_name(d));
        if (slash && (name + len != slash || strncmp(name, peer_name(d), len) != 0))
            continue;
        const td_partner *p = td_dialler_ready(d);
        away = p ? away : d;
        for (size_t m = 0; p && m < p->session.model_count; m++) {
            if (strcmp(p->session.models[m]->offer->name, model) != 0)
                continue;
            TD_REQUIRE(!found, TD_EINVAL, "peers %s and %s both offer \"%s\"; ask for PEER/%s",
                       peer_name(found), peer_name(d), model, model);
            found = d;
            *offer = p->session.models[m]->offer;
        }
    }
    TD_REQUIRE(found || !away, TD_EUNAVAILABLE, "peer %s is not connected: %s", peer_name(away),
               away->problem.text);
    TD_REQUIRE(found, TD_ENOTFOUND, "no peer offers a model \"%s\"; `tandem status` lists them",
               name);
    return TD_OK;
}

td_status td_service_submit(td_service *service, const td_offer *offer, uint32_t samples,
                            const uint64_t *const *inputs, td_job_done *done, void *context,
                            td_job **job) {
    for (size_t i = 0; i < service->data_owner.dialler_count; i++) {
        td_partner *p = td_dialler_ready(&service->data_owner.diallers[i]);
        for (uint32_t m = 0; p && m < p->session.model_count; m++)
            if (p->session.models[m]->offer == offer)
                return td_data_owner_submit(&service->data_owner, p, m, samples, inputs, done,
                                            context, job);
    }
    return td_fail(TD_EINTERNAL, "a job names a model that was not looked up");
}

/* ---- Status ---- */

static const td_dialler *dialler_for(const td_service *service, size_t peer) {
    for (size_t i = 0; i < service->data_owner.dialler_count; i++)
        if (service->data_owner.diallers[i].peer == peer)
            return &service->data_owner.diallers[i];
    return NULL;
}

static const td_session *session_with(const td_service *service, size_t peer) {
    const td_dialler *dialler = dialler_for(service, peer);
    if (dialler)
        return (const td_session *)td_dialler_ready(dialler);
    const td_peer_config *config = &service->host.config->peers[peer];
    return service->model_owner ? td_model_owner_session(service->model_owner, config) : NULL;
}

static td_peer_state describe_peer(const td_service *service, size_t peer, td_model_state *models) {
    const td_peer_config *config = &service->host.config->peers[peer];
    const td_dialler *dialler = dialler_for(service, peer);
    const td_session *s = session_with(service, peer);
    if (!s)
        return (td_peer_state){.name = config->name,
                               .address = config->address,
                               .device = "",
                               .problem = dialler ? dialler->problem.text : "it has not connected"};
    for (size_t m = 0; m < s->model_count; m++) {
        const td_served *served = s->models[m];
        models[m] = (td_model_state){.offer = served->offer,
                                     .gpu_layers = served->layers[TD_ON_GPU],
                                     .cpu_layers = served->layers[TD_ON_CPU],
                                     .gpu_products = served->gpu_products};
        if (dialler) {
            models[m].prepared_jobs = td_partner_prepared(dialler->current, served);
            models[m].peer_gpu_layers = dialler->current->remote[m].peer_layers[TD_ON_GPU];
            models[m].peer_cpu_layers = dialler->current->remote[m].peer_layers[TD_ON_CPU];
        }
    }
    return (td_peer_state){.name = config->name,
                           .address = config->address,
                           .connected = true,
                           .problem = "",
                           .device = s->peer_uses_gpu ? "cuda" : "cpu",
                           .models = models,
                           .model_count = s->model_count};
}

td_status td_service_describe(td_service *service, td_service_state *state) {
    const td_host *host = &service->host;
    size_t models = 0, peers = host->config->peer_count;
    for (size_t i = 0; i < peers; i++)
        models += session_with(service, i) ? session_with(service, i)->model_count : 0;
    free(TD_TAKE(service->model_states));
    TD_ALLOC(service->model_states, models);

    td_backend *best = host->devices.backends[td_devices_best(&host->devices)];
    *state = (td_service_state){.ready = true,
                                .peers = service->peer_states,
                                .peer_count = peers,
                                .device = best->kind,
                                .device_name = best->name,
                                .threads = host->config->threads,
                                .material_bytes = host->budgets[TD_MODEL_OWNER].held_bytes +
                                                  host->budgets[TD_DATA_OWNER].held_bytes,
                                .budget_bytes = host->config->memory_bytes,
                                .peak_gpu_bytes = best->peak_device_bytes(best)};
    for (size_t i = 0, used = 0; i < peers; used += service->peer_states[i++].model_count) {
        service->peer_states[i] = describe_peer(service, i, service->model_states + used);
        state->ready &= service->peer_states[i].connected || !service->peer_states[i].address;
    }
    for (const td_job *job = service->data_owner.jobs; job; job = job->next)
        *(job->started ? &state->running_jobs : &state->queued_jobs) += 1;
    return TD_OK;
}
