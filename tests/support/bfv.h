/* A BFV engine with its keys, and arrays of random slots, for tests and benchmarks. All is seeded,
 * so two rigs that are asked the same hold the same bytes. */
#ifndef TD_TESTS_BFV_H
#define TD_TESTS_BFV_H

#include "he/bfv/team.h"

typedef struct {
    td_bfv_params *params;
    td_bfv *engine;
    td_bfv_key_set set;
    uint64_t *keys_wire;
    td_resident *secret, *keys, *arrays[32];
    size_t array_count;
    uint64_t seed;
} test_rig;

TD_RESULT test_rig_init(test_rig *rig, td_backend *backend, td_bfv_spec spec, td_bfv_key_set set,
                        size_t workspace_bytes);
void test_rig_clear(test_rig *rig);

td_seed test_rig_seed(test_rig *rig);
/* These live as long as the rig. */
TD_RESULT test_rig_array(test_rig *rig, size_t count, uint32_t parts, uint32_t limbs,
                         td_bfv_cts *cts);

/* Fills `slots` with any int64_t at all, and `cts` with their encryptions under the secret key. */
TD_RESULT test_rig_encrypt(test_rig *rig, td_bfv_cts cts, uint32_t plain, int64_t *slots);

/* Allocates the wire form. */
TD_RESULT test_rig_store(const test_rig *rig, td_bfv_cts cts, uint64_t **wire, size_t *len_bytes);

/* log2 of the root mean square of the distance from t (c0 + c1 s + ...) / Q to the nearest integer,
 * over some of the first ciphertext's coefficients. */
double test_bfv_noise(td_bfv_cts cts, const td_bfv_secret *secret, uint32_t plain);

/* Summed over the members. */
td_bfv_traffic test_team_received(const td_bfv_team *team);

TD_SHARED uint64_t test_residue(__int128 x, uint64_t t) {
    return (uint64_t)((x % t + t) % t);
}

#endif
