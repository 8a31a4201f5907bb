#include "daemon/api/texts.h"

#include <string.h>

#include "daemon/api/tensors.h"

bool td_api_has_texts(const Inference__ModelInferRequest *request, const td_graph *graph) {
    bool named = false;
    for (size_t i = 0; i < request->n_inputs; i++)
        named |= !strcmp(request->inputs[i]->name, TD_TEXT_INPUT);
    for (uint32_t i = 0; i < graph->input_count; i++)
        named &= strcmp(graph->inputs[i].name, TD_TEXT_INPUT) != 0;
    return named && td_graph_tokens(graph);
}

/* ---- Reading ---- */

static td_string *place_of(td_api_texts *texts, size_t element, bool pairs) {
    td_text_sample *sample = &texts->samples[element >> pairs];
    sample->is_pair = pairs;
    return pairs && element % 2 ? &sample->second : &sample->first;
}

static td_status copy_texts(const ProtobufCBinaryData *given, size_t count, bool pairs,
                            td_api_texts *texts) {
    for (size_t i = 0; i < count; i++)
        texts->len_bytes += given[i].len;
    TD_ALLOC_SECRET(texts->bytes, texts->len_bytes);
    for (size_t i = 0, at = 0; i < count; at += given[i++].len) {
        if (given[i].len)
            memcpy(texts->bytes + at, given[i].data, given[i].len);
        *place_of(texts, i, pairs) = (td_string){texts->bytes + at, given[i].len};
    }
    return TD_OK;
}

static td_status read_texts(const td_api_tensor *tensor, const ProtobufCBinaryData *raw,
                            uint32_t max_samples, td_api_texts *texts) {
    TD_TRY(td_api_check_type(tensor, TD_TYPE_BYTES));
    int64_t each = tensor->n_shape == 2 ? tensor->shape[1] : tensor->n_shape == 1;
    if ((each != 1 && each != 2) || tensor->shape[0] < 1)
        return td_api_wrong_shape(tensor, "[N] or [N, 1] for N texts, or [N, 2] for N pairs");
    TD_TRY(td_api_count_samples(tensor, max_samples, &texts->count));
    TD_ALLOC_SECRET(texts->samples, texts->count);
    size_t count = texts->count * (size_t)each;
    TD_AUTO(td_secret_drop) ProtobufCBinaryData *given = NULL;
    TD_TRY(td_api_find_texts(tensor, raw, count, &given));
    return copy_texts(given, count, each == 2, texts);
}

td_status td_api_texts_new(const Inference__ModelInferRequest *request, uint32_t max_samples,
                           td_api_texts **texts) {
    TD_REQUIRE(request->n_inputs == 1, TD_EINVAL,
               "input \"" TD_TEXT_INPUT "\" takes the place of all others, so send it alone");
    const ProtobufCBinaryData *raw;
    TD_TRY(td_api_find_raw(request, 0, &raw));
    TD_AUTO(td_api_texts_drop) td_api_texts *made = NULL;
    TD_ALLOC(made, 1);
    TD_TRY_IN(read_texts(request->inputs[0], raw, max_samples, made),
              "input \"" TD_TEXT_INPUT "\"");
    *texts = TD_TAKE(made);
    return TD_OK;
}

td_status td_api_texts_copy(const ProtobufCBinaryData *given, uint32_t count,
                            td_api_texts **texts) {
    TD_AUTO(td_api_texts_drop) td_api_texts *made = NULL;
    TD_ALLOC(made, 1);
    TD_ALLOC_SECRET(made->samples, made->count = count);
    TD_TRY(copy_texts(given, count, false, made));
    *texts = TD_TAKE(made);
    return TD_OK;
}

/* ---- Tokenising ---- */

static td_status encode_samples(td_api_texts *texts) {
    TD_TRY_IN(td_tokens_encode(&texts->tokens, &texts->tokenizer->limits,
                               texts->tokenizer->tokenizer, texts->samples, texts->count,
                               &texts->abandoned),
              "input \"" TD_TEXT_INPUT "\"");
    return TD_OK;
}

/* A limit that is met here would be met again, so callers must not be told to retry. */
static td_status encode_prompt(td_api_texts *texts) {
    const td_tokenizer *tokenizer = texts->tokenizer->tokenizer;
    const uint32_t most = texts->most_ids;
    TD_ALLOC_SECRET(texts->ids, 2 * (size_t)most);
    for (uint32_t i = 0; texts->messages && i < texts->count; i++)
        texts->messages[i].content = texts->samples[i].first;
    td_status status = texts->messages
                           ? td_chat_encode(&texts->form, tokenizer, texts->messages, texts->count,
                                            most, texts->ids, &texts->id_count)
                           : td_tokenizer_encode(tokenizer, texts->samples->first, NULL, most,
                                                 texts->ids, texts->ids + most, &texts->id_count);
    if (status.code != TD_ELIMIT)
        return status;
    td_error_prefix("the prompt does not fit the model's context of %u tokens", most);
    return (td_status){TD_EINVAL};
}

static void work(uv_work_t *request) {
    td_api_texts *texts = TD_CONTAINER(request, td_api_texts, work);
    td_error_save(&texts->error, texts->most_ids ? encode_prompt(texts) : encode_samples(texts));
}

static void after_work(uv_work_t *request, int cancelled) {
    (void)cancelled;
    td_api_texts *texts = TD_CONTAINER(request, td_api_texts, work);
    td_api_texts_done *done = TD_TAKE(texts->done);
    if (texts->abandoned)
        td_api_texts_free(texts);
    else
        done(texts->context, td_error_raise(&texts->error));
}

td_status td_api_texts_tokenise(td_api_texts *texts, td_api *api, td_offered_tokenizer *tokenizer,
                                td_api_texts_done *done, void *context) {
    TD_REQUIRE(!api->text_requests || (api->text_requests < api->limits.queue &&
                                       api->text_bytes < api->limits.queue_bytes),
               TD_ELIMIT,
               "the texts of %zu requests wait to be read (limits.queue, limits.queue_mb); try "
               "again later",
               api->text_requests);
    api->text_requests++;
    api->text_bytes += texts->len_bytes;
    texts->api = api;
    texts->tokenizer = td_offered_tokenizer_hold(tokenizer);
    texts->done = done;
    texts->context = context;
    uv_queue_work(api->loop, &texts->work, work, after_work);
    return TD_OK;
}

td_status td_api_texts_find_model(const td_api_texts *texts, const char *name, const char *version,
                                  const td_offer **offer) {
    TD_TRY(td_api_find(texts->api, name, version, offer));
    const td_offered_tokenizer *now = td_service_tokenizer(texts->api->service, *offer);
    TD_REQUIRE(now && td_offered_tokenizers_agree(now, texts->tokenizer), TD_EUNAVAILABLE,
               "the model was replaced while the texts were being read; send them again");
    return TD_OK;
}

void td_api_texts_free(td_api_texts *texts) {
    if (!texts)
        return;
    if (texts->api) {
        texts->api->text_requests--;
        TD_TAKE(texts->api)->text_bytes -= texts->len_bytes;
    }
    if (texts->done) {
        texts->abandoned = true;
        uv_cancel((uv_req_t *)&texts->work);
        return;
    }
    td_tokens_clear(&texts->tokens);
    td_chat_form_clear(&texts->form);
    td_secret_free(texts->messages);
    td_secret_free(texts->ids);
    td_offered_tokenizer_release(texts->tokenizer);
    td_secret_free(texts->samples);
    td_secret_free(texts->bytes);
    free(texts);
}
