#include "models/decoder/plain.h"

#include <string.h>

#include "models/decoder/cache.h"
#include "models/decoder/kernels.h"
#include "models/graph/matrix.h"

enum { ROWS_AT_ONCE = 32, ITEM_OUTPUTS = 64 };

typedef struct array {
    struct array *next;
    uint64_t words[];
} array;

struct td_plain {
    td_machine machine;
    td_stage_layers *layers;
    td_workers *workers;
    td_scratch scratch;
    td_cache cache;
    uint32_t filled;
    uint8_t *counts;
    td_token_row rows[ROWS_AT_ONCE];
    uint64_t *residual, *queries;
    array *arrays;
    bool out_of_range;
};

static td_plain *plain_of(td_machine *m) {
    return TD_CONTAINER(m, td_plain, machine);
}

static uint64_t *take(td_machine *m, size_t count) {
    array *made = td_secret_alloc(1 + count, sizeof(uint64_t));
    if (!made) {
        m->status = td_fail(TD_ENOMEM, "out of memory");
        return NULL;
    }
    made->next = plain_of(m)->arrays;
    plain_of(m)->arrays = made;
    return made->words;
}

static uint64_t beyond(uint64_t x, uint32_t bits) {
    return (x + (UINT64_C(1) << bits)) >> bits >> 1;
}

/* Shares would give a wrong answer here, so the formats must rule it out. */
static td_status check_bounds(td_machine *m, uint64_t any_beyond) {
    TD_REQUIRE(!any_beyond || plain_of(m)->out_of_range, TD_EINTERNAL,
               "a value of stage %u is beyond the bound of its format", m->stage);
    return TD_OK;
}

static td_status cut(td_machine *m, td_cutting how, td_words x) {
    uint64_t half = UINT64_C(1) << how.cut.shift >> 1, unbounded = 0, outside = 0;
    for (size_t i = 0; i < x.count; i++) {
        int64_t y = (int64_t)(x.at[i] + half) >> how.cut.shift;
        unbounded |= beyond(x.at[i] + half, td_cut_ring(how.cut) - 2);
        outside |= beyond((uint64_t)y, how.cut.magnitude);
        x.at[i] = (uint64_t)(how.relu ? y & ~(y >> 63) : y);
    }
    TD_TRY(check_bounds(m, unbounded));
    plain_of(m)->out_of_range |= outside != 0;
    return TD_OK;
}

static td_status step(td_machine *m, uint32_t magnitude, uint32_t ring_bits, td_words x) {
    (void)ring_bits;
    uint64_t unbounded = 0;
    for (size_t i = 0; i < x.count; i++) {
        unbounded |= beyond(x.at[i], magnitude);
        x.at[i] = ~x.at[i] >> 63;
    }
    return check_bounds(m, unbounded);
}

static td_status look_up(td_machine *m, td_table_name table, uint32_t ring_bits, td_words x) {
    (void)ring_bits;
    uint32_t bits = td_table_bits(m->decoder, table);
    uint64_t unbounded = 0;
    for (size_t i = 0; i < x.count; i++) {
        unbounded |= x.at[i] >> bits;
        x.at[i] = td_table_entries(m->decoder, table)[x.at[i] & td_low_mask(bits)];
    }
    return check_bounds(m, unbounded);
}

static td_status multiply(td_machine *m, uint32_t ring_bits, td_words x, td_words y) {
    (void)m, (void)ring_bits;
    for (size_t i = 0; i < x.count; i++)
        x.at[i] *= y.at[i];
    return TD_OK;
}

typedef struct {
    const td_dense *layer;
    size_t rows, inputs, outputs;
    const int32_t *x;
    uint64_t *out;
} weighing;

static void weigh_some(void *context, size_t index, void *scratch) {
    (void)scratch;
    const weighing *w = context;
    for (size_t o = index * ITEM_OUTPUTS; o < TD_MIN((index + 1) * ITEM_OUTPUTS, w->outputs); o++) {
        TD_DISPATCH(td_weigh_rows)
        (w->layer->weights + o * w->inputs, w->x, w->rows, w->inputs, w->out + o, w->outputs);
        for (size_t row = 0; row < w->rows; row++)
            w->out[row * w->outputs + o] += w->layer->bias[o];
    }
}

static td_status weigh(td_plain *p, const td_dense *layer, td_matmul shape, td_words x,
                       td_words out) {
    TD_AUTO(td_secret_drop) int32_t *narrow = NULL;
    TD_ALLOC_SECRET(narrow, x.count);
    for (size_t i = 0; i < x.count; i++)
        narrow[i] = (int32_t)x.at[i];
    weighing w = {layer, p->machine.row_count, shape.inner, shape.columns, narrow, out.at};
    return td_workers_run(p->workers, &p->scratch, 0, td_ceil_div(w.outputs, ITEM_OUTPUTS),
                          weigh_some, &w);
}

static void attend(td_machine *m, td_product p, const uint64_t *x, uint64_t *out) {
    for (const td_token_row *row = m->rows; row < m->rows + m->row_count; row++) {
        td_cache_multiply(&plain_of(m)->cache, m->stage - 1, p.form, row->slot + 1, x, out);
        td_matmul shape = td_product_at(p, row->slot + 1);
        x += td_matmul_operand_count(shape, 0);
        out += td_matmul_result_count(shape);
    }
}

