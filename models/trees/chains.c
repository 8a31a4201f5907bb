#include "models/trees/chains.h"

#include <string.h>

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

/* A cut, or a term's value. */
static uint64_t number_bits(const td_ensemble *e, const td_tree_node *node, uint32_t i) {
    uint64_t bits;
    memcpy(&bits, node->leaf ? &e->terms[node->first + i].value : &e->cuts[node->first + i], 8);
    return bits;
}

static uint64_t hash_node(const td_ensemble *e, const td_tree_node *node) {
    uint64_t hash = mix(mix(mix(0, node->feature), node->child[0]), node->child[1]);
    for (uint32_t i = 0; i < node->count; i++)
        hash = mix(mix(hash, number_bits(e, node, i)),
                   node->leaf ? e->terms[node->first + i].score : 0);
    return hash;
}

static bool same(const td_ensemble *e, const td_tree_node *a, const td_tree_node *b) {
    bool equal = a->leaf == b->leaf && a->missing == b->missing && a->feature == b->feature &&
                 a->child[0] == b->child[0] && a->child[1] == b->child[1] && a->count == b->count;
    for (uint32_t i = 0; equal && i < a->count; i++)
        equal = number_bits(e, a, i) == number_bits(e, b, i) &&
                (!a->leaf || e->terms[a->first + i].score == e->terms[b->first + i].score);
    return equal;
}

/* Points every split at the first of each child's equals, so that equal subtrees become one. */
static td_status share_copies(td_ensemble *e, const uint32_t *order, uint32_t count) {
    size_t mask = td_low_mask(td_ceil_log2(count) + 1);
    TD_AUTO(td_secret_drop) uint32_t *table = NULL, *first = NULL; /* the table holds node + 1 */
    TD_ALLOC_SECRET(table, mask + 1);
    TD_ALLOC_SECRET(first, e->node_count);
    for (uint32_t i = 0; i < count; i++) {
        td_tree_node *node = &e->nodes[order[i]];
        for (int side = 0; !node->leaf && side < 2; side++)
            node->child[side] = first[node->child[side]];
        size_t at = hash_node(e, node) & mask;
        while (table[at] && !same(e, node, &e->nodes[table[at] - 1]))
            at = (at + 1) & mask;
        table[at] = table[at] ? table[at] : order[i] + 1;
        first[order[i]] = table[at] - 1;
    }
    return TD_OK;
}

static int by_first_cut(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void td_chains_close_set(td_ensemble *e, td_tree_node *node, uint32_t first) {
    uint32_t count = e->cut_count - first;
    node->first = first;
    node->count = 0;
    if (count)
        qsort(e->cuts + first, count / 2, 2 * sizeof *e->cuts, by_first_cut);
    for (uint32_t from = first; from < first + count; from += 2) {
        double *to = e->cuts + first + node->count;
        if (!node->count || to[-2] != e->cuts[from]) {
            memmove(to, e->cuts + from, 2 * sizeof *to);
            node->count += 2;
        }
    }
}

static bool continues(const td_tree_node *head, const td_tree_node *next) {
    return next->set && next->feature == head->feature && next->child[1] == head->child[1];
}

static td_status merge_chain(td_ensemble *e, td_tree_node *head) {
    uint32_t first = e->cut_count;
    for (const td_tree_node *link = head; continues(head, link); link = &e->nodes[head->child[0]]) {
        for (uint32_t i = 0; i < link->count; i++)
            TD_TRY(td_ensemble_append_cut(e, e->cuts[link->first + i]));
        head->missing |= link->missing;
        head->child[0] = link->child[0];
    }
    td_chains_close_set(e, head, first);
    return TD_OK;
}

td_status td_chains_merge(td_ensemble *e) {
    TD_AUTO(td_secret_drop) uint32_t *order = NULL;
    TD_AUTO(td_secret_drop) bool *reached = NULL;
    uint32_t count;
    TD_TRY(td_ensemble_order(e, &order, &count));
    TD_TRY(share_copies(e, order, count));
    TD_ALLOC_SECRET(reached, e->node_count);
    for (uint32_t tree = 0; tree < e->tree_count; tree++)
        reached[e->roots[tree]] = true;
    while (count--) { /* parents first, so that a chain is merged from its head alone */
        td_tree_node *node = &e->nodes[order[count]];
        if (!reached[order[count]] || node->leaf)
            continue;
        if (node->set && continues(node, &e->nodes[node->child[0]]))
            TD_TRY(merge_chain(e, node));
        reached[node->child[0]] = reached[node->child[1]] = true;
    }
    return TD_OK;
}
