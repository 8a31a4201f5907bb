/* A TLS connection to the peer that one worker thread uses as a td_channel, blocking in poll(2).
 * td_link_detach makes one. The bytes have no framing.
 *
 * A transfer fails with TD_EUNAVAILABLE when the peer closes, vanishes or stalls, with TD_EPEER
 * when it breaks TLS, and with TD_ECANCELLED once interrupted. Every later transfer then fails the
 * same way. A transfer that returns has handed all its output to the kernel. */
#ifndef TD_NET_PEER_LANE_H
#define TD_NET_PEER_LANE_H

#include <stdbool.h>

#include "base/channel.h"
#include "base/memory.h"

typedef struct td_lane td_lane;

/* Valid until td_lane_free. */
td_channel *td_lane_channel(td_lane *lane);

/* A transfer fails after this long with no byte moving either way. 0, the default, waits for ever.
 * Call it between transfers. */
void td_lane_set_stall(td_lane *lane, double seconds);

/* The hook runs on the lane's thread: with true before each blocking poll and with false after.
 * It may block, and that time does not count as a stall. Set it between transfers; NULL removes it.
 */
typedef void td_lane_waiting(void *context, bool waiting);
void td_lane_set_waiting(td_lane *lane, td_lane_waiting *waiting, void *context);

/* Makes the current transfer and all later ones fail; the peer sees the connection close. Any
 * thread may call it, any number of times, until td_lane_free. */
void td_lane_interrupt(td_lane *lane);

/* Closes the connection. Call it on any thread once no other uses the lane; accepts NULL. */
void td_lane_free(td_lane *lane);
TD_DEFINE_DROP(td_lane)

#endif
