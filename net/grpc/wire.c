#include "net/grpc/wire.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

enum { GRPC_INTERNAL = 13, MAX_TIMEOUT_DIGITS = 8, MAX_TIMEOUT_NUMBER = 99999999 };

/* A message's buffer grows in steps, so that few bytes cannot make us allocate and wipe many. */
#define FIRST_BYTES ((size_t)64 << 10)
#define GROWTH 16

/* Read backwards, the first match wins. */
static const struct {
    enum td_code code;
    int status;
} statuses[] = {
    {TD_SUCCESS, 0},       {TD_ECANCELLED, 1},    {TD_EINVAL, 3}, {TD_EDEADLINE, 4},
    {TD_ENOTFOUND, 5},     {TD_ELIMIT, 8},        {TD_ENOMEM, 8}, {TD_ERANGE, 11},
    {TD_EUNSUPPORTED, 12}, {TD_EUNAVAILABLE, 14}, {TD_EPEER, 14}, {TD_EIO, 14},
};

int td_grpc_status(enum td_code code) {
    for (size_t i = 0; i < TD_COUNT(statuses); i++)
        if (statuses[i].code == code)
            return statuses[i].status;
    return GRPC_INTERNAL;
}

enum td_code td_grpc_code(int status) {
    for (size_t i = 0; i < TD_COUNT(statuses); i++)
        if (statuses[i].status == status)
            return statuses[i].code;
    return TD_EINTERNAL;
}

/* The length of the UTF-8 character at the start of the text, or 0. */
static size_t character_bytes(const char *text) {
    for (size_t len = 1; len <= 4 && text[len - 1]; len++)
        if (td_utf8_valid(text, len))
            return len;
    return 0;
}

void td_grpc_escape(const char *text, char escaped[TD_GRPC_TEXT_BYTES]) {
    const size_t longest = sizeof "%F0%90%80%80";
    size_t used = 0;
    while (*text && used + longest <= TD_GRPC_TEXT_BYTES) {
        size_t len = character_bytes(text);
        if (!len) {
            escaped[used++] = '?';
            text++;
        }
        for (; len; len--) {
            unsigned char c = (unsigned char)*text++;
            bool at_edge = !used || !*text; /* where HTTP/2 forbids a space */
            if (c < ' ' || c > '~' || c == '%' || (c == ' ' && at_edge))
                used += (size_t)snprintf(escaped + used, sizeof "%XX", "%%%02X", c);
            else
                escaped[used++] = (char)c;
        }
    }
    escaped[used] = '\0';
}

void td_grpc_unescape(const char *escaped, char text[TD_ERROR_BYTES]) {
    size_t used = 0;
    while (*escaped && used < TD_ERROR_BYTES - 1) {
        if (*escaped == '%' && isxdigit((uint8_t)escaped[1]) && isxdigit((uint8_t)escaped[2])) {
            text[used++] = (char)strtol((char[]){escaped[1], escaped[2], '\0'}, NULL, 16);
            escaped += 3;
        } else {
            text[used++] = *escaped++;
        }
    }
    text[used] = '\0';
}

bool td_grpc_timeout_parse(const char *text, double *seconds) {
    static const char units[] = "HMSmun";
    static const double unit_seconds[] = {3600, 60, 1, 1e-3, 1e-6, 1e-9};
    size_t digits = strspn(text, "0123456789");
    const char *unit = text[digits] ? strchr(units, text[digits]) : NULL;
    if (!digits || digits > MAX_TIMEOUT_DIGITS || !unit || text[digits + 1])
        return false;
    *seconds = (double)strtol(text, NULL, 10) * unit_seconds[unit - units];
    return true;
}

void td_grpc_timeout_format(double seconds, char text[16]) {
    bool fine = seconds * 1e3 < MAX_TIMEOUT_NUMBER;
    double number = fmin(ceil(fine ? seconds * 1e3 : seconds), MAX_TIMEOUT_NUMBER);
    snprintf(text, 16, "%d%c", (int)number, fine ? 'm' : 'S');
}

