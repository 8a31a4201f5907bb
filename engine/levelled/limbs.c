#include "engine/levelled/limbs.h"

static const td_bfv_key_set only_public;

static size_t whole_bytes(const td_bfv_spec *spec) {
    return td_bfv_held_bytes(spec, 3, spec->limbs);
}

uint64_t td_limb_split_bytes(const td_network *network, const td_tiles *tiles, uint32_t first,
                             uint32_t count) {
    const td_program *p = &network->program;
    const td_bfv_spec *spec = &p->spec;
    uint64_t bytes = td_bfv_engine_bytes(spec, 0) +
                     td_bfv_keys_held_bytes(spec, &network->key_set) /
                         (spec->special_limbs + spec->limbs) * (spec->special_limbs + count);
    if (!first)
        bytes += td_bfv_keys_held_bytes(spec, &only_public) + 2 * whole_bytes(spec);
    for (uint32_t s = 0; s + 1 < p->stage_count; s++) {
        const td_stage *stage = &p->stages[s];
        uint32_t own = TD_MIN(first + count, stage->limbs) - TD_MIN(first, stage->limbs);
        bytes += tiles->ring[s] * td_bfv_held_bytes(spec, stage->parts, own);
    }
    return bytes;
}

/* The first device takes its part from `given`, unless that is NULL. */
static td_status make_ring(td_limb_split *split, const td_stage *stage, uint32_t s, size_t count,
                           uint32_t **given) {
    td_bfv_spread *ring = &split->rings[s];
    *ring = (td_bfv_spread){.count = count, .parts = stage->parts, .limbs = stage->limbs};
    for (uint32_t m = 0; m < split->team.members; m++) {
        const td_bfv_cts own = td_bfv_member_cts(&split->team, ring, m);
        const size_t len_bytes = count * td_bfv_held_bytes(split->spec, stage->parts, own.limbs);
        if (m || !*given) {
            TD_TRY(
                td_bfv_memory_new(own.engine, len_bytes, &split->memory[s].of[m], &ring->words[m]));
        } else {
            ring->words[m] = *given;
            *given += len_bytes / sizeof **given;
        }
    }
    return TD_OK;
}

td_status td_limb_split_init(td_limb_split *split, const td_network *network,
                             const td_placement *placement, const uint64_t *keys) {
    const td_program *p = &network->program;
    td_bfv_team *team = &split->team;
    uint32_t *given = placement->parts->rings;
    split->spec = &p->spec;
    for (uint32_t m = 0; m < placement->part_count; m = ++team->members) {
        TD_TRY(td_bfv_new(placement->parts[m].backend, network->params, 0, 1, &team->engines[m]));
        team->bounds[m + 1] = team->bounds[m] + placement->parts[m].limbs;
    }
    TD_TRY(td_bfv_team_keys_import(team, &network->key_set, keys, &split->keys));
    TD_TRY(td_bfv_keys_import(team->engines[0], &only_public, keys, &split->public_key));
    for (uint32_t s = 0; s + 1 < p->stage_count; s++)
        TD_TRY(make_ring(split, &p->stages[s], s, placement->tiles.ring[s], &given));
    return td_bfv_memory_new(team->engines[0], 2 * whole_bytes(&p->spec), &split->whole_memory,
                             &split->whole_words);
}

void td_limb_split_clear(td_limb_split *split) {
    td_resident_free(split->whole_memory);
    td_resident_free(split->public_key);
    td_bfv_holdings_clear(&split->keys);
    for (size_t s = 0; s < TD_COUNT(split->memory); s++)
        td_bfv_holdings_clear(&split->memory[s]);
    for (uint32_t m = 0; m < split->team.members; m++)
        td_bfv_free(split->team.engines[m]);
}

td_bfv_cts td_limb_split_whole(const td_limb_split *split, const td_stage *stage, bool second) {
    const td_bfv_team *team = &split->team;
    const td_bfv_cts room = {team->engines[0], split->whole_words, 2, 3,
                             team->bounds[team->members]};
    return (td_bfv_cts){room.engine, td_bfv_slice(room, second, 1).words, 1, stage->parts,
                        stage->limbs};
}

td_status td_limb_split_put(const td_limb_split *split, uint32_t stage, size_t at,
                            td_bfv_cts whole) {
    const td_bfv_spread place = td_bfv_spread_slice(&split->team, &split->rings[stage], at, 1);
    return td_bfv_scatter(&split->team, &place, whole);
}

td_status td_limb_split_get(const td_limb_split *split, uint32_t stage, size_t at,
                            td_bfv_cts whole) {
    const td_bfv_spread place = td_bfv_spread_slice(&split->team, &split->rings[stage], at, 1);
    return td_bfv_gather(&split->team, whole, &place);
}

uint32_t td_limb_split_find_failed(const td_limb_split *split) {
    td_error before;
    td_error_save(&before, (td_status){TD_EDEVICE});
    uint32_t m = 0;
    for (; m < split->team.members; m++) {
        TD_AUTO(td_resident_drop) td_resident *memory = NULL;
        uint32_t *words;
        if (td_bfv_memory_new(split->team.engines[m], sizeof *words, &memory, &words).code ==
                TD_EDEVICE ||
            td_bfv_wait(split->team.engines[m]).code == TD_EDEVICE)
            break;
    }
    td_status restored = td_error_raise(&before);
    (void)restored;
    return m;
}
