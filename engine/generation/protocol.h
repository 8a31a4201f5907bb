/* The state that the files of this folder share. */
#ifndef TD_ENGINE_GENERATION_PROTOCOL_H
#define TD_ENGINE_GENERATION_PROTOCOL_H

#include "engine/cheetah/protocol.h"
#include "engine/generation/conversation.h"
#include "engine/generation/memo.h"
#include "models/decoder/cache.h"
#include "models/decoder/machine.h"

extern const td_protocol_ops td_generation_ops;

/* A served model's `own`. Its weights are by td_product_index. */
typedef struct {
    td_cheetah_model cheetah;
    td_memo *memo;
} td_generation_model;

TD_SHARED uint32_t td_product_index(uint32_t stage, td_product_name name) {
    return stage * TD_PRODUCTS + name;
}

TD_SHARED td_memo *td_memo_of(const td_served *served) {
    return ((td_generation_model *)served->own)->memo;
}

/* What each kind of run does. A plan's `own` starts with a pointer to one of these. */
typedef struct {
    td_run_kind kind;
    td_status (*start)(td_run *run);
    void (*end)(td_run *run);
    td_status (*run_task)(const td_task *task);
    void (*clear_plan)(void *own);            /* may be NULL */
    uint64_t (*traffic)(const td_plan *plan); /* likewise */
} td_generation_run_ops;

/* With an `own` of this size, which is zeroed but for `ops`. */
TD_RESULT td_generation_plan_new(const td_served *served, td_plan_key key, size_t steps,
                                 const td_generation_run_ops *ops, size_t own_bytes,
                                 td_plan **plan);

/* This party's noisy shares of a block's prepared products: [product][row][value]. */
typedef struct {
    td_block_order order;
    enum { TD_BLOCK_EMPTY, TD_BLOCK_PREPARING, TD_BLOCK_READY } state;
    td_seed seed; /* the data owner's, of the masks of the layers' inputs */
    uint64_t *shares;
    size_t *product_at;
} td_conversation_block;

/* A conversation's `own`. With the opened V = Y - B - S of mpc/matmul.h, the model owner's cache
 * has V + B. The data owner's has V, and its second S. */
typedef struct {
    td_conversation_sizes sizes;
    td_seed *seeds; /* by slot */
    td_cache caches[2];
    td_conversation_block blocks[2];
    uint8_t *work;
    uint32_t filled, planned;
    uint32_t passed, unpassed; /* rows, in all its turns */
    bool passing;
    bool spoiled;            /* a pass of it was broken off */
    _Atomic uint64_t digest; /* of all its rows (mpc/guard.h) */
} td_conversation;

/* NULL unless it is ready. */
td_conversation_block *td_conversation_block_at(td_conversation *conversation, uint32_t slot);

/* Words from `first` on of this party's mask for one operand of a slot's product. */
void td_slot_mask(const td_conversation *conversation, uint32_t slot, uint32_t product,
                  uint32_t operand, size_t first, size_t count, uint64_t *mask);

#endif
