/* "protocol": "he" in a daemon: a session's keys, and the tasks of a run
 * (engine/levelled/network.h). */
#ifndef TD_ENGINE_LEVELLED_PROTOCOL_H
#define TD_ENGINE_LEVELLED_PROTOCOL_H

#include "engine/run.h"

/* Finds room for a loaded network's ciphertexts, and sets the served model's host_bytes. Where
 * only a thin flood fits, it changes the offer to that and warns. */
TD_RESULT td_levelled_place(td_served *served, const td_devices *devices, uint64_t budget_bytes);

/* Makes and sends the keys, or receives them, unless another network has the same parameters. */
TD_RESULT td_levelled_keys_add(td_levelled_keys **keys, td_worker *worker,
                               const td_network *network);
void td_levelled_keys_free(td_levelled_keys *keys);

/* A task of TD_STEP_REQUEST, which is one plaintext modulus, and the task of TD_STEP_REPLY. */
TD_RESULT td_levelled_request(td_worker *worker, td_run *run, uint32_t plain);
TD_RESULT td_levelled_reply(td_worker *worker, td_run *run);

#endif
