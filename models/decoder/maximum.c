#include "models/decoder/maximum.h"

enum { LEAST_GROUP = 5, LOG_MOST_GROUP = 6 };

typedef struct {
    td_machine *machine;
    uint32_t lists, length, magnitude, ring_bits;
    uint64_t beaten; /* each value that is left has won among up to this many */
    td_words left;
} tournament;

static size_t list_length(const tournament *t, size_t list) {
    return td_ceil_div(t->length ? t->length : t->machine->rows[list / t->lists].slot + 1,
                       t->beaten);
}

/* Goes through the groups of a round. Only the last of a list may be short. */
typedef struct {
    size_t list, done; /* values of that list */
    size_t first, size, index;
} group;

static bool next_group(const tournament *t, size_t most, group *g) {
    g->index += g->size > 0;
    g->first += g->size;
    g->done += g->size;
    if (g->first == t->left.count)
        return false;
    if (g->done == list_length(t, g->list))
        g->list++, g->done = 0;
    g->size = TD_MIN(most, list_length(t, g->list) - g->done);
    return true;
}

static td_words take_for_round(const tournament *t, size_t most, size_t *groups) {
    size_t pairs = *groups = 0;
    for (size_t list = 0; list < (size_t)t->lists * t->machine->row_count; list++) {
        size_t length = list_length(t, list), rest = length % most;
        pairs += length / most * (most * (most - 1) / 2) + (rest * rest - rest) / 2;
        *groups += td_ceil_div(length, most);
    }
    td_words gaps = td_machine_take(t->machine, pairs);
    uint64_t *gap = gaps.at;
    for (group g = {0}; gap && next_group(t, most, &g);)
        for (const uint64_t *a = t->left.at + g.first, *end = a + g.size; a < end; a++)
            for (const uint64_t *b = a + 1; b < end; b++)
                *gap++ = *a - *b;
    return gaps;
}

static td_cutting rectifying(const tournament *t, uint32_t magnitude) {
    return (td_cutting){{magnitude, 0, magnitude}, t->ring_bits, .relu = true};
}

/* max(a, b) = b + relu(a - b). */
static td_words play_pairs(const tournament *t) {
    size_t groups;
    td_words gaps = take_for_round(t, 2, &groups);
    TD_MACHINE_DO(t->machine, cut, rectifying(t, t->magnitude + 1), gaps);
    td_words winners = td_machine_take(t->machine, groups);
    const uint64_t *gap = gaps.at;
    for (group g = {0}; gap && winners.at && next_group(t, 2, &g);)
        winners.at[g.index] = t->left.at[g.first + g.size - 1] + (g.size > 1 ? *gap++ : 0);
    return winners;
}

/* The earlier of two equal values wins, so one of a group loses to none. All are lifted above zero,
 * and each loss takes a value below it again. */
static td_words play_groups(const tournament *t, size_t most) {
    td_machine *m = t->machine;
    size_t groups;
    td_words wins = take_for_round(t, most, &groups);
    TD_MACHINE_DO(m, step, t->magnitude + 1, t->ring_bits, wins);
    td_words kept = td_machine_take(m, t->left.count);
    const uint64_t lift = td_public(m, UINT64_C(1) << t->magnitude), *win = wins.at;
    for (group g = {0}; kept.at && next_group(t, most, &g);)
        for (size_t a = g.first, end = a + g.size; a < end; a++) {
            kept.at[a] += t->left.at[a] + lift;
            for (size_t b = a + 1; b < end; b++, win++) {
                kept.at[a] -= (td_public(m, 1) - *win) << (t->magnitude + 1);
                kept.at[b] -= *win << (t->magnitude + 1);
            }
        }
    TD_MACHINE_DO(m, cut, rectifying(t, t->magnitude + 1 + td_ceil_log2(most)), kept);
    td_words winners = td_machine_take(m, groups);
    for (group g = {0}; kept.at && winners.at && next_group(t, most, &g);) {
        winners.at[g.index] = 0 - lift;
        for (size_t i = 0; i < g.size; i++)
            winners.at[g.index] += kept.at[g.first + i];
    }
    return winners;
}

td_words td_machine_maximum(td_machine *m, td_words x, uint32_t lists, uint32_t length,
                            uint32_t magnitude) {
    tournament t = {m, lists, length, magnitude, magnitude + TD_MAXIMUM_SPARE_BITS, 1, x};
    while (t.left.count > (size_t)lists * m->row_count) {
        size_t longest = 1;
        for (size_t row = 0; row < m->row_count; row++)
            longest = TD_MAX(longest, list_length(&t, row * lists));
        size_t most = TD_MIN(1 + 2 * m->free_values / t.left.count, (size_t)1 << LOG_MOST_GROUP);
        most = td_ceil_div(longest,
                           TD_MAX(td_ceil_div(longest, most), (size_t)1)); /* groups of like size */
        most = most < LEAST_GROUP ? 2 : most;
        t.left = most == 2 ? play_pairs(&t) : play_groups(&t, most);
        t.beaten *= most;
    }
    return t.left;
}
