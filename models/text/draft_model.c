/* The "model" of a tokenizer.json: its vocabulary and merges. */
#include "models/text/draft.h"
#include "models/text/unicode.h"

static td_status read_vocab(td_token_draft *d, td_json vocab) {
    TD_REQUIRE(cJSON_IsObject(vocab.item), TD_EINVAL, "the vocabulary must be an object");
    int count = cJSON_GetArraySize(vocab.item);
    TD_REQUIRE(count <= TD_MAX_VOCABULARY, TD_ELIMIT,
               "the vocabulary has %d tokens; the limit is %d", count, TD_MAX_VOCABULARY);
    TD_ALLOC(d->vocab.tokens, (size_t)count);
    for (const cJSON *item = vocab.item->child; item; item = item->next) {
        td_token *token = &d->vocab.tokens[d->vocab.count++];
        token->text = td_string_of(item->string);
        /* No text yields a blank line of vocab.txt, so it needs no row in the model. */
        if (token->text.len_bytes)
            TD_TRY_IN(td_draft_id(d, (td_json){item, "id"}, &token->id), "the token \"%s\"",
                      item->string);
    }
    return td_lexicon_sort(&d->vocab);
}

static td_status read_wordpiece(td_token_draft *d, td_json model) {
    td_token_rules *r = &d->rules;
    const char *unknown = "[UNK]", *prefix = "##";
    r->most_word_characters = 100;
    TD_TRY(td_tokenizer_json_string(model, "unk_token", &unknown));
    TD_TRY(td_tokenizer_json_string(model, "continuing_subword_prefix", &prefix));
    TD_TRY(td_json_u32(td_tokenizer_json_member(model, "max_input_chars_per_word"), 0, UINT32_MAX,
                       &r->most_word_characters));
    TD_TRY(td_draft_find(d, unknown, &r->unknown_id));
    r->continuing_prefix = td_string_of(prefix);
    TD_ALLOC(r->vocabulary.tokens, d->vocab.count);
    for (uint32_t i = 0; i < d->vocab.count; i++)
        if (d->vocab.tokens[i].text.len_bytes)
            r->vocabulary.tokens[r->vocabulary.count++] = d->vocab.tokens[i];
    return TD_OK;
}

static td_status read_byte_tokens(td_token_draft *d, bool whole_words) {
    td_token_rules *r = &d->rules;
    size_t total_bytes = 0;
    for (uint32_t i = 0; i < d->vocab.count; i++)
        total_bytes += d->vocab.tokens[i].text.len_bytes;
    TD_ALLOC(d->plain_bytes, total_bytes);
    TD_ALLOC(r->vocabulary.tokens, d->vocab.count);
    char *out = d->plain_bytes;
    for (uint32_t i = 0; i < d->vocab.count; i++) {
        td_token token = {td_draft_unspell(d, d->vocab.tokens[i].text, out), d->vocab.tokens[i].id,
                          0};
        out += token.text.len_bytes;
        r->longest_token_bytes = TD_MAX(r->longest_token_bytes, (uint32_t)token.text.len_bytes);
        size_t first_bytes = 1; /* of the first byte or character */
        if (r->start && token.text.len_bytes)
            first_bytes = 0, td_unicode_next(token.text, &first_bytes);
        if (token.text.len_bytes == first_bytes || (token.text.len_bytes && whole_words))
            r->vocabulary.tokens[r->vocabulary.count++] = token;
    }
    return td_lexicon_sort(&r->vocabulary);
}

