#ifndef TD_MPC_PARTY_H
#define TD_MPC_PARTY_H

#include "base/channel.h"
#include "base/memory.h"

typedef enum { TD_MODEL_OWNER, TD_DATA_OWNER } td_role;

/* One end of a two-party protocol, on one thread. */
typedef struct {
    td_role role;
    td_channel *channel;
    td_scratch scratch;
} td_party;

#endif
