/* The machine of one party to the protocol (models/decoder/machine.h).
 * Learns: what the circuits and products of mpc/ tell, which is uniform bits; and at the data owner
 *         the last stage's results, for a conversation that has stayed in range. */
#ifndef TD_ENGINE_GENERATION_SHARES_H
#define TD_ENGINE_GENERATION_SHARES_H

#include "engine/generation/needs.h"

/* A row's `conversation` points to one of these. */
typedef struct {
    td_conversation *conversation;
    const td_conversation_block *block;
} td_row_home;

typedef struct {
    td_tuned_machine tuned;
    td_worker *worker;
    const td_served *served;
    td_plane *supplies; /* the next of each to be spent */
    td_triples *triples;
    uint64_t *room, *room_end;
    uint32_t guards; /* so far in this stage */
} td_share_machine;

typedef struct {
    uint32_t stage, row_count;
    const td_token_row *rows;
    td_row_state state;
    const td_stage_needs *needs;
    uint8_t *material; /* which is spent and wiped */
    uint64_t *results; /* these two for the last stage */
    bool *in_range;
} td_stage_work;

TD_RESULT td_shares_run_stage(td_worker *worker, const td_run *run, const td_stage_work *work);

/* products.c */
TD_RESULT td_shares_product(td_machine *m, td_product_name name, td_words x, td_words y,
                            td_words out);
TD_RESULT td_shares_append(td_machine *m, td_words keys_and_values);

/* Moves past a circuit's material. */
td_plane *td_shares_spend(td_share_machine *s, const td_circuit *circuit, size_t count);

#endif
