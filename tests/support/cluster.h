/* A daemon's ranks in one process: each worker is a thread, and queues stand in for MPI. */
#ifndef TD_TESTS_CLUSTER_H
#define TD_TESTS_CLUSTER_H

#include "engine/cluster/server.h"

enum { TEST_MOST_WORKERS = 4 };

typedef struct test_cluster test_cluster;

typedef struct {
    size_t workers;
    bool on_cards;
    double silence_seconds; /* 0 for one that only a hang reaches */
} test_cluster_options;

TD_RESULT test_cluster_new(const test_cluster_options *options, test_cluster **cluster);
void test_cluster_free(test_cluster *cluster);
TD_DEFINE_DROP(test_cluster)

td_ranks *test_cluster_ranks(const test_cluster *cluster);

/* A worker's first device. The caller frees its back end, before the cluster. */
TD_RESULT test_cluster_device(const test_cluster *cluster, size_t worker, td_device *device);

/* From now on nothing that the worker sends arrives. */
void test_cluster_silence(test_cluster *cluster, size_t worker);

#endif
