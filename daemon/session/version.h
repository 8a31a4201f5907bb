/* Which version of the peer protocol a session speaks. A release that changes the protocol raises
 * the newest version and keeps the oldest, so that partners can upgrade one at a time. */
#ifndef TD_DAEMON_SESSION_VERSION_H
#define TD_DAEMON_SESSION_VERSION_H

#include <stdint.h>

#include "base/status.h"

/* Versions 1 and 2 are retired: their silent OT is weaker than promised. */
#define TD_OLDEST_PROTOCOL_VERSION 3
#define TD_PROTOCOL_VERSION 3

typedef struct {
    uint32_t oldest, newest;
} td_versions;

#define TD_OWN_VERSIONS ((td_versions){TD_OLDEST_PROTOCOL_VERSION, TD_PROTOCOL_VERSION})

/* The newest in both ranges. Else fails with TD_EPEER, and says which party must upgrade. */
TD_RESULT td_version_agree(td_versions model_owner, td_versions data_owner, uint32_t *version);

#endif
