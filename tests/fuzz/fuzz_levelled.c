/* A peer's offer for "he": choosing its program must be safe. If the network is small, its tiles
 * are walked as the model owner walks them, and every input must be in its ring when it is read. */
#include <stdlib.h>

#include "engine/levelled/tiles.h"
#include "models/graph/offer.h"

enum { MAX_TERMS = 1 << 16 }; /* in a layer */

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes);

static bool is_small(const td_graph *graph) {
    for (const td_node *node = graph->nodes; node <= td_levelled_last(graph); node++) {
        bool sums = node->op != TD_OP_INPUT && node->op != TD_OP_MULTIPLY;
        if ((double)node->count * (sums ? td_levelled_sums(node).terms : 1) > MAX_TERMS)
            return false;
    }
    return true;
}

static void walk_sum(const td_program *p, const td_columns *columns, const td_tiles *tiles,
                     uint32_t s) {
    static int32_t sources[MAX_TERMS];
    const td_node *node = &p->graph->nodes[p->stages[s].node];
    const td_columns *c = &columns[p->stages[s].node];
    uint32_t terms = td_levelled_sums(node).terms;
    for (uint32_t place = 0; place < node->count; place++) {
        uint64_t end = TD_MIN(td_round_up(place + 1, tiles->tile[s]), node->count);
        uint64_t made = td_round_up(c->needs[end / c->channels - 1], tiles->tile[s - 1]);
        if (td_columns_place(c, td_columns_value(c, place)) != place)
            abort();
        td_columns_sources(node, c, place / c->channels, place % c->channels, sources);
        for (uint32_t k = 0; k < terms; k++) {
            if (sources[k] < 0)
                continue;
            uint64_t source = td_columns_place(c - 1, (uint32_t)sources[k]);
            if (source >= made || source + tiles->ring[s - 1] < made)
                abort();
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes) {
    TD_AUTO(td_offer_drop) td_offer *offer = NULL;
    td_program program;
    if (td_offer_decode(bytes, len_bytes, &offer).code ||
        offer->graph->format.protocol != TD_PROTOCOL_HE ||
        td_program_choose(offer->graph, &program).code)
        return 0;
    if (td_bfv_spec_check(&program.spec).code || !(program.distance <= -40))
        abort();
    td_columns *columns = NULL;
    if (is_small(offer->graph) && !td_columns_new(offer->graph, &columns).code) {
        for (uint32_t target = 1; target <= 64; target *= 4) {
            td_tiles tiles;
            td_tiles_cut(&program, columns, target, &tiles);
            for (uint32_t s = 1; s < program.stage_count; s++)
                if (program.stages[s].kind == TD_STAGE_SUM)
                    walk_sum(&program, columns, &tiles, s);
        }
    }
    td_columns_free(offer->graph, columns);
    return 0;
}
