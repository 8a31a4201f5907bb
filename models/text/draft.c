#include "models/text/draft.h"

#include "models/text/normalize.h"

td_status td_draft_id(td_token_draft *d, td_json value, uint32_t *id) {
    TD_TRY(td_json_require(value));
    TD_TRY(td_json_u32(value, 0, TD_MAX_TOKEN_IDS - 1, id));
    d->rules.id_count = TD_MAX(d->rules.id_count, *id + 1);
    return TD_OK;
}

static td_added_token *find_added(const td_token_draft *d, const char *content) {
    for (uint32_t i = 0; i < d->added_count; i++)
        if (!strcmp(d->added[i].content, content))
            return &d->added[i];
    return NULL;
}

td_status td_draft_find(const td_token_draft *d, const char *content, uint32_t *id) {
    const td_added_token *added = find_added(d, content);
    const td_token *token = td_lexicon_find(&d->vocab, td_string_of(content));
    TD_REQUIRE(*content && (added || token), TD_EINVAL, "the vocabulary lacks the token \"%s\"",
               content);
    *id = added ? added->id : token->id;
    return TD_OK;
}

static td_status read_added_flags(const td_token_draft *d, td_json entry, td_added_token *token) {
    bool special = false, single_word = false, lstrip = false, rstrip = false;
    TD_TRY(td_tokenizer_json_flag(entry, "special", &special));
    TD_TRY(td_tokenizer_json_flag(entry, "single_word", &single_word));
    TD_TRY(td_tokenizer_json_flag(entry, "lstrip", &lstrip));
    TD_TRY(td_tokenizer_json_flag(entry, "rstrip", &rstrip));
    token->flags = single_word * TD_TOKEN_SINGLE_WORD | lstrip * TD_TOKEN_LSTRIP |
                   rstrip * TD_TOKEN_RSTRIP | (special && d->generates) * TD_TOKEN_SPECIAL;
    bool normalized = !special;
    TD_TRY(td_tokenizer_json_flag(entry, "normalized", &normalized));
    free(TD_TAKE(token->normalized));
    if (!normalized)
        return TD_OK;
    TD_AUTO(td_normalizer_clear) td_normalizer normalizer = {0};
    td_string text;
    TD_TRY(td_normalize(&normalizer, d->rules.normalizing, td_string_of(token->content), &text));
    TD_REQUIRE(text.len_bytes, TD_EUNSUPPORTED, "the normaliser leaves nothing of \"%s\"",
               entry.path);
    token->normalized = strndup(text.bytes, text.len_bytes);
    TD_REQUIRE(token->normalized, TD_ENOMEM, "out of memory");
    return TD_OK;
}

static td_status gather_added(const td_token_draft *d, bool normalized, td_lexicon *lexicon) {
    TD_ALLOC(lexicon->tokens, d->added_count);
    for (uint32_t i = 0; i < d->added_count; i++) {
        const td_added_token *added = &d->added[i];
        if ((added->normalized != NULL) == normalized)
            lexicon->tokens[lexicon->count++] =
                (td_token){td_string_of(normalized ? added->normalized : added->content), added->id,
                           added->flags};
    }
    uint32_t count = lexicon->count;
    TD_TRY(td_lexicon_sort(lexicon));
    TD_REQUIRE(lexicon->count == count, TD_EUNSUPPORTED,
               "two added tokens are the same once they are normalised");
    return TD_OK;
}

/* Like `tokenizers`, this ignores the ids in the list: new tokens are numbered on from the size of
 * the vocabulary, and one that comes again changes only its flags. */
td_status td_draft_added_tokens(td_token_draft *d, td_json list) {
    size_t count = 0;
    TD_TRY(td_json_array(list, &count));
    TD_REQUIRE(count <= TD_MAX_ADDED_TOKENS, TD_ELIMIT,
               "there are %zu added tokens; the limit is %d", count, TD_MAX_ADDED_TOKENS);
    TD_ALLOC(d->added, count);
    d->added_count = 0;
    uint32_t next_id = d->vocab.count;
    for (size_t i = 0; i < count; i++) {
        td_json entry = td_json_element(list, i);
        const char *content = NULL;
        TD_TRY(td_tokenizer_json_string(entry, "content", &content));
        TD_REQUIRE(content, TD_EINVAL, "\"%s\" has no content", entry.path);
        if (!*content)
            continue;
        td_added_token *token = find_added(d, content);
        if (!token) {
            const td_token *known = td_lexicon_find(&d->vocab, td_string_of(content));
            token = &d->added[d->added_count++];
            *token = (td_added_token){.content = content, .id = known ? known->id : next_id++};
        }
        TD_TRY(read_added_flags(d, entry, token));
    }
    if (next_id > d->vocab.count)
        d->rules.id_count = TD_MAX(d->rules.id_count, next_id);
    TD_TRY(gather_added(d, false, &d->rules.added_raw));
    return gather_added(d, true, &d->rules.added_normalized);
}

static void clear_draft(td_token_draft *d) {
    td_token_rules_clear(&d->rules);
    free(d->vocab.tokens);
    free(d->plain_bytes);
    for (uint32_t i = 0; i < d->added_count; i++)
        free(d->added[i].normalized);
    free(d->added);
}

td_status td_tokenizer_json_convert(const cJSON *root, bool generates, char **form,
                                    size_t *len_bytes) {
    TD_AUTO(clear_draft) td_token_draft d = {.generates = generates};
    td_json file = td_json_root(root), model = td_tokenizer_json_member(file, "model");
    TD_TRY(td_tokenizer_json_model(model, &d.rules.bpe));
    TD_REQUIRE(!generates || d.rules.bpe, TD_EUNSUPPORTED, "a model that generates needs BPE");
    if (generates)
        TD_TRY(td_draft_sentencepiece(&d, file));
    if (!d.rules.start) {
        TD_TRY(td_draft_normalizer(&d, td_tokenizer_json_member(file, "normalizer")));
        TD_TRY(td_draft_pre_tokenizer(&d, td_tokenizer_json_member(file, "pre_tokenizer")));
    }
    TD_REQUIRE(d.rules.start || d.byte_level == d.rules.bpe, TD_EUNSUPPORTED,
               "%s the ByteLevel pre-tokeniser is not supported",
               d.rules.bpe ? "BPE without" : "WordPiece with");
    TD_TRY(td_draft_model(&d, model));
    TD_TRY(td_draft_added_tokens(&d, td_tokenizer_json_member(file, "added_tokens")));
    TD_TRY(td_draft_post_processor(&d, td_tokenizer_json_member(file, "post_processor")));
    if (generates)
        TD_TRY(td_draft_spellings(&d));
    return td_token_rules_write(&d.rules, form, len_bytes);
}
