/* A channel that one thread owns and blocks on, and that another can break off.
 *
 * A transfer fails with TD_EUNAVAILABLE when the peer closes, vanishes or stalls, and with
 * TD_ECANCELLED once interrupted. Every later transfer then fails the same way. */
#ifndef TD_BASE_CONNECTION_H
#define TD_BASE_CONNECTION_H

#include <stdbool.h>

#include "base/channel.h"
#include "base/memory.h"

typedef struct td_connection td_connection;
struct td_connection {
    td_channel channel;

    /* The owner sets these three between transfers. A transfer fails after stall_seconds with no
     * byte moving either way; 0 waits for ever. */
    double stall_seconds;
    /* Unless NULL, it is called with true before each wait and with false after. It may block, and
     * that time does not count as a stall. */
    void (*waiting)(void *context, bool waiting);
    void *context;

    /* Makes the current transfer and all later ones fail, and the peer sees the connection close.
     * Any thread may call it, any number of times. */
    void (*interrupt)(td_connection *connection);
    void (*destroy)(td_connection *connection);
};

/* On any thread, once no other uses it. Accepts NULL. */
static inline __attribute__((unused)) void td_connection_free(td_connection *connection) {
    if (connection)
        connection->destroy(connection);
}
TD_DEFINE_DROP(td_connection)

#endif
