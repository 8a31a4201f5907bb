#include "engine/protocol.h"

#include "engine/cheetah/protocol.h"
#include "engine/generation/protocol.h"
#include "engine/levelled/protocol.h"

const td_protocol_ops *td_protocol_ops_of(td_protocol protocol) {
    switch (protocol) {
    case TD_PROTOCOL_CHEETAH: return &td_cheetah_ops;
    case TD_PROTOCOL_HE: return &td_levelled_ops;
    }
    abort();
}

const td_protocol_ops *td_protocol_ops_for(const td_offer *offer) {
    return offer->decoder ? &td_generation_ops : td_protocol_ops_of(offer->graph->format.protocol);
}

td_status td_graph_cost(const td_graph *graph, td_plan_key key, td_cost *cost) {
    return td_protocol_ops_of(graph->format.protocol)->cost(graph, key, cost);
}
