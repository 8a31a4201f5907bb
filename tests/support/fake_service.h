/* A stand-in for daemon/service.h. A program that includes this gets these definitions in place of
 * the real ones, so it is no part of the support library.
 *
 * The model "pair" gives sum = a + b and difference = a - b. "kinds" takes three integers of three
 * types, and gives them back together with the largest one's place as a number and as a word.
 * "words" is sample_words_new, and "sentences" the same with an embedding as its output.
 * "talker" has that tokeniser too, and generates with its prompt's ids as logits. */
#ifndef TD_TESTS_FAKE_SERVICE_H
#define TD_TESTS_FAKE_SERVICE_H

#include <string.h>

#include "daemon/service.h"
#include "tests/support/sample_words.h"

#define PORT(text, kind)                                                                           \
    {                                                                                              \
        .name = (text), .type = (kind), .rank = 2, .dims = {1, 2}, .unit = 1.0 / 4096,             \
        .magnitude = 22                                                                            \
    }

#define STAMP .version = 1, .revision = "0123456789abcdef0123456789abcdef"

static td_port inputs[] = {PORT("a", TD_TYPE_FP32), PORT("b", TD_TYPE_FP64)};
static td_port outputs[] = {PORT("sum", TD_TYPE_FP32), PORT("difference", TD_TYPE_FP16)};
static td_graph graph = {
    .format = {40, 16, 12, .rounding = TD_ROUNDING_FAST, .protocol = TD_PROTOCOL_CHEETAH},
    .inputs = inputs,
    .input_count = 2,
    .outputs = outputs,
    .output_count = 2};
static char *labels[] = {"left", "right"};
static const td_offer pair = {
    .name = "pair",
    STAMP,
    .graph = &graph,
    .labels = {labels, 2},
    .preprocess = {.present = true, .resize_shorter = 256, .scale = 0.5, .std = {1, 2, 3, 4}}};

#define SCALAR(text, kind)                                                                         \
    { .name = (text), .type = (kind), .unit = 1, .magnitude = 22 }
#define LARGEST .unit = 1, .finish = TD_FINISH_ARGMAX, .finish_size = 3, .finish_inner = 1

static char *numbers[] = {"10", "-20", "30"}, *texts[] = {"long", "", "caf\xc3\xa9"};
static td_port kinds_inputs[] = {SCALAR("long", TD_TYPE_INT64), SCALAR("int", TD_TYPE_INT32),
                                 SCALAR("byte", TD_TYPE_UINT8)};
static td_port kinds_outputs[] = {
    {.name = "all", .type = TD_TYPE_INT32, .rank = 1, .dims = {3}, .unit = 1},
    {.name = "number", .type = TD_TYPE_INT64, LARGEST, .classes = {numbers, 3}},
    {.name = "word", .type = TD_TYPE_BYTES, LARGEST, .classes = {texts, 3}}};
static td_graph kinds_graph = {
    .format = {40, 16, 12, .rounding = TD_ROUNDING_EXACT, .protocol = TD_PROTOCOL_CHEETAH},
    .inputs = kinds_inputs,
    .input_count = 3,
    .outputs = kinds_outputs,
    .output_count = 3};
static const td_offer kinds = {.name = "kinds", STAMP, .graph = &kinds_graph};

static td_offer *words, *sentences;
static td_offer talker;
static td_offered_tokenizer *words_tokenizer;

static uv_loop_t *service_loop;
static _Atomic bool away, full, stuck; /* jobs wait while it is stuck */
static _Atomic enum td_code job_failure;
static _Atomic int cancellations, thousandths_done;

struct td_job {
    uv_timer_t timer;
    const td_offer *offer;
    td_job_done *done;
    void *context;
    uint32_t samples;
    td_generation_order generation;
    uint64_t values[];
};

static td_offer *sentences_new(void) {
    td_offer *offer = sample_words_new();
    free(offer->name);
    offer->name = "sentences";
    for (td_offer *each = offer; each; each = each->longer) {
        free(each->graph->outputs->name);
        *each->graph->outputs = (td_port)PORT("embedding", TD_TYPE_FP32);
    }
    return offer;
}

static td_status set_up_talker(void) {
    static td_decoder decoder = {.is = {.vocabulary = 8, .context = 200, .reveals_scores = true}};
    talker = *words;
    talker.name = "talker";
    talker.decoder = &decoder;
    decoder.is.vocabulary = td_tokenizer_id_count(words_tokenizer->tokenizer);
    return td_chat_form_recognise(
        "'<|im_start|>'+message.role+'\\n'+message.content+'<|im_end|>' '<|im_start|>assistant\\n'",
        "", "", &talker.text.chat);
}