td_status td_grpc_pack(const ProtobufCMessage *message, td_buffer *out) {
    size_t len_bytes = protobuf_c_message_get_packed_size(message);
    TD_REQUIRE(len_bytes <= INT32_MAX, TD_ELIMIT, "a message of %zu bytes is too large for gRPC",
               len_bytes);
    TD_TRY(td_buffer_reserve(out, TD_GRPC_PREFIX_BYTES + len_bytes));
    uint8_t prefix[TD_GRPC_PREFIX_BYTES] = {0};
    uint32_t big_endian = __builtin_bswap32((uint32_t)len_bytes);
    memcpy(prefix + 1, &big_endian, sizeof big_endian);
    td_buffer_put(out, prefix, sizeof prefix);
    out->end += protobuf_c_message_pack(message, out->bytes + out->end);
    return TD_OK;
}

static size_t declared_bytes(const td_grpc_reader *reader) {
    uint32_t big_endian;
    memcpy(&big_endian, reader->prefix + 1, sizeof big_endian);
    return __builtin_bswap32(big_endian);
}

td_status td_grpc_reader_take(td_grpc_reader *reader, const uint8_t **bytes, size_t *len_bytes,
                              td_grpc_admit *admit, void *context) {
    while (*len_bytes && reader->prefix_bytes < TD_GRPC_PREFIX_BYTES) {
        reader->prefix[reader->prefix_bytes++] = *(*bytes)++;
        --*len_bytes;
        if (reader->prefix_bytes < TD_GRPC_PREFIX_BYTES)
            continue;
        TD_REQUIRE(reader->prefix[0] <= 1, TD_EINTERNAL,
                   "a message starts with the unknown flag %u", reader->prefix[0]);
        TD_TRY(admit(context, reader->prefix[0], declared_bytes(reader)));
        TD_TRY(td_buffer_reserve(&reader->body, TD_MIN(declared_bytes(reader), FIRST_BYTES)));
    }
    if (!*len_bytes)
        return TD_OK;
    size_t missing = declared_bytes(reader) - reader->body.end, count = TD_MIN(missing, *len_bytes);
    if (count > td_buffer_room(&reader->body))
        TD_TRY(
            td_buffer_reserve(&reader->body, TD_MIN(missing, count + GROWTH * reader->body.end)));
    *bytes += td_buffer_put(&reader->body, *bytes, count);
    *len_bytes -= count;
    return TD_OK;
}

bool td_grpc_reader_complete(const td_grpc_reader *reader) {
    return reader->prefix_bytes == TD_GRPC_PREFIX_BYTES &&
           reader->body.end == declared_bytes(reader);
}

td_status td_grpc_reader_feed(td_grpc_reader *reader, const uint8_t *bytes, size_t len_bytes,
                              td_grpc_admit *admit, void *context) {
    TD_TRY(td_grpc_reader_take(reader, &bytes, &len_bytes, admit, context));
    TD_REQUIRE(!len_bytes, TD_EUNSUPPORTED,
               "a unary call carries one message, and this one has more");
    return TD_OK;
}

td_status td_grpc_reader_unpack(const td_grpc_reader *reader,
                                const ProtobufCMessageDescriptor *type,
                                ProtobufCMessage **message) {
    TD_REQUIRE(reader->prefix_bytes, TD_EUNSUPPORTED,
               "a unary call carries one message, and this one has none");
    TD_REQUIRE(td_grpc_reader_complete(reader), TD_EINTERNAL, "the message was cut short");
    td_status status = td_message_unpack(type, reader->body.bytes, reader->body.end, message);
    return status.code == TD_EPEER ? TD_STATUS(TD_EINTERNAL) : status;
}

void td_grpc_reader_clear(td_grpc_reader *reader) {
    td_buffer_clear(&reader->body);
    *reader = (td_grpc_reader){0};
}
