/* Dealing limbs to a team, and moving whole arrays in and out of it. */
#include <math.h>
#include <string.h>

#include "he/bfv/engine.h"

td_status td_bfv_team_init(td_bfv_team *team, td_bfv *const *engines, const double *speeds,
                           uint32_t count) {
    TD_REQUIRE(count >= 1 && count <= TD_BFV_MAX_MEMBERS, TD_EINVAL,
               "a team of %u is outside 1 to %d", count, TD_BFV_MAX_MEMBERS);
    const td_bfv_spec *spec = &engines[0]->params->spec;
    double total = 0, before = 0;
    for (uint32_t i = 0; i < count; i++) {
        total += speeds[i];
        TD_REQUIRE(speeds[i] > 0 && isfinite(total), TD_EINVAL, "engine %u has no speed", i);
        TD_REQUIRE(!memcmp(&engines[i]->params->spec, spec, sizeof *spec), TD_EINVAL,
                   "the engines have different parameters");
        for (uint32_t j = 0; j < i; j++)
            TD_REQUIRE(engines[j] != engines[i], TD_EINVAL, "an engine is in the team twice");
    }
    *team = (td_bfv_team){0};
    for (uint32_t i = 0; i < count; i++) {
        before += speeds[i];
        uint32_t end = (uint32_t)lround(before / total * spec->limbs);
        if (end > team->bounds[team->members]) {
            team->engines[team->members++] = engines[i];
            team->bounds[team->members] = end;
        }
    }
    return TD_OK;
}

td_status td_bfv_team_wait(const td_bfv_team *team) {
    for (uint32_t m = 0; m < team->members; m++)
        TD_TRY(td_bfv_wait(team->engines[m]));
    return TD_OK;
}

void td_bfv_holdings_clear(td_bfv_holdings *holdings) {
    for (size_t m = 0; m < TD_BFV_MAX_MEMBERS; m++)
        td_resident_free(TD_TAKE(holdings->of[m]));
}

td_bfv_cts td_bfv_member_cts(const td_bfv_team *team, const td_bfv_spread *spread, uint32_t m) {
    uint32_t limbs =
        TD_MIN(team->bounds[m + 1], spread->limbs) - TD_MIN(team->bounds[m], spread->limbs);
    return (td_bfv_cts){team->engines[m], spread->words[m], spread->count, spread->parts, limbs};
}

td_bfv_spread td_bfv_spread_slice(const td_bfv_team *team, const td_bfv_spread *spread,
                                  size_t first, size_t count) {
    td_bfv_spread part = *spread;
    part.count = count;
    for (uint32_t m = 0; m < team->members; m++)
        part.words[m] = td_bfv_slice(td_bfv_member_cts(team, spread, m), first, count).words;
    return part;
}

td_status td_bfv_spread_new(const td_bfv_team *team, size_t count, uint32_t parts, uint32_t limbs,
                            td_bfv_holdings *memory, td_bfv_spread *spread) {
    TD_TRY(td_bfv_check((td_bfv_cts){team->engines[0], NULL, count, parts, limbs}, 0));
    *spread = (td_bfv_spread){.count = count, .parts = parts, .limbs = limbs};
    for (uint32_t m = 0; m < team->members; m++) {
        td_bfv_cts own = td_bfv_member_cts(team, spread, m);
        size_t len_bytes = count * td_bfv_held_bytes(&own.engine->params->spec, parts, own.limbs);
        TD_TRY(td_bfv_memory_new(own.engine, len_bytes, &memory->of[m], &spread->words[m]));
    }
    return TD_OK;
}

td_status td_bfv_team_keys_import(const td_bfv_team *team, const td_bfv_key_set *set,
                                  const uint64_t *wire, td_bfv_holdings *keys) {
    for (uint32_t m = 0; m < team->members; m++)
        TD_TRY(td_bfv_keys_import_limbs(team->engines[m], team->bounds[m],
                                        team->bounds[m + 1] - team->bounds[m], set, wire,
                                        &keys->of[m]));
    return TD_OK;
}

static td_status move(const td_bfv_team *team, const td_bfv_spread *spread, td_bfv_cts whole,
                      bool scatter) {
    TD_REQUIRE(whole.count == spread->count && whole.parts == spread->parts &&
                   whole.limbs == spread->limbs,
               TD_EINVAL, "the arrays of a copy differ in shape");
    TD_TRY(td_bfv_wait(whole.engine));
    TD_TRY(td_bfv_team_wait(team));
    for (uint32_t m = 0; m < team->members && team->bounds[m] < whole.limbs; m++) {
        td_bfv_cts own = td_bfv_member_cts(team, spread, m);
        size_t skipped = (size_t)team->bounds[m] * own.engine->params->n;
        td_bfv_place ends[2] = {{own.engine, td_bfv_polynomials(own)},
                                {whole.engine, td_bfv_shift(td_bfv_polynomials(whole), skipped)}};
        TD_TRY(td_bfv_send(ends[scatter], &ends[!scatter], 1, ends[0].span.pitch,
                           own.count * own.parts, team->staged));
    }
    TD_TRY(td_bfv_wait(whole.engine));
    return td_bfv_team_wait(team);
}

td_status td_bfv_scatter(const td_bfv_team *team, const td_bfv_spread *out, td_bfv_cts in) {
    return move(team, out, in, true);
}

td_status td_bfv_gather(const td_bfv_team *team, td_bfv_cts out, const td_bfv_spread *in) {
    return move(team, in, out, false);
}
