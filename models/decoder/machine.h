/* What a decoder's stages run on. The arithmetic is written once, for values and for additive
 * shares of them alike, and a machine supplies whatever is not linear. One machine is the plain
 * reference (models/decoder/plain.h), and another is a party to the protocol
 * (engine/generation/shares.h).
 *
 * A machine may also only count what a stage needs. Its arrays are then NULL, as they are in any
 * machine after a failure, and all loops over them are skipped. */
#ifndef TD_MODELS_DECODER_MACHINE_H
#define TD_MODELS_DECODER_MACHINE_H

#include "models/decoder/decoder.h"

typedef struct {
    uint64_t *at;
    size_t count;
} td_words;

/* One token of one conversation. */
typedef struct {
    uint32_t slot;      /* its place in the cache; it attends to no later one */
    void *conversation; /* the machine's */
    double temperature;
    /* The data owner's secrets. `counts` has a 1 for each slot that is no padding. */
    uint32_t token, position;
    const uint8_t *counts;
} td_token_row;

typedef struct {
    td_cut cut;
    uint32_t ring_bits; /* of the results */
    bool relu;
    bool noisy;   /* the input comes from a product, and has the machine's `point_bits` */
    bool by_slot; /* a row's values are in proportion to its slots, and not equally many */
} td_cutting;

typedef enum { TD_TABLE_CURVE, TD_TABLE_POWERS, TD_TABLES } td_table_name;

typedef struct td_machine td_machine;

/* All work in place, unless they have an `out`. */
typedef struct {
    uint64_t *(*take)(td_machine *m, size_t count); /* zeros, until the stage ends */
    td_status (*cut)(td_machine *m, td_cutting how, td_words x);
    /* 1 where x >= 0, and else 0, for x in [-2^magnitude, 2^magnitude). */
    td_status (*step)(td_machine *m, uint32_t magnitude, uint32_t ring_bits, td_words x);
    td_status (*look_up)(td_machine *m, td_table_name table, uint32_t ring_bits, td_words x);
    td_status (*multiply)(td_machine *m, uint32_t ring_bits, td_words x, td_words y);
    /* `y` is empty but for TD_BY_SECRETS: keys and values came with `append`. Only the results of
     * a square are not noisy. */
    td_status (*product)(td_machine *m, td_product_name name, td_words x, td_words y, td_words out);
    /* For the next stage to attend to. Each row has its keys, and then its values. */
    td_status (*append)(td_machine *m, td_words keys_and_values);
    /* A row is out of range unless its value is 0 mod 2^ring_bits. */
    td_status (*require_zero)(td_machine *m, uint32_t ring_bits, td_words x);
    /* Adds noise by which the largest of a row's logits is a sample at its temperature. */
    td_status (*perturb)(td_machine *m, td_words logits);
} td_machine_ops;

struct td_machine {
    const td_machine_ops *ops;
    const td_decoder *decoder;
    uint32_t stage, row_count;
    const td_token_row *rows;
    bool adds_public, adds_private; /* constants that both know, and the data owner's secrets */
    uint32_t point_bits;
    size_t free_values; /* comparing this many more takes no longer than a few flights */
    td_status status;   /* the first failure, after which nothing more is done */
};

#define TD_MACHINE_DO(m, op, ...)                                                                  \
    do {                                                                                           \
        if (!(m)->status.code)                                                                     \
            (m)->status = (m)->ops->op(m, __VA_ARGS__);                                            \
    } while (0)

TD_SHARED td_words td_machine_take(td_machine *m, size_t count) {
    return (td_words){m->status.code ? NULL : m->ops->take(m, count), count};
}

TD_SHARED td_words td_words_part(td_words x, size_t first, size_t count) {
    return (td_words){x.at ? x.at + first : NULL, count};
}

/* How many to loop over, of the array that was taken last. */
TD_SHARED size_t td_live(td_words x) {
    return x.at ? x.count : 0;
}

/* This machine's share of a public number. */
TD_SHARED uint64_t td_public(const td_machine *m, uint64_t number) {
    return m->adds_public ? number : 0;
}

TD_SHARED const uint32_t *td_table_entries(const td_decoder *d, td_table_name table) {
    return table == TD_TABLE_CURVE ? d->curve : d->powers;
}

TD_SHARED uint32_t td_table_bits(const td_decoder *d, td_table_name table) {
    return table == TD_TABLE_CURVE ? d->is.curve_bits : TD_POWER_INDEX_BITS;
}

#endif
