/* Multiplication (Halevi, Polyakov, Shoup 2019) and hybrid key switching, for a team. One engine is
 * a team of one, which exchanges nothing.
 *
 * Every member lays its workspace out alike, with room for all limbs. It computes its own run of
 * them, and gets the others' where the next step needs them. */
#include "he/bfv/engine.h"

/* Items at the same offset in every member's workspace. */
typedef struct {
    size_t offset, pitch;
} area;

typedef struct {
    const td_bfv_team *team;
    uint32_t members; /* that have limbs at this level */
    uint32_t limbs, data[TD_BFV_MAX_MEMBERS + 1], auxiliary[TD_BFV_MAX_MEMBERS + 1];
    const td_bfv_params *params;
    size_t n, chunk, used_words;
    size_t at, count; /* the ciphertexts in hand */
    td_bfv_dot keys[TD_BFV_MAX_MEMBERS];
    area switched;
} job;

#define EACH_MEMBER(j, m) for (uint32_t m = 0; m < (j)->members; m++)

static td_status job_init(job *j, const td_bfv_team *team, const td_bfv_spread *out,
                          uint32_t parts) {
    td_bfv *e = team->engines[0];
    TD_TRY(td_bfv_check((td_bfv_cts){e, NULL, out->count, out->parts, out->limbs}, parts));
    *j = (job){.team = team, .limbs = out->limbs, .params = e->params, .n = e->params->n};
    while (j->members < team->members && team->bounds[j->members] < j->limbs) {
        uint32_t end = TD_MIN(team->bounds[j->members + 1], j->limbs);
        j->data[++j->members] = end;
        j->auxiliary[j->members] =
            end * td_bfv_auxiliary_limbs(&e->params->spec, j->limbs) / j->limbs;
    }
    return TD_OK;
}

static td_status check_input(const job *j, const td_bfv_spread *out, const td_bfv_spread *in,
                             uint32_t parts) {
    TD_REQUIRE(in->limbs == out->limbs, TD_EINVAL, "%u limbs do not match %u", in->limbs,
               out->limbs);
    EACH_MEMBER (j, m) {
        td_bfv_cts own = td_bfv_member_cts(j->team, out, m);
        TD_TRY(td_bfv_check_pair(own, td_bfv_member_cts(j->team, in, m), parts, own.limbs));
    }
    return TD_OK;
}

static td_status find_keys(job *j, const td_bfv_holdings *keys, const int32_t *step) {
    EACH_MEMBER (j, m) {
        const td_bfv_key *key = (const td_bfv_key *)keys->of[m];
        TD_REQUIRE(key, TD_EINVAL, "a key switch needs keys");
        TD_TRY(
            td_bfv_check_keys(key, j->team->engines[m], j->data[m], j->data[m + 1] - j->data[m]));
        TD_TRY(td_bfv_find_key(key, step, &j->keys[m]));
    }
    return TD_OK;
}

/* Reserves `parts` polynomials of `limbs` limbs for each ciphertext of a chunk. */
static area reserve(job *j, size_t parts, size_t limbs) {
    area reserved = {j->used_words, limbs * j->n};
    j->used_words += parts * reserved.pitch;
    return reserved;
}

static void reserve_switch(job *j) {
    j->switched = reserve(j, 2, j->params->spec.special_limbs + j->limbs);
}

/* Moves to the next chunk. The first call settles its size. */
static bool next_chunk(job *j, size_t total) {
    if (!j->chunk) {
        j->chunk = SIZE_MAX;
        EACH_MEMBER (j, m)
            j->chunk =
                TD_MIN(j->chunk, td_bfv_room_for(j->team->engines[m], j->used_words, total).chunk);
    }
    j->at += j->count;
    j->count = TD_MIN(total - j->at, j->chunk);
    return j->count;
}

/* Every polynomial of an area, from limb `limb` on. */
static td_bfv_span span_of(const job *j, uint32_t m, area a, uint32_t limb) {
    return (td_bfv_span){j->team->engines[m]->workspace + a.offset * j->chunk + limb * j->n,
                         a.pitch};
}

/* One in every `parts` polynomials. */
static td_bfv_span part_of(td_bfv_span polynomials, uint32_t parts, uint32_t part) {
    return (td_bfv_span){td_bfv_at(polynomials, part, 0), parts * polynomials.pitch};
}

