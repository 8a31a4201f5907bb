#include "models/graph/local.h"

#include <string.h>

/* Two inputs a pass, which is the usual number. */
static void run_add(const td_node *node, uint64_t constant, uint64_t *const *tensors, uint64_t *out,
                    size_t begin, size_t end) {
    for (uint32_t k = 0; k < node->input_count; k += 2) {
        uint32_t next = TD_MIN(k + 1, node->input_count - 1);
        const uint64_t *a = tensors[node->inputs[k]], *b = tensors[node->inputs[next]];
        uint64_t a_factor = (uint64_t)node->add.factors[k];
        uint64_t b_factor = next > k ? (uint64_t)node->add.factors[next] : 0;
        if (!k) {
            for (size_t i = begin; i < end; i++)
                out[i] = constant + a[i] * a_factor + b[i] * b_factor;
        } else {
            for (size_t i = begin; i < end; i++)
                out[i] += a[i] * a_factor + b[i] * b_factor;
        }
    }
}

static void run_constant(const td_node *node, const td_layer *layer, uint64_t *out, size_t begin,
                         size_t end) {
    size_t runs = node->count / layer->bias_run, run = begin % node->count / layer->bias_run;
    for (size_t at = begin, stop = begin - begin % layer->bias_run; at < end;) {
        uint64_t value = layer->bias[run];
        for (stop = TD_MIN(stop + layer->bias_run, end); at < stop; at++)
            out[at] = value;
        run = run + 1 < runs ? run + 1 : 0;
    }
}

void TD_VARIANT(td_local_elementwise)(const td_node *node, const td_layer *layer,
                                      uint64_t *const *tensors, uint64_t *out, size_t begin,
                                      size_t end) {
    if (node->op == TD_OP_ADD)
        run_add(node, layer ? (uint64_t)node->add.constant : 0, tensors, out, begin, end);
    else if (layer)
        run_constant(node, layer, out, begin, end);
    else
        memset(out + begin, 0, (end - begin) * sizeof *out);
}
