/* Bytes between the ranks of one launch. MPI fills this table from a library of its own
 * (mpi/plugin.c), so that nothing else needs MPI to build or to start. */
#ifndef TD_ENGINE_CLUSTER_TRANSPORT_H
#define TD_ENGINE_CLUSTER_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Transfers that may be under way to one rank, and as many from it. */
enum { TD_TRANSFERS = 8 };

typedef struct {
    uint32_t rank; /* the other one */
    bool sends;
    uint32_t slot; /* below TD_TRANSFERS */
} td_transfer;

/* For one thread at a time. A call gives NULL, or why it failed. */
typedef struct td_transport td_transport;
struct td_transport {
    uint32_t rank, size;
    uint32_t daemon_rank, daemon_count;
    bool takes_device_memory;

    /* The transfers of one direction match in the order of these calls, and have equal lengths. */
    const char *(*begin)(td_transport *t, td_transfer transfer, void *bytes, size_t len_bytes);
    const char *(*test)(td_transport *t, td_transfer transfer, bool *done);
    /* Waits for all ranks to call it, so it is not for use after a failure. */
    void (*leave)(td_transport *t);
};

/* The library's only symbol. It waits for all ranks. */
typedef const char *td_transport_join_fn(bool as_daemon, td_transport **transport);
td_transport_join_fn td_mpi_join;

#endif
