#include "engine/generation/shares.h"

#include <string.h>

#include "engine/generation/gumbel.h"
#include "mpc/few_products.h"
#include "mpc/guard.h"
#include "mpc/truncate.h"

static td_share_machine *shares_of(td_machine *m) {
    return (td_share_machine *)m;
}

static td_party *party_of(td_machine *m) {
    return &shares_of(m)->worker->party;
}

static uint64_t *take(td_machine *m, size_t count) {
    td_share_machine *s = shares_of(m);
    if (count > (size_t)(s->room_end - s->room)) {
        m->status = td_fail(TD_EINTERNAL, "a stage takes more room than was counted");
        return NULL;
    }
    s->room += count;
    return memset(s->room - count, 0, count * sizeof *s->room);
}

static td_plane *spend_supplies(td_share_machine *s, const td_supply *supplies, size_t count) {
    td_plane *first = s->supplies;
    for (size_t i = 0; i < count; i++)
        s->supplies += td_supply_planes(&supplies[i]);
    return first;
}

td_plane *td_shares_spend(td_share_machine *s, const td_circuit *circuit, size_t count) {
    td_supply supplies[TD_MAX_GATES];
    td_circuit_supplies(circuit, count, supplies);
    return spend_supplies(s, supplies, circuit->gate_count);
}

/* A row's flags go into its conversation's digest, under a name that no other turn repeats. */
static td_status absorb(td_machine *m, const td_token_row *row, const td_plane *flags,
                        uint32_t bits, size_t begin, size_t end) {
    const td_row_home *home = row->conversation;
    const uint64_t name[] = {(uint64_t)m->stage << 32 | shares_of(m)->guards,
                             (uint64_t)home->conversation->passed << 32 | row->slot};
    return td_guard_absorb_named(&home->conversation->digest, flags, bits, name, begin, end);
}

static td_status cut(td_machine *m, td_cutting how, td_words x) {
    td_circuit circuit;
    const td_plane *flags;
    td_cut_circuit(m, how, x.count, &circuit);
    TD_TRY(td_truncate(party_of(m), &circuit, td_shares_spend(shares_of(m), &circuit, x.count),
                       x.at, x.at, x.count, &flags));
    shares_of(m)->guards++;
    for (size_t i = 0, at = 0, count; circuit.spec.guard_bits && i < m->row_count;
         i++, at += count) {
        count = how.by_slot ? (size_t)m->decoder->is.heads * (m->rows[i].slot + 1)
                            : x.count / m->row_count;
        TD_TRY(absorb(m, &m->rows[i], flags, circuit.spec.guard_bits, at, at + count));
    }
    return TD_OK;
}

static td_status step(td_machine *m, uint32_t magnitude, uint32_t ring_bits, td_words x) {
    td_circuit circuit;
    const td_plane *flags;
    td_step_circuit(m, magnitude, ring_bits, x.count, &circuit);
    return td_truncate(party_of(m), &circuit, td_shares_spend(shares_of(m), &circuit, x.count),
                       x.at, x.at, x.count, &flags);
}

static td_status look_up(td_machine *m, td_table_name table, uint32_t ring_bits, td_words x) {
    const td_lookup_circuit *circuit;
    td_supply supplies[TD_MAX_LOOKUP_GATES];
    TD_TRY(td_memo_lookup(shares_of(m)->tuned.memo, table, ring_bits, &circuit));
    td_lookup_supplies(circuit, x.count, supplies);
    return td_lookup(party_of(m), circuit,
                     spend_supplies(shares_of(m), supplies, circuit->gate_count), x.at, x.at,
                     x.count);
}

static td_status multiply(td_machine *m, uint32_t ring_bits, td_words x, td_words y) {
    td_share_machine *s = shares_of(m);
    if (!td_products_take_triples(x.count)) {
        td_supply supply = td_few_products_supply(ring_bits, x.count);
        return td_few_products(party_of(m), ring_bits, spend_supplies(s, &supply, 1), x.at, y.at,
                               x.count);
    }
    td_triples *triples = s->triples;
    s->triples += td_triples_blocks(x.count);
    return td_multiply(party_of(m), ring_bits, triples, x.at, y.at, x.at, x.count);
}

/* The shares of zero are equal once one party has negated its own. */
static td_status require_zero(td_machine *m, uint32_t ring_bits, td_words x) {
    td_plane flag = {0};
    shares_of(m)->guards++;
    td_status status = TD_OK;
    for (size_t i = 0; i < m->row_count && !status.code; i++) {
        flag[0] = (m->adds_public ? x.at[i] : 0 - x.at[i]) & td_low_mask(ring_bits);
        status = absorb(m, &m->rows[i], &flag, 1, 0, TD_BLOCK_VALUES);
    }
    td_wipe(&flag, sizeof flag);
    return status;
}

/* Were the noise the data owner's, each token would tell it exact inequalities among the logits. */
static td_status perturb(td_machine *m, td_words logits) {
    const size_t size = logits.count / m->row_count;
    for (size_t i = 0; party_of(m)->role == TD_MODEL_OWNER && i < m->row_count; i++) {
        TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
        if (m->rows[i].temperature == 0)
            continue;
        TD_TRY(td_random_bytes(&seed, sizeof seed));
        TD_DISPATCH(td_gumbel_add)
        (&seed, m->rows[i].temperature * (1 << TD_LOGIT_BITS), logits.at + i * size, size);
    }
    return TD_OK;
}

static const td_machine_ops ops = {
    take, cut, step, look_up, multiply, td_shares_product, td_shares_append, require_zero, perturb};

static td_status open_results(td_share_machine *s, const td_stage_work *work, td_words results) {
    const td_decoder *d = s->tuned.machine.decoder;
    _Atomic uint64_t digests[TD_MAX_BLOCK_ROWS];
    for (size_t i = 0; i < work->row_count; i++)
        digests[i] = ((const td_row_home *)work->rows[i].conversation)->conversation->digest;
    memcpy(work->results, results.at, results.count * sizeof *results.at);
    td_status status =
        td_guard_reveal(&s->worker->party, td_result_ring(d), s->supplies, work->row_count, digests,
                        work->row_count, td_result_count(d), work->results, work->in_range);
    td_wipe((void *)digests, sizeof digests);
    return status;
}

td_status td_shares_run_stage(td_worker *w, const td_run *run, const td_stage_work *work) {
    const size_t room_bytes = work->needs->room_words * sizeof(uint64_t);
    TD_TRY(td_scratch_reserve(&w->room, room_bytes));
    td_plane *supplies = (td_plane *)work->material;
    td_share_machine s = {td_tuned_machine_of(run->served, &run->plan->key.tuning, &ops,
                                              work->stage, work->rows, work->row_count),
                          w,
                          run->served,
                          supplies,
                          (td_triples *)(supplies + work->needs->orders->supply_planes),
                          (uint64_t *)w->room.bytes,
                          .room_end = (uint64_t *)(w->room.bytes + room_bytes)};
    td_machine *m = &s.tuned.machine;
    m->adds_public = w->party.role == TD_MODEL_OWNER;
    m->adds_private = w->party.role == TD_DATA_OWNER;
    w->party.channel->hurried = true;
    td_words results = td_stage_run(m, work->state);
    if (!m->status.code && results.at)
        m->status = open_results(&s, work, results);
    w->party.channel->hurried = false;
    td_wipe(w->room.bytes, room_bytes);
    return m->status;
}
