#include "daemon/api/inputs.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "daemon/api/calls.h"
#include "models/graph/values.h"

typedef Inference__ModelInferRequest__InferInputTensor input_tensor;

enum { TEXT_BYTES = 256 };

static TD_PRINTF(2) void append(char text[TEXT_BYTES], const char *format, ...) {
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, TEXT_BYTES - used, format, args);
    va_end(args);
}

td_status td_api_find_port(const td_port *ports, uint32_t count, const char *kind, const char *name,
                           uint32_t *index) {
    for (*index = 0; *index < count; ++*index)
        if (!strcmp(ports[*index].name, name))
            return TD_OK;
    char names[TEXT_BYTES] = "";
    for (uint32_t i = 0; i < count; i++)
        append(names, "%s\"%s\"", i ? ", " : "", ports[i].name);
    return td_fail(TD_EINVAL, "the model has no %s \"%.128s\"; it has %s", kind, name, names);
}

static void format_shape(const int64_t *shape, size_t rank, char text[TEXT_BYTES]) {
    text[0] = '\0';
    for (size_t i = 0; i < TD_MIN(rank, (size_t)TEXT_BYTES); i++)
        append(text, "%s%" PRId64, i ? ", " : "", shape[i]);
}

static td_status check_form(const input_tensor *tensor, const td_port *port) {
    TD_REQUIRE(!strcmp(tensor->datatype, td_type_name(port->type)), TD_EINVAL,
               "expected the type %s, got \"%.32s\"", td_type_name(port->type), tensor->datatype);
    int64_t shape[TD_MAX_RANK + 1];
    size_t rank = td_api_shape(port, -1, shape);
    if (tensor->n_shape == rank && tensor->shape[0] > 0 &&
        !memcmp(tensor->shape + 1, shape + 1, port->rank * sizeof *shape))
        return TD_OK;
    char expected[TEXT_BYTES], given[TEXT_BYTES];
    format_shape(shape, rank, expected);
    format_shape(tensor->shape, tensor->n_shape, given);
    return td_fail(TD_EINVAL, "expected the shape [%s], where -1 is a batch of 1 or more, got [%s]",
                   expected, given);
}

static size_t typed_count(const Inference__InferTensorContents *typed) {
    return typed->n_bool_contents + typed->n_int_contents + typed->n_int64_contents +
           typed->n_uint_contents + typed->n_uint64_contents + typed->n_fp32_contents +
           typed->n_fp64_contents + typed->n_bytes_contents;
}

/* Where `contents` has a type's values, and as what. */
typedef struct {
    const char *name;
    const void *elements;
    size_t count;
    td_type type;
} typed_field;

static typed_field field_for(const Inference__InferTensorContents *typed, td_type type) {
#define FIELD(name, as) ((typed_field){#name, typed->name, typed->n_##name, as})
    switch (type) {
    case TD_TYPE_FP32: return FIELD(fp32_contents, type);
    case TD_TYPE_INT64: return FIELD(int64_contents, type);
    case TD_TYPE_INT32: return FIELD(int_contents, type);
    case TD_TYPE_UINT8: return FIELD(uint_contents, TD_TYPE_INT32);
    default: return FIELD(fp64_contents, TD_TYPE_FP64);
    }
#undef FIELD
}

/* Finds exactly `count` elements, in whichever form the caller chose. */
static td_status find_elements(const input_tensor *tensor, const ProtobufCBinaryData *raw,
                               td_type type, size_t count, typed_field *found) {
    static const Inference__InferTensorContents none = INFERENCE__INFER_TENSOR_CONTENTS__INIT;
    const Inference__InferTensorContents *typed = tensor->contents ? tensor->contents : &none;
    if (raw) {
        TD_REQUIRE(!typed_count(typed), TD_EINVAL,
                   "it has contents, although the request uses raw_input_contents");
        TD_REQUIRE(raw->len == count * (size_t)td_type_element(type).bytes, TD_EINVAL,
                   "expected %zu bytes for its shape, got %zu",
                   count * (size_t)td_type_element(type).bytes, raw->len);
        *found = (typed_field){.elements = raw->data, .type = type};
        return TD_OK;
    }
    TD_REQUIRE(type != TD_TYPE_FP16, TD_EINVAL, "FP16 values go in raw_input_contents");
    *found = field_for(typed, type);
    TD_REQUIRE(found->count == count && typed_count(typed) == count, TD_EINVAL,
               "expected %zu values in %s, got %zu there and %zu in other fields", count,
               found->name, found->count, typed_count(typed) - found->count);
    uint32_t bits = 0;
    for (size_t i = 0; i < typed->n_uint_contents; i++)
        bits |= typed->uint_contents[i];
    TD_REQUIRE(bits <= UINT8_MAX, TD_EINVAL, "uint_contents holds a value that is no UINT8");
    return TD_OK;
}

