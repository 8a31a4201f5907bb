/* Remembers the tilings and circuits of a model, since each token needs the same ones again. A peer
 * decides how many differ, so newer ones replace older ones. Any thread may use it. */
#ifndef TD_ENGINE_GENERATION_MEMO_H
#define TD_ENGINE_GENERATION_MEMO_H

#include "he/cheetah/planner.h"
#include "models/decoder/machine.h"
#include "mpc/lookup.h"

typedef struct td_memo td_memo;

TD_RESULT td_memo_new(const td_decoder *decoder, td_memo **memo);
void td_memo_free(td_memo *memo);

/* As td_tiling_plan and td_circuit_build. */
TD_RESULT td_memo_tiling(td_memo *memo, const td_he_layer *layer, uint32_t batch,
                         uint32_t byte_nanos, td_tiling *tiling);
void td_memo_circuit(td_memo *memo, const td_truncation *spec, td_circuit *circuit);

/* The circuit lasts as long as the memo. */
TD_RESULT td_memo_lookup(td_memo *memo, td_table_name table, uint32_t ring_bits,
                         const td_lookup_circuit **circuit);

#endif
