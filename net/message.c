#include "net/message.h"

#include "base/util.h"

enum { GROWTH = 10, SPARE_BYTES = 16 << 20, BLOCK_OVERHEAD_BYTES = 128 };

typedef struct {
    size_t left_bytes;
    enum td_code failure;
} budget;

static void *allocate(void *context, size_t len_bytes) {
    budget *allowed = context;
    if (len_bytes > allowed->left_bytes || allowed->left_bytes - len_bytes < BLOCK_OVERHEAD_BYTES) {
        allowed->failure = TD_ELIMIT;
        return NULL;
    }
    allowed->left_bytes -= len_bytes + BLOCK_OVERHEAD_BYTES;
    void *block = td_secret_alloc(len_bytes, 1);
    if (!block)
        allowed->failure = TD_ENOMEM;
    return block;
}

static void release(void *context, void *block) {
    (void)context;
    td_secret_free(block);
}

td_status td_message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                            size_t len_bytes, ProtobufCMessage **message) {
    budget allowed = {.left_bytes = GROWTH * len_bytes + SPARE_BYTES};
    ProtobufCAllocator allocator = {allocate, release, &allowed};
    ProtobufCMessage *unpacked = protobuf_c_message_unpack(type, &allocator, len_bytes, bytes);
    TD_REQUIRE(unpacked || allowed.failure != TD_ENOMEM, TD_ENOMEM, "out of memory");
    TD_REQUIRE(unpacked || !allowed.failure, TD_ELIMIT, "a %s of %zu bytes has too many fields",
               type->short_name, len_bytes);
    TD_REQUIRE(unpacked, TD_EPEER, "the message is not a valid %s", type->short_name);
    *message = unpacked;
    return TD_OK;
}

void td_message_free(void *message) {
    ProtobufCAllocator allocator = {allocate, release, NULL};
    if (message)
        protobuf_c_message_free_unpacked(message, &allocator);
}
