/* Parcels between the daemon and its workers, in order for each pair. One thread moves them all.
 * MPI would keep a core spinning, so that thread looks at its transfers and sleeps in between, the
 * longer the less has happened. Where nothing else is on its way it sends a sign of life. */
#ifndef TD_ENGINE_CLUSTER_EXCHANGE_H
#define TD_ENGINE_CLUSTER_EXCHANGE_H

#include <pthread.h>

#include "base/memory.h"
#include "engine/cluster/transport.h"

typedef struct {
    uint64_t id; /* 0 only in a sign of life */
    uint32_t kind, line, device;
    uint32_t code; /* of an answer; unless 0, its body is the message */
    uint64_t body_bytes, bulk_bytes;
} td_parcel_head;

typedef struct td_parcel {
    td_parcel_head head;
    uint32_t rank; /* the other one */
    void *body, *bulk;
    bool owns_bulk;
    struct td_parcel *next;
} td_parcel;

/* For one that has arrived, which is all in secret memory. Accepts NULL. */
void td_parcel_free(td_parcel *parcel);
TD_DEFINE_DROP(td_parcel)

/* These are called under the lock. */
typedef struct {
    /* May set where the bulk of an arriving parcel goes. Otherwise that gets memory of its own. */
    td_status (*place)(void *context, td_parcel *parcel);
    td_status (*arrived)(void *context, td_parcel *parcel); /* takes it, even if it fails */
    void (*sent)(void *context, td_parcel *parcel);         /* or never will be */
    td_status (*tick)(void *context);
} td_exchange_events;

typedef struct {
    td_parcel *first, *last;
    size_t begun, done; /* of the first one's chunks */
} td_flow;

typedef struct {
    td_flow in, out;
    td_parcel sign_of_life;
    double heard_at, spoke_at;
    uint64_t sent_bytes, received_bytes;
} td_partner;

typedef struct {
    td_transport *transport;
    const td_exchange_events *events;
    void *context;
    pthread_mutex_t lock; /* for all that follows */
    pthread_cond_t posted;
    td_partner *partners; /* by rank */
    bool ending;          /* once all has left */
    td_error error;       /* after which it touches no parcel again */
} td_exchange;

/* Clear it even after a failure. */
TD_RESULT td_exchange_init(td_exchange *x, td_transport *transport,
                           const td_exchange_events *events, void *context);
void td_exchange_clear(td_exchange *x);

/* Until it has ended or failed. */
TD_RESULT td_exchange_run(td_exchange *x);

/* Under the lock. The parcel must stay as it is until `sent`. */
void td_exchange_post(td_exchange *x, td_parcel *parcel);

#endif
