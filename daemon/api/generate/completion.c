#include "daemon/api/generate/completion.h"

#include <string.h>

#include "engine/generation/conversation.h"
#include "models/decoder/stages.h"
#include "models/text/unicode.h"

enum { USUAL_TOKENS = 16, USUAL_CHAT_TOKENS = 512 };

/* ---- Options ---- */

static td_status read_sampling(const Tandem__V1__GenerateRequest *request, td_completion *c) {
    c->temperature = request->temperature;
    c->top_p = request->top_p == 0 ? 1 : request->top_p;
    TD_REQUIRE(c->temperature >= 0 && c->temperature <= TD_MAX_TEMPERATURE, TD_EINVAL,
               "temperature must be from 0 to %g", (double)TD_MAX_TEMPERATURE);
    TD_REQUIRE(c->top_p > 0 && c->top_p <= 1, TD_EINVAL, "top_p must be above 0, and at most 1");
    TD_REQUIRE(request->top_logprobs <= TD_MAX_TOP_LOGPROBS, TD_EINVAL,
               "logprobs are given for at most %d tokens", TD_MAX_TOP_LOGPROBS);
    if (request->logprobs || request->top_logprobs)
        c->scores_each = 1 + TD_MIN(request->top_logprobs, c->decoder.is.vocabulary);
    const char *needs_scores = c->top_p < 1                              ? "top_p"
                               : c->scores_each                          ? "logprobs"
                               : request->has_seed && c->temperature > 0 ? "seed"
                                                                         : NULL;
    TD_REQUIRE(!needs_scores || c->decoder.is.reveals_scores, TD_EINVAL,
               "%s is not supported, since the model reveals only each token; its owner can allow "
               "it with \"reveal\": \"scores\"",
               needs_scores);
    if (!request->has_seed)
        return td_random_bytes(&c->seed, sizeof c->seed);
    memcpy(&c->seed, &request->seed, sizeof request->seed);
    return TD_OK;
}

static td_status read_stops(const Tandem__V1__GenerateRequest *request, td_completion *c) {
    TD_REQUIRE(request->n_stop <= TD_MAX_STOP_STRINGS, TD_EINVAL, "at most %d stop strings",
               TD_MAX_STOP_STRINGS);
    TD_REQUIRE(!request->n_stop || c->tokenizer, TD_EINVAL,
               "the model has no tokeniser, so it takes no stop strings");
    for (size_t i = 0; i < request->n_stop; i++) {
        td_string stop = {(const char *)request->stop[i].data, request->stop[i].len};
        TD_REQUIRE(stop.len_bytes && stop.len_bytes <= TD_MAX_STOP_BYTES &&
                       td_unicode_valid_bytes(stop) == stop.len_bytes,
                   TD_EINVAL, "a stop string is 1 to %d bytes of UTF-8", TD_MAX_STOP_BYTES);
        c->stops[i] =
            (td_string){memcpy(c->stop_bytes[i], stop.bytes, stop.len_bytes), stop.len_bytes};
    }
    c->answer.stops = c->stops;
    c->answer.stop_count = request->n_stop;
    return TD_OK;
}

td_status td_completion_start(td_completion *c, const Tandem__V1__GenerateRequest *request,
                              const td_offer *offer, td_offered_tokenizer *tokenizer) {
    const bool chats = request->n_messages;
    c->decoder.is = offer->decoder->is;
    c->tokenizer = tokenizer ? td_offered_tokenizer_hold(tokenizer) : NULL;
    c->most_tokens = request->max_tokens ? request->max_tokens
                     : chats             ? USUAL_CHAT_TOKENS
                                         : USUAL_TOKENS;
    c->most_tokens = TD_MIN(c->most_tokens, c->decoder.is.context);
    c->end_id_count = request->ignore_end ? 0 : offer->text.end_id_count;
    memcpy(c->end_ids, offer->text.end_ids, sizeof c->end_ids);
    c->answer.drops_space = chats && tokenizer && td_tokenizer_adds_space(tokenizer->tokenizer);
    TD_TRY(read_sampling(request, c));
    TD_TRY(read_stops(request, c));
    TD_ALLOC_SECRET(c->tokens, c->most_tokens);
    TD_ALLOC_SECRET(c->scores, (size_t)c->most_tokens * c->scores_each);
    return TD_OK;
}

