#include "engine/generation/block.h"

#include <assert.h>
#include <string.h>

#include "engine/cheetah/matmul.h"
#include "engine/cheetah/pieces.h"
#include "models/graph/matrix.h"

typedef struct {
    const td_generation_run_ops *ops;
    td_run *conversation;
    td_block_order order;
} block_plan;

/* A run's `own`. */
typedef struct {
    td_conversation_block *block;
    atomic_uint tasks_done;
} block_run;

/* ---- Layout ---- */

/* One product for the rows of a block that need it. */
typedef struct {
    td_product is;
    uint32_t index, first_slot, rows;
    td_matmul each; /* row, were it the block's last */
} block_product;

static block_product product_of(const td_decoder *d, td_block_order order, uint32_t stage,
                                td_product_name name) {
    td_product p = td_decoder_product(d, stage, name);
    uint32_t end = order.first + order.rows;
    uint32_t rows = !p.form ? 0 : stage < d->is.blocks ? order.rows : order.scored;
    return (block_product){p, td_product_index(stage, name), end - rows, rows,
                           td_product_at(p, end)};
}

/* A square's one value is followed by its fraction. */
static size_t row_words(const block_product *p) {
    return td_matmul_result_count(p->each) << (p->is.form == TD_BY_SQUARE);
}

size_t td_block_lay_out(const td_decoder *d, td_block_order order, size_t *product_at) {
    size_t words = 0;
    for (uint32_t i = 0; i < td_product_index(d->is.blocks + 1, 0); i++) {
        block_product p = product_of(d, order, i / TD_PRODUCTS, i % TD_PRODUCTS);
        if (product_at)
            product_at[i] = words;
        words += p.rows * row_words(&p);
    }
    return words;
}

td_prepared_row td_block_row(const td_decoder *d, const td_conversation_block *block,
                             uint32_t stage, td_product_name name, uint32_t slot) {
    block_product p = product_of(d, block->order, stage, name);
    size_t row = slot - p.first_slot;
    return (td_prepared_row){block->shares + block->product_at[p.index] + row * row_words(&p), row,
                             p.each};
}

/* ---- Layers ---- */

td_he_layer td_product_layer(td_product p) {
    td_conv conv = {p.shape.inner, p.shape.columns, 1, td_axis_pointwise(1), td_axis_pointwise(1)};
    return (td_he_layer){conv, p.ring_bits, p.norm_bits, .gain = 1};
}

static td_status tile_layer(const td_served *served, const td_plan_key *key, const block_product *p,
                            td_tiling *tiling) {
    td_he_layer layer = td_product_layer(p->is);
    return td_memo_tiling(td_memo_of(served), &layer, p->rows, key->tuning.byte_nanos, tiling);
}

/* Leaves noisy shares of W r + bias. */
static td_status prepare_layer(const td_task *task, const td_conversation_block *block,
                               const block_product *p) {
    td_worker *w = task->worker;
    const td_served *served = task->run->served;
    const td_cheetah_model *model = served->own;
    td_he_share share = {block->shares + block->product_at[p->index], NULL};
    TD_AUTO(td_mask_wipe) td_mask mask = {.seed = td_seed_derive(&block->seed, p->index)};
    td_tiling tiling;
    TD_TRY(tile_layer(served, &task->run->plan->key, p, &tiling));
    for (uint32_t i = 0; i < tiling.pieces; i++) {
        td_piece piece = td_tiling_piece(&tiling, i);
        if (w->party.role == TD_DATA_OWNER) {
            TD_TRY(td_piece_request_product(w, &piece, &mask, share));
            continue;
        }
        td_place place = td_devices_place_piece(w->devices, TD_MODEL_OWNER, &piece);
        TD_TRY(td_piece_apply(w, place, model->weights[place][p->index], &piece, share));
    }
    if (w->party.role == TD_DATA_OWNER)
        return TD_OK;
    const uint64_t *bias =
        served->model->stages[p->index / TD_PRODUCTS][p->index % TD_PRODUCTS].bias;
    for (size_t row = 0; row < p->rows; row++)
        for (size_t i = 0; i < p->each.columns; i++)
            *share.values++ += bias[i] << TD_NOISY_BITS;
    return TD_OK;
}

/* ---- Triples ---- */

/* For attention, a group has a head's rows of all slots. Otherwise each slot has its own groups. */
static td_status tile_triples(const td_served *served, const td_plan_key *key,
                              const block_product *p, td_matmul_plan *plan, uint32_t *groups) {
    td_matmul all = p->each;
    *(td_product_reads_cache(p->is) ? &all.rows : &all.groups) *= p->rows;
    *groups = all.groups;
    plan->layers = td_matmul_layers_given(all, p->is.ring_bits, p->is.form == TD_BY_SQUARE);
    for (uint32_t side = 0; side < plan->layers.side_count; side++)
        TD_TRY(td_memo_tiling(td_memo_of(served), &plan->layers.sides[side], 1,
                              key->tuning.byte_nanos, &plan->tilings[side]));
    return TD_OK;
}

