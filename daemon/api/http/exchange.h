/* Inside the HTTP API. A route turns a request into a message for a handler that gRPC shares, and
 * says how that one's answer is written. */
#ifndef TD_DAEMON_API_HTTP_EXCHANGE_H
#define TD_DAEMON_API_HTTP_EXCHANGE_H

#include "daemon/api/calls.h"
#include "daemon/api/http/writer.h"
#include "proto/inference.pb-c.h"

/* Triton's: how much of a body is JSON. Binary tensors follow that. */
#define TD_API_JSON_LENGTH "Inference-Header-Content-Length"

typedef struct td_api_exchange td_api_exchange;

/* Writes the answer's body, and may set its `status` and `json_bytes`. */
typedef td_status td_api_answer(td_api_exchange *exchange, const ProtobufCMessage *response);

/* Lives from a request to its answer. */
struct td_api_exchange {
    td_api *api;
    td_http_call *call;
    bool openai; /* errors take OpenAI's form */
    td_api_answer *answer;
    void (*cancelled)(void *context);
    void *context;

    bool binary;         /* outputs are binary, or for OpenAI in base64 */
    td_names exceptions; /* the outputs that go the other way */
    bool as_json;        /* as in td_api_call */

    bool streams; /* `answer` writes server-sent events, for each response of the handler */
    struct {
        bool chats, scores, tells_usage;
        uint64_t id;
        int64_t created;
    } completion;

    td_api_writer body;
    enum http_status status;
    size_t json_bytes; /* 0 unless tensors follow the JSON */
};

/* What a route gets of a request, until it returns. */
typedef struct {
    char *model, *version; /* from the path, or "" */
    const uint8_t *body;
    size_t body_bytes;
} td_api_visit;

/* To succeed it has called td_api_exchange_ask, last. */
typedef td_status td_api_route(td_api_exchange *exchange, const td_api_visit *visit);

TD_RESULT td_api_exchange_new(td_api *api, td_http_call *call, const char *path,
                              td_api_exchange **exchange);

/* Unless it fails, the exchange is no longer the caller's. */
TD_RESULT td_api_exchange_ask(td_api_exchange *exchange, td_api_handler *handler,
                              const ProtobufCMessage *request, td_api_answer *answer);

/* Answers with td_error_text(), and frees it. */
void td_api_exchange_fail(td_api_exchange *exchange, td_status status);

/* Where there is no exchange. A `status` of 0 stands for the code's own. */
void td_api_send_error(td_api *api, td_http_call *call, const char *path, enum http_status status,
                       enum td_code code, const char *headers);

/* The index has an entry for each version, and a list of models wants each name once. */
bool td_api_first_of_its_name(const Inference__RepositoryIndexResponse *index, size_t entry);

td_api_route td_api_kserve_live, td_api_kserve_ready, td_api_kserve_server, td_api_kserve_index,
    td_api_kserve_models, td_api_kserve_model, td_api_kserve_model_ready, td_api_kserve_config,
    td_api_kserve_statistics, td_api_kserve_infer;
td_api_route td_api_openai_models, td_api_openai_model, td_api_openai_embeddings,
    td_api_openai_completions, td_api_openai_chat;
td_api_answer td_api_kserve_result, td_api_openai_completion;

#endif
