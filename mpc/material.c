#include "mpc/material.h"

_Static_assert(TD_OT_RUN == TD_BLOCK_VALUES, "a run of OTs fills a plane");

static void fill(td_ferret *ferret, bool sends, td_quad *message, const td_supply *supplies,
                 size_t count, td_plane *material) {
    td_material_fill_fn *fill_supply = TD_DISPATCH(td_material_fill);
    for (const td_supply *s = supplies; s < supplies + count; material += td_supply_planes(s++))
        fill_supply(ferret, sends, &message, s,
                    material + (sends ? 0 : s->blocks * td_sender_planes(s)));
}

td_status td_material_make(td_ot_pair *ots, td_channel *channel, td_scratch *scratch,
                           const td_supply *supplies, size_t count, td_plane *material) {
    size_t runs = 0;
    for (size_t i = 0; i < count; i++)
        runs += supplies[i].blocks * supplies[i].choices;
    size_t quads = td_ferret_message_quads(ots->sender, runs), len_bytes = quads * sizeof(td_quad);
    TD_TRY(td_scratch_reserve(scratch, 2 * len_bytes));
    td_quad *out = (td_quad *)scratch->bytes, *in = out + quads;

    fill(ots->sender, true, out, supplies, count, material);
    TD_TRY(td_channel_exchange(channel, out, len_bytes, in, len_bytes));
    fill(ots->receiver, false, in, supplies, count, material);
    return TD_OK;
}
