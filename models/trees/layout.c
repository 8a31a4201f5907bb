#include "models/trees/layout.h"

#include <assert.h>
#include <math.h>

/* Sizes are multiples of a large power of two, which lets he/cheetah/tiling.h fold the layers. A
 * block leaves room for its overlap and its carries within 256 inputs. */
enum { SIZE_STEP = 32, MAX_SQUARE = 512, BLOCK_SIZE = 224, MAX_PENDING = 32 };

/* A square matrix takes comparisons in any order, so a tree makes each only once. Returns its slot,
 * or MAX_SQUARE if there is no room. */
static uint32_t find_or_add(td_comparison *list, uint32_t *count, td_comparison c) {
    uint32_t slot = 0;
    while (slot < *count && (list[slot].key != c.key || list[slot].column != c.column))
        slot++;
    if (slot == *count && slot < MAX_SQUARE)
        list[(*count)++] = c;
    return slot;
}

/* Recurses less than MAX_SQUARE deep, as the tree has no more leaves than that. */
static bool list_distinct(const td_splits *splits, uint32_t node, td_comparison *list,
                          uint32_t *count) {
    const td_split *split = &splits->nodes[node];
    for (uint32_t i = 0; i < split->count; i++)
        if (find_or_add(list, count, splits->comparisons[split->first + i]) == MAX_SQUARE)
            return false;
    return !split->count || (list_distinct(splits, split->child[0], list, count) &&
                             list_distinct(splits, split->child[1], list, count));
}

/* The slots that a tree needs with a square matrix, or more than MAX_SQUARE. */
static double square_size(const td_splits *splits, uint32_t root) {
    const td_split *tree = &splits->nodes[root];
    if (tree->leaves > MAX_SQUARE || tree->size == tree->leaves)
        return tree->leaves;
    td_comparison list[MAX_SQUARE];
    uint32_t count = 0;
    bool fits = list_distinct(splits, root, list, &count);
    td_wipe(list, sizeof list);
    return fits ? fmax(tree->leaves, count) : tree->size;
}

td_tree_shape td_layout_shape(const td_ensemble *e, const td_splits *splits) {
    double square = 2, size = 0;
    for (uint32_t tree = 0; tree < e->tree_count; tree++) {
        square = square > MAX_SQUARE ? square : fmax(square, square_size(splits, e->roots[tree]));
        size = fmax(size, splits->nodes[e->roots[tree]].size);
    }
    if (square <= MAX_SQUARE) {
        uint64_t slots = (uint64_t)square;
        slots = slots < SIZE_STEP ? 1u << td_ceil_log2(slots) : td_round_up(slots, SIZE_STEP);
        return (td_tree_shape){(double)slots, 1, (uint32_t)slots, 0};
    }
    size = ceil(size / BLOCK_SIZE) * BLOCK_SIZE;
    uint32_t slots = (uint32_t)fmin(size, 1 << 30);
    return (td_tree_shape){size, slots / BLOCK_SIZE, BLOCK_SIZE,
                           (uint32_t)td_round_up(td_ceil_log2(slots) + 1, 4)};
}

uint32_t td_layout_fan_in(const td_tree_shape *shape) {
    return shape->block_size + 2 * shape->carries;
}

td_status td_layer_init(td_layer *layer, size_t rows, size_t fan_in) {
    layer->bias_run = 1;
    TD_ALLOC_SECRET(layer->weights, rows * fan_in);
    TD_ALLOC_SECRET(layer->bias, rows);
    return TD_OK;
}

void td_layer_clear(td_layer *layer) {
    td_secret_free(TD_TAKE(layer->weights));
    td_secret_free(TD_TAKE(layer->bias));
}

/* One comparison on the way from the root, with its sign in minus the count of wrong turns. */
typedef struct {
    uint32_t slot;
    int32_t sign;
} turn;

/* A subtree to come. Its parent's comparisons are turns [begin, end) of the path. */
typedef struct {
    uint32_t node, begin, end;
    bool side;
    uint32_t ones; /* how often the way to it takes child 1 */
} pending;

typedef struct {
    const td_splits *splits;
    const td_tree_shape *shape;
    td_layout *layout;
    size_t size, first; /* first: the tree's first slot among all */
    turn *path;
    uint32_t comparisons, leaves; /* slots used */
    uint32_t block, carries;      /* of the last leaf, and that block's so far */
    turn carried;                 /* the last turn in the last carry */
} walk;

