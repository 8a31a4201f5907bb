/* A queue of levelled BFV on a worker. Passes and uploads are gathered into calls, several of which
 * are under way while the next is filled. So the link and the worker are busy at once, and only a
 * download makes the caller wait for them. */
#include <string.h>

#include "engine/cluster/remote.h"

/* Less than a card's, so that copies between the two go through that one's pinned memory. */
enum { STAGING_WORDS = 1 << 21 };

enum { MOST_PASSES = 256 };

/* Marks the worker's addresses, which no address of this process has set. */
#define FAR ((uintptr_t)1 << 62)

typedef struct {
    td_rank_call call;
    bool begun;
    size_t count, upload_words, download_words;
    td_pass_call passes[MOST_PASSES];
    uint32_t *words;
} slot;

typedef struct {
    td_bfv_queue base;
    td_rank *rank;
    uint32_t line;
    size_t filling; /* counts the calls of passes */
    td_error error;
    slot slots[TD_SLOTS];
} queue;

static bool is_far(const void *address) {
    return (uintptr_t)address & FAR;
}

// NOLINTBEGIN(performance-no-int-to-ptr)
static void *unmarked(const void *address) {
    return (void *)((uintptr_t)address & ~FAR);
}

static uint32_t *marked(const void *address) {
    return (uint32_t *)((uintptr_t)address | FAR);
}
// NOLINTEND(performance-no-int-to-ptr)

static td_bfv_span there(td_bfv_span span) {
    return (td_bfv_span){unmarked(span.words), span.pitch};
}

/* ---- Calls ---- */

static td_parcel_head head_for(const queue *q, td_call_kind kind, size_t body_bytes) {
    return (td_parcel_head){.kind = kind,
                            .line = q->line,
                            .device = ((const td_remote_backend *)q->base.backend)->device,
                            .body_bytes = body_bytes};
}

static void keep_failure(queue *q, td_status status) {
    if (!q->error.code)
        td_error_save(&q->error, status);
}

/* Awaits a slot's call, and empties it. */
static void reap(queue *q, slot *s) {
    if (!s->begun)
        return;
    keep_failure(q, td_rank_await(&s->call));
    for (const td_pass_call *p = s->passes; !q->error.code && p < s->passes + s->count; p++)
        for (size_t i = 0; p->kind == TD_PASS_DOWNLOAD && i < p->batch.count; i++)
            memcpy(td_bfv_at(p->move.to, i, 0),
                   s->words + s->upload_words + p->move.at + i * p->move.words, 4 * p->move.words);
    td_wipe(s->passes, s->count * sizeof *s->passes);
    s->count = s->upload_words = s->download_words = 0;
    s->begun = false;
}

static slot *filling(queue *q) {
    slot *s = &q->slots[q->filling % TD_SLOTS];
    reap(q, s);
    return s;
}

static void flush(queue *q) {
    slot *s = &q->slots[q->filling % TD_SLOTS];
    if (s->begun || !s->count)
        return;
    s->call = (td_rank_call){
        {head_for(q, TD_CALL_PASSES, s->count * sizeof *s->passes), .body = s->passes, s->words},
        .bulk = s->words + s->upload_words,
        .bulk_bytes = 4 * s->download_words};
    s->call.parcel.head.bulk_bytes = 4 * s->upload_words;
    s->begun = true;
    q->filling++;
    td_rank_begin(q->rank, &s->call);
}

static td_status add(td_bfv_queue *base, td_pass_call *pass) {
    queue *q = (queue *)base;
    slot *s = filling(q);
    s->passes[s->count++] = *pass;
    td_wipe(pass, sizeof *pass);
    if (s->count == MOST_PASSES)
        flush(q);
    return td_error_raise(&q->error);
}

static td_status ask(queue *q, td_call_kind kind, const void *body, size_t body_bytes, void *answer,
                     size_t answer_bytes) {
    flush(q);
    return td_rank_ask(q->rank,
                       &(td_rank_call){{head_for(q, kind, body_bytes), .body = (void *)body},
                                       answer,
                                       .answer_bytes = answer_bytes});
}