/* "left right", or in newer files ["left", "right"]. */
static td_status read_merge(const td_token_draft *d, const cJSON *item, td_merge *merge) {
    TD_AUTO(td_drop) char *left = NULL, *joined = NULL;
    const char *right = NULL, *space = cJSON_IsString(item) ? strchr(item->valuestring, ' ') : NULL;
    if (space && !strchr(space + 1, ' ')) {
        left = strndup(item->valuestring, (size_t)(space - item->valuestring));
        right = space + 1;
    } else if (cJSON_IsArray(item) && cJSON_GetArraySize(item) == 2 &&
               cJSON_IsString(item->child) && cJSON_IsString(item->child->next)) {
        left = strdup(item->child->valuestring);
        right = item->child->next->valuestring;
    }
    TD_REQUIRE(right, TD_EINVAL, "it must be two tokens");
    TD_REQUIRE(left, TD_ENOMEM, "out of memory");
    TD_ALLOC(joined, strlen(left) + strlen(right) + 1);
    stpcpy(stpcpy(joined, left), right);
    TD_TRY(td_draft_find(d, left, &merge->left));
    TD_TRY(td_draft_find(d, right, &merge->right));
    return td_draft_find(d, joined, &merge->result);
}

static int by_pair_then_rank(const void *left, const void *right) {
    const td_merge *a = left, *b = right;
    if (td_merge_key(a) != td_merge_key(b))
        return td_merge_key(a) < td_merge_key(b) ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static td_status read_merges(td_token_draft *d, td_json list) {
    td_token_rules *r = &d->rules;
    size_t count = 0;
    TD_TRY(td_json_require(list));
    TD_TRY(td_json_array(list, &count));
    TD_REQUIRE(count <= TD_MAX_MERGES, TD_ELIMIT, "there are %zu merges; the limit is %d", count,
               TD_MAX_MERGES);
    TD_ALLOC(r->merges, count);
    uint32_t rank = 0;
    for (const cJSON *item = list.item->child; item; item = item->next, rank++) {
        r->merges[rank].rank = rank;
        TD_TRY_IN(read_merge(d, item, &r->merges[rank]), "merge %u", rank + 1);
    }
    qsort(r->merges, count, sizeof *r->merges, by_pair_then_rank);
    /* A pair that is listed twice has its last rank. */
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || td_merge_key(&r->merges[i]) != td_merge_key(&r->merges[i + 1]))
            r->merges[r->merge_count++] = r->merges[i];
    return TD_OK;
}

static td_status refuse_bpe_options(const td_token_draft *d, td_json model) {
    static const char *const keys[] = {"byte_fallback", "dropout", "continuing_subword_prefix",
                                       "end_of_word_suffix"};
    for (size_t i = d->rules.start != TD_FROM_BYTES; i < TD_COUNT(keys); i++) {
        const cJSON *value = td_tokenizer_json_member(model, keys[i]).item;
        bool off = !value || cJSON_IsFalse(value) ||
                   (cJSON_IsNumber(value) && value->valuedouble == 0) ||
                   (cJSON_IsString(value) && !*value->valuestring);
        TD_REQUIRE(off, TD_EUNSUPPORTED, "BPE with \"%s\" is not supported", keys[i]);
    }
    return TD_OK;
}

static td_status read_bpe(td_token_draft *d, td_json model) {
    const char *unknown = NULL;
    bool fused = false, whole_words = false;
    TD_TRY(refuse_bpe_options(d, model));
    TD_TRY(td_tokenizer_json_string(model, "unk_token", &unknown));
    TD_TRY(td_tokenizer_json_flag(model, "fuse_unk", &fused));
    TD_TRY(td_tokenizer_json_flag(model, "ignore_merges", &whole_words));
    TD_TRY(read_byte_tokens(d, whole_words));
    uint32_t known_bytes = 0;
    for (uint32_t i = 0; i < d->rules.vocabulary.count; i++)
        known_bytes += d->rules.vocabulary.tokens[i].text.len_bytes == 1;
    if (unknown && !d->rules.start && known_bytes < 256) {
        d->rules.unknown = fused ? TD_UNKNOWN_FUSED : TD_UNKNOWN_EACH;
        TD_TRY(td_draft_find(d, unknown, &d->rules.unknown_id));
    }
    return read_merges(d, td_tokenizer_json_member(model, "merges"));
}

td_status td_draft_model(td_token_draft *d, td_json model) {
    TD_TRY(read_vocab(d, td_json_member(model, "vocab")));
    return (d->rules.bpe ? read_bpe : read_wordpiece)(d, model);
}
