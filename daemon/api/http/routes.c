/* From a method and a path to a route. */
#include <ctype.h>
#include <string.h>

#include "daemon/api/http/exchange.h"

/* A star stands for a model's name, which may be PEER/NAME. The first match wins. Those without a
 * function are Triton's, and stand for every method. */
static const struct {
    enum http_method method;
    const char *pattern;
    td_api_route *serve;
} routes[] = {
    {HTTP_GET, "/v2", td_api_kserve_server},
    {HTTP_GET, "/v2/health/live", td_api_kserve_live},
    {HTTP_GET, "/v2/health/ready", td_api_kserve_ready},
    {HTTP_POST, "/v2/repository/index", td_api_kserve_index},
    {HTTP_GET, "/v2/models", td_api_kserve_models},
    {HTTP_GET, "/v2/models/stats", td_api_kserve_statistics},
    {HTTP_POST, "/v2/models/*/infer", td_api_kserve_infer},
    {HTTP_GET, "/v2/models/*/ready", td_api_kserve_model_ready},
    {HTTP_GET, "/v2/models/*/config", td_api_kserve_config},
    {HTTP_GET, "/v2/models/*/stats", td_api_kserve_statistics},
    {.pattern = "/v2/models/*/trace/setting"},
    {HTTP_GET, "/v2/models/*", td_api_kserve_model},
    {.pattern = "/v2/repository/models/*"},
    {.pattern = "/v2/systemsharedmemory/*"},
    {.pattern = "/v2/cudasharedmemory/*"},
    {.pattern = "/v2/trace/setting"},
    {.pattern = "/v2/logging"},
    {HTTP_GET, "/v1/models", td_api_openai_models},
    {HTTP_GET, "/v1/models/*", td_api_openai_model},
    {HTTP_POST, "/v1/embeddings", td_api_openai_embeddings},
    {HTTP_POST, "/v1/completions", td_api_openai_completions},
    {HTTP_POST, "/v1/chat/completions", td_api_openai_chat},
};

/* On a match it cuts what the star stands for out of the path. */
static bool match(const char *pattern, char *path, char **starred) {
    const char *star = strchr(pattern, '*');
    if (!star)
        return !strcmp(pattern, path);
    size_t before = (size_t)(star - pattern), after = strlen(star + 1), len = strlen(path);
    if (len <= before + after || strncmp(path, pattern, before) != 0 ||
        strcmp(path + len - after, star + 1) != 0)
        return false;
    path[len - after] = '\0';
    *starred = path + before;
    return true;
}

static td_status unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++, to++) {
        if ((*to = *from) != '%')
            continue;
        TD_REQUIRE(isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2]), TD_EINVAL,
                   "the path has a %% that two hexadecimal digits do not follow");
        *to = (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16);
        TD_REQUIRE(*to, TD_EINVAL, "the path holds a zero byte");
        from += 2;
    }
    *to = '\0';
    return TD_OK;
}

static td_status serve(td_api_exchange *exchange, td_api_route *route, td_api_visit *visit) {
    static const char versions[] = "/versions/";
    char *version = exchange->openai ? NULL : strstr(visit->model, versions);
    if (version) {
        *version = '\0';
        visit->version = version + strlen(versions);
    }
    TD_TRY(unescape(visit->model));
    TD_TRY(unescape(visit->version));
    return route(exchange, visit);
}

/* Fails only if there is no route to answer. */
static td_status dispatch(td_api *api, td_http_call *call, const td_http_request *request) {
    TD_AUTO(td_drop) char *path = strdup(request->path);
    TD_REQUIRE(path, TD_ENOMEM, "out of memory");
    if (path[0] && path[strlen(path) - 1] == '/')
        path[strlen(path) - 1] = '\0';
    char none[] = "";
    td_api_visit visit = {none, none, request->body, request->body_bytes};
    size_t i = 0;
    while (i < TD_COUNT(routes) && !match(routes[i].pattern, path, &visit.model))
        i++;
    TD_REQUIRE(i < TD_COUNT(routes), TD_ENOTFOUND,
               "there is no route %.128s; KServe's are under /v2, and OpenAI's are /v1/models, "
               "/v1/embeddings, /v1/completions and /v1/chat/completions",
               request->path);
    TD_REQUIRE(routes[i].serve, TD_EUNSUPPORTED,
               "loading models, shared memory, tracing and logging are not supported");
    if (routes[i].method != (request->method == HTTP_HEAD ? HTTP_GET : request->method)) {
        td_error_format("use %s for %.128s", http_method_str(routes[i].method), request->path);
        td_api_send_error(api, call, request->path, HTTP_STATUS_METHOD_NOT_ALLOWED, TD_EUNSUPPORTED,
                          routes[i].method == HTTP_GET ? "Allow: GET, HEAD\r\n"
                                                       : "Allow: POST\r\n");
        return TD_OK;
    }
    td_api_exchange *exchange;
    TD_TRY(td_api_exchange_new(api, call, request->path, &exchange));
    td_status status = serve(exchange, routes[i].serve, &visit);
    if (status.code)
        td_api_exchange_fail(exchange, status);
    return TD_OK;
}

void td_api_serve_http(void *api, td_http_call *call, const td_http_request *request) {
    td_status status = dispatch(api, call, request);
    if (status.code)
        td_api_send_error(api, call, request->path, 0, status.code, NULL);
}

void td_api_refuse_http(void *api, td_http_call *call, const td_http_request *request,
                        enum http_status status, enum td_code code) {
    td_api_send_error(api, call, request->path, status, code, NULL);
}
