#include "models/values.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "models/finish.h"
#include "models/levelled/network.h"

#define RANGE_REMEDY                                                                               \
    "check the input's scaling, or have the model's owner set a wider \"ring\" in its \"format\""

double td_format_limit(const td_format *format) {
    return ldexp(1, (int)(td_format_magnitude_bits(format) - format->activation_bits));
}

td_domain td_values_domain(const td_format *format, const td_port *port) {
    if (port->encoding != TD_ENCODING_FIXED)
        return (td_domain){-INFINITY, INFINITY, true};
    if (format->protocol == TD_PROTOCOL_HE)
        return (td_domain){td_levelled_range_end(format, 0), td_levelled_range_end(format, 1),
                           false};
    double bound = ldexp(1, (int)td_format_magnitude_bits(format));
    return (td_domain){-bound * port->unit, (bound - 1) * port->unit, false};
}

static void encode_keys(td_encoding encoding, uint64_t mask, const double *reals, size_t count,
                        uint64_t *ring) {
    size_t words = td_encoding_words(encoding);
    for (size_t i = 0; i < count; i++)
        td_key_encode(encoding, reals[i], (int64_t *)ring + i * words);
    for (size_t i = 0; i < count * words; i++)
        ring[i] &= mask;
}

td_status td_values_encode(const td_format *format, const td_port *port, const double *reals,
                           size_t samples, uint64_t *ring) {
    if (format->protocol == TD_PROTOCOL_HE)
        return td_levelled_encode(format, port, reals, samples, ring);
    size_t count = td_port_count(port);
    double bound = ldexp(1, (int)td_format_magnitude_bits(format)), limit = bound * port->unit;
    uint64_t mask = td_low_mask(format->ring_bits);
    if (port->encoding != TD_ENCODING_FIXED) {
        encode_keys(port->encoding, mask, reals, samples * count, ring);
        return TD_OK;
    }
    for (size_t i = 0; i < samples * count; i++) {
        double units = rint(reals[i] / port->unit);
        TD_REQUIRE(!isnan(units), TD_EINVAL,
                   "sample %zu of input '%s' holds NaN; fill in the missing value", i / count,
                   port->name);
        TD_REQUIRE(units >= -bound && units < bound, TD_ERANGE,
                   "sample %zu of input '%s' is outside the allowed range, -%.15g to "
                   "%.15g; " RANGE_REMEDY,
                   i / count, port->name, limit, limit);
        ring[i] = (uint64_t)(int64_t)units & mask;
    }
    return TD_OK;
}

td_status td_values_out_of_range(const td_format *format, size_t sample) {
    double limit = td_format_limit(format);
    return td_fail(TD_ERANGE,
                   "sample %zu takes a value inside the model outside the allowed range, -%.15g to "
                   "%.15g; " RANGE_REMEDY,
                   sample, limit, limit);
}

static void decode_argmax(const td_format *format, const td_port *port, const uint64_t *ring,
                          size_t count, double *indices) {
    size_t size = port->finish_size, inner = port->finish_inner;
    for (size_t i = 0; i < count; i++) {
        const uint64_t *row = ring + i / inner * size * inner + i % inner;
        int64_t largest = td_signed(*row, format->ring_bits);
        size_t index = 0;
        for (size_t k = 1; k < size; k++) {
            int64_t value = td_signed(row[k * inner], format->ring_bits);
            index += (k - index) * (value > largest);
            largest = TD_MAX(largest, value);
        }
        indices[i] = (double)index;
    }
}

/* NaN becomes `low`. */
static double nearest_within(double real, double low, double high) {
    return fmin(fmax(rint(real), low), high);
}

const char *td_port_class(const td_port *port, double index) {
    return port->classes.items[(size_t)nearest_within(index, 0, port->classes.count - 1)];
}

void td_values_decode(const td_format *format, const td_port *port, const uint64_t *ring,
                      size_t samples, double *reals) {
    size_t total = samples * td_port_count(port);
    if (port->finish == TD_FINISH_ARGMAX) {
        decode_argmax(format, port, ring, total, reals);
    } else {
        for (size_t i = 0; i < total; i++)
            reals[i] = (format->protocol == TD_PROTOCOL_HE
                            ? td_levelled_word_value(ring[i])
                            : (double)td_signed(ring[i], format->ring_bits)) *
                       port->unit;
        td_finish_apply(port, reals, total);
    }
    for (size_t i = 0; port->classes.count && port->type != TD_TYPE_BYTES && i < total; i++)
        reals[i] = (double)strtoll(td_port_class(port, reals[i]), NULL, 10);
}

static const struct {
    const char *name;
    size_t len_bytes;
} types[TD_TYPES] = {{"FP32", 4},  {"FP16", 2},  {"FP64", 8}, {"INT64", 8},
                     {"INT32", 4}, {"UINT8", 1}, {"BYTES", 0}};

size_t td_type_bytes(td_type type) {
    return types[type].len_bytes;
}

const char *td_type_name(td_type type) {
    return types[type].name;
}

typedef union {
    float fp32;
    uint16_t fp16;
    double fp64;
    int64_t int64;
    int32_t int32;
    uint8_t uint8;
} element;

/* One loop for each type, so that the copies have a fixed size. */
#define READ_ALL(member, real)                                                                     \
    for (size_t i = 0; i < count; i++) {                                                           \
        memcpy(&e.member, (const uint8_t *)elements + i * sizeof e.member, sizeof e.member);       \
        reals[i] = (real);                                                                         \
    }

void td_type_read(td_type type, const void *elements, size_t count, double *reals) {
    element e;
    switch (type) {
    case TD_TYPE_FP32: READ_ALL(fp32, e.fp32) break;
    case TD_TYPE_FP16: READ_ALL(fp16, td_half_value(e.fp16)) break;
    case TD_TYPE_FP64: READ_ALL(fp64, e.fp64) break;
    case TD_TYPE_INT64: READ_ALL(int64, (double)e.int64) break;
    case TD_TYPE_INT32: READ_ALL(int32, e.int32) break;
    case TD_TYPE_UINT8: READ_ALL(uint8, e.uint8) break;
    default: assert(!"text has no fixed size");
    }
}

void td_type_write(td_type type, const double *reals, size_t count, void *elements) {
    size_t len_bytes = td_type_bytes(type);
    for (size_t i = 0; i < count; i++) {
        element e;
        double real = reals[i];
        switch (type) {
        case TD_TYPE_FP32: e.fp32 = (float)real; break;
        case TD_TYPE_FP16: e.fp16 = td_half_nearest(real); break;
        case TD_TYPE_INT64: e.int64 = (int64_t)nearest_within(real, -0x1p63, 0x1p63 - 1024); break;
        case TD_TYPE_INT32: e.int32 = (int32_t)nearest_within(real, INT32_MIN, INT32_MAX); break;
        case TD_TYPE_UINT8: e.uint8 = (uint8_t)nearest_within(real, 0, UINT8_MAX); break;
        default: e.fp64 = real;
        }
        memcpy((uint8_t *)elements + i * len_bytes, &e, len_bytes);
    }
}
