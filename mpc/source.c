#include "mpc/source.h"

typedef struct {
    td_ot_source base;
    td_ot_pair pair;
} cpu_source;

static td_status source_new(td_ot_source **made);

static td_ot_pair *pair_of(td_ot_source *source) {
    return &((cpu_source *)source)->pair;
}

static td_status make(td_ot_source *source, td_party *me, const td_material_order *order,
                      td_plane *material) {
    TD_TRY(td_material_make(pair_of(source), me->channel, &me->scratch, order->supplies,
                            order->supply_count, material));
    return td_triples_make(me, pair_of(source), order->ring_bits,
                           (td_triples *)(material + order->supply_planes), order->triple_blocks);
}

static td_status fork_children(td_ot_source *source, td_channel *channel, td_ot_source **children,
                               size_t count) {
    TD_AUTO(td_drop) td_ot_pair *pairs = NULL;
    TD_ALLOC(pairs, count);
    for (size_t i = 0; i < count; i++)
        TD_TRY(source_new(&children[i]));
    td_status status = td_ot_pair_fork(pair_of(source), channel, pairs, count);
    for (size_t i = 0; i < count; i++)
        *pair_of(children[i]) = pairs[i];
    return status;
}

static void destroy(td_ot_source *source) {
    td_ot_pair_clear(pair_of(source));
    free(source);
}

static td_status source_new(td_ot_source **made) {
    cpu_source *source;
    TD_ALLOC(source, 1);
    source->base = (td_ot_source){make, fork_children, destroy};
    *made = &source->base;
    return TD_OK;
}

td_status td_ot_source_cpu_new(td_channel *channel, unsigned lpn_set, td_ot_source **made) {
    TD_AUTO(td_ot_source_drop) td_ot_source *source = NULL;
    TD_TRY(source_new(&source));
    TD_TRY(td_ot_pair_init(pair_of(source), channel, lpn_set));
    *made = TD_TAKE(source);
    return TD_OK;
}