/* ---- The queue ---- */

static td_status open_queue(td_backend *backend, const td_bfv_params *params, td_bfv_queue **made) {
    queue *q;
    TD_ALLOC_SECRET(q, 1);
    q->base = (td_bfv_queue){&td_remote_bfv_ops, backend, params, NULL, STAGING_WORDS};
    q->rank = ((td_remote_backend *)backend)->rank;
    *made = &q->base;
    TD_ALLOC_SECRET(q->base.staging, STAGING_WORDS + (size_t)TD_SLOTS * TD_SLOT_WORDS);
    for (size_t i = 0; i < TD_SLOTS; i++)
        q->slots[i].words = q->base.staging + STAGING_WORDS + i * TD_SLOT_WORDS;
    uint32_t line;
    TD_TRY(td_rank_take_line(q->rank, &line));
    q->line = line;
    return ask(q, TD_CALL_OPEN, &params->spec, sizeof params->spec, NULL, 0);
}

static void close_queue(td_bfv_queue *base) {
    queue *q = (queue *)base;
    td_error before;
    td_error_save(&before, (td_status){TD_EDEVICE});
    if (q->line) {
        keep_failure(q, ask(q, TD_CALL_CLOSE, NULL, 0, NULL, 0));
        q->error = before; /* so that no download lands any more */
        for (slot *s = q->slots; s < q->slots + TD_SLOTS; s++)
            reap(q, s);
        td_rank_give_line(q->rank, q->line);
    }
    td_secret_free(q->base.staging);
    td_secret_free(q);
    td_status restored = td_error_raise(&before); /* the message of what led to the closing */
    (void)restored;
}

/* An upload has left the staging when it returns, and the worker keeps the order. So there is
 * nothing to wait for but downloads. */
static td_status wait_for(td_bfv_queue *base) {
    queue *q = (queue *)base;
    flush(q);
    for (size_t i = 0; i < TD_SLOTS; i++) {
        slot *s = &q->slots[(q->filling + i) % TD_SLOTS];
        if (s->download_words)
            reap(q, s);
    }
    return td_error_raise(&q->error);
}

typedef struct {
    td_resident base;
    td_bfv_queue *queue;
    uint32_t *address;
} block;

static void block_destroy(td_resident *resident) {
    block *b = (block *)resident;
    queue *q = (queue *)b->queue;
    slot *s = filling(q);
    s->passes[s->count++] = (td_pass_call){TD_PASS_FREE, .move.to.words = b->address};
    flush(q);
    free(b);
}

static td_status allocate(td_bfv_queue *q, size_t len_bytes, td_resident **memory,
                          uint32_t **words) {
    TD_AUTO(td_drop) block *made = NULL;
    TD_ALLOC(made, 1);
    *made = (block){{block_destroy}, .queue = q};
    TD_TRY(ask((queue *)q, TD_CALL_ALLOCATE, &len_bytes, sizeof len_bytes, &made->address,
               sizeof made->address));
    *words = marked(made->address);
    *memory = &TD_TAKE(made)->base;
    return TD_OK;
}

static td_status clear(td_bfv_queue *q, uint32_t *words, size_t count) {
    return add(q, &(td_pass_call){TD_PASS_CLEAR, .move = {{unmarked(words), 0}, .words = count}});
}

static bool reaches(td_bfv_queue *q, const td_bfv_queue *other) {
    return q == other;
}

/* `count` items that fit a slot together. */
static td_status cross(queue *q, td_bfv_span to, td_bfv_span from, size_t words, size_t count) {
    const bool uploads = is_far(to.words);
    const size_t room = td_round_up(words * count, TD_SLOT_ALIGNMENT_WORDS);
    slot *s = filling(q);
    if (s->upload_words + s->download_words + room > TD_SLOT_WORDS) {
        flush(q);
        s = filling(q);
    }
    size_t *used = uploads ? &s->upload_words : &s->download_words, at = *used;
    for (size_t i = 0; uploads && i < count; i++)
        memcpy(s->words + at + i * words, td_bfv_at(from, i, 0), 4 * words);
    *used += room;
    return add(&q->base, &(td_pass_call){uploads ? TD_PASS_UPLOAD : TD_PASS_DOWNLOAD,
                                         {.count = count},
                                         .move = {there(to), there(from), words, at}});
}

