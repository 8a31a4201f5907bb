/* One run of engine/levelled/network.h in one process, with the requests kept in memory so that
 * they can be evaluated again. Each plaintext modulus has a thread, as it has a lane in a daemon.
 */
#ifndef TD_TESTS_EXCHANGE_H
#define TD_TESTS_EXCHANGE_H

#include "engine/levelled/placement.h"

typedef struct {
    const td_network *network;
    td_backend *backend; /* the data owner's */
    uint32_t batch;
    const uint64_t *inputs;
    atomic_bool stop;

    td_seed secret, seed; /* `seed` is the model owner's */
    uint64_t *keys, *reply;
    uint8_t *requests[TD_BFV_MAX_PLAINS];
    td_placement placements[TD_BFV_MAX_PLAINS];
    td_evaluation reports[TD_BFV_MAX_PLAINS];
} test_exchange;

/* Set the first four fields. */
TD_RESULT test_exchange_request(test_exchange *exchange);
TD_RESULT test_exchange_evaluate(test_exchange *exchange, const td_device *devices, size_t count);
/* Of the first `samples` slots, which may be more than the batch. The caller frees them. */
TD_RESULT test_exchange_results(test_exchange *exchange, uint32_t samples, uint64_t **integers);
void test_exchange_clear(test_exchange *exchange);

#endif
