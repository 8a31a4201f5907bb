/* The online halves of the products that a block has prepared. */
#include <string.h>

#include "base/bits.h"
#include "engine/generation/block.h"
#include "engine/generation/shares.h"
#include "mpc/matmul.h"
#include "mpc/reshare.h"
#include "mpc/truncate.h"

static const td_row_home *home_of(const td_token_row *row) {
    return row->conversation;
}

static td_prepared_row prepared(const td_machine *m, td_product_name name,
                                const td_token_row *row) {
    return td_block_row(m->decoder, home_of(row)->block, m->stage, name, row->slot);
}

/* Moves the rows' shares out of their blocks. A row takes only the scores of its own slots. */
static void spend_shares(const td_machine *m, td_product_name name, td_product p, uint64_t *out,
                         uint64_t *fractions) {
    for (const td_token_row *row = m->rows; row < m->rows + m->row_count; row++) {
        td_prepared_row from = prepared(m, name, row);
        size_t count = td_product_at(p, row->slot + 1).columns;
        size_t lists = (size_t)from.shape.groups * from.shape.rows;
        for (size_t i = 0; i < lists; i++, out += count)
            for (size_t k = 0; k < count; k++)
                out[k] = from.words[i * from.shape.columns + k];
        if (p.form == TD_BY_SQUARE)
            *fractions++ = from.words[1];
        td_wipe(from.words, (lists * from.shape.columns + (p.form == TD_BY_SQUARE)) * sizeof *out);
    }
}

static void find_masks(const td_machine *m, td_product_name name, td_product p, uint32_t operand,
                       uint64_t *masks) {
    for (const td_token_row *row = m->rows; row < m->rows + m->row_count; row++) {
        size_t count = td_matmul_operand_count(td_product_at(p, row->slot + 1), operand);
        td_slot_mask(home_of(row)->conversation, row->slot, td_product_index(m->stage, name),
                     operand, 0, count, masks);
        masks += count;
    }
}

/* Sends x if `sends`, and adds the other party's if `hears`. */
static td_status trade(td_party *me, uint32_t ring_bits, td_words x, bool sends, bool hears) {
    size_t len_bytes = td_packed_bytes(x.count, ring_bits);
    TD_TRY(td_scratch_reserve(&me->scratch, 2 * len_bytes + x.count * sizeof *x.at));
    uint64_t *sent = (uint64_t *)me->scratch.bytes, *heard = sent + len_bytes / 8;
    uint64_t *theirs = heard + len_bytes / 8;
    if (sends)
        td_pack64(sent, x.at, x.count, ring_bits);
    TD_TRY(td_channel_exchange(me->channel, sent, sends * len_bytes, heard, hears * len_bytes));
    if (hears)
        td_unpack64(theirs, heard, x.count, ring_bits);
    for (size_t i = 0; hears && i < x.count; i++)
        x.at[i] += theirs[i];
    return TD_OK;
}

static void subtract(td_words x, const uint64_t *masks) {
    for (size_t i = 0; i < x.count; i++)
        x.at[i] -= masks[i];
}

static void add(td_words x, const uint64_t *masks) {
    for (size_t i = 0; i < x.count; i++)
        x.at[i] += masks[i];
}

/* The data owner sends its share less the mask r, and the model owner adds W (x - r). */
static td_status weigh(td_share_machine *s, td_product_name name, td_product p, td_words x,
                       uint64_t *masks, uint64_t *out) {
    const td_machine *m = &s->tuned.machine;
    const uint32_t index = td_product_index(m->stage, name);
    td_party *me = &s->worker->party;
    if (me->role == TD_DATA_OWNER) {
        for (size_t i = 0; i < m->row_count; i++) {
            TD_AUTO(td_mask_wipe)
            td_mask mask = {.seed = td_seed_derive(&home_of(&m->rows[i])->block->seed, index)};
            td_mask_expand(&mask, prepared(m, name, &m->rows[i]).row * p.shape.inner,
                           masks + i * p.shape.inner, p.shape.inner);
        }
        subtract(x, masks);
        return trade(me, p.ring_bits, x, true, false);
    }
    TD_TRY(trade(me, p.ring_bits, x, false, true));
    td_conv conv = td_product_layer(p).conv;
    td_place place = td_devices_place_product(s->worker->devices, &conv, m->row_count);
    td_backend *b = s->worker->devices->backends[place];
    return b->product(b, ((const td_cheetah_model *)s->served->own)->weights[place][index],
                      p.ring_bits, TD_NOISY_BITS, m->row_count, x.at, out);
}

