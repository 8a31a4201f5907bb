/* The pre-tokenisers, which cut text into words. */
#include <string.h>

#include "models/text/encode.h"
#include "models/text/unicode.h"

typedef enum { PLAIN, DROPPED, ALONE, DIGIT } role;

static role role_of(td_word_split_kind kind, int32_t c) {
    if (kind == TD_SPLIT_BERT)
        return td_unicode_is_space(c) ? DROPPED : td_unicode_is_punctuation(c) ? ALONE : PLAIN;
    if (!td_unicode_is_number(c))
        return PLAIN;
    return kind == TD_SPLIT_EACH_DIGIT ? ALONE : DIGIT;
}

static td_status hand_on(td_tokenizing *job, uint32_t step, td_string text, size_t start,
                         size_t end) {
    return td_tokenizing_split(job, step + 1, td_string_part(text, start, end));
}

static td_status by_roles(td_tokenizing *job, uint32_t step, td_word_split_kind kind,
                          td_string text) {
    size_t start = 0;
    role run = DROPPED;
    for (size_t at = 0, next = 0; at < text.len_bytes; at = next) {
        role now = role_of(kind, td_unicode_next(text, &next));
        if (now == run && now != ALONE)
            continue;
        if (run != DROPPED)
            TD_TRY(hand_on(job, step, text, start, at));
        start = at;
        run = now;
    }
    return run == DROPPED ? TD_OK : hand_on(job, step, text, start, text.len_bytes);
}

static td_status by_pattern(td_tokenizing *job, uint32_t step, td_word_split_kind kind,
                            td_string text) {
    td_matcher *matcher = &job->matchers[step];
    TD_TRY(td_matcher_start(matcher, text));
    for (size_t done = 0, from = 0, start, end; done < text.len_bytes; done = end) {
        TD_TRY(td_matcher_find(matcher, job->tokenizer->patterns[step], from, &job->effort, &start,
                               &end));
        if (kind != TD_SPLIT_KEEP_MATCHES)
            TD_TRY(hand_on(job, step, text, done, start));
        if (kind != TD_SPLIT_DROP_MATCHES)
            TD_TRY(hand_on(job, step, text, start, end));
        from = end;
        if (start == end && end < text.len_bytes)
            td_unicode_next(text, &from);
    }
    return TD_OK;
}

td_status td_tokenizing_add_space(td_scratch *copy, td_string *text) {
    TD_TRY(td_scratch_reserve(copy, text->len_bytes + 1));
    copy->bytes[0] = ' ';
    memcpy(copy->bytes + 1, text->bytes, text->len_bytes);
    *text = (td_string){(char *)copy->bytes, text->len_bytes + 1};
    return TD_OK;
}

static td_status prefix_space(td_tokenizing *job, uint32_t step, td_string text) {
    if (text.bytes[0] != ' ')
        TD_TRY(td_tokenizing_add_space(&job->prefixed[step], &text));
    return td_tokenizing_split(job, step + 1, text);
}

td_status td_tokenizing_split(td_tokenizing *job, uint32_t step, td_string text) {
    const td_token_rules *r = &job->tokenizer->rules;
    if (!text.len_bytes)
        return TD_OK;
    TD_TRY(td_effort_spend(&job->effort, text.len_bytes));
    if (step == r->split_count)
        return (r->bpe ? td_tokenizing_bpe : td_tokenizing_wordpiece)(job, text);
    td_word_split_kind kind = r->splits[step].kind;
    if (kind == TD_SPLIT_PREFIX_SPACE)
        return prefix_space(job, step, text);
    return (kind >= TD_SPLIT_ISOLATE_MATCHES ? by_pattern : by_roles)(job, step, kind, text);
}