void td_completion_clear(td_completion *c) {
    td_offered_tokenizer_release(c->tokenizer);
    td_answer_clear(&c->answer);
    td_secret_free(c->tokens);
    td_secret_free(c->scores);
    td_secret_free(c->candidates);
}

/* ---- Tokens ---- */

static td_string spell(const td_completion *c, uint32_t token) {
    return c->tokenizer ? td_tokenizer_spell(c->tokenizer->tokenizer, token) : (td_string){0};
}

static td_status draw(td_completion *c, const uint64_t *logits, uint32_t *token) {
    const uint32_t count = c->decoder.is.vocabulary;
    if (!c->candidates)
        TD_ALLOC_SECRET(c->candidates, count);
    td_candidates_fill(logits, count, c->candidates);
    if (c->top_p < 1 || c->scores_each > 1)
        td_candidates_sort(c->candidates, count);
    uint64_t random;
    td_random_stream(&c->seed, c->count, 0, &random, sizeof random);
    td_candidate drawn = c->candidates[td_candidates_draw(
        c->candidates, count, c->temperature, c->top_p, (double)(random >> 11) * 0x1p-53)];
    for (size_t i = 0; i < c->scores_each; i++)
        c->scores[(size_t)c->count * c->scores_each + i] = i ? c->candidates[i - 1] : drawn;
    *token = drawn.token;
    return TD_OK;
}

td_status td_completion_add(td_completion *c, const uint64_t *result, uint32_t *token) {
    if (c->decoder.is.reveals_scores)
        TD_TRY(draw(c, result, token));
    else
        *token = td_token_of(&c->decoder, *result);
    TD_REQUIRE(*token < c->decoder.is.vocabulary, TD_EPEER, "the result is no token of the model");
    c->tokens[c->count++] = *token;
    for (uint32_t i = 0; i < c->end_id_count; i++)
        c->stopped |= *token == c->end_ids[i];
    if (!c->stopped)
        TD_TRY(td_answer_add(&c->answer, spell(c, *token)));
    c->stopped |= c->answer.stopped;
    return TD_OK;
}

/* ---- News ---- */

/* The lists are those of the likeliest, where each token's own score has a gap, and then that of
 * the tokens' own. */
static td_status tell_scores(const td_completion *c, td_completion_news *news) {
    const size_t each = c->scores_each, count = news->message.n_tokens * each;
    TD_ALLOC_SECRET(news->scores, count);
    TD_ALLOC(news->lists, count + news->message.n_tokens);
    news->message.logprobs = news->lists + count;
    for (size_t i = 0; i < count; i++) {
        const td_candidate *from = &c->scores[c->sent_tokens * each + i];
        td_string spelling = spell(c, from->token);
        Tandem__V1__TokenScore *score = news->lists[i] = &news->scores[i];
        tandem__v1__token_score__init(score);
        score->token = from->token;
        score->logprob = from->logprob;
        score->spelling = (ProtobufCBinaryData){spelling.len_bytes, (uint8_t *)spelling.bytes};
        if (i % each)
            continue;
        score->likeliest = news->lists + i + 1;
        score->n_likeliest = each - 1;
        news->message.logprobs[news->message.n_logprobs++] = score;
    }
    return TD_OK;
}

td_status td_completion_tell(const td_completion *c, td_completion_news *news) {
    Tandem__V1__GenerateResponse *m = &news->message;
    tandem__v1__generate_response__init(m);
    if ((m->text.len = c->answer.ready_bytes - c->sent_bytes))
        m->text.data = (uint8_t *)c->answer.text + c->sent_bytes;
    m->tokens = c->tokens + c->sent_tokens;
    m->n_tokens = c->count - c->sent_tokens;
    return c->scores_each ? tell_scores(c, news) : TD_OK;
}

void td_completion_news_clear(td_completion_news *news) {
    td_secret_free(news->scores);
    free(news->lists);
}

void td_completion_mark_sent(td_completion *c) {
    c->sent_tokens = c->count;
    c->sent_bytes = c->answer.ready_bytes;
}