static td_status copy(td_bfv_queue *q, td_bfv_span to, td_bfv_span from, size_t words,
                      size_t count) {
    if (is_far(to.words) && is_far(from.words))
        return add(q, &(td_pass_call){TD_PASS_COPY,
                                      {.count = count},
                                      .move = {there(to), there(from), words, 0}});
    const size_t together = TD_MAX(TD_SLOT_WORDS / TD_MAX(words, 1u), 1u);
    for (size_t item = 0; item < count; item += together)
        for (size_t at = 0; at < words; at += TD_SLOT_WORDS)
            TD_TRY(cross((queue *)q, (td_bfv_span){td_bfv_at(to, item, at), to.pitch},
                         (td_bfv_span){td_bfv_at(from, item, at), from.pitch},
                         TD_MIN(words - at, (size_t)TD_SLOT_WORDS),
                         TD_MIN(count - item, together)));
    return TD_OK;
}

/* ---- Passes ---- */

static td_status add_move(td_bfv_queue *q, td_pass_kind kind, td_bfv_batch batch, td_bfv_span out,
                          td_bfv_span in) {
    return add(q, &(td_pass_call){kind, batch, .move = {there(out), there(in), 0, 0}});
}

static td_status pack(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span wire, td_bfv_span in) {
    return add_move(q, TD_PASS_PACK, batch, wire, in);
}

static td_status unpack(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out, td_bfv_span wire) {
    return add_move(q, TD_PASS_UNPACK, batch, out, wire);
}

static td_status transform(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out, td_bfv_span in) {
    return add_move(q, TD_PASS_TRANSFORM, batch, out, in);
}

static td_status sample(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_sample *pass) {
    td_pass_call p = {TD_PASS_SAMPLE, batch, .sample = *pass};
    p.sample.out = there(pass->out);
    p.sample.seeds = there(pass->seeds);
    return add(q, &p);
}

static td_status blend(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_blend *pass) {
    td_pass_call p = {TD_PASS_BLEND, batch, .blend = *pass};
    p.blend.out = there(pass->out);
    p.blend.in = there(pass->in);
    p.blend.add = there(pass->add);
    return add(q, &p);
}

static td_status dot(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_dot *pass) {
    td_pass_call p = {TD_PASS_DOT, batch, .dot = *pass};
    p.dot.out = there(pass->out);
    p.dot.in = there(pass->in);
    p.dot.operands = there(pass->operands);
    return add(q, &p);
}

static td_status tensor(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_tensor *pass) {
    return add(q, &(td_pass_call){TD_PASS_TENSOR, batch,
                                  .tensor = {there(pass->out), there(pass->a), there(pass->b)}});
}

static td_status convert(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_convert *pass) {
    return add(q, &(td_pass_call){TD_PASS_CONVERT, batch,
                                  .convert = {there(pass->out), there(pass->in), there(pass->own),
                                              there(pass->add), unmarked(pass->table),
                                              unmarked(pass->rows), pass->sources}});
}

static td_status mix(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_mix *pass) {
    td_pass_call p = {TD_PASS_MIX, batch, .mix = *pass};
    p.mix.out = there(pass->out);
    p.mix.in = there(pass->in);
    p.mix.sources = unmarked(pass->sources);
    p.mix.weights = unmarked(pass->weights);
    p.mix.bias = unmarked(pass->bias);
    return add(q, &p);
}

const td_bfv_ops td_remote_bfv_ops = {open_queue, close_queue, wait_for, allocate,  clear,  reaches,
                                      copy,       pack,        unpack,   transform, sample, blend,
                                      dot,        tensor,      convert,  mix};