/* A member's limbs of the polynomials in hand. */
static td_bfv_span own_of(const job *j, uint32_t m, const td_bfv_spread *array) {
    return td_bfv_polynomials(td_bfv_slice(td_bfv_member_cts(j->team, array, m), j->at, j->count));
}

static td_bfv_batch data_of(const job *j, uint32_t m, size_t parts) {
    return td_bfv_data(j->team->engines[m], parts * j->count, j->data[m],
                       j->data[m + 1] - j->data[m]);
}

static td_bfv_batch auxiliary_of(const job *j, uint32_t m, size_t parts) {
    return td_bfv_data(j->team->engines[m], parts * j->count,
                       j->params->spec.limbs + j->auxiliary[m],
                       j->auxiliary[m + 1] - j->auxiliary[m]);
}

/* Gives every member all limbs of `count` polynomials, in whole[member]. Each has its run, as
 * `bounds` deals them, in own[member]; or already in place, if `own` is NULL. */
static td_status exchange(const job *j, const uint32_t *bounds, const td_bfv_span *own,
                          td_bfv_span *whole, size_t count) {
    if (j->members == 1) {
        whole[0] = own ? own[0] : whole[0];
        return TD_OK;
    }
    TD_TRY(td_bfv_team_wait(j->team));
    EACH_MEMBER (j, m) {
        td_bfv_place to[TD_BFV_MAX_MEMBERS];
        size_t places = 0, skipped = bounds[m] * j->n;
        EACH_MEMBER (j, other)
            if (own || other != m)
                to[places++] =
                    (td_bfv_place){j->team->engines[other], td_bfv_shift(whole[other], skipped)};
        td_bfv_place from = {j->team->engines[m], own ? own[m] : td_bfv_shift(whole[m], skipped)};
        TD_TRY(td_bfv_send(from, to, places, (bounds[m + 1] - bounds[m]) * j->n, count,
                           j->team->staged));
    }
    return td_bfv_team_wait(j->team);
}

/* out = round(digits(x) * key / P) + add, on member m's limbs. Every member computes the special
 * limbs too, which spares a second exchange. */
static td_status switch_key(const job *j, uint32_t m, const td_bfv_spread *out, td_bfv_span x,
                            const td_bfv_span add[2]) {
    td_bfv *e = j->team->engines[m];
    uint32_t special = j->params->spec.special_limbs;
    td_bfv_batch data = data_of(j, m, 1);
    td_bfv_batch wide = {j->count, special, data.first, special + data.limbs};
    td_bfv_span sums = {span_of(j, m, j->switched, 0).words, wide.limbs * j->n};
    td_bfv_dot dot = j->keys[m];
    dot.out = part_of(sums, 2, 0);
    dot.in = x;
    dot.digits_of = j->limbs;
    TD_TRY(TD_BFV_PASS(e, dot, wide, &dot));
    td_bfv_change divide = {0, special, special, j->params->spec.limbs, 1};
    for (uint32_t part = 0; part < 2; part++) {
        td_bfv_convert pass = {.out = part_of(own_of(j, m, out), 2, part),
                               .in = part_of(sums, 2, part),
                               .own = td_bfv_shift(part_of(sums, 2, part), special * j->n),
                               .add = add[part]};
        TD_TRY(td_bfv_change_base(e, divide, data, pass));
    }
    return TD_OK;
}

/* own[member] holds three parts; `whole` has room for the last. */
static td_status relinearise(const job *j, const td_bfv_spread *out, const td_bfv_span *own,
                             area whole) {
    td_bfv_span last[TD_BFV_MAX_MEMBERS] = {0}, x[TD_BFV_MAX_MEMBERS];
    EACH_MEMBER (j, m) {
        last[m] = part_of(own[m], 3, 2);
        x[m] = span_of(j, m, whole, 0);
    }
    TD_TRY(exchange(j, j->data, last, x, j->count));
    EACH_MEMBER (j, m)
        TD_TRY(switch_key(j, m, out, x[m],
                          (td_bfv_span[]){part_of(own[m], 3, 0), part_of(own[m], 3, 1)}));
    return TD_OK;
}

