/* What the parts of he/bfv/ share. */
#ifndef TD_HE_BFV_ENGINE_H
#define TD_HE_BFV_ENGINE_H

#include "base/workers.h"
#include "he/bfv/slots.h"
#include "he/bfv/steps.h"
#include "he/bfv/team.h"

typedef struct td_bfv_table td_bfv_table;

struct td_bfv {
    const td_bfv_params *params;
    td_bfv_queue *queue;
    size_t staged_words; /* of the staging, perhaps still being read */
    size_t staged_peak;  /* the most since it was wiped */
    td_resident *memory;
    uint32_t *workspace;
    size_t workspace_words;
    td_bfv_table *tables;
    td_workers *workers;
    td_scratch host, thread;
    td_bfv_traffic received;
};

/* A secret: operands of s on every limb, then its coefficients. Keys: operands of (b, a), first of
 * the public key, then of each digit of each other key, on the special limbs and some data limbs.
 */
typedef struct {
    td_resident base;
    td_bfv *engine;
    td_resident *memory;
    uint32_t *words;
    td_bfv_batch limbs;
    td_bfv_key_set set;
} td_bfv_key;

/* Runs a pass of he/bfv/ops.h, unless the batch is empty. */
#define TD_BFV_PASS(e, pass, batch, ...)                                                           \
    ((batch).count && (batch).limbs ? (e)->queue->ops->pass((e)->queue, batch, __VA_ARGS__) : TD_OK)

/* Data limbs [first, first + limbs). */
TD_SHARED td_bfv_batch td_bfv_data(const td_bfv *e, size_t count, uint32_t first, uint32_t limbs) {
    return (td_bfv_batch){count, 0, e->params->spec.special_limbs + first, limbs};
}

TD_SHARED td_bfv_span td_bfv_shift(td_bfv_span span, size_t words) {
    return (td_bfv_span){span.words + words, span.pitch};
}

/* Every polynomial of an array, and one part of each ciphertext. */
TD_SHARED td_bfv_span td_bfv_polynomials(td_bfv_cts cts) {
    return (td_bfv_span){cts.words, (size_t)cts.limbs * cts.engine->params->n};
}

TD_SHARED td_bfv_span td_bfv_part(td_bfv_cts cts, uint32_t part) {
    size_t words = td_bfv_polynomials(cts).pitch;
    return (td_bfv_span){cts.words + part * words, cts.parts * words};
}

/* ---- engine.c ---- */

/* Lays out the workspace: `chunk` items of each span taken, whose pitches sum to `item_words`. */
typedef struct {
    uint32_t *next;
    size_t chunk;
} td_bfv_room;

td_bfv_room td_bfv_room_for(const td_bfv *e, size_t item_words, size_t count);
td_bfv_span td_bfv_take(td_bfv_room *room, size_t pitch);
/* Wipes what has been taken, the staging and the host's scratch, and waits. */
TD_RESULT td_bfv_scrub(td_bfv *e, const td_bfv_room *room);

TD_RESULT td_bfv_upload(td_bfv *e, uint32_t *to, const void *from, size_t words);
TD_RESULT td_bfv_download(td_bfv *e, void *to, const uint32_t *from, size_t words);

typedef struct {
    td_bfv *engine;
    td_bfv_span span;
} td_bfv_place;

/* Copies `count` items of at most a polynomial to several places. The source's work must be done,
 * and it must stay as it is until theirs is. `staged` forbids direct copies. */
TD_RESULT td_bfv_send(td_bfv_place from, const td_bfv_place *to, size_t places, size_t words,
                      size_t count, bool staged);

/* `parts` is 2, 3, or 0 for either. */
TD_RESULT td_bfv_check(td_bfv_cts cts, uint32_t parts);
/* Also that `in` has out's engine and count, and is either the same view or apart from it. */
TD_RESULT td_bfv_check_pair(td_bfv_cts out, td_bfv_cts in, uint32_t in_parts, uint32_t in_limbs);
TD_RESULT td_bfv_check_plain(const td_bfv *e, uint32_t plain);
bool td_bfv_overlap(td_bfv_cts a, td_bfv_cts b);

/* ---- linear.c ---- */

/* Runs `pass` with every factor set to `scalar`. */
TD_RESULT td_bfv_blend_by(td_bfv *e, td_bfv_batch batch, td_bfv_blend pass, int64_t scalar);
/* Sets the factors that turn r = Q m mod t, centred, into round(Q m / t); returns Q mod t. */
uint64_t td_bfv_message_factors(const td_bfv *e, uint32_t plain, uint32_t limbs, uint32_t *factors);

/* ---- encrypt.c ---- */

/* c0 + c1 s + c2 s^2. `spare` is as large as `phase`. */
TD_RESULT td_bfv_phase(td_bfv_cts in, const td_bfv_key *secret, td_bfv_span phase,
                       td_bfv_span spare);

/* ---- bases.c ---- */

/* From primes [from, from + sources), whose product is F, to primes [to, to + targets). With a
 * multiplier of 0 it extends x to those; else it gives round(multiplier * x / F) on them. */
typedef struct {
    uint32_t from, sources, to, targets;
    uint64_t multiplier;
} td_bfv_change;

/* Fills in the pass's tables and runs it; the batch's limbs are any run of the targets. */
TD_RESULT td_bfv_change_base(td_bfv *e, td_bfv_change change, td_bfv_batch batch,
                             td_bfv_convert pass);
void td_bfv_tables_free(td_bfv_table *tables);

/* ---- keys.c ---- */

/* Runs `pass` on a secret seed. */
TD_RESULT td_bfv_draw(td_bfv *e, td_bfv_batch batch, td_bfv_sample pass, const td_seed *seed);
TD_RESULT td_bfv_times_secret(const td_bfv_key *secret, td_bfv_batch batch, td_bfv_span out,
                              td_bfv_span in, bool negate);

/* An item of the seeded wire is the public seed of `a`, then the limbs of `b`. */
size_t td_bfv_seeded_words(const td_bfv *e, uint32_t limbs);
/* Makes the seeds, a and b = e - a s of the samples from `first` on. */
TD_RESULT td_bfv_seal(const td_bfv_key *secret, td_bfv_batch batch, const td_seed *seed,
                      size_t first, td_bfv_span wire, td_bfv_span a, td_bfv_span b);
/* Packs b behind the seeds, and downloads them to the items from `first` on. */
TD_RESULT td_bfv_post(td_bfv *e, td_bfv_batch batch, td_bfv_span wire, td_bfv_span b,
                      uint64_t *host, size_t first);
/* Fills the batch's limbs of (b, a), from limb `skipped` of the wire on. */
TD_RESULT td_bfv_unseal(td_bfv *e, td_bfv_batch batch, td_bfv_span wire, uint32_t skipped,
                        td_bfv_span b, td_bfv_span a);
TD_RESULT td_bfv_keys_import_limbs(td_bfv *e, uint32_t first, uint32_t limbs,
                                   const td_bfv_key_set *set, const uint64_t *wire,
                                   td_bfv_keys **keys);
/* A pass with the public key's operands on the data limbs. */
td_bfv_dot td_bfv_public_key(const td_bfv_key *keys);
/* Sets the operands of a key switch: a rotation's, or with no step relinearisation's. */
TD_RESULT td_bfv_find_key(const td_bfv_key *keys, const int32_t *step, td_bfv_dot *pass);
/* That the keys are this engine's, and hold data limbs [first, first + limbs) from `first` on. */
TD_RESULT td_bfv_check_keys(const td_bfv_key *keys, const td_bfv *e, uint32_t first,
                            uint32_t limbs);

#endif
