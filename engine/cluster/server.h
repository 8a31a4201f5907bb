/* A worker's side of engine/cluster/calls.h. */
#ifndef TD_ENGINE_CLUSTER_SERVER_H
#define TD_ENGINE_CLUSTER_SERVER_H

#include "engine/cluster/transport.h"
#include "engine/devices/devices.h"

typedef struct {
    td_device_request devices;
    uint64_t room_bytes; /* on each device, for weights and ciphertexts; 0 for what is free */
    bool logs_as_told;   /* by the daemon, in level and format */
} td_rank_settings;

/* Until the daemon says goodbye, and then it leaves the transport; or until it has lost that. */
TD_RESULT td_rank_serve(td_transport *transport, const td_rank_settings *settings);

#endif
