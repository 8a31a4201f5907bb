/* An evaluation's ciphertexts and keys, dealt to several devices by limb (he/bfv/team.h). Layers
 * need no exchange, and squares do. Loading, dropping limbs and replying are done on the first
 * device, one whole ciphertext at a time. */
#ifndef TD_ENGINE_LEVELLED_LIMBS_H
#define TD_ENGINE_LEVELLED_LIMBS_H

#include "engine/levelled/network.h"
#include "he/bfv/team.h"

/* Starts zeroed. */
typedef struct {
    const td_bfv_spec *spec;
    td_bfv_team team;
    td_bfv_holdings keys, memory[TD_MAX_STAGES];
    td_bfv_spread rings[TD_MAX_STAGES];
    td_bfv_keys *public_key;
    td_resident *whole_memory;
    uint32_t *whole_words;
} td_limb_split;

/* What a device holds for limbs [first, first + count). */
uint64_t td_limb_split_bytes(const td_network *network, const td_tiles *tiles, uint32_t first,
                             uint32_t count);

/* Clear it even after a failure. */
TD_RESULT td_limb_split_init(td_limb_split *split, const td_network *network,
                             const td_placement *placement, const uint64_t *keys);
void td_limb_split_clear(td_limb_split *split);

/* After TD_EDEVICE, whose message it keeps: the first member that no longer works or never started.
 * The count of members if there is none. */
uint32_t td_limb_split_find_failed(const td_limb_split *split);

/* One of two whole ciphertexts on the first device, in a stage's form. */
td_bfv_cts td_limb_split_whole(const td_limb_split *split, const td_stage *stage, bool second);

/* Between such a one and a place in a stage's ring. */
TD_RESULT td_limb_split_put(const td_limb_split *split, uint32_t stage, size_t at,
                            td_bfv_cts whole);
TD_RESULT td_limb_split_get(const td_limb_split *split, uint32_t stage, size_t at,
                            td_bfv_cts whole);

#endif
