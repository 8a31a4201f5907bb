#include "models/levelled/reference.h"

#include <string.h>

/* Values lie `pitch` words apart, and the arithmetic takes the `words` that the node needs. */
typedef struct {
    const uint64_t *in;
    uint64_t *out;
    uint32_t pitch, words;
} operands;

static td_status run_sums(const td_node *node, const td_layer *layer, operands o) {
    td_sums sums = td_levelled_sums(node);
    TD_AUTO(td_drop) int32_t *sources = NULL;
    TD_ALLOC(sources, sums.terms);
    for (uint32_t position = 0; position < sums.positions; position++) {
        int64_t scale = node->op == TD_OP_POOL ? node->pool.scale[position] : 1;
        for (size_t c = 0; c < sums.channels; c++) {
            if (c % sums.filters == 0)
                td_levelled_sources(node, (uint32_t)(c / sums.filters), position, sources);
            size_t index = c * sums.positions + position;
            uint64_t *sum = o.out + index * o.pitch;
            if (layer->bias)
                memcpy(sum, layer->bias + index / layer->bias_run * o.pitch, o.words * sizeof *sum);
            for (size_t k = 0; k < sums.terms; k++)
                if (sources[k] >= 0)
                    td_wide_add_product(sum, o.in + (size_t)sources[k] * o.pitch,
                                        layer->weights ? layer->weights[c * sums.terms + k] : scale,
                                        o.words);
        }
    }
    return TD_OK;
}

td_status td_levelled_integers(const td_model *model, const uint64_t *input, uint64_t *integers) {
    const td_graph *graph = model->offer->graph;
    size_t pitch = td_levelled_words(graph);
    TD_AUTO(td_secret_drop) uint64_t *in = NULL;
    for (uint32_t index = 0; index < graph->node_count; index++) {
        const td_node *node = &graph->nodes[index];
        TD_AUTO(td_secret_drop) uint64_t *out = NULL;
        TD_ALLOC_SECRET(out, node->count * pitch);
        uint32_t words = td_wide_words(td_levelled_bits(graph, index));
        if (index && node->op != TD_OP_MULTIPLY)
            TD_TRY(
                run_sums(node, &model->layers[index], (operands){in, out, (uint32_t)pitch, words}));
        for (size_t i = 0; i < node->count; i++) {
            if (!index)
                out[i * pitch] = input[i];
            else if (node->op == TD_OP_MULTIPLY)
                td_wide_square(out + i * pitch, in + i * pitch, words);
            td_wide_extend(out + i * pitch, words, (uint32_t)pitch);
        }
        if (index + 1 == graph->node_count)
            memcpy(integers, out, node->count * pitch * sizeof *out);
        td_secret_free(in);
        in = TD_TAKE(out);
    }
    return TD_OK;
}

td_status td_levelled_reference(const td_model *model, size_t samples, const uint64_t *input,
                                uint64_t *const *outputs) {
    const td_graph *graph = model->offer->graph;
    size_t count = td_levelled_last(graph)->count;
    uint32_t words = td_levelled_words(graph);
    TD_AUTO(td_secret_drop) uint64_t *integers = NULL;
    TD_ALLOC_SECRET(integers, count * words);
    for (size_t s = 0; s < samples; s++) {
        TD_TRY(td_levelled_integers(model, input + s * graph->nodes->count, integers));
        for (uint32_t p = 0; p < graph->output_count; p++)
            for (size_t i = 0; i < count; i++)
                outputs[p][s * count + i] = td_levelled_word(integers + i * words, words);
    }
    return TD_OK;
}
