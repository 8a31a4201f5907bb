/* One multiplication or key switch over several devices, split by limb. Each member holds a run of
 * the limbs of every ciphertext and key, and computes those limbs of the result, which is the same
 * for every split. One thread drives them all.
 *
 * A change of base needs every limb, so there each member sends its own to all the others. With L
 * limbs, K auxiliary ones and D members, these many limbs arrive in all, for each ciphertext:
 *   key switch (D - 1) L;  multiplication (D - 1)(7 L + 3 K);  square (D - 1)(5 L + 3 K).
 * td_bfv_received counts them. */
#ifndef TD_HE_BFV_TEAM_H
#define TD_HE_BFV_TEAM_H

#include "he/bfv/bfv.h"

#define TD_BFV_MAX_MEMBERS 16

typedef struct {
    uint32_t members;
    td_bfv *engines[TD_BFV_MAX_MEMBERS];
    uint32_t bounds[TD_BFV_MAX_MEMBERS + 1]; /* member m has limbs [bounds[m], bounds[m + 1]) */
    bool staged;                             /* exchange through host memory in any case */
} td_bfv_team;

/* Deals the limbs in proportion to `speeds`. An engine whose share rounds to nothing is left out.
 * The engines are all different, and have equal specs. */
TD_RESULT td_bfv_team_init(td_bfv_team *team, td_bfv *const *engines, const double *speeds,
                           uint32_t count);

/* As td_bfv_cts, with each member's array holding only its limbs. */
typedef struct {
    uint32_t *words[TD_BFV_MAX_MEMBERS];
    size_t count;
    uint32_t parts, limbs;
} td_bfv_spread;

/* Member m's limbs of an array, which may be none. */
td_bfv_cts td_bfv_member_cts(const td_bfv_team *team, const td_bfv_spread *spread, uint32_t m);

/* Something for each member: memory, or keys. */
typedef struct {
    td_resident *of[TD_BFV_MAX_MEMBERS];
} td_bfv_holdings;

void td_bfv_holdings_clear(td_bfv_holdings *holdings);

/* After a failure these two leave holdings to be cleared. */
TD_RESULT td_bfv_spread_new(const td_bfv_team *team, size_t count, uint32_t parts, uint32_t limbs,
                            td_bfv_holdings *memory, td_bfv_spread *spread);
TD_RESULT td_bfv_team_keys_import(const td_bfv_team *team, const td_bfv_key_set *set,
                                  const uint64_t *wire, td_bfv_holdings *keys);

/* The whole array may be on any engine with the team's spec. These wait for all concerned. */
TD_RESULT td_bfv_scatter(const td_bfv_team *team, const td_bfv_spread *out, td_bfv_cts in);
TD_RESULT td_bfv_gather(const td_bfv_team *team, td_bfv_cts out, const td_bfv_spread *in);
TD_RESULT td_bfv_team_wait(const td_bfv_team *team);

td_bfv_spread td_bfv_spread_slice(const td_bfv_team *team, const td_bfv_spread *spread,
                                  size_t first, size_t count);

/* As in he/bfv/bfv.h. A layer needs no exchange. */
TD_RESULT td_bfv_team_combine(const td_bfv_team *team, const td_bfv_spread *out,
                              const td_bfv_spread *in, const td_bfv_layer *layer);
TD_RESULT td_bfv_team_multiply(const td_bfv_team *team, const td_bfv_spread *out,
                               const td_bfv_spread *a, const td_bfv_spread *b, uint32_t plain,
                               const td_bfv_holdings *keys);
TD_RESULT td_bfv_team_relinearise(const td_bfv_team *team, const td_bfv_spread *out,
                                  const td_bfv_spread *in, const td_bfv_holdings *keys);
TD_RESULT td_bfv_team_rotate(const td_bfv_team *team, const td_bfv_spread *out,
                             const td_bfv_spread *in, int32_t step, const td_bfv_holdings *keys);

#endif
