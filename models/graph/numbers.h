/* What a protocol means for a graph's numbers. engine/protocol.h has how it runs. */
#ifndef TD_MODELS_GRAPH_NUMBERS_H
#define TD_MODELS_GRAPH_NUMBERS_H

#include "models/graph/values.h"
#include "models/model.h"

typedef struct {
    const char *name; /* as in a description */
    /* Fixed point in a ring, with a format to fit and a range guard. Otherwise values are integers
     * that are never truncated, and "input_range" bounds them. */
    bool has_ring;

    /* As in models/graph/values.h, for inputs that are not keys. */
    td_domain (*domain)(const td_format *format, const td_port *port);
    td_status (*encode)(const td_format *format, const td_port *port, const double *reals,
                        size_t samples, uint64_t *ring);
    /* The integer that one word of a result stands for. */
    double (*word_value)(uint64_t word);

    /* Without a ring: what it asks of a graph beyond td_graph_check, and its own td_reference_run.
     */
    td_status (*check)(const td_graph *graph);
    td_status (*reference)(const td_model *model, size_t samples, const uint64_t *inputs,
                           uint64_t *const *outputs);
} td_number_system;

extern const td_number_system td_ring_numbers, td_levelled_numbers;

static inline __attribute__((unused)) const td_number_system *td_numbers_of(td_protocol protocol) {
    switch (protocol) {
    case TD_PROTOCOL_CHEETAH: return &td_ring_numbers;
    case TD_PROTOCOL_HE: return &td_levelled_numbers;
    }
    abort();
}

#endif