td_status td_bfv_team_relinearise(const td_bfv_team *team, const td_bfv_spread *out,
                                  const td_bfv_spread *in, const td_bfv_holdings *keys) {
    job j;
    TD_TRY(job_init(&j, team, out, 2));
    TD_TRY(check_input(&j, out, in, 3));
    TD_TRY(find_keys(&j, keys, NULL));
    area whole = reserve(&j, j.members > 1, j.limbs);
    reserve_switch(&j);
    while (next_chunk(&j, out->count)) {
        td_bfv_span own[TD_BFV_MAX_MEMBERS];
        EACH_MEMBER (&j, m)
            own[m] = own_of(&j, m, in);
        TD_TRY(relinearise(&j, out, own, whole));
    }
    return TD_OK;
}

td_status td_bfv_team_rotate(const td_bfv_team *team, const td_bfv_spread *out,
                             const td_bfv_spread *in, int32_t step, const td_bfv_holdings *keys) {
    job j;
    TD_TRY(job_init(&j, team, out, 2));
    TD_TRY(check_input(&j, out, in, 2));
    TD_TRY(find_keys(&j, keys, &step));
    area moved = reserve(&j, 2, j.limbs);
    reserve_switch(&j);
    td_bfv_blend pass = {.galois = td_bfv_galois_inverse(j.params->n, step)};
    while (next_chunk(&j, out->count)) {
        td_bfv_span x[TD_BFV_MAX_MEMBERS];
        EACH_MEMBER (&j, m) {
            pass.out = span_of(&j, m, moved, j.data[m]);
            pass.in = own_of(&j, m, in);
            TD_TRY(td_bfv_blend_by(team->engines[m], data_of(&j, m, 2), pass, 1));
            x[m] = part_of(span_of(&j, m, moved, 0), 2, 1);
        }
        TD_TRY(exchange(&j, j.data, NULL, x, j.count));
        EACH_MEMBER (&j, m) {
            td_bfv_span add[2] = {part_of(span_of(&j, m, moved, j.data[m]), 2, 0)};
            TD_TRY(switch_key(&j, m, out, x[m], add));
        }
    }
    return TD_OK;
}

typedef struct {
    const td_bfv_spread *factors[2];
    uint32_t distinct;                 /* one for a square */
    area gathered[2], extended[2];     /* the factors mod Q, and mod the auxiliary modulus */
    area data, auxiliary;              /* the product, likewise */
    td_bfv_change extend, scale, back; /* the three changes of base */
} product;

/* The product over the integers, on both bases. */
static td_status tensor(const job *j, const product *p) {
    for (uint32_t i = 0; i < p->distinct; i++) {
        td_bfv_span own[TD_BFV_MAX_MEMBERS] = {0}, whole[TD_BFV_MAX_MEMBERS];
        EACH_MEMBER (j, m) {
            own[m] = own_of(j, m, p->factors[i]);
            whole[m] = span_of(j, m, p->gathered[i], 0);
        }
        TD_TRY(exchange(j, j->data, own, whole, 2 * j->count));
        EACH_MEMBER (j, m) {
            td_bfv_convert pass = {.out = span_of(j, m, p->extended[i], 0), .in = whole[m]};
            TD_TRY(td_bfv_change_base(j->team->engines[m], p->extend, auxiliary_of(j, m, 2), pass));
        }
    }
    EACH_MEMBER (j, m) {
        td_bfv_tensor passes[2] = {{span_of(j, m, p->auxiliary, j->auxiliary[m]),
                                    span_of(j, m, p->extended[0], 0),
                                    span_of(j, m, p->extended[p->distinct - 1], 0)},
                                   {span_of(j, m, p->data, j->data[m]), own_of(j, m, p->factors[0]),
                                    own_of(j, m, p->factors[1])}};
        td_bfv_batch batches[2] = {auxiliary_of(j, m, 1), data_of(j, m, 1)};
        for (int i = 0; i < 2; i++)
            TD_TRY(TD_BFV_PASS(j->team->engines[m], tensor, batches[i], &passes[i]));
    }
    return TD_OK;
}

/* round(t / Q times the product), first on the auxiliary base and then in out[member]. */
static td_status scale_down(const job *j, const product *p, const td_bfv_span *out) {
    td_bfv_span data[TD_BFV_MAX_MEMBERS], auxiliary[TD_BFV_MAX_MEMBERS];
    EACH_MEMBER (j, m) {
        data[m] = span_of(j, m, p->data, 0);
        auxiliary[m] = span_of(j, m, p->auxiliary, 0);
    }
    TD_TRY(exchange(j, j->data, NULL, data, 3 * j->count));
    EACH_MEMBER (j, m) {
        td_bfv_span own = span_of(j, m, p->auxiliary, j->auxiliary[m]);
        TD_TRY(td_bfv_change_base(j->team->engines[m], p->scale, auxiliary_of(j, m, 3),
                                  (td_bfv_convert){.out = own, .in = data[m], .own = own}));
    }
    TD_TRY(exchange(j, j->auxiliary, NULL, auxiliary, 3 * j->count));
    EACH_MEMBER (j, m)
        TD_TRY(td_bfv_change_base(j->team->engines[m], p->back, data_of(j, m, 3),
                                  (td_bfv_convert){.out = out[m], .in = auxiliary[m]}));
    return TD_OK;
}

