/* A whole network under levelled BFV, a sample in each slot (Gilad-Bachrach et al. 2016; Al Badawi
 * et al., arXiv 1811.00778). Exact; semi-honest. For each plaintext modulus, in any order or at
 * once: data owner    request:  Enc(x) for each input value model owner   evaluate: Enc(f(x)), with
 * the slots past the batch uniform, re-randomised, flooded and then the model owner sends the
 * reply, from which the data owner takes the results. Learns: the model owner sees RLWE samples,
 * and a relinearisation key; the data owner sees f(x), and noise within the program's `distance` of
 * noise that does not depend on the weights. Cost:   two flights, of the sizes in
 * engine/levelled/program.h. */
#ifndef TD_ENGINE_LEVELLED_NETWORK_H
#define TD_ENGINE_LEVELLED_NETWORK_H

#include <stdatomic.h>

#include "base/channel.h"
#include "engine/devices/reservations.h"
#include "engine/levelled/tiles.h"
#include "he/bfv/bfv.h"
#include "models/model.h"

/* Ciphertexts of a request that are encrypted, or loaded, in one call. */
#define TD_REQUEST_CHUNK 16

/* It never changes, so threads may share it. */
typedef struct {
    td_program program;
    td_bfv_params *params;
    td_bfv_key_set key_set;
    const td_model *model; /* these two at the model owner */
    td_columns *columns;
} td_network;

/* `model` is NULL at the data owner. It and the graph must outlive the network. */
TD_RESULT td_network_new(const td_graph *graph, const td_model *model, td_network **network);
void td_network_free(td_network *network);
TD_DEFINE_DROP(td_network)

size_t td_network_keys_bytes(const td_network *network);

bool td_network_on_card(const td_backend *backend);

/* One party's part in one run. */
typedef struct {
    const td_network *network;
    uint32_t batch; /* at most the program's slots */
    td_channel *channel;
    const atomic_bool *stop;
    _Atomic uint64_t *beats; /* rises while the model owner works, or waits for a device */
} td_network_run;

/* ---- The data owner. `secret` is the seed of its key. ---- */

TD_RESULT td_network_keys(const td_network *network, td_backend *backend, const td_seed *secret,
                          uint64_t *wire);

/* `inputs` has the encoded samples one after the other. On `stop` it tells the model owner that no
 * more follows, and succeeds. */
TD_RESULT td_network_request(const td_network_run *run, td_backend *backend, const td_seed *secret,
                             uint32_t plain, const uint64_t *inputs);

/* Receives the reply, and gives [sample][value] integers of td_levelled_words words. */
TD_RESULT td_network_results(const td_network_run *run, td_backend *backend, const td_seed *secret,
                             uint64_t *integers);

/* ---- The model owner ---- */

/* Counts a beat, and fails with TD_ECANCELLED on `stop`. */
TD_RESULT td_network_beat(const td_network_run *run);

typedef struct {
    td_backend *backend;
    uint64_t workspace_bytes, ring_bytes;
    uint64_t bytes;  /* those two, the engine and the keys */
    uint32_t *rings; /* on a CPU, the caller's memory for them, which it wipes; or NULL */
    uint32_t limbs;  /* by limb: how many it has */
} td_placement_part;

/* The devices that a placement was chosen among. Those that are idle may help with it. */
typedef struct {
    td_reservations *among;
    const td_device *devices;
    size_t count;
    td_throttle *throttle; /* for computing on this thread, unless it is NULL */
} td_crowd;

/* Where the stages run for one plaintext modulus: on one device, in turn on several, or each on all
 * of several, with their limbs dealt out. */
typedef struct {
    td_crowd crowd; /* may be empty */
    bool by_limb;
    td_tiles tiles;
    uint8_t part_of[TD_MAX_STAGES];
    size_t part_count;
    td_placement_part parts[TD_MAX_DEVICES];
} td_placement;

typedef struct {
    bool abandoned;           /* the data owner broke off its request */
    uint64_t exchanged_bytes; /* between devices */
    uint64_t helped;          /* ciphertexts that idle devices took */
    td_backend *failed;       /* after TD_EDEVICE, if it is known which */
} td_evaluation;

/* Receives a request while it evaluates, and fills in this modulus's part of the reply, which is
 * [value][modulus] ciphertexts. Those bytes do not depend on the placement. `seed` must be fresh
 * and secret. On `stop` it fails with TD_ECANCELLED. */
TD_RESULT td_network_evaluate(const td_network_run *run, const td_placement *placement,
                              const uint64_t *keys, uint32_t plain, const td_seed *seed,
                              uint64_t *reply, td_evaluation *report);

#endif