static td_status product(td_machine *m, td_product_name name, td_words x, td_words y,
                         td_words out) {
    td_product p = td_decoder_product(m->decoder, m->stage, name);
    if (p.form == TD_BY_WEIGHTS)
        return weigh(plain_of(m), &plain_of(m)->layers[m->stage][name], p.shape, x, out);
    if (td_product_reads_cache(p)) {
        attend(m, p, x.at, out.at);
        return TD_OK;
    }
    p.shape.groups *= m->row_count;
    TD_DISPATCH(td_matrix_product)(p.shape, x.at, y.at ? y.at : x.at, out.at);
    return TD_OK;
}

static td_status append(td_machine *m, td_words x) {
    for (size_t i = 0; i < m->row_count; i++)
        td_cache_put(&plain_of(m)->cache, m->stage, m->rows[i].slot,
                     x.at + i * (x.count / m->row_count));
    return TD_OK;
}

static td_status require_zero(td_machine *m, uint32_t ring_bits, td_words x) {
    for (size_t i = 0; i < x.count; i++)
        plain_of(m)->out_of_range |= (x.at[i] & td_low_mask(ring_bits)) != 0;
    return TD_OK;
}

/* Its rows have no temperature. */
static td_status perturb(td_machine *m, td_words logits) {
    (void)m, (void)logits;
    return TD_OK;
}

static const td_machine_ops ops = {take,    cut,    step,         look_up, multiply,
                                   product, append, require_zero, perturb};

td_status td_plain_new(const td_decoder *d, td_stage_layers *layers, uint32_t slots,
                       td_workers *workers, td_plain **plain) {
    TD_AUTO(td_plain_drop) td_plain *p = NULL;
    TD_ALLOC_SECRET(p, 1);
    p->machine = (td_machine){&ops, d, .adds_public = true, .adds_private = true};
    p->layers = layers;
    p->workers = workers;
    p->cache = (td_cache){d, slots, NULL};
    TD_ALLOC_SECRET(p->cache.words, td_cache_words(d, slots));
    TD_ALLOC_SECRET(p->residual, (size_t)ROWS_AT_ONCE * d->is.width);
    TD_ALLOC_SECRET(p->queries, ROWS_AT_ONCE * td_query_width(d));
    TD_ALLOC(p->counts, slots);
    memset(p->counts, 1, slots);
    *plain = TD_TAKE(p);
    return TD_OK;
}

void td_plain_enter(td_plain *p, uint32_t stage) {
    for (array *next; p->arrays; p->arrays = next) {
        next = p->arrays->next;
        td_secret_free(p->arrays);
    }
    p->machine.stage = stage;
}

void td_plain_free(td_plain *p) {
    if (!p)
        return;
    td_plain_enter(p, 0);
    td_scratch_clear(&p->scratch);
    td_secret_free(p->cache.words);
    td_secret_free(p->residual);
    td_secret_free(p->queries);
    free(p->counts);
    td_secret_free(p);
}

bool td_plain_in_range(const td_plain *p) {
    return !p->out_of_range;
}

/* Leaves out the first rows. */
static td_row_state narrow(td_plain *p, uint32_t skipped) {
    td_machine *m = &p->machine;
    size_t width = m->decoder->is.width, query_width = td_query_width(m->decoder);
    m->rows = p->rows + skipped;
    m->row_count -= skipped;
    return (td_row_state){{p->residual + skipped * width, m->row_count * width},
                          {p->queries + skipped * query_width, m->row_count * query_width}};
}

td_machine *td_plain_begin(td_plain *p, const uint32_t *tokens, uint32_t count,
                           td_row_state *state) {
    for (uint32_t i = 0; i < count; i++, p->filled++)
        p->rows[i] = (td_token_row){p->filled, .token = tokens[i], .position = p->filled,
                                    .counts = p->counts};
    p->machine.row_count = count;
    *state = narrow(p, 0);
    return &p->machine;
}

td_status td_plain_append(td_plain *p, const uint32_t *tokens, uint32_t count, uint32_t scored,
                          uint64_t *results, bool *in_range) {
    const td_decoder *d = p->machine.decoder;
    TD_REQUIRE(count <= p->cache.slots - p->filled, TD_ELIMIT, "the context has %u tokens",
               p->cache.slots);
    for (uint32_t done = 0, rows; done < count; done += rows) {
        rows = TD_MIN(count - done, (uint32_t)ROWS_AT_ONCE);
        uint32_t unscored = count - scored - TD_MIN(count - scored, done);
        td_row_state state;
        td_machine *m = td_plain_begin(p, tokens + done, rows, &state);
        for (uint32_t stage = 0; stage < d->is.blocks + (unscored < rows); stage++) {
            td_plain_enter(p, stage);
            td_words last = td_stage_run(m, stage < d->is.blocks ? state : narrow(p, unscored));
            TD_TRY(m->status);
            for (size_t i = 0; i < last.count; i++)
                *results++ = (uint64_t)td_signed(last.at[i], td_result_ring(d));
        }
    }
    *in_range = !p->out_of_range;
    return TD_OK;
}