td_status td_service_find(td_service *service, const char *name, uint32_t version,
                          const td_offer **offer) {
    (void)service;
    TD_REQUIRE(!away, TD_EUNAVAILABLE, "vendor is away");
    if (!words) {
        words = sample_words_new();
        sentences = sentences_new();
        td_offer_stamp(words, pair.version, pair.revision);
        td_offer_stamp(sentences, pair.version, pair.revision);
        TD_TRY(td_offered_tokenizer_new(words, words->text.tokenizer, 1, &words_tokenizer));
        TD_TRY(set_up_talker());
    }
    *offer = !strcmp(name, "kinds")       ? &kinds
             : !strcmp(name, "words")     ? words
             : !strcmp(name, "sentences") ? sentences
             : !strcmp(name, "talker")    ? &talker
                                          : &pair;
    TD_REQUIRE(!strcmp(name, (*offer)->name) || !strcmp(name, "vendor/pair"), TD_ENOTFOUND,
               "nobody offers %s", name);
    TD_REQUIRE(version <= 1, TD_ENOTFOUND, "model \"%s\" has no version %u", name, version);
    return TD_OK;
}

td_offered_tokenizer *td_service_tokenizer(td_service *service, const td_offer *offer) {
    (void)service;
    return offer == words || offer == sentences || offer == &talker ? words_tokenizer : NULL;
}

static void free_job(uv_handle_t *timer) {
    free(timer);
}

static void finish_job(uv_timer_t *timer) {
    static const td_layer_cost layers[] = {{3, "linear", 0.5, 0.25, UINT64_C(5) << 32, 7, 1}};
    td_job *job = (td_job *)timer;
    uint32_t token;
    if (stuck || (job->generation.next && job->generation.next(job->context, job->values, &token)))
        return;
    const uint64_t *second = job->values + (job->offer == &pair ? (size_t)2 * job->samples : 0);
    TD_AUTO(td_drop) bool *in_range = malloc(job->samples);
    if (!in_range)
        abort();
    memset(in_range, true, job->samples);
    td_job_result result = {.in_range = in_range,
                            .offer = job->offer,
                            .samples = job->samples,
                            .outputs = (const uint64_t *[]){job->values, second, second},
                            .seconds = 1.5,
                            .bytes = 1000,
                            .online_bytes = 100,
                            .rounds = 10,
                            .prepared = true,
                            .layers = layers,
                            .layer_count = 1};
    if (job_failure)
        result = (td_job_result){.status = td_fail(job_failure, "sample 1 went wrong")};
    job->done(job->context, &result);
    uv_close((uv_handle_t *)timer, free_job);
}

td_status td_service_submit(td_service *service, const td_offer *offer, uint32_t samples,
                            const uint64_t *const *values, td_job_done *done, void *context,
                            td_job **out) {
    (void)service;
    TD_REQUIRE(!full, TD_ELIMIT, "the queue is full");
    size_t tokens = td_graph_tokens(offer->graph), count = TD_MAX(tokens, 2u) * samples;
    td_job *job = *out = malloc(sizeof *job + 2 * count * sizeof *job->values);
    TD_REQUIRE(job, TD_ENOMEM, "out of memory");
    *job = (td_job){.offer = offer, .done = done, .context = context, .samples = samples};
    for (size_t i = 0; offer == &pair && i < count; i++) {
        job->values[i] = values[0][i] + values[1][i];
        job->values[count + i] = values[0][i] - values[1][i];
    }
    for (size_t i = 0; offer == &kinds && i < (size_t)3 * samples; i++)
        job->values[i] = values[i % 3][i / 3];
    memcpy(job->values, values[0], tokens * samples * sizeof **values);
    uv_timer_init(service_loop, &job->timer);
    uv_timer_start(&job->timer, finish_job, 0, 5);
    return TD_OK;
}

td_status td_service_generate(td_service *service, const td_offer *offer,
                              const td_generation_order *order, td_job **out) {
    (void)service;
    TD_REQUIRE(!full, TD_ELIMIT, "the queue is full");
    const size_t count = offer->decoder->is.vocabulary;
    td_job *job = *out = malloc(sizeof *job + count * sizeof *job->values);
    TD_REQUIRE(job, TD_ENOMEM, "out of memory");
    *job = (td_job){.offer = offer, order->done, order->context, 1, *order};
    for (size_t i = 0; i < count; i++)
        job->values[i] = order->prompt[i % order->prompt_tokens];
    uv_timer_init(service_loop, &job->timer);
    uv_timer_start(&job->timer, finish_job, 0, 1);
    return TD_OK;
}

void td_job_cancel(td_job *job) {
    uv_close((uv_handle_t *)&job->timer, free_job);
    cancellations++;
}

td_job_progress td_job_get_progress(const td_job *job) {
    uint64_t done = (uint64_t)thousandths_done;
    return (td_job_progress){done ? TD_JOB_EVALUATING : TD_JOB_QUEUED, done, 1000, job->samples, 0};
}

td_status td_service_describe(td_service *service, td_service_state *state) {
    (void)service;
    static const td_devices no_cards;
    static const td_model_state model = {&pair, 1, 2, 3, 4, 5, 6};
    static const td_peer_state peers[] = {
        {"clinic", NULL, false, "said \xff", "", NULL, 0, .has_quota = false},
        {"vendor", "vendor.example:7400", true, "", "cuda", &model, 1, .has_quota = false}};
    *state = (td_service_state){!away, peers, 2, "cpu", "avx2", 6,
                                7,     8,     9, 10,    11,     .devices = &no_cards};
    return TD_OK;
}

#endif
