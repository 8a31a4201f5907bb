/* The service grpc.health.v1.Health. */
#include <string.h>

#include "daemon/api/calls.h"
#include "proto/health.pb-c.h"

typedef Grpc__Health__V1__HealthCheckResponse health;
typedef Grpc__Health__V1__HealthListResponse__StatusesEntry health_entry;

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

static const double update_seconds = 0.25;
static const char *const names[] = {"", "inference.GRPCInferenceService", "tandem.v1.Tandem"};

typedef struct td_health_watcher {
    LIST_ENTRY(td_health_watcher) entry;
    td_grpc_call *call;
    bool known;
    health told;
} watcher;

static bool is_known(const ProtobufCMessage *request) {
    for (size_t i = 0; i < TD_COUNT(names); i++)
        if (!strcmp(names[i], ((const Grpc__Health__V1__HealthCheckRequest *)request)->service))
            return true;
    return false;
}

static health health_of(td_api *api) {
    td_service_state state;
    health now = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    now.status =
        !td_api_describe(api, &state).code && state.ready ? STATUS(SERVING) : STATUS(NOT_SERVING);
    return now;
}

td_status td_api_health_check(void *api, td_grpc_call *call, const ProtobufCMessage *request) {
    TD_REQUIRE(is_known(request), TD_ENOTFOUND, "there is no such service; name none for all");
    health now = health_of(api);
    td_grpc_reply(call, &now.base);
    return TD_OK;
}

td_status td_api_health_list(void *api, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)request;
    health now = health_of(api);
    health_entry entries[TD_COUNT(names)], *list[TD_COUNT(names)];
    for (size_t i = 0; i < TD_COUNT(names); i++) {
        grpc__health__v1__health_list_response__statuses_entry__init(list[i] = &entries[i]);
        entries[i].key = (char *)names[i];
        entries[i].value = &now;
    }
    Grpc__Health__V1__HealthListResponse response = GRPC__HEALTH__V1__HEALTH_LIST_RESPONSE__INIT;
    response.statuses = list;
    response.n_statuses = TD_COUNT(list);
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

/* ---- Watching ---- */

static void forget(void *context) {
    LIST_REMOVE((watcher *)context, entry);
    free(context);
}

static void tell(const td_api *api, watcher *w, health now) {
    if (!w->known)
        now.status = STATUS(SERVICE_UNKNOWN);
    if (now.status != w->told.status && td_grpc_send(w->call, &now.base))
        w->told = now;
    if (api->draining) {
        td_grpc_fail(w->call, td_fail(TD_EUNAVAILABLE, "the server is shutting down"));
        forget(w);
    }
}

void td_api_health_update(td_watch *timer) {
    td_api *api = TD_CONTAINER(timer, td_api, health);
    if (LIST_EMPTY(&api->watchers))
        return;
    health now = health_of(api);
    for (watcher *w = LIST_FIRST(&api->watchers), *next; w; w = next) {
        next = LIST_NEXT(w, entry);
        tell(api, w, now);
    }
    td_watch_set_timer(timer, update_seconds);
}

td_status td_api_health_watch(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    td_api *api = context;
    watcher *w;
    TD_ALLOC(w, 1);
    *w = (watcher){.call = call, .known = is_known(request)};
    if (LIST_EMPTY(&api->watchers))
        td_watch_set_timer(&api->health, update_seconds);
    LIST_INSERT_HEAD(&api->watchers, w, entry);
    td_grpc_defer(call, forget, w);
    tell(api, w, health_of(api));
    return TD_OK;
}
