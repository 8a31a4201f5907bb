/* The daemon's side of its workers: who they are, and calls to them from any thread. Once one has
 * died or stalled, all calls fail with TD_EDEVICE, since MPI cannot go on without a rank. */
#ifndef TD_ENGINE_CLUSTER_RANKS_H
#define TD_ENGINE_CLUSTER_RANKS_H

#include "engine/cluster/calls.h"
#include "engine/cluster/exchange.h"

typedef struct td_ranks td_ranks;

typedef struct {
    td_ranks *all;
    uint32_t number;
    td_rank_offer offer;
    double call_seconds, byte_seconds; /* the link's, as measured at the start */
    bool lines_taken[TD_MOST_LINES];
    uint64_t calls; /* that did work */
    size_t unawaited_bytes;
    double answered_at[TD_MOST_RANK_DEVICES]; /* a call that is not on line 0 */
} td_rank;

typedef struct {
    td_transport *transport;
    bool cpu_only; /* these three are for the workers */
    td_log_level log_level;
    td_log_format log_format;
    double silence_seconds; /* after which a rank counts as dead */
    double stall_seconds;   /* for one that has calls and does not get on with them */
} td_ranks_options;

/* Greets and measures every worker. Ranks that are set must be freed even if this fails. */
TD_RESULT td_ranks_new(const td_ranks_options *options, td_ranks **ranks);

/* Once all their back ends are freed. Unless a rank is lost, it lets them go and leaves the
 * transport. Accepts NULL. */
void td_ranks_free(td_ranks *all);

size_t td_ranks_count(const td_ranks *all); /* 0 for NULL */
td_rank *td_ranks_at(td_ranks *all, size_t index);
uint32_t td_ranks_own_number(const td_ranks *all);

/* Fails if a rank is lost, or has been silent for this long. Accepts NULL. */
TD_RESULT td_ranks_check(td_ranks *all, double silence_seconds);

typedef struct {
    uint64_t calls, sent_bytes, received_bytes;
} td_rank_counts;

td_rank_counts td_rank_count(td_rank *rank);

/* ---- Calls ---- */

/* The caller sets the first fields, and the head but for its id. */
typedef struct td_rank_call {
    td_parcel parcel;
    void *answer, *bulk; /* where the answer's go, if they are of these sizes */
    size_t answer_bytes, bulk_bytes;

    td_rank *rank;
    bool sent, answered, unawaited;
    double sent_at;
    td_error error;
    struct td_rank_call *next;
} td_rank_call;

/* Each call that has begun must be awaited. The wait gives up the thread's compute slot. */
void td_rank_begin(td_rank *rank, td_rank_call *call);
TD_RESULT td_rank_await(td_rank_call *call);
TD_RESULT td_rank_ask(td_rank *rank, td_rank_call *call);

/* For a call on line 0 whose outcome shows later. It copies the parcel, and gives its id. */
TD_RESULT td_rank_tell(td_rank *rank, const td_parcel *parcel, uint64_t *id);
void td_rank_await_told(td_rank *rank, uint64_t id);

TD_RESULT td_rank_take_line(td_rank *rank, uint32_t *line);
void td_rank_give_line(td_rank *rank, uint32_t line);

#endif
