/* BPE starts from a word's bytes, and merges the neighbours of lowest rank, leftmost first. */
#include "models/text/encode.h"
#include "models/text/unicode.h"

#define NONE UINT32_MAX
enum { STEPS_PER_BYTE = 16 };

/* A linked list. One that was merged into the one before has no `next`. */
typedef struct {
    uint32_t id, previous, next;
} symbol;

/* The merge of the symbol `at` with the next, which later merges may have overtaken. */
typedef struct {
    uint32_t rank, at, result;
} candidate;

typedef struct {
    const td_token_rules *rules;
    symbol *symbols;
    candidate *heap;
    size_t heap_count;
} merging;

static bool sooner(candidate a, candidate b) {
    return a.rank != b.rank ? a.rank < b.rank : a.at < b.at;
}

static void push(merging *m, candidate added) {
    size_t at = m->heap_count++;
    for (; at && sooner(added, m->heap[(at - 1) / 2]); at = (at - 1) / 2)
        m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = added;
}

static candidate pop(merging *m) {
    candidate top = m->heap[0], last = m->heap[--m->heap_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < m->heap_count; at = child) {
        child += child + 1 < m->heap_count && sooner(m->heap[child + 1], m->heap[child]);
        if (!sooner(m->heap[child], last))
            break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = last;
    return top;
}

static int by_pair(const void *a, const void *b) {
    return (td_merge_key(a) > td_merge_key(b)) - (td_merge_key(a) < td_merge_key(b));
}

static const td_merge *merge_at(const merging *m, uint32_t at) {
    if (at == NONE || m->symbols[at].next == NONE)
        return NULL;
    td_merge pair = {.left = m->symbols[at].id, .right = m->symbols[m->symbols[at].next].id};
    return bsearch(&pair, m->rules->merges, m->rules->merge_count, sizeof pair, by_pair);
}

static void consider(merging *m, uint32_t at) {
    const td_merge *merge = merge_at(m, at);
    if (merge)
        push(m, (candidate){merge->rank, at, merge->result});
}

/* Each merge takes one candidate and adds two at most, so the heap stays below 2 * count. */
static void merge_all(merging *m, uint32_t count) {
    for (uint32_t at = 0; at < count; at++)
        consider(m, at);
    while (m->heap_count) {
        candidate top = pop(m);
        const td_merge *merge = merge_at(m, top.at);
        if (!merge || merge->result != top.result)
            continue;
        symbol *left = &m->symbols[top.at], *right = &m->symbols[left->next];
        left->id = top.result;
        left->next = right->next;
        right->next = NONE;
        if (left->next != NONE)
            m->symbols[left->next].previous = top.at;
        consider(m, left->previous);
        consider(m, top.at);
    }
}

static uint32_t add_symbol(symbol *symbols, uint32_t count, uint32_t id) {
    if (symbols)
        symbols[count] = (symbol){id, count ? count - 1 : NONE, count + 1};
    return count + 1;
}

static uint32_t spell_characters(const td_token_rules *r, td_string word, symbol *symbols) {
    uint32_t count = 0;
    for (size_t at = 0, next = 0; at < word.len_bytes; at = next) {
        td_unicode_next(word, &next);
        td_string character = td_string_part(word, at, next);
        const td_token *token = td_lexicon_find(
            &r->vocabulary, td_starts_with_space_sign(character) ? (td_string){" ", 1} : character);
        if (token)
            count = add_symbol(symbols, count, token->id);
        for (size_t i = at; !token && i < next; i++)
            count = add_symbol(symbols, count, r->byte_ids[(uint8_t)word.bytes[i]]);
    }
    return count;
}

static uint32_t spell_bytes(const td_tokenizer *t, td_string word, symbol *symbols) {
    uint32_t count = 0;
    bool after_unknown = false;
    for (size_t i = 0; i < word.len_bytes; i++) {
        const td_token *token = t->byte_tokens[(uint8_t)word.bytes[i]];
        bool kept = token || t->rules.unknown == TD_UNKNOWN_EACH ||
                    (t->rules.unknown == TD_UNKNOWN_FUSED && !after_unknown);
        after_unknown = !token;
        if (kept)
            count = add_symbol(symbols, count, token ? token->id : t->rules.unknown_id);
    }
    return count;
}

/* Only counts if `symbols` is NULL. */
static uint32_t spell(const td_tokenizer *t, td_string word, symbol *symbols) {
    uint32_t count =
        t->rules.start ? spell_characters(&t->rules, word, symbols) : spell_bytes(t, word, symbols);
    if (count && symbols)
        symbols[count - 1].next = NONE;
    return count;
}

td_status td_tokenizing_bpe(td_tokenizing *job, td_string word) {
    const td_token_rules *r = &job->tokenizer->rules;
    const td_token *whole = td_lexicon_find(&r->vocabulary, word);
    if (whole)
        return td_tokenizing_emit(job, whole->id);
    uint32_t count = spell(job->tokenizer, word, NULL);
    if (!count)
        return TD_OK;
    TD_TRY(td_tokenizing_room(job, td_ceil_div(count, TD_MAX(r->longest_token_bytes, 1))));
    TD_TRY(td_effort_spend(&job->effort, (size_t)count * STEPS_PER_BYTE));
    TD_TRY(td_scratch_reserve(&job->symbols, count * sizeof(symbol)));
    TD_TRY(td_scratch_reserve(&job->candidates, 2 * sizeof(candidate) * count));
    merging m = {r, (symbol *)job->symbols.bytes, (candidate *)job->candidates.bytes, 0};
    merge_all(&m, spell(job->tokenizer, word, m.symbols));
    for (uint32_t at = 0; at != NONE; at = m.symbols[at].next)
        TD_TRY(td_tokenizing_emit(job, m.symbols[at].id));
    return TD_OK;
}