static void find_own_masks(const td_conversation *c, const block_product *p, uint32_t group,
                           uint32_t operand, uint64_t *masks) {
    size_t count = td_matmul_operand_count(p->each, operand) / p->each.groups;
    td_slot_mask(c, p->first_slot + group / p->each.groups, p->index, operand,
                 group % p->each.groups * count, count, masks);
}

static void find_head_masks(const td_conversation *c, const block_product *p, uint32_t group,
                            uint64_t *masks) {
    for (uint32_t slot = p->first_slot; slot < p->first_slot + p->rows; slot++) {
        size_t count = td_product_at(p->is, slot + 1).inner;
        for (size_t i = 0; i < p->each.rows; i++, masks += p->each.inner) {
            td_slot_mask(c, slot, p->index, 0, ((size_t)group * p->each.rows + i) * count, count,
                         masks);
            memset(masks + count, 0, (p->each.inner - count) * sizeof *masks);
        }
    }
}

static void find_cache_masks(const td_conversation *c, const block_product *p, uint32_t group,
                             uint64_t *masks) {
    const size_t size = c->caches->decoder->is.head_size, slots = p->first_slot + p->rows;
    const size_t slot_step = p->is.form == TD_BY_KEYS ? size : 1;
    const size_t step = p->is.form == TD_BY_KEYS ? 1 : slots;
    uint64_t head[TD_MAX_HEAD_SIZE];
    for (uint32_t slot = 0; slot < slots; slot++) {
        td_slot_mask(c, slot, p->index, 1, group * size, size, head);
        for (size_t i = 0; i < size; i++)
            masks[slot * slot_step + i * step] = head[i];
    }
    td_wipe(head, sizeof head);
}

/* Moves one group's results to their rows. */
static void keep_group(const block_product *p, uint32_t group, td_he_share from, uint64_t *shares) {
    size_t count = (size_t)p->each.rows * p->each.columns;
    if (from.fractions) {
        shares[2 * (size_t)group] = *from.values;
        shares[2 * (size_t)group + 1] = *from.fractions;
        return;
    }
    for (size_t row = 0; row < (td_product_reads_cache(p->is) ? p->rows : 1); row++)
        memcpy(shares + row * row_words(p) + group * count, from.values + row * count,
               count * sizeof *shares);
}

static td_status prepare_triples(const td_task *task, const td_conversation *c,
                                 const td_conversation_block *block, const block_product *p) {
    td_matmul_plan plan;
    uint32_t groups;
    TD_TRY(tile_triples(task->run->served, &task->run->plan->key, p, &plan, &groups));
    const td_matmul part = plan.layers.part;
    const size_t counts[] = {td_matmul_operand_count(part, 0), td_matmul_operand_count(part, 1),
                             td_matmul_result_count(part)};
    TD_AUTO(td_secret_drop) uint64_t *words = NULL;
    TD_ALLOC_SECRET(words, counts[0] + counts[1] + counts[2] + part.groups);
    uint64_t *const masks[] = {words, words + counts[0]}, *results = masks[1] + counts[1];
    uint64_t *fractions = p->is.form == TD_BY_SQUARE ? results + counts[2] : NULL;
    assert(plan.layers.side_count <= TD_COUNT(masks));
    for (uint32_t first = 0; first < groups; first += part.groups) {
        for (uint32_t i = 0; i < part.groups; i++)
            for (uint32_t operand = 0; operand < plan.layers.side_count; operand++) {
                uint64_t *mask = masks[operand] + i * (counts[operand] / part.groups);
                if (!td_product_reads_cache(p->is))
                    find_own_masks(c, p, first + i, operand, mask);
                else
                    (operand ? find_cache_masks : find_head_masks)(c, p, first + i, mask);
            }
        TD_TRY(td_matmul_prepare(task->worker, &plan, masks, (td_he_share){results, fractions}));
        for (uint32_t i = 0; i < part.groups; i++)
            keep_group(p, first + i,
                       (td_he_share){results + i * (counts[2] / part.groups),
                                     fractions ? fractions + i : NULL},
                       block->shares + block->product_at[p->index]);
    }
    return TD_OK;
}

/* ---- The run ---- */

/* The steps go backwards, since the logits take longest. A stage's tasks are its last products. */
static td_status run_task(const td_task *task) {
    const block_plan *plan = task->run->plan->own;
    const td_decoder *d = task->run->served->offer->decoder;
    block_run *own = task->run->own;
    block_product p = product_of(d, plan->order, task->run->plan->steps[task->step].named_node,
                                 TD_PRODUCTS - 1 - task->part);
    TD_TRY(p.is.form == TD_BY_WEIGHTS
               ? prepare_layer(task, own->block, &p)
               : prepare_triples(task, plan->conversation->own, own->block, &p));
    own->tasks_done++;
    return TD_OK;
}

