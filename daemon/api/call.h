/* A call as the handlers that gRPC and HTTP share see it. Requests and answers are the messages of
 * proto/inference.proto, whichever way they travel. */
#ifndef TD_DAEMON_API_CALL_H
#define TD_DAEMON_API_CALL_H

#include <stdbool.h>

#include "net/message.h"

/* Each does what its namesake in net/grpc/server.h does. */
typedef struct {
    void (*reply)(void *handle, const ProtobufCMessage *response);
    void (*fail)(void *handle, td_status status);
    void (*defer)(void *handle, void (*cancelled)(void *context), void *context);
    bool (*send)(void *handle, const ProtobufCMessage *response);
} td_api_transport;

typedef struct {
    const td_api_transport *over;
    void *handle;
    bool as_json; /* some outputs will be spelled out, which TD_API_JSON_VALUES bounds */
} td_api_call;

/* In a JSON request or answer. Each costs the main loop a few tenths of a microsecond. */
#define TD_API_JSON_VALUES (1u << 22)

#endif
