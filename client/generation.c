#include "client/generation.h"

static td_status append(td_buffer *buffer, const void *bytes, size_t len_bytes) {
    TD_TRY(td_buffer_reserve(buffer, len_bytes + 1));
    td_buffer_put(buffer, bytes, len_bytes);
    return TD_OK;
}

static td_status receive(void *context, ProtobufCMessage **response) {
    td_generated *answer = context;
    td_message_free(answer->last);
    const Tandem__V1__GenerateResponse *news = answer->last = (void *)TD_TAKE(*response);
    TD_TRY(append(&answer->text, news->text.data, news->text.len));
    TD_TRY(append(&answer->tokens, news->tokens, news->n_tokens * sizeof *news->tokens));
    return answer->watch && news->text.len
               ? answer->watch(answer->context, (const char *)news->text.data, news->text.len)
               : TD_OK;
}

td_status td_generate(td_grpc_client *client, const Tandem__V1__GenerateRequest *request,
                      double timeout_seconds, td_generated *answer) {
    TD_TRY(td_grpc_client_stream(client, TD_REMOTE_TANDEM "Generate", &request->base,
                                 &tandem__v1__generate_response__descriptor, timeout_seconds,
                                 receive, answer));
    TD_REQUIRE(answer->last && answer->last->summary, TD_EPEER,
               "the daemon's answer ends without a summary");
    return TD_OK;
}

void td_generated_clear(td_generated *answer) {
    td_buffer_clear(&answer->text);
    td_buffer_clear(&answer->tokens);
    td_message_free(answer->last);
}
