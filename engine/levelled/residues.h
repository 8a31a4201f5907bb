/* Between wide integers and their residues modulo the plaintext moduli. No value steers a branch or
 * meets a division. */
#ifndef TD_ENGINE_LEVELLED_RESIDUES_H
#define TD_ENGINE_LEVELLED_RESIDUES_H

#include "he/bfv/slots.h"
#include "models/levelled/wide.h"

/* `count` integers mod t[plain], centred. */
void td_residues_of(const uint64_t *integers, size_t count, uint32_t words,
                    const td_bfv_params *params, uint32_t plain, int64_t *residues);

/* With T the moduli's product, mod 2^(64 words). */
typedef struct {
    const td_bfv_params *params;
    uint32_t words;
    uint64_t product[TD_WIDE_WORDS];
    struct {
        uint64_t others[TD_WIDE_WORDS]; /* T / t */
        td_wide_factor inverse;         /* of that, mod t */
        double reciprocal;              /* of t */
    } moduli[TD_BFV_MAX_PLAINS];
} td_crt;

void td_crt_init(td_crt *crt, const td_bfv_params *params, uint32_t words);

/* The integer of magnitude below T / 4 with residues[k * pitch] mod t[k]. */
void td_crt_join(const td_crt *crt, const uint64_t *residues, size_t pitch, uint64_t *integer);

#endif
