#include "mpc/ot/ferret.h"

#include <string.h>

#include "base/random.h"
#include "base/throttle.h"
#include "mpc/ot/iknp.h"

/* The public keys of one direction of one pair, which its sender draws. */
enum { TREE_SOURCE, MATRIX_KEY, HASH_SOURCE, KEYS };

/* AES under one key after another: key i is the source's encryption of i. */
typedef struct {
    td_quad four_keys;
    td_aes source, current;
    uint64_t used; /* keys */
} key_sequence;

struct td_ferret {
    td_quad delta; /* the sender's, four times; zero at the receiver */
    td_ot_run run; /* the last that was taken */
    key_sequence tree_keys, hash_keys;
    uint32_t offsets[TD_LPN_OFFSETS];
    td_aes matrix;
    const td_ot_kernels *kernels;
    td_lpn_set set;
    bool sends;
    size_t width;        /* leaves of a tree */
    uint32_t kept_trees; /* the first of a round, which become the next round's base */
    td_quad *memory, *base, *next_base, *leaves;
    uint32_t tree;    /* the next to expand */
    size_t taken;     /* of `leaves` */
    uint64_t encoded; /* leaves, which name the matrix's columns */
    uint64_t hashed;  /* OTs, which name the tweaks */
};

static uint32_t kept_trees(td_lpn_set set) {
    return (uint32_t)td_ceil_div((1u << set.log_k) + set.trees * set.depth, 1u << set.depth);
}

double td_ferret_bytes_an_ot(unsigned lpn_set) {
    td_lpn_set set = td_lpn_sets[lpn_set];
    return 16.0 * set.trees * (set.depth - 1) / ((set.trees - kept_trees(set)) << set.depth);
}

static size_t base_quads(const td_ferret *f) {
    return f->kept_trees * f->width;
}

/* ---- Expansion ---- */

size_t td_ferret_message_quads(const td_ferret *f, size_t runs) {
    size_t wanted = runs * TD_RUN_QUADS, left = f->width - f->taken;
    if (wanted <= left)
        return 0;
    size_t trees = td_ceil_div(wanted - left, f->width), useful = f->set.trees - f->kept_trees;
    size_t used = f->tree ? f->tree - f->kept_trees : 0; /* of this round's useful trees */
    size_t rounds = td_ceil_div(used + trees, useful) - (f->tree ? 1 : 0);
    return (trees + rounds * f->kept_trees) * (f->set.depth - 1);
}

static const td_aes *next_key(const td_ferret *f, key_sequence *keys) {
    size_t at = keys->used % TD_QUAD_BLOCKS;
    if (!at)
        f->kernels->derive(&keys->source, keys->used / TD_QUAD_BLOCKS, &keys->four_keys);
    f->kernels->set_key(&keys->current,
                        (td_block){keys->four_keys[2 * at], keys->four_keys[2 * at + 1]});
    keys->used++;
    return &keys->current;
}

/* The receiver's path goes left where the base OT's choice is 1. */
static void turn(td_quad *path, const td_quad *ot, uint32_t level) {
    for (size_t word = 0; word < 2 * (size_t)TD_QUAD_BLOCKS; word++)
        (*path)[word] |= (~(*ot)[word & ~(size_t)1] & 1) << level;
}

/* Every level of the sender's tree XORs to delta. The receiver's equals it, but for delta on the
 * one node of its path. The first level is a base OT itself. On each later one the receiver expands
 * its wrong node with the rest; the difference from the sender's sum is then just what both of that
 * node's children lack. */
static void grow_tree(td_ferret *f, td_quad **message) {
    td_quad *nodes = f->leaves;
    const td_quad *ots = f->base + ((size_t)1 << f->set.log_k) + (size_t)f->tree * f->set.depth;
    const td_aes *aes = next_key(f, &f->tree_keys);
    td_patch patch = {{0}, {0}};
    td_quad path = {0};
    if (f->sends)
        path += f->width; /* no leaf */
    else
        turn(&path, ots, 0);
    nodes[0] = ots[0];
    nodes[1] = ots[0] ^ f->delta;
    for (uint32_t level = 1; level < f->set.depth; level++, ++*message) {
        td_quad sum = ots[level];
        f->kernels->expand(aes, nodes, (size_t)1 << level, &patch, &sum);
        if (f->sends) {
            **message = sum;
        } else {
            patch = (td_patch){**message ^ sum, path};
            turn(&path, ots + level, level);
        }
    }
    f->run = (td_ot_run){patch, path, nodes, f->base, 0, f->width, NULL};
    f->taken = 0;
    f->tree++;
    td_throttle_yield();
}

static const td_ot_run *run_of_tree(td_ferret *f) {
    size_t row = f->encoded % TD_LPN_ROWS;
    if (!row)
        f->kernels->draw(&f->matrix, f->encoded / TD_LPN_ROWS, f->set.log_k, f->offsets);
    f->run.first = f->taken;
    f->run.offsets = f->offsets + row * TD_LPN_WEIGHT;
    f->taken += TD_RUN_QUADS;
    f->encoded += TD_RUN_QUADS;
    return &f->run;
}

/* Does nothing but at the start of a round. */
static void keep_trees(td_ferret *f, td_quad **message) {
    for (td_quad *kept = f->next_base; f->tree < f->kept_trees;)
        for (grow_tree(f, message); f->taken < f->width; kept += TD_RUN_QUADS)
            f->kernels->encode(run_of_tree(f), kept);
}

