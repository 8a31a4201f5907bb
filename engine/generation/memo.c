#include "engine/generation/memo.h"

#include <pthread.h>
#include <string.h>

enum { SETS = 256, WAYS = 4, KEY_WORDS = 12, RINGS = 65 };

typedef struct {
    uint32_t words[KEY_WORDS]; /* the first tells the kind of value */
} memo_key;

typedef struct {
    memo_key key;
    void *value;
} entry;

struct td_memo {
    const td_decoder *decoder;
    pthread_mutex_t lock;
    entry sets[SETS][WAYS]; /* newest first */
    td_lookup_circuit *lookups[TD_TABLES][RINGS];
};

td_status td_memo_new(const td_decoder *decoder, td_memo **memo) {
    TD_ALLOC(*memo, 1);
    (*memo)->decoder = decoder;
    pthread_mutex_init(&(*memo)->lock, NULL);
    return TD_OK;
}

void td_memo_free(td_memo *memo) {
    if (!memo)
        return;
    for (size_t i = 0; i < (size_t)SETS * WAYS; i++)
        free(memo->sets[i / WAYS][i % WAYS].value);
    for (size_t i = 0; i < (size_t)TD_TABLES * RINGS; i++) {
        td_lookup_circuit *circuit = memo->lookups[i / RINGS][i % RINGS];
        if (circuit)
            td_lookup_circuit_clear(circuit);
        free(circuit);
    }
    pthread_mutex_destroy(&memo->lock);
    free(memo);
}

static entry *set_of(td_memo *memo, const memo_key *key) {
    uint64_t hash = 0;
    for (size_t i = 0; i < KEY_WORDS; i++)
        hash = (hash + key->words[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return memo->sets[(hash >> 40) % SETS];
}

static bool recall(td_memo *memo, const memo_key *key, void *value, size_t len_bytes) {
    const entry *set = set_of(memo, key);
    size_t way = 0;
    pthread_mutex_lock(&memo->lock);
    while (way < WAYS && memcmp(&set[way].key, key, sizeof *key) != 0)
        way++;
    if (way < WAYS)
        memcpy(value, set[way].value, len_bytes);
    pthread_mutex_unlock(&memo->lock);
    return way < WAYS;
}

static void remember(td_memo *memo, const memo_key *key, const void *value, size_t len_bytes) {
    entry *set = set_of(memo, key), made = {*key, malloc(len_bytes)};
    if (!made.value)
        return;
    memcpy(made.value, value, len_bytes);
    pthread_mutex_lock(&memo->lock);
    free(set[WAYS - 1].value);
    memmove(set + 1, set, (WAYS - 1) * sizeof *set);
    *set = made;
    pthread_mutex_unlock(&memo->lock);
}

/* Its layers are all pointwise. */
td_status td_memo_tiling(td_memo *memo, const td_he_layer *l, uint32_t batch, uint32_t byte_nanos,
                         td_tiling *tiling) {
    const memo_key key = {{1, l->conv.in_channels, l->conv.out_channels, l->conv.groups,
                           l->conv.x.in, l->ring_bits, l->norm_bits, l->gain, l->draws_masks, batch,
                           byte_nanos}};
    if (recall(memo, &key, tiling, sizeof *tiling))
        return TD_OK;
    TD_TRY(td_tiling_plan(l, batch, byte_nanos * 1e-3, tiling));
    remember(memo, &key, tiling, sizeof *tiling);
    return TD_OK;
}

void td_memo_circuit(td_memo *memo, const td_truncation *s, td_circuit *circuit) {
    const memo_key key = {{2, s->ring_bits, s->shift, s->magnitude_bits, s->guard_bits, s->relu,
                           s->step, s->noisy, s->cleans, s->prices.ot, s->prices.flight, s->waves}};
    if (recall(memo, &key, circuit, sizeof *circuit))
        return;
    td_circuit_build(circuit, s);
    remember(memo, &key, circuit, sizeof *circuit);
}

static td_status make_lookup(td_memo *memo, td_table_name table, uint32_t ring_bits) {
    TD_AUTO(td_drop) td_lookup_circuit *made = NULL;
    TD_ALLOC(made, 1);
    TD_TRY(td_lookup_circuit_init(made, td_table_bits(memo->decoder, table),
                                  td_table_entries(memo->decoder, table), ring_bits));
    memo->lookups[table][ring_bits] = TD_TAKE(made);
    return TD_OK;
}

td_status td_memo_lookup(td_memo *memo, td_table_name table, uint32_t ring_bits,
                         const td_lookup_circuit **circuit) {
    pthread_mutex_lock(&memo->lock);
    td_status status =
        memo->lookups[table][ring_bits] ? TD_OK : make_lookup(memo, table, ring_bits);
    *circuit = memo->lookups[table][ring_bits];
    pthread_mutex_unlock(&memo->lock);
    return status;
}