td_status td_bfv_team_multiply(const td_bfv_team *team, const td_bfv_spread *out,
                               const td_bfv_spread *a, const td_bfv_spread *b, uint32_t plain,
                               const td_bfv_holdings *keys) {
    job j;
    TD_TRY(job_init(&j, team, out, keys ? 2 : 3));
    TD_TRY(check_input(&j, out, a, 2));
    TD_TRY(check_input(&j, out, b, 2));
    TD_TRY(td_bfv_check_plain(team->engines[0], plain));
    TD_TRY(keys ? find_keys(&j, keys, NULL) : TD_OK);

    uint32_t q = j.params->spec.special_limbs, r = q + j.params->spec.limbs;
    uint32_t more = j.auxiliary[j.members];
    product p = {.factors = {a, b},
                 .distinct = a->words[0] == b->words[0] ? 1 : 2,
                 .extend = {q, j.limbs, r, more, 0},
                 .scale = {q, j.limbs, r, more, j.params->t[plain]},
                 .back = {r, more, q, j.limbs, 0}};
    for (uint32_t i = 0; i < p.distinct; i++) {
        p.gathered[i] = reserve(&j, j.members > 1 ? 2 : 0, j.limbs);
        p.extended[i] = reserve(&j, 2, more);
    }
    p.data = reserve(&j, 3, j.limbs);
    p.auxiliary = reserve(&j, 3, more);
    if (keys)
        reserve_switch(&j);
    while (next_chunk(&j, out->count)) {
        td_bfv_span own[TD_BFV_MAX_MEMBERS];
        EACH_MEMBER (&j, m)
            own[m] = keys ? span_of(&j, m, p.data, j.data[m]) : own_of(&j, m, out);
        TD_TRY(tensor(&j, &p));
        TD_TRY(scale_down(&j, &p, own));
        TD_TRY(keys ? relinearise(&j, out, own, p.gathered[0]) : TD_OK);
    }
    return TD_OK;
}

/* ---- On one engine ---- */

typedef struct {
    td_bfv_team team;
    td_bfv_spread out, a, b;
    td_bfv_holdings keys;
} alone;

static td_bfv_spread spread_of(td_bfv_cts cts) {
    return (td_bfv_spread){{cts.words}, cts.count, cts.parts, cts.limbs};
}

static td_status alone_init(alone *one, td_bfv_cts out, td_bfv_cts a, td_bfv_cts b,
                            const td_bfv_keys *keys) {
    TD_REQUIRE(a.engine == out.engine && b.engine == out.engine, TD_EINVAL,
               "the arrays belong to different engines");
    *one = (alone){{1, {out.engine}, {0, out.engine->params->spec.limbs}, false},
                   spread_of(out),
                   spread_of(a),
                   spread_of(b),
                   {{(td_bfv_keys *)keys}}};
    return TD_OK;
}

td_status td_bfv_multiply(td_bfv_cts out, td_bfv_cts a, td_bfv_cts b, uint32_t plain,
                          const td_bfv_keys *keys) {
    alone one;
    TD_TRY(alone_init(&one, out, a, b, keys));
    return td_bfv_team_multiply(&one.team, &one.out, &one.a, &one.b, plain,
                                keys ? &one.keys : NULL);
}

td_status td_bfv_relinearise(td_bfv_cts out, td_bfv_cts in, const td_bfv_keys *keys) {
    alone one;
    TD_TRY(alone_init(&one, out, in, in, keys));
    return td_bfv_team_relinearise(&one.team, &one.out, &one.a, &one.keys);
}

td_status td_bfv_rotate(td_bfv_cts out, td_bfv_cts in, int32_t step, const td_bfv_keys *keys) {
    alone one;
    TD_TRY(alone_init(&one, out, in, in, keys));
    return td_bfv_team_rotate(&one.team, &one.out, &one.a, step, &one.keys);
}
