/* A reliable byte stream to the other party, for protocol code that runs straight through. */
#ifndef TD_BASE_CHANNEL_H
#define TD_BASE_CHANNEL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef struct td_channel td_channel;
struct td_channel {
    /* Sends and receives at once, so that two large sends cannot deadlock, and returns when all of
     * `out` is on its way and `in` is full. Either length may be 0. */
    td_status (*transfer)(td_channel *channel, const void *out, size_t out_bytes, void *in,
                          size_t in_bytes);
    uint64_t sent_bytes, received_bytes; /* payload */
    uint64_t flights;                    /* calls that moved anything */
    /* A transfer that waits to send keeps up to this much that it was not asked for. Parties that
     * send that far ahead of what they read then cannot deadlock. */
    size_t lead_bytes;
    bool hurried; /* all waits for its flights, so one is worth a spare core's attention */
};

/* For messages that travel beside those of a flight. */
static inline __attribute__((unused)) TD_RESULT td_channel_overlap(td_channel *channel,
                                                                   const void *out,
                                                                   size_t out_bytes, void *in,
                                                                   size_t in_bytes) {
    channel->sent_bytes += out_bytes;
    channel->received_bytes += in_bytes;
    return out_bytes || in_bytes ? channel->transfer(channel, out, out_bytes, in, in_bytes) : TD_OK;
}

static inline __attribute__((unused)) TD_RESULT td_channel_exchange(td_channel *channel,
                                                                    const void *out,
                                                                    size_t out_bytes, void *in,
                                                                    size_t in_bytes) {
    channel->flights += out_bytes || in_bytes;
    return td_channel_overlap(channel, out, out_bytes, in, in_bytes);
}

#define td_channel_send(channel, out, len_bytes) td_channel_exchange(channel, out, len_bytes, 0, 0)
#define td_channel_receive(channel, in, len_bytes) td_channel_exchange(channel, 0, 0, in, len_bytes)

#endif
