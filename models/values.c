#include "models/values.h"

#include <math.h>
#include <string.h>

#include "base/half.h"

#define RANGE_REMEDY                                                                               \
    "check the input's scaling, or have the model's owner set a wider \"ring\" in its \"format\""

size_t td_port_count(const td_port *port) {
    size_t count = 1;
    for (uint32_t i = 0; i < port->rank; i++)
        count *= port->dims[i];
    return count;
}

double td_format_limit(const td_format *format) {
    return ldexp(1, (int)(td_format_magnitude_bits(format) - format->activation_bits));
}

td_status td_values_encode(const td_format *format, const td_port *port, const double *reals,
                           size_t samples, uint64_t *ring) {
    size_t count = td_port_count(port);
    double bound = ldexp(1, (int)td_format_magnitude_bits(format)), limit = bound * port->unit;
    uint64_t mask = td_low_mask(format->ring_bits);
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

static void softmax(double *values, size_t size, size_t stride) {
    double largest = values[0], sum = 0;
    for (size_t i = 1; i < size; i++)
        largest = fmax(largest, values[i * stride]);
    for (size_t i = 0; i < size; i++) {
        values[i * stride] = exp(values[i * stride] - largest);
        sum += values[i * stride];
    }
    for (size_t i = 0; i < size; i++)
        values[i * stride] /= sum;
}

void td_values_decode(const td_format *format, const td_port *port, const uint64_t *ring,
                      size_t samples, double *reals) {
    size_t total = samples * td_port_count(port);
    for (size_t i = 0; i < total; i++)
        reals[i] = (double)td_signed(ring[i], format->ring_bits) * port->unit;
    if (port->finish != TD_FINISH_SOFTMAX)
        return;
    for (size_t block = 0; block < total; block += (size_t)port->finish_size * port->finish_inner)
        for (size_t i = 0; i < port->finish_inner; i++)
            softmax(reals + block + i, port->finish_size, port->finish_inner);
}

size_t td_type_bytes(td_type type) {
    return type == TD_TYPE_FP16 ? 2 : type == TD_TYPE_FP32 ? 4 : 8;
}

const char *td_type_name(td_type type) {
    return type == TD_TYPE_FP16 ? "FP16" : type == TD_TYPE_FP32 ? "FP32" : "FP64";
}

void td_type_read(td_type type, const void *elements, size_t count, double *reals) {
    const uint8_t *at = elements;
    for (size_t i = 0; i < count; i++, at += td_type_bytes(type)) {
        uint16_t half;
        float single;
        if (type == TD_TYPE_FP16) {
            memcpy(&half, at, sizeof half);
            reals[i] = td_half_value(half);
        } else if (type == TD_TYPE_FP32) {
            memcpy(&single, at, sizeof single);
            reals[i] = single;
        } else {
            memcpy(&reals[i], at, sizeof *reals);
        }
    }
}

void td_type_write(td_type type, const double *reals, size_t count, void *elements) {
    uint8_t *at = elements;
    for (size_t i = 0; i < count; i++, at += td_type_bytes(type)) {
        if (type == TD_TYPE_FP16)
            memcpy(at, &(uint16_t){td_half_nearest(reals[i])}, sizeof(uint16_t));
        else if (type == TD_TYPE_FP32)
            memcpy(at, &(float){(float)reals[i]}, sizeof(float));
        else
            memcpy(at, &reals[i], sizeof *reals);
    }
}