/* As mpc/matmul.h, but the second operand was opened when it was appended. */
static td_status attend(td_share_machine *s, td_product p, td_words x, const uint64_t *masks,
                        td_words terms, uint64_t *out) {
    const td_machine *m = &s->tuned.machine;
    const bool has_both = s->worker->party.role == TD_DATA_OWNER;
    subtract(x, masks);
    TD_TRY(trade(&s->worker->party, p.ring_bits, x, true, true));
    add(x, masks);
    for (size_t i = 0, in = 0, at = 0; i < m->row_count; i++) {
        const td_cache *caches = home_of(&m->rows[i])->conversation->caches;
        uint32_t slots = m->rows[i].slot + 1;
        td_cache_multiply(&caches[has_both], m->stage - 1, p.form, slots, x.at + in, terms.at + at);
        if (has_both)
            td_cache_multiply(caches, m->stage - 1, p.form, slots, masks + in, terms.at + at);
        in += td_matmul_operand_count(td_product_at(p, slots), 0);
        at += td_matmul_result_count(td_product_at(p, slots));
    }
    for (size_t i = 0; i < terms.count; i++)
        out[i] += terms.at[i] << TD_NOISY_BITS;
    return TD_OK;
}

td_status td_shares_product(td_machine *m, td_product_name name, td_words x, td_words y,
                            td_words out) {
    td_share_machine *s = (td_share_machine *)m;
    td_product p = td_decoder_product(m->decoder, m->stage, name);
    uint64_t *masks = td_machine_take(m, x.count + y.count).at;
    td_words spare = td_machine_take(m, out.count);
    TD_TRY(m->status);
    spend_shares(m, name, p, out.at, spare.at);
    if (p.form == TD_BY_WEIGHTS)
        return weigh(s, name, p, x, masks, out.at);
    find_masks(m, name, p, 0, masks);
    if (td_product_reads_cache(p))
        return attend(s, p, x, masks, spare, out.at);

    const bool square = p.form == TD_BY_SQUARE;
    td_matmul_inputs inputs = {
        p.shape, p.ring_bits, 2 - square, {x.at, y.at}, {masks, masks + x.count}};
    inputs.shape.groups *= m->row_count;
    if (!square)
        find_masks(m, name, p, 1, inputs.masks[1]);
    TD_TRY(td_matmul_finish(&s->worker->party, &inputs, square ? 0 : TD_NOISY_BITS, out.at));
    if (!square)
        return TD_OK;
    td_circuit circuit;
    td_cleaning_circuit(m, p.ring_bits, &circuit);
    return td_clean(&s->worker->party, &circuit, td_shares_spend(s, &circuit, out.count), out.at,
                    spare.at, out.count);
}

td_status td_shares_append(td_machine *m, td_words x) {
    td_party *me = &((td_share_machine *)m)->worker->party;
    const size_t width = td_key_width(m->decoder);
    uint64_t *masks = td_machine_take(m, x.count).at;
    TD_TRY(m->status);
    for (size_t i = 0; i < 2 * (size_t)m->row_count; i++)
        td_slot_mask(home_of(&m->rows[i / 2])->conversation, m->rows[i / 2].slot,
                     td_product_index(m->stage + 1, i % 2 ? TD_PRODUCT_MIX : TD_PRODUCT_SCORES), 1,
                     0, width, masks + i * width);
    subtract(x, masks);
    TD_TRY(trade(me, td_append_ring(m), x, true, true));
    if (me->role == TD_MODEL_OWNER)
        add(x, masks);
    for (size_t i = 0; i < m->row_count; i++) {
        const td_cache *caches = home_of(&m->rows[i])->conversation->caches;
        td_cache_put(&caches[0], m->stage, m->rows[i].slot, x.at + 2 * i * width);
        if (me->role == TD_DATA_OWNER)
            td_cache_put(&caches[1], m->stage, m->rows[i].slot, masks + 2 * i * width);
    }
    return TD_OK;
}