/* The carry for the path's first `length` turns. Leaves that share one come one after another. */
static uint32_t find_carry(walk *w, uint32_t block, uint32_t length) {
    turn last = w->path[length - 1];
    if (block != w->block)
        w->carries = 0;
    else if (last.slot == w->carried.slot && last.sign == w->carried.sign)
        return w->carries - 1;
    assert(w->carries < w->shape->carries);
    size_t row = (w->first / BLOCK_SIZE + block) * w->shape->carries + w->carries;
    for (uint32_t i = 0; i < length; i++)
        w->layout->carries.weights[row * w->size + w->path[i].slot] = w->path[i].sign;
    w->block = block;
    w->carried = last;
    return w->carries++;
}

static void place_leaf(walk *w, const pending *leaf) {
    const td_tree_shape *shape = w->shape;
    size_t slot = w->first + w->leaves;
    uint32_t block = w->leaves++ / shape->block_size, start = block * shape->block_size;
    int32_t *row = w->layout->paths.weights + slot * td_layout_fan_in(shape);
    uint32_t length = leaf->end;
    for (; length && w->path[length - 1].slot >= start; length--)
        row[w->path[length - 1].slot - start] += w->path[length - 1].sign;
    if (length)
        row[shape->block_size + shape->carries + find_carry(w, block, length)] = 1;
    w->layout->paths.bias[slot] = -(uint64_t)leaf->ones;
    w->layout->leaves[slot] = leaf->node + 1;
}

/* In blocks, a leaf's slot keeps up with the comparisons': one is skipped for each extra. */
static void place_split(walk *w, const td_split *split, turn *turns) {
    td_comparison *list = w->layout->comparisons + w->first;
    for (uint32_t i = 0; i < split->count; i++) {
        td_comparison c = w->splits->comparisons[split->first + i];
        if (w->shape->carries) {
            turns[i].slot = w->comparisons;
            list[w->comparisons++] = c;
            w->leaves += i > 0;
        } else {
            turns[i].slot = find_or_add(list, &w->comparisons, c);
        }
    }
}

/* With b = c0 - c1 + ..., the way to child 0 is wrong by b, and that to child 1 by 1 - b. */
static void place_tree(walk *w, uint32_t root) {
    pending stack[MAX_PENDING] = {{.node = root}};
    for (uint32_t count = 1; count;) {
        pending at = stack[--count];
        for (uint32_t i = at.begin; i < at.end; i++)
            w->path[i].sign = (i - at.begin) % 2 == at.side ? -1 : 1;
        const td_split *split = &w->splits->nodes[at.node];
        if (!split->count) {
            place_leaf(w, &at);
            continue;
        }
        place_split(w, split, w->path + at.end);
        const td_split *nodes = w->splits->nodes;
        bool side = nodes[split->child[1]].size > nodes[split->child[0]].size;
        for (int i = 0; i < 2; i++, side = !side)
            stack[count++] =
                (pending){split->child[side], at.end, at.end + split->count, side, at.ones + side};
    }
    td_wipe(stack, sizeof stack);
}

td_status td_layout_fill(const td_ensemble *e, const td_splits *splits, const td_tree_shape *shape,
                         td_layout *layout) {
    size_t size = (size_t)shape->size, slots = e->tree_count * size;
    double longest = 0;
    for (uint32_t tree = 0; tree < e->tree_count; tree++)
        longest = fmax(longest, splits->nodes[e->roots[tree]].size);
    TD_AUTO(td_secret_drop) turn *path = NULL;
    TD_ALLOC_SECRET(path, (size_t)longest);
    TD_ALLOC_SECRET(layout->comparisons, slots);
    TD_ALLOC_SECRET(layout->leaves, slots);
    TD_TRY(td_layer_init(&layout->paths, slots, td_layout_fan_in(shape)));
    TD_TRY(td_layer_init(&layout->carries, (size_t)e->tree_count * shape->blocks * shape->carries,
                         size));
    for (uint32_t tree = 0; tree < e->tree_count; tree++)
        place_tree(&(walk){splits, shape, layout, size, tree * size, .path = path}, e->roots[tree]);
    return TD_OK;
}

void td_layout_clear(td_layout *layout) {
    td_secret_free(layout->comparisons);
    td_secret_free(layout->leaves);
    td_layer_clear(&layout->paths);
    td_layer_clear(&layout->carries);
}
