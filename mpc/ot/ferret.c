#include "mpc/ot/ferret.h"

#include <string.h>

#include "base/gate.h"
#include "base/random.h"
#include "mpc/ot/iknp.h"

const td_lpn_set td_lpn_sets[TD_LPN_SETS] = {
    {850, 16, 10}, {1170, 17, 11}, {1520, 18, 12}, {1900, 19, 13}};

enum { TREE_KEY, MATRIX_KEY, HASH_KEY, KEYS };

struct td_ferret {
    td_block delta; /* the sender's */
    td_aes aes[KEYS];
    const td_ot_kernels *kernels;
    td_lpn_set set;
    bool sends;
    size_t width;        /* leaves of a tree */
    uint32_t kept_trees; /* the first of a round, which become the next round's base */
    td_block *memory, *base, *next_base, *leaves;
    uint32_t tree;    /* the next to expand */
    size_t taken;     /* of `leaves` */
    uint64_t encoded; /* runs, which name the matrix's columns */
    uint64_t hashed;  /* OTs, which name the tweaks */
};

static void ferret_free(td_ferret *f) {
    if (!f)
        return;
    for (int i = 0; i < KEYS; i++)
        EVP_CIPHER_CTX_free(f->aes[i].cipher);
    td_secret_free(f->memory);
    td_secret_free(f);
}

static td_status ferret_new(td_lpn_set set, bool sends, const td_block keys[KEYS],
                            td_ferret **made) {
    TD_ALLOC_SECRET(*made, 1);
    td_ferret *f = *made;
    f->kernels = TD_DISPATCH(td_ot_kernels);
    f->set = set;
    f->sends = sends;
    f->taken = f->width = (size_t)1 << set.depth;
    f->kept_trees =
        (uint32_t)td_ceil_div(((size_t)1 << set.log_k) + (size_t)set.trees * set.depth, f->width);
    TD_ALLOC_SECRET(f->memory, (2 * f->kept_trees + 1) * f->width);
    f->base = f->memory;
    f->next_base = f->base + f->kept_trees * f->width;
    f->leaves = f->next_base + f->kept_trees * f->width;
    for (int i = 0; i < KEYS; i++) {
        td_aes *aes = &f->aes[i];
        aes->round_keys[0] = keys[i];
        f->kernels->schedule(aes);
        aes->cipher = EVP_CIPHER_CTX_new();
        TD_REQUIRE(aes->cipher && EVP_EncryptInit_ex(aes->cipher, EVP_aes_128_ecb(), NULL,
                                                     (const uint8_t *)&keys[i], NULL),
                   TD_EINTERNAL, "OpenSSL offers no AES");
    }
    return TD_OK;
}

/* Each direction has public AES keys of its own, so no two ever share a permutation. */
td_status td_ot_pair_init(td_ot_pair *pair, td_channel *channel, unsigned lpn_set) {
    td_block keys[KEYS], peer_keys[KEYS];
    TD_TRY(td_random_bytes(keys, sizeof keys));
    TD_TRY(td_channel_exchange(channel, keys, sizeof keys, peer_keys, sizeof peer_keys));
    TD_TRY(ferret_new(td_lpn_sets[lpn_set], true, keys, &pair->sender));
    TD_TRY(ferret_new(td_lpn_sets[lpn_set], false, peer_keys, &pair->receiver));
    td_ferret *sender = pair->sender;
    return td_iknp_run(channel, sender->kept_trees * sender->width, &sender->delta, sender->base,
                       pair->receiver->base);
}

void td_ot_pair_clear(td_ot_pair *pair) {
    ferret_free(pair->sender);
    ferret_free(pair->receiver);
    *pair = (td_ot_pair){0};
}

size_t td_ferret_message_blocks(const td_ferret *f, size_t runs) {
    size_t wanted = runs * TD_OT_RUN, left = f->width - f->taken;
    if (wanted <= left)
        return 0;
    size_t trees = td_ceil_div(wanted - left, f->width), useful = f->set.trees - f->kept_trees;
    size_t used = f->tree ? f->tree - f->kept_trees : 0; /* of this round's useful trees */
    size_t rounds = td_ceil_div(used + trees, useful) - (f->tree ? 1 : 0);
    return (trees + rounds * f->kept_trees) * (f->set.depth - 1);
}

/* Every level of the sender's tree XORs to delta. The receiver's equals it, but for delta on the
 * one node of its path, which goes left where the base OT's choice is 1. The first level is a base
 * OT itself. On each later one the receiver expands its wrong node with the rest; the difference
 * from the sender's sum is then just what both of that node's children lack. */
static void grow_tree(td_ferret *f, td_block **message, td_block *nodes) {
    const td_block *ots = f->base + ((size_t)1 << f->set.log_k) + (size_t)f->tree * f->set.depth;
    td_patch patch = {{0}, 0};
    uint64_t path = ~ots[0][0] & 1;
    nodes[0] = ots[0];
    nodes[1] = ots[0] ^ f->delta;
    for (uint32_t level = 1; level < f->set.depth; level++, ++*message) {
        td_block sum = f->kernels->expand(&f->aes[TREE_KEY], nodes, (size_t)1 << level, &patch);
        if (f->sends) {
            **message = sum ^ ots[level];
        } else {
            patch = (td_patch){**message ^ sum ^ ots[level], path};
            path |= (~ots[level][0] & 1) << level;
        }
    }
    f->kernels->settle(nodes, f->width, &patch, f->sends ? f->width : path);
    for (size_t at = 0; at < f->width; at += TD_OT_RUN)
        f->kernels->encode(&f->aes[MATRIX_KEY], f->encoded++, f->base, f->set.log_k, nodes + at);
    f->tree++;
    td_gate_yield();
}

static const td_block *take_run(td_ferret *f, td_block **message) {
    if (f->taken == f->width) {
        while (f->tree < f->kept_trees)
            grow_tree(f, message, f->next_base + f->tree * f->width);
        grow_tree(f, message, f->leaves);
        f->taken = 0;
        if (f->tree == f->set.trees) {
            td_block *spent = f->base;
            f->base = f->next_base;
            f->next_base = spent;
            f->tree = 0;
        }
    }
    f->taken += TD_OT_RUN;
    return f->leaves + f->taken - TD_OT_RUN;
}

static const td_block zero;

void td_ferret_send(td_ferret *f, td_block **message, uint64_t *pads0, uint64_t *pads1) {
    const td_block *blocks = take_run(f, message);
    f->kernels->hash(&f->aes[HASH_KEY], f->hashed, blocks, &zero, pads0);
    f->kernels->hash(&f->aes[HASH_KEY], f->hashed, blocks, &f->delta, pads1);
    f->hashed += TD_OT_RUN;
}

void td_ferret_receive(td_ferret *f, td_block **message, uint64_t *pads, uint64_t *choices) {
    const td_block *blocks = take_run(f, message);
    f->kernels->hash(&f->aes[HASH_KEY], f->hashed, blocks, &zero, pads);
    f->kernels->low_bits(blocks, choices);
    f->hashed += TD_OT_RUN;
}
