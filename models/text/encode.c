#include "models/text/encode.h"

#include "models/text/unicode.h"

td_status td_tokenizing_room(const td_tokenizing *job, size_t tokens) {
    TD_REQUIRE(tokens <= job->most - job->count, TD_ELIMIT,
               "the text is too long: the limit is %u tokens", job->most);
    return TD_OK;
}

td_status td_tokenizing_emit(td_tokenizing *job, uint32_t id) {
    TD_TRY(td_tokenizing_room(job, 1));
    job->ids[job->count] = id;
    job->types[job->count++] = job->type;
    return TD_OK;
}

static bool touches_word(td_string text, size_t start, size_t end) {
    return (start && td_unicode_is_word(td_unicode_previous(text, &start))) ||
           (end < text.len_bytes && td_unicode_is_word(td_unicode_next(text, &end)));
}

static size_t before_spaces(td_string text, size_t at, size_t least) {
    for (size_t next = at; at > least && td_unicode_is_space(td_unicode_previous(text, &next));)
        at = next;
    return at;
}

static size_t after_spaces(td_string text, size_t at) {
    for (size_t next = at;
         at < text.len_bytes && td_unicode_is_space(td_unicode_next(text, &next));)
        at = next;
    return at;
}

/* Normalising moves bytes, so after it all of them count as typed. */
static bool stays_text(const td_tokenizing *job, const td_lexicon *added, const td_token *token,
                       const char *found) {
    return job->typed && token->flags & TD_TOKEN_SPECIAL &&
           (added != &job->tokenizer->rules.added_raw ||
            memchr(job->typed + (found - job->start), 1, token->text.len_bytes));
}

/* Emits the added tokens in the text, the leftmost and longest first, and hands on the rest. */
static td_status around_added(td_tokenizing *job, const td_lexicon *added, td_string text,
                              td_status (*rest)(td_tokenizing *, td_string)) {
    size_t done = 0;
    for (size_t at = 0; added->count && at < text.len_bytes;) {
        const td_token *token;
        TD_TRY(td_lexicon_longest(*added, td_string_part(text, at, text.len_bytes), &job->effort,
                                  &token));
        if (token && stays_text(job, added, token, text.bytes + at))
            token = NULL;
        size_t start = at;
        at += token ? token->text.len_bytes : 1;
        if (!token || (token->flags & TD_TOKEN_SINGLE_WORD && touches_word(text, start, at)))
            continue;
        if (token->flags & TD_TOKEN_LSTRIP)
            start = before_spaces(text, start, done);
        if (done < start)
            TD_TRY(rest(job, td_string_part(text, done, start)));
        TD_TRY(td_tokenizing_emit(job, token->id));
        /* As in `tokenizers`, the search goes on inside the spaces that were stripped. */
        done = token->flags & TD_TOKEN_RSTRIP ? after_spaces(text, at) : at;
        TD_TRY(td_effort_spend(&job->effort, done - at));
    }
    return done < text.len_bytes ? rest(job, td_string_part(text, done, text.len_bytes)) : TD_OK;
}

static td_status encode_plain(td_tokenizing *job, td_string text) {
    td_bpe_start start = job->tokenizer->rules.start;
    bool spaced = text.bytes[0] == ' ' || td_starts_with_space_sign(text);
    if (start == TD_SPACE_ALWAYS ||
        (!spaced && (start == TD_SPACE_IF_MISSING ||
                     (start == TD_SPACE_AT_START && text.bytes == job->start))))
        TD_TRY(td_tokenizing_add_space(&job->spaced, &text));
    return td_tokenizing_split(job, 0, text);
}

static td_status encode_raw(td_tokenizing *job, td_string text) {
    const td_token_rules *r = &job->tokenizer->rules;
    TD_TRY(td_normalize(&job->normalizer, r->normalizing, text, &text));
    return around_added(job, &r->added_normalized, text, encode_plain);
}

static td_status fill_template(td_tokenizing *job, td_string first, const td_string *second) {
    const td_token_rules *r = &job->tokenizer->rules;
    const td_template *template = second ? &r->pair : &r->single;
    if (job->typed)
        return around_added(job, &r->added_raw, first, encode_raw);
    for (uint32_t i = 0; i < template->count; i++) {
        const td_template_piece *piece = &template->pieces[i];
        job->type = piece->type;
        if (piece->kind == TD_TEMPLATE_TOKEN)
            TD_TRY(td_tokenizing_emit(job, piece->id));
        else
            TD_TRY(around_added(job, &r->added_raw,
                                second && piece->kind == TD_TEMPLATE_SECOND ? *second : first,
                                encode_raw));
    }
    return TD_OK;
}

static td_status check_text(td_string text, const char *name, uint32_t most) {
    TD_REQUIRE(text.len_bytes <= TD_MAX_TEXT_BYTES, TD_ELIMIT,
               "%s is too long: the limit is %u tokens and %zu bytes", name, most,
               TD_MAX_TEXT_BYTES);
    size_t valid_bytes = td_unicode_valid_bytes(text);
    TD_REQUIRE(valid_bytes == text.len_bytes, TD_EINVAL, "%s is not valid UTF-8 at byte %zu", name,
               valid_bytes);
    return TD_OK;
}

static void clear_job(td_tokenizing *job) {
    td_normalizer_clear(&job->normalizer);
    for (size_t i = 0; i < TD_MAX_SPLITS; i++) {
        td_matcher_clear(&job->matchers[i]);
        td_scratch_clear(&job->prefixed[i]);
    }
    td_scratch_clear(&job->spaced);
    td_scratch_clear(&job->symbols);
    td_scratch_clear(&job->candidates);
}

static td_status encode(const td_tokenizer *tokenizer, td_string first, const td_string *second,
                        const uint8_t *typed, uint32_t most, uint32_t *ids, uint32_t *types,
                        uint32_t *count) {
    TD_TRY(check_text(first, second ? "the first text" : "the text", most));
    if (second)
        TD_TRY(check_text(*second, "the second text", most));
    TD_AUTO(clear_job)
    td_tokenizing job = {
        .tokenizer = tokenizer,
        .effort = td_effort_for(first.len_bytes + (second ? second->len_bytes : 0)),
        .ids = ids,
        .types = types,
        .most = most,
        .start = first.bytes,
        .typed = typed,
    };
    td_status status = fill_template(&job, first, second);
    if (status.code) {
        td_wipe(ids, job.count * sizeof *ids);
        td_wipe(types, job.count * sizeof *types);
        return status;
    }
    *count = job.count;
    return TD_OK;
}

td_status td_tokenizer_encode(const td_tokenizer *tokenizer, td_string first,
                              const td_string *second, uint32_t most, uint32_t *ids,
                              uint32_t *types, uint32_t *count) {
    return encode(tokenizer, first, second, NULL, most, ids, types, count);
}

td_status td_tokenizer_encode_typed(const td_tokenizer *tokenizer, td_string text,
                                    const uint8_t *typed, uint32_t most, uint32_t *ids,
                                    uint32_t *count) {
    TD_AUTO(td_drop) uint32_t *types = NULL;
    TD_ALLOC(types, most);
    return encode(tokenizer, text, NULL, typed, most, ids, types, count);
}
