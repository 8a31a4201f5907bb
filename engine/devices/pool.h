/* Several back ends as one. They all give the same bytes, so a result never depends on the split.
 *
 * Each call goes to the member that will finish it first. Keys are on every member. A layer's
 * weights have a home on the member with the most room, and copies wherever room is spare; copies
 * give way to later layers' homes, so the members' memories add up.
 *
 * A member on another rank is a home only when this host's are full. It gets no spare copies if its
 * link takes much longer over a piece than this host takes to compute one. A layer that is larger
 * than any member is cut into slices (slices.h).
 *
 * A member that fails with TD_EDEVICE is dropped, and the call is repeated on another. A plain
 * product, which adds to its output, cannot be repeated and fails. */
#ifndef TD_ENGINE_DEVICES_POOL_H
#define TD_ENGINE_DEVICES_POOL_H

#include "engine/devices/choice.h"

/* Takes over 1 to TD_MAX_DEVICES members, even if it fails. Their free bytes are for weights, and
 * their speeds count until calls have been timed. The first is on this host. */
TD_RESULT td_backend_pool_new(const td_device *members, size_t count, td_backend **pool);

/* As `weights_new`, for weights that serve a few pieces, and so are worth no link's time. */
TD_RESULT td_pool_brief_weights_new(td_backend *b, const td_conv *conv, const int32_t *values,
                                    td_he_weights **weights);

/* False for a piece of a layer in slices that has a result across two of them. */
bool td_pool_takes(const td_backend *b, const td_piece *piece);

typedef struct {
    td_device member;
    bool dropped;
    uint64_t calls, weight_bytes; /* made, and held */
} td_pool_use;

/* `b` is a pool. Returns how many members on this host still work. `uses` is NULL, or has
 * TD_MAX_DEVICES entries; those past the members are left alone. */
size_t td_pool_describe(td_backend *b, td_pool_use *uses);

/* For a failure that other code on the same device has met; logs td_error_text(). */
void td_pool_drop(td_backend *b, size_t index);

#endif
