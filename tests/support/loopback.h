/* Keys, links and lanes on this machine's loopback interface. Nothing here asserts, so benchmarks
 * and worker threads may use it. */
#ifndef TD_TESTS_LOOPBACK_H
#define TD_TESTS_LOOPBACK_H

#include <pthread.h>

#include "net/address.h"
#include "net/peer/link.h"

/* Makes a new temporary folder the current one; leaving removes it. They fit CMocka's group set-up
 * and tear-down, and return 0 on success. */
int loopback_enter_folder(void **unused);
int loopback_leave_folder(void **unused);

/* A context for NAME that pins PEER. Makes NAME.key, NAME.crt and the peer's in the current folder
 * where they are missing. */
TD_RESULT loopback_tls(const char *name, const char *peer, td_tls **tls);

/* "127.0.0.1:PORT" */
void loopback_address(uint16_t port, char address[TD_ADDRESS_BYTES]);

/* A blocking socket to this port, whose reads give up after five seconds; -1 on failure. */
int loopback_connect(uint16_t port);

/* Runs the loop until the condition holds, or for about `seconds`. */
#define loopback_run_until(loop, condition, seconds)                                               \
    for (uint64_t end_ = uv_hrtime() + (uint64_t)((seconds)*1e9);                                  \
         !(condition) && uv_hrtime() < end_;)                                                      \
    loopback_turn(loop)
void loopback_turn(uv_loop_t *loop);

/* Two lanes that are connected to each other, with keys from the current folder. */
TD_RESULT loopback_lanes(td_connection *lanes[2]);

/* Runs a loop on a thread of its own, so that a test can block on it. Stopping calls `closing`
 * there, waits for the loop to run dry, and returns whether it held no handle any more. */
typedef struct {
    uv_loop_t loop;
    uv_async_t stop;
    pthread_t thread;
    void (*closing)(void);
} loopback_thread;

/* The caller has initialised thread->loop, and put its handles on it. */
void loopback_thread_start(loopback_thread *thread, void (*closing)(void));
bool loopback_thread_stop(loopback_thread *thread);

#endif
