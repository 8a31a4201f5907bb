#include "daemon/session/version.h"

#include "base/util.h"

td_status td_version_agree(td_versions model_owner, td_versions data_owner, uint32_t *version) {
    uint32_t newest = TD_MIN(model_owner.newest, data_owner.newest),
             needed = TD_MAX(model_owner.oldest, data_owner.oldest);
    TD_REQUIRE(
        newest >= needed, TD_EPEER,
        "the %s owner must upgrade Tandem: it speaks the peer protocol up to version %u, and "
        "its partner needs version %u or later",
        model_owner.newest < data_owner.newest ? "model" : "data", newest, needed);
    *version = newest;
    return TD_OK;
}