static const td_ot_run *take_run(td_ferret *f, td_quad **message) {
    if (f->taken < f->width)
        return run_of_tree(f);
    if (f->tree == f->set.trees) {
        td_quad *spent = f->base;
        f->base = f->next_base;
        f->next_base = spent;
        f->tree = 0;
    }
    keep_trees(f, message);

    grow_tree(f, message);
    return run_of_tree(f);
}

void td_ferret_take(td_ferret *f, td_quad **message, uint64_t *first, uint64_t *second) {
    const td_aes *aes = next_key(f, &f->hash_keys);
    f->kernels->hash(take_run(f, message), aes, f->hashed, f->sends ? &f->delta : NULL, first,
                     second);
    f->hashed += TD_OT_RUN;
}

/* ---- Setting up ---- */

static td_status key_sequence_init(key_sequence *keys, td_block source) {
    TD_TRY(td_aes_init(&keys->source, source));
    return td_aes_init(&keys->current, source); /* until next_key replaces it */
}

static void key_sequence_clear(key_sequence *keys) {
    td_aes_clear(&keys->source);
    td_aes_clear(&keys->current);
}

static td_status ferret_new(td_lpn_set set, bool sends, const td_block *keys, td_ferret **made) {
    TD_ALLOC_SECRET(*made, 1);
    td_ferret *f = *made;
    f->kernels = TD_DISPATCH(td_ot_kernels);
    f->set = set;
    f->sends = sends;
    f->taken = f->width = (size_t)1 << set.depth;
    f->kept_trees = kept_trees(set);
    TD_ALLOC_SECRET(f->memory, 2 * base_quads(f) + f->width);
    f->base = f->memory;
    f->next_base = f->base + base_quads(f);
    f->leaves = f->next_base + base_quads(f);
    TD_TRY(key_sequence_init(&f->tree_keys, keys[TREE_SOURCE]));
    TD_TRY(key_sequence_init(&f->hash_keys, keys[HASH_SOURCE]));
    return td_aes_init(&f->matrix, keys[MATRIX_KEY]);
}

/* Pairs with their public keys, and as yet no base. */
static td_status pairs_new(td_ot_pair *pairs, size_t count, td_channel *channel, td_lpn_set set) {
    TD_AUTO(td_secret_drop) td_block *keys = NULL;
    TD_ALLOC_SECRET(keys, 2 * count * KEYS);
    td_block *peer_keys = keys + count * KEYS;
    size_t len_bytes = count * KEYS * sizeof *keys;
    TD_TRY(td_random_bytes(keys, len_bytes));
    TD_TRY(td_channel_exchange(channel, keys, len_bytes, peer_keys, len_bytes));
    for (size_t i = 0; i < count; i++) {
        TD_TRY(ferret_new(set, true, keys + i * KEYS, &pairs[i].sender));
        TD_TRY(ferret_new(set, false, peer_keys + i * KEYS, &pairs[i].receiver));
    }
    return TD_OK;
}

td_status td_ot_pair_init(td_ot_pair *pair, td_channel *channel, unsigned lpn_set) {
    TD_TRY(pairs_new(pair, 1, channel, td_lpn_sets[lpn_set]));
    td_ferret *sender = pair->sender;
    td_block *delta = (td_block *)&sender->delta;
    TD_TRY(td_iknp_run(channel, base_quads(sender) * TD_QUAD_BLOCKS, delta,
                       (td_block *)sender->base, (td_block *)pair->receiver->base));
    for (size_t i = 1; i < TD_QUAD_BLOCKS; i++)
        memcpy(delta + i, delta, sizeof *delta);
    return TD_OK;
}

static void seed_child(td_ferret *parent, td_quad **message, td_ferret *child) {
    child->delta = parent->delta;
    for (size_t at = 0; at < base_quads(child); at += TD_RUN_QUADS)
        parent->kernels->encode(take_run(parent, message), child->base + at);
    keep_trees(child, message);
}

/* Each pair's first round starts here too, so that the first job costs what later ones do. */
td_status td_ot_pair_fork(td_ot_pair *parent, td_channel *channel, td_ot_pair *children,
                          size_t count) {
    TD_TRY(pairs_new(children, count, channel, parent->sender->set));
    size_t quads =
        td_ferret_message_quads(parent->sender, count * base_quads(parent->sender) / TD_RUN_QUADS);
    size_t starting = count + (!count && !parent->sender->tree);
    quads += starting * parent->sender->kept_trees * (parent->sender->set.depth - 1);
    TD_AUTO(td_secret_drop) td_quad *messages = NULL;
    TD_ALLOC_SECRET(messages, 2 * quads);
    td_quad *out = messages, *in = messages + quads;
    keep_trees(parent->sender, &out);
    for (size_t i = 0; i < count; i++)
        seed_child(parent->sender, &out, children[i].sender);
    TD_TRY(td_channel_exchange(channel, messages, quads * sizeof *out, in, quads * sizeof *in));
    keep_trees(parent->receiver, &in);
    for (size_t i = 0; i < count; i++)
        seed_child(parent->receiver, &in, children[i].receiver);
    return TD_OK;
}

static void ferret_free(td_ferret *f) {
    if (!f)
        return;
    key_sequence_clear(&f->tree_keys);
    key_sequence_clear(&f->hash_keys);
    td_aes_clear(&f->matrix);
    td_secret_free(f->memory);
    td_secret_free(f);
}

void td_ot_pair_clear(td_ot_pair *pair) {
    ferret_free(pair->sender);
    ferret_free(pair->receiver);
    *pair = (td_ot_pair){0};
}