static td_status start(td_run *run) {
    const block_plan *plan = run->plan->own;
    const td_block_order order = plan->order;
    td_conversation *c = plan->conversation->own;
    block_run *own;
    TD_ALLOC(own, 1);
    run->own = own;
    plan->conversation->guests++;
    if (order.first != c->planned) {
        c->filled = order.first;
        c->blocks[0].state = c->blocks[1].state = TD_BLOCK_EMPTY;
    }
    if (!order.first)
        c->digest = 0;
    c->planned = order.first + order.rows;
    c->unpassed += order.rows;
    td_conversation_block *b = own->block = &c->blocks[c->blocks[0].state != TD_BLOCK_EMPTY];
    b->order = order;
    b->state = TD_BLOCK_PREPARING;
    td_block_lay_out(run->served->offer->decoder, order, b->product_at);
    TD_TRY(td_random_bytes(&b->seed, sizeof b->seed));
    return td_random_bytes(c->seeds + order.first, order.rows * sizeof *c->seeds);
}

static void end(td_run *run) {
    const block_plan *plan = run->plan->own;
    td_conversation *c = plan->conversation->own;
    block_run *own = run->own;
    bool whole = own->tasks_done == run->plan->task_count[TD_TASK_HE];
    own->block->state = whole ? TD_BLOCK_READY : TD_BLOCK_EMPTY;
    if (!whole) /* only one that goes back can follow it */
        c->planned = UINT32_MAX;
    plan->conversation->guests--;
    free(own);
}

static const td_generation_run_ops ops = {TD_RUN_BLOCK, start, end, .run_task = run_task};

td_status td_block_plan(td_run *conversation, td_block_order order, td_plan **made) {
    const td_conversation *c = conversation->own;
    const uint32_t blocks = conversation->served->offer->decoder->is.blocks;
    TD_REQUIRE(!c->spoiled && order.rows && order.rows <= c->sizes.block_rows &&
                   order.scored <= order.rows &&
                   (uint64_t)order.first + order.rows <= c->sizes.slots &&
                   (order.first == c->planned ? td_conversation_describe(conversation).takes_block
                                              : order.first <= c->filled && !conversation->guests),
               TD_EPEER, "the peer asked for a block that its conversation cannot take");
    td_plan_key key = conversation->plan->key;
    key.batch = order.rows;
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    TD_TRY(td_generation_plan_new(conversation->served, key, blocks + (order.scored > 0), &ops,
                                  sizeof(block_plan), &plan));
    *(block_plan *)plan->own = (block_plan){&ops, conversation, order};
    for (uint32_t i = 0; i < plan->step_count; i++) {
        uint32_t stage = plan->step_count - 1 - i;
        plan->steps[i] = (td_plan_step){
            "block", stage, .tasks = {[TD_TASK_HE] = TD_PRODUCTS - (stage ? 0 : TD_PRODUCT_FED)}};
    }
    TD_TRY(td_plan_number_tasks(plan));
    *made = TD_TAKE(plan);
    return TD_OK;
}

uint32_t td_conversation_take_wasted(td_run *run) {
    const td_run_kind kind = td_run_kind_of(run->plan);
    if (kind != TD_RUN_BLOCK && kind != TD_RUN_CONVERSATION)
        return 0;
    td_conversation *c =
        kind == TD_RUN_BLOCK ? ((const block_plan *)run->plan->own)->conversation->own : run->own;
    uint32_t ahead = kind == TD_RUN_BLOCK && c->planned != UINT32_MAX ? c->planned - c->filled : 0;
    uint32_t wasted = c->unpassed - TD_MIN(ahead, c->unpassed);
    c->unpassed -= wasted;
    return wasted;
}

td_status td_block_bytes(const td_served *served, td_plan_key key, td_block_order order,
                         uint64_t *len_bytes) {
    const td_decoder *d = served->offer->decoder;
    *len_bytes = 0;
    for (uint32_t i = 0; i < td_product_index(d->is.blocks + 1, 0); i++) {
        block_product p = product_of(d, order, i / TD_PRODUCTS, i % TD_PRODUCTS);
        td_matmul_plan plan;
        uint32_t groups;
        if (!p.rows)
            continue;
        bool weighs = p.is.form == TD_BY_WEIGHTS;
        TD_TRY(weighs ? tile_layer(served, &key, &p, plan.tilings)
                      : tile_triples(served, &key, &p, &plan, &groups));
        *len_bytes += TD_ANNOUNCEMENT_BYTES +
                      (weighs ? td_tiling_bytes(plan.tilings)
                              : groups / plan.layers.part.groups * td_matmul_prepared_bytes(&plan));
    }
    return TD_OK;
}
