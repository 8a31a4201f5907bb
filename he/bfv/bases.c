/* Changes of base: their tables, which an engine makes on first use and keeps. */
#include <string.h>

#include "he/bfv/engine.h"
#include "he/ring/primes.h"

struct td_bfv_table {
    td_bfv_table *next;
    td_bfv_change change;
    td_resident *memory;
    uint32_t *words;
};

enum { SOURCE_WORDS = TD_BFV_MAX_SOURCES * sizeof(td_bfv_source) / 4 };

/* round(k x / F) is (k x - r) / F, where r is k x mod F, centred: an extension, and a division. */
static void fill(const td_bfv_params *params, td_bfv_change c, uint32_t *words) {
    for (uint32_t i = 0; i < c.sources; i++) {
        uint32_t p = td_bfv_prime(params, c.from + i)->p;
        uint64_t others = td_bfv_product_mod(params, c.from, c.sources, c.from + i, p);
        uint64_t factor = td_multiply_mod(td_invert_mod(others, p), TD_MAX(c.multiplier, 1), p);
        ((td_bfv_source *)words)[i] = (td_bfv_source){
            td_factor_of(factor, p), p, (uint32_t)((UINT64_C(1) << TD_BFV_FRACTION_BITS) / p)};
    }
    for (uint32_t j = 0; j < c.targets; j++) {
        const td_prime *prime = td_bfv_prime(params, c.to + j);
        uint32_t p = prime->p, *row = words + SOURCE_WORDS + j * td_bfv_row_words(c.sources);
        uint64_t whole = td_bfv_product_mod(params, c.from, c.sources, TD_BFV_NO_PRIME, p);
        uint64_t over = td_multiply_mod(td_invert_mod(whole, p), prime->word.w, p);
        uint64_t scale = c.multiplier ? p - over : prime->word.w;
        *(td_bfv_target *)row =
            (td_bfv_target){p, prime->inverse, (uint32_t)td_multiply_mod(over, c.multiplier, p),
                            (uint32_t)td_multiply_mod(p - whole, scale, p)};
        for (uint32_t i = 0; i < c.sources; i++)
            row[4 + i] = (uint32_t)td_multiply_mod(
                td_bfv_product_mod(params, c.from, c.sources, c.from + i, p), scale, p);
    }
}

static td_status find_table(td_bfv *e, td_bfv_change change, const uint32_t **words) {
    td_bfv_table *table = e->tables;
    while (table && memcmp(&table->change, &change, sizeof change) != 0)
        table = table->next;
    if (!table) {
        size_t count = SOURCE_WORDS + change.targets * td_bfv_row_words(change.sources);
        TD_AUTO(td_drop) uint32_t *host = NULL;
        TD_AUTO(td_resident_drop) td_resident *memory = NULL;
        uint32_t *device;
        TD_ALLOC(host, count);
        fill(e->params, change, host);
        TD_TRY(td_bfv_memory_new(e, 4 * count, &memory, &device));
        TD_TRY(td_bfv_upload(e, device, host, count));
        TD_ALLOC(table, 1);
        *table = (td_bfv_table){e->tables, change, TD_TAKE(memory), device};
        e->tables = table;
    }
    *words = table->words;
    return TD_OK;
}

td_status td_bfv_change_base(td_bfv *e, td_bfv_change change, td_bfv_batch batch,
                             td_bfv_convert pass) {
    TD_TRY(find_table(e, change, &pass.table));
    pass.sources = change.sources;
    pass.rows =
        pass.table + SOURCE_WORDS + (batch.first - change.to) * td_bfv_row_words(change.sources);
    return TD_BFV_PASS(e, convert, batch, &pass);
}

void td_bfv_tables_free(td_bfv_table *tables) {
    while (tables) {
        td_bfv_table *next = tables->next;
        td_resident_free(tables->memory);
        free(tables);
        tables = next;
    }
}

td_status td_bfv_drop_limbs(td_bfv_cts out, td_bfv_cts in) {
    TD_TRY(td_bfv_check_pair(out, in, out.parts, in.limbs));
    TD_REQUIRE(out.limbs <= in.limbs, TD_EINVAL, "%u limbs cannot be dropped to %u", in.limbs,
               out.limbs);
    td_bfv *e = out.engine;
    td_bfv_batch batch = td_bfv_data(e, out.count * out.parts, 0, out.limbs);
    td_bfv_span kept = td_bfv_polynomials(in);
    return td_bfv_change_base(
        e,
        (td_bfv_change){batch.first + out.limbs, in.limbs - out.limbs, batch.first, out.limbs, 1},
        batch,
        (td_bfv_convert){.out = td_bfv_polynomials(out),
                         .in = td_bfv_shift(kept, (size_t)out.limbs * e->params->n),
                         .own = kept});
}