/* The sample stays in its job, whose size the model owner sees. NaN is left to be refused. */
static td_status mark_outside(const td_graph *graph, const td_port *port, double *reals,
                              td_api_inputs *inputs) {
    td_domain domain = td_values_domain(&graph->format, port);
    if (!inputs->outside)
        TD_ALLOC_SECRET(inputs->outside, inputs->samples);
    for (size_t i = 0, count = td_port_count(port); i < inputs->samples * count; i++) {
        bool below = reals[i]<domain.low, above = reals[i]> domain.high;
        inputs->outside[i / count] |= below | above;
        reals[i] = below ? domain.low : above ? domain.high : reals[i];
    }
    for (size_t s = 0, count = td_port_count(port); s < inputs->samples; s++) {
        bool small = td_values_below_floor(port, reals + s * count);
        inputs->outside[s] |= small;
        for (double *x = reals + s * count; x < reals + (s + 1) * count; x++)
            *x *= !small;
    }
    return TD_OK;
}

static td_status read_tensor(const input_tensor *tensor, const ProtobufCBinaryData *raw,
                             const td_graph *graph, uint32_t index, uint32_t max_samples,
                             td_api_inputs *inputs) {
    const td_port *port = &graph->inputs[index];
    TD_REQUIRE(!inputs->values[index], TD_EINVAL, "it is given twice");
    TD_TRY(check_form(tensor, port));
    int64_t samples = tensor->shape[0];
    TD_REQUIRE(samples <= max_samples, TD_ELIMIT,
               "it has %" PRId64 " samples and a job may have %u (limits.batch); split it", samples,
               max_samples);
    TD_REQUIRE(!inputs->samples || samples == inputs->samples, TD_EINVAL,
               "expected %u samples like the inputs before it, got %" PRId64, inputs->samples,
               samples);
    inputs->samples = (uint32_t)samples;

    size_t count = inputs->samples * td_port_count(port);
    typed_field found;
    TD_TRY(find_elements(tensor, raw, port->type, count, &found));
    TD_AUTO(td_secret_drop) double *reals = NULL;
    TD_ALLOC_SECRET(reals, count);
    TD_ALLOC_SECRET(inputs->values[index], inputs->samples * td_port_words(port));
    td_elements_load(td_type_element(found.type), found.elements, count, reals);
    if (inputs->partial)
        TD_TRY(mark_outside(graph, port, reals, inputs));
    return td_values_encode(&graph->format, port, reals, inputs->samples, inputs->values[index]);
}

td_status td_api_inputs_read(const Inference__ModelInferRequest *request, const td_graph *graph,
                             uint32_t max_samples, td_api_inputs *inputs) {
    size_t raw_count = request->n_raw_input_contents;
    TD_REQUIRE(!raw_count || raw_count == request->n_inputs, TD_EINVAL,
               "expected %zu entries in raw_input_contents, one for each input, got %zu",
               request->n_inputs, raw_count);
    TD_ALLOC(inputs->values, graph->input_count);
    inputs->count = graph->input_count;
    for (size_t i = 0; i < request->n_inputs; i++) {
        const input_tensor *tensor = request->inputs[i];
        uint32_t index;
        TD_TRY(td_api_find_port(graph->inputs, graph->input_count, "input", tensor->name, &index));
        TD_TRY_IN(read_tensor(tensor, raw_count ? &request->raw_input_contents[i] : NULL, graph,
                              index, max_samples, inputs),
                  "input \"%s\"", tensor->name);
    }
    for (uint32_t i = 0; i < graph->input_count; i++)
        TD_REQUIRE(inputs->values[i], TD_EINVAL, "input \"%s\" is missing", graph->inputs[i].name);
    return TD_OK;
}

void td_api_inputs_clear(td_api_inputs *inputs) {
    td_secret_free(inputs->outside);
    for (uint32_t i = 0; i < inputs->count; i++)
        td_secret_free(inputs->values[i]);
    free(inputs->values);
    *inputs = (td_api_inputs){0};
}
