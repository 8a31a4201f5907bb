/* A completion as OpenAI writes it: whole, or in server-sent events. */
#include <inttypes.h>

#include "daemon/api/http/exchange.h"
#include "models/text/unicode.h"
#include "proto/tandem.pb-c.h"

enum { LOGPROB_DIGITS = 7 };

static void write_bytes_as_text(td_api_writer *body, ProtobufCBinaryData text) {
    td_api_write_string(body, (const char *)text.data, text.len);
}

/* ---- Log-probabilities ---- */

/* A part of a character is spelled as OpenAI does, so that no two such tokens read alike. */
static void write_token(td_api_writer *body, ProtobufCBinaryData spelling) {
    static const char hex[] = "0123456789abcdef";
    if (td_unicode_valid_bytes((td_string){(char *)spelling.data, spelling.len}) == spelling.len) {
        write_bytes_as_text(body, spelling);
        return;
    }
    td_api_write(body, "\"bytes:");
    for (const uint8_t *byte = spelling.data; byte < spelling.data + spelling.len; byte++)
        td_api_write_bytes(body, (char[]){'\\', '\\', 'x', hex[*byte >> 4], hex[*byte & 15]}, 5);
    td_api_write_end(body, "\"");
}

/* Leaves its object open. */
static void write_chat_score(td_api_writer *body, const Tandem__V1__TokenScore *score) {
    td_api_write(body, "{\"token\":");
    write_token(body, score->spelling);
    td_api_write(body, "\"logprob\":%.*g,\"bytes\":[", LOGPROB_DIGITS, score->logprob);
    for (size_t i = 0; i < score->spelling.len; i++)
        td_api_write(body, "%u", score->spelling.data[i]);
    td_api_write_end(body, "]");
}

static void write_chat_scores(td_api_writer *body, const Tandem__V1__GenerateResponse *news) {
    td_api_write(body, "{\"content\":[");
    for (size_t i = 0; i < news->n_logprobs; i++) {
        write_chat_score(body, news->logprobs[i]);
        td_api_write(body, "\"top_logprobs\":[");
        for (size_t k = 0; k < news->logprobs[i]->n_likeliest; k++) {
            write_chat_score(body, news->logprobs[i]->likeliest[k]);
            td_api_write_end(body, "}");
        }
        td_api_write_end(body, "]}");
    }
    td_api_write_end(body, "]}");
}

static void write_plain_scores(td_api_writer *body, const Tandem__V1__GenerateResponse *news) {
    td_api_write(body, "{\"tokens\":[");
    for (size_t i = 0; i < news->n_logprobs; i++)
        write_token(body, news->logprobs[i]->spelling);
    td_api_write_end(body, "],\"token_logprobs\":[");
    for (size_t i = 0; i < news->n_logprobs; i++)
        td_api_write_number(body, news->logprobs[i]->logprob, LOGPROB_DIGITS);
    td_api_write_end(body, "],\"top_logprobs\":[");
    for (size_t i = 0; i < news->n_logprobs; i++) {
        td_api_write(body, "{");
        for (size_t k = 0; k < news->logprobs[i]->n_likeliest; k++) {
            write_token(body, news->logprobs[i]->likeliest[k]->spelling);
            td_api_write_end(body, ":");
            td_api_write_number(body, news->logprobs[i]->likeliest[k]->logprob, LOGPROB_DIGITS);
        }
        td_api_write_end(body, "}");
    }
    td_api_write_end(body, "]}");
}

/* ---- Objects ---- */

static void open_object(td_api_exchange *exchange, const Tandem__V1__GenerateResponse *news) {
    const bool chats = exchange->completion.chats;
    td_api_writer *body = &exchange->body;
    td_api_write_end(body, exchange->streams ? "data: {" : "{");
    td_api_write(body, "\"id\":\"%scmpl-%016" PRIx64 "\",\"created\":%" PRId64, chats ? "chat" : "",
                 exchange->completion.id, exchange->completion.created);
    td_api_write_text(body, "object",
                      !chats              ? "text_completion"
                      : exchange->streams ? "chat.completion.chunk"
                                          : "chat.completion");
    td_api_write_text(body, "model", news->model);
    td_api_write_text(body, "revision", news->revision);
    if (news->summary && *news->summary->conversation)
        td_api_write_text(body, "conversation", news->summary->conversation);
}

static void write_choices(td_api_exchange *exchange, const Tandem__V1__GenerateResponse *news) {
    const bool chats = exchange->completion.chats;
    td_api_writer *body = &exchange->body;
    td_api_write(body, "\"choices\":[{\"index\":0");
    if (chats)
        td_api_write(body, "\"%s\":{%s", exchange->streams ? "delta" : "message",
                     td_http_has_sent(exchange->call) ? "" : "\"role\":\"assistant\"");
    td_api_write(body, chats ? "\"content\":" : "\"text\":");
    write_bytes_as_text(body, news->text);
    td_api_write_end(body, chats ? "},\"logprobs\":" : ",\"logprobs\":");
    if (exchange->completion.scores)
        (chats ? write_chat_scores : write_plain_scores)(body, news);
    else
        td_api_write(body, "null");
    if (news->summary)
        td_api_write_text(body, "finish_reason", news->summary->finish_reason);
    else
        td_api_write(body, "\"finish_reason\":null");
    td_api_write_end(body, "}]");
}

static void write_usage(td_api_writer *body, const Tandem__V1__GenerationSummary *summary) {
    td_api_write(body,
                 "\"usage\":{\"prompt_tokens\":%u,\"completion_tokens\":%u,\"total_tokens\":%u,"
                 "\"prompt_tokens_details\":{\"cached_tokens\":%u}}",
                 summary->prompt_tokens, summary->completion_tokens,
                 summary->prompt_tokens + summary->completion_tokens, summary->cached_tokens);
}

td_status td_api_openai_completion(td_api_exchange *exchange, const ProtobufCMessage *response) {
    const Tandem__V1__GenerateResponse *news = (const void *)response;
    td_api_writer *body = &exchange->body;
    open_object(exchange, news);
    write_choices(exchange, news);
    if (!exchange->streams)
        write_usage(body, news->summary);
    td_api_write_end(body, exchange->streams ? "}\n\n" : "}");
    if (!exchange->streams || !news->summary)
        return TD_OK;
    if (exchange->completion.tells_usage) {
        open_object(exchange, news);
        td_api_write(body, "\"choices\":[]");
        write_usage(body, news->summary);
        td_api_write_end(body, "}\n\n");
    }
    td_api_write_end(body, "data: [DONE]\n\n");
    return TD_OK;
}
