#include "engine/generation/block.h"

#include <string.h>

enum { PAGE_BYTES = 1 << 12 };

typedef struct {
    const td_generation_run_ops *ops;
    td_conversation_sizes sizes;
} conversation_plan;

/* The room to work in comes first, since a card pins that. */
typedef struct {
    size_t seeds_at, caches_at, cache_words, blocks_at, block_words, bytes;
} layout;

static layout lay_out(const td_decoder *d, td_conversation_sizes sizes) {
    uint32_t rows = TD_MIN(sizes.block_rows, sizes.slots);
    layout l = {.seeds_at = td_round_up(sizes.work_bytes, PAGE_BYTES),
                .cache_words = td_cache_words(d, sizes.slots),
                .block_words =
                    td_block_lay_out(d, (td_block_order){sizes.slots - rows, rows, rows}, NULL)};
    l.caches_at = l.seeds_at + sizes.slots * sizeof(td_seed);
    l.blocks_at = l.caches_at + 2 * l.cache_words * sizeof(uint64_t);
    l.bytes = l.blocks_at + 2 * l.block_words * sizeof(uint64_t);
    return l;
}

uint64_t td_conversation_bytes(const td_decoder *decoder, td_conversation_sizes sizes) {
    return lay_out(decoder, sizes).bytes;
}

static td_status start(td_run *run) {
    const td_decoder *d = run->served->offer->decoder;
    const td_cheetah_model *model = run->served->own;
    td_conversation *c;
    TD_ALLOC_SECRET(c, 1);
    run->own = c;
    c->sizes = ((const conversation_plan *)run->plan->own)->sizes;
    layout l = lay_out(d, c->sizes);
    c->work = run->block->bytes;
    if (!run->block->pin)
        run->block->pin = td_backend_try_pin(model->gpu, c->work, l.seeds_at);
    c->seeds = (td_seed *)(c->work + l.seeds_at);
    for (size_t i = 0; i < 2; i++) {
        c->caches[i] =
            (td_cache){d, c->sizes.slots, (uint64_t *)(c->work + l.caches_at) + i * l.cache_words};
        c->blocks[i].shares = (uint64_t *)(c->work + l.blocks_at) + i * l.block_words;
        TD_ALLOC(c->blocks[i].product_at, td_product_index(d->is.blocks + 1, 0));
    }
    return TD_OK;
}

/* The budget wipes the rest. */
static void end(td_run *run) {
    td_conversation *c = run->own;
    for (size_t i = 0; i < 2; i++)
        free(c->blocks[i].product_at);
    td_secret_free(c);
}

static const td_generation_run_ops ops = {TD_RUN_CONVERSATION, start, .end = end};

td_status td_conversation_plan(const td_served *served, td_plan_key key,
                               td_conversation_sizes sizes, td_plan **made) {
    const td_decoder *d = served->offer->decoder;
    TD_REQUIRE(sizes.slots && sizes.slots <= td_decoder_slots(d) && sizes.block_rows &&
                   sizes.block_rows <= TD_MAX_BLOCK_ROWS && sizes.work_bytes >> 48 == 0,
               TD_EPEER, "the peer asked for a conversation beyond what it was offered");
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    key.batch = 1;
    TD_TRY(td_generation_plan_new(served, key, 0, &ops, sizeof(conversation_plan), &plan));
    ((conversation_plan *)plan->own)->sizes = sizes;
    plan->bytes = td_conversation_bytes(d, sizes);
    memcpy(plan->hash, &plan->bytes, sizeof plan->bytes);
    TD_TRY(td_plan_number_tasks(plan));
    *made = TD_TAKE(plan);
    return TD_OK;
}

td_conversation_block *td_conversation_block_at(td_conversation *c, uint32_t slot) {
    for (td_conversation_block *b = c->blocks; b < c->blocks + 2; b++)
        if (b->state == TD_BLOCK_READY && slot - b->order.first < b->order.rows)
            return b;
    return NULL;
}

td_conversation_state td_conversation_describe(const td_run *conversation) {
    td_conversation *c = conversation->own;
    const td_conversation_block *b = td_conversation_block_at(c, c->filled);
    return (td_conversation_state){c->sizes,
                                   c->filled,
                                   b ? b->order.first + b->order.rows : c->filled,
                                   c->planned,
                                   c->passing,
                                   !c->blocks[0].state || !c->blocks[1].state,
                                   c->spoiled || c->planned == UINT32_MAX};
}

void td_slot_mask(const td_conversation *c, uint32_t slot, uint32_t product, uint32_t operand,
                  size_t first, size_t count, uint64_t *mask) {
    td_random_stream(&c->seeds[slot], 2 * (uint64_t)product + operand, first * sizeof *mask, mask,
                     count * sizeof *mask);
}
