#include "models/trees/splits.h"

#include <math.h>

/* One feature's keys, and what the trees see of them. That rises or falls, but never both. */
typedef struct {
    const td_ensemble *e;
    td_encoding encoding;
    uint32_t feature;
} axis;

static bool reaches(const axis *a, int64_t key, double cut) {
    return td_ensemble_stage(a->e, a->feature, td_key_number(a->encoding, key)) >= cut;
}

/* The first key on the other side of the cut from the lowest; false if there is none. */
static bool find_crossing(const axis *a, double cut, int64_t *key) {
    int64_t high = td_key_limit(a->encoding), low = -high;
    bool start = reaches(a, low, cut);
    if (reaches(a, high, cut) == start)
        return false;
    while (low + 1 < high) {
        int64_t middle = low + (int64_t)(((uint64_t)high - (uint64_t)low) / 2);
        *(reaches(a, middle, cut) == start ? &low : &high) = middle;
    }
    *key = high;
    return true;
}

/* Writes at most node->count + 1 comparisons. */
static void make_split(const axis *a, const td_tree_node *node, td_comparison *out,
                       td_split *split) {
    const td_ensemble *e = a->e;
    double lowest = td_ensemble_stage(e, a->feature, -INFINITY);
    bool falls = lowest > td_ensemble_stage(e, a->feature, INFINITY);
    bool low_side = td_ensemble_side(e, node, lowest);
    bool nan_side = td_ensemble_side(e, node, td_ensemble_stage(e, a->feature, NAN));
    int64_t limit = td_key_limit(a->encoding), key;
    uint32_t count = 0;
    for (uint32_t i = 0; i < node->count; i++) {
        if (!find_crossing(a, e->cuts[node->first + (falls ? node->count - 1 - i : i)], &key))
            continue;
        if (count && out[count - 1].key == key)
            count--;
        else
            out[count++].key = key;
    }
    /* NaN stands at the end of the line whose child it takes, or else behind a cut of its own. A
     * split that sends everything one way compares with a key that nothing reaches. */
    bool nan_highest = nan_side != low_side;
    if (nan_highest ? count % 2 == 0 : count == 0)
        out[count++].key = limit + 1;
    for (uint32_t i = 0; i < count; i++)
        out[i].column = 2 * td_ensemble_source(e, a->feature) + nan_highest;
    split->count = count;
    split->child[0] = node->child[low_side];
    split->child[1] = node->child[!low_side];
}

td_status td_splits_make(const td_ensemble *e, td_encoding encoding, td_splits *splits) {
    TD_AUTO(td_secret_drop) uint32_t *order = NULL;
    uint32_t count;
    TD_TRY(td_ensemble_order(e, &order, &count));
    TD_ALLOC_SECRET(splits->nodes, e->node_count);
    TD_ALLOC_SECRET(splits->comparisons, (size_t)e->cut_count + count);
    for (uint32_t i = 0, used = 0; i < count; i++) {
        const td_tree_node *node = &e->nodes[order[i]];
        td_split *split = &splits->nodes[order[i]];
        *split = (td_split){.first = used, .leaves = 1, .size = 1};
        if (node->leaf)
            continue;
        make_split(&(axis){e, encoding, node->feature}, node, splits->comparisons + used, split);
        used += split->count;
        const td_split *a = &splits->nodes[split->child[0]], *b = &splits->nodes[split->child[1]];
        split->leaves = a->leaves + b->leaves;
        split->size = a->size + b->size + split->count - 1;
    }
    return TD_OK;
}

void td_splits_clear(td_splits *splits) {
    td_secret_free(splits->nodes);
    td_secret_free(splits->comparisons);
}
