#include "engine/cluster/served_queue.h"

typedef struct block {
    struct block *next;
    td_resident *memory;
    uint32_t *address;
} block;

struct td_served_queue {
    td_bfv_params *params;
    td_bfv_queue *queue;
    block *blocks;
    uint32_t *slots;
    size_t arrivals;
    td_error error;
};

td_status td_served_queue_allocate(td_served_queue *s, size_t len_bytes, uint32_t **address) {
    TD_AUTO(td_drop) block *made = NULL;
    TD_ALLOC(made, 1);
    TD_TRY(s->queue->ops->allocate(s->queue, len_bytes, &made->memory, &made->address));
    *address = made->address;
    made->next = s->blocks;
    s->blocks = TD_TAKE(made);
    return TD_OK;
}

static void free_block(td_served_queue *s, const uint32_t *address) {
    block **link = &s->blocks;
    while ((*link)->address != address)
        link = &(*link)->next;
    block *found = *link;
    *link = found->next;
    td_resident_free(found->memory);
    free(found);
}

td_status td_served_queue_new(td_backend *backend, const td_bfv_spec *spec, bool slots_on_device,
                              td_served_queue **made) {
    const size_t words = (size_t)TD_SLOTS * TD_SLOT_WORDS;
    TD_AUTO(td_served_queue_drop) td_served_queue *s = NULL;
    TD_ALLOC(s, 1);
    TD_TRY(td_bfv_params_new(spec, &s->params));
    TD_TRY(backend->bfv->open(backend, s->params, &s->queue));
    s->slots = s->queue->staging;
    TD_REQUIRE(slots_on_device || s->queue->staging_words >= words, TD_EINTERNAL,
               "the staging is too small for its slots");
    TD_TRY(slots_on_device ? td_served_queue_allocate(s, 4 * words, &s->slots) : TD_OK);
    TD_TRY(s->queue->ops->wait(s->queue));
    *made = TD_TAKE(s);
    return TD_OK;
}

void td_served_queue_free(td_served_queue *s) {
    if (!s)
        return;
    while (s->blocks)
        free_block(s, s->blocks->address);
    if (s->queue)
        s->queue->ops->close(s->queue);
    td_bfv_params_free(s->params);
    free(s);
}

void *td_served_queue_slot(td_served_queue *s) {
    return s->slots + s->arrivals++ % TD_SLOTS * TD_SLOT_WORDS;
}

static td_status run_pass(td_bfv_queue *q, const td_pass_call *p, uint32_t *uploads,
                          uint32_t *downloads) {
    const td_bfv_ops *ops = q->ops;
    const td_bfv_span to = p->move.to, from = p->move.from;
    const size_t words = p->move.words, count = p->batch.count;
    switch (p->kind) {
    case TD_PASS_UPLOAD:
        return ops->copy(q, to, (td_bfv_span){uploads + p->move.at, words}, words, count);
    case TD_PASS_DOWNLOAD:
        return ops->copy(q, (td_bfv_span){downloads + p->move.at, words}, from, words, count);
    case TD_PASS_COPY: return ops->copy(q, to, from, words, count);
    case TD_PASS_CLEAR: return ops->clear(q, to.words, words);
    case TD_PASS_FREE: return ops->wait(q);
    case TD_PASS_PACK: return ops->pack(q, p->batch, to, from);
    case TD_PASS_UNPACK: return ops->unpack(q, p->batch, to, from);
    case TD_PASS_TRANSFORM: return ops->transform(q, p->batch, to, from);
    case TD_PASS_SAMPLE: return ops->sample(q, p->batch, &p->sample);
    case TD_PASS_BLEND: return ops->blend(q, p->batch, &p->blend);
    case TD_PASS_DOT: return ops->dot(q, p->batch, &p->dot);
    case TD_PASS_TENSOR: return ops->tensor(q, p->batch, &p->tensor);
    case TD_PASS_CONVERT: return ops->convert(q, p->batch, &p->convert);
    case TD_PASS_MIX: return ops->mix(q, p->batch, &p->mix);
    }
    return td_fail(TD_EUNSUPPORTED, "its tandem-worker does not know that pass");
}

td_status td_served_queue_run(td_served_queue *s, const td_parcel *call, td_parcel *answer) {
    const td_pass_call *passes = call->body, *end = passes + call->head.body_bytes / sizeof *passes;
    answer->bulk = (uint8_t *)call->bulk + call->head.bulk_bytes;
    for (const td_pass_call *p = passes; p < end; p++) {
        if (!s->error.code)
            td_error_save(&s->error, run_pass(s->queue, p, call->bulk, answer->bulk));
        if (p->kind == TD_PASS_FREE)
            free_block(s, p->move.to.words);
        if (p->kind == TD_PASS_DOWNLOAD)
            answer->head.bulk_bytes +=
                4 * td_round_up(p->move.words * p->batch.count, TD_SLOT_ALIGNMENT_WORDS);
    }
    if (!s->error.code)
        td_error_save(&s->error, s->queue->ops->wait(s->queue));
    return td_error_raise(&s->error);
}
