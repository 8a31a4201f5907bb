/* A decoder's plain reference as a program.
 *
 *   decode MODEL score OUTPUT.bin IDS.bin...   for each text, the result at every position
 *   decode MODEL continue COUNT IDS.bin        prints the next tokens, each the likeliest
 *   decode MODEL chat MESSAGE...               prints a chat's ids; "uHi" is the user's "Hi"
 *   decode MODEL formats                       prints each stage's formats
 *
 * Ids are uint32. Results are float32: logits, or with "reveal": "token" the token.
 */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/cpu.h"
#include "base/file.h"
#include "models/model.h"

static td_status append(td_plain *plain, const uint32_t *ids, uint32_t count, uint32_t scored,
                        uint64_t *results) {
    bool in_range;
    TD_TRY(td_plain_append(plain, ids, count, scored, results, &in_range));
    TD_REQUIRE(in_range, TD_ERANGE, "a value is out of range");
    return TD_OK;
}

static uint32_t likeliest(const td_decoder *d, const uint64_t *results) {
    uint32_t best = 0;
    for (uint32_t i = 0; d->is.reveals_scores && i < d->is.vocabulary; i++)
        best = (int64_t)results[i] > (int64_t)results[best] ? i : best;
    return d->is.reveals_scores ? best : td_token_of(d, *results);
}

/* Scores the text into `out`, or without that goes on for `more` tokens. */
static td_status run(const td_model *model, const char *path, FILE *out, uint32_t more) {
    const td_decoder *d = model->offer->decoder;
    TD_AUTO(td_secret_drop) uint8_t *bytes = NULL;
    TD_AUTO(td_workers_drop) td_workers *workers = NULL;
    TD_AUTO(td_plain_drop) td_plain *plain = NULL;
    TD_AUTO(td_drop) uint64_t *results = NULL;
    size_t len_bytes, each = d->is.reveals_scores ? d->is.vocabulary : 1;
    TD_TRY(td_file_read(path, 4 * (size_t)d->is.context, &bytes, &len_bytes));
    uint32_t count = (uint32_t)(len_bytes / 4), scored = out ? count : 1;
    TD_TRY(td_workers_new(td_usable_cpus(), NULL, false, &workers));
    TD_TRY(td_plain_new(d, model->stages, count + more, workers, &plain));
    TD_ALLOC(results, scored * each);
    TD_TRY(append(plain, (const uint32_t *)bytes, count, scored, results));
    for (size_t i = 0; out && i < scored * each; i++) {
        float value = d->is.reveals_scores ? ldexpf((float)(int64_t)results[i], -TD_LOGIT_BITS)
                                           : (float)td_token_of(d, results[i]);
        fwrite(&value, sizeof value, 1, out);
    }
    while (more--) {
        uint32_t token = likeliest(d, results);
        printf("%u\n", token);
        TD_TRY(more ? append(plain, &token, 1, 1, results) : TD_OK);
    }
    return TD_OK;
}

static void print_formats(const td_decoder *d) {
    for (const td_stage_format *f = d->stages; f <= d->stages + d->is.blocks; f++) {
        const td_cut cuts[] = {f->scores, f->attended.layer.cut, f->expand.cut,
                               f->gated,  f->fed.layer.cut,      f->project.cut};
        for (size_t i = 0; i < TD_COUNT(cuts); i++)
            printf("%2u %2u %2u%s", cuts[i].bits, cuts[i].shift, cuts[i].magnitude,
                   i + 1 < TD_COUNT(cuts) ? "   " : "\n");
    }
}

static td_status print_chat(const td_text_rules *text, char **words, size_t count) {
    TD_AUTO(td_tokenizer_drop) td_tokenizer *tokenizer = NULL;
    TD_AUTO(td_drop) td_chat_message *messages = NULL;
    uint32_t ids[TD_MAX_CONTEXT], id_count;
    TD_TRY(td_tokenizer_parse(text->tokenizer, text->tokenizer_bytes, &tokenizer));
    TD_ALLOC(messages, count);
    for (size_t i = 0; i < count; i++)
        messages[i] = (td_chat_message){(td_chat_role)strcspn("sua", (char[]){*words[i], 0}),
                                        {words[i] + 1, strlen(words[i] + 1)}};
    TD_TRY(td_chat_encode(&text->chat, tokenizer, messages, count, TD_COUNT(ids), ids, &id_count));
    for (uint32_t i = 0; i < id_count; i++)
        printf("%u\n", ids[i]);
    return TD_OK;
}

static td_status decode(int argc, char **argv) {
    TD_AUTO(td_description_drop) td_description *description = NULL;
    TD_AUTO(td_model_drop) td_model *model = NULL;
    TD_REQUIRE(argc >= 3, TD_EINVAL, "see tests/tools/decode.c");
    TD_TRY(td_description_open(argv[1], &description));
    TD_TRY(td_model_load(description, &model));
    TD_REQUIRE(model->offer->decoder, TD_EINVAL, "it is no decoder");
    if (argc == 3) {
        print_formats(model->offer->decoder);
        return TD_OK;
    }
    if (!strcmp(argv[2], "chat"))
        return print_chat(&model->offer->text, argv + 3, (size_t)argc - 3);
    TD_REQUIRE(argc >= 5, TD_EINVAL, "see tests/tools/decode.c");
    if (!strcmp(argv[2], "continue"))
        return run(model, argv[4], NULL, (uint32_t)strtoul(argv[3], NULL, 10));
    FILE *out = fopen(argv[3], "wb");
    TD_REQUIRE(out, TD_EIO, "cannot write %s", argv[3]);
    td_status status = TD_OK;
    for (int i = 4; i < argc && !status.code; i++)
        status = run(model, argv[i], out, 0);
    TD_REQUIRE(!fclose(out), TD_EIO, "cannot write %s", argv[3]);
    return status;
}

int main(int argc, char **argv) {
    td_status status = decode(argc, argv);
    if (status.code)
        fprintf(stderr, "decode: %s\n", td_error_text());
    return status.code != TD_SUCCESS;
}
