/* The engine: its memory, and copies to the host and to other engines. */
#include "he/bfv/engine.h"

#include <string.h>

enum {
    LEAST_WORKSPACE_BYTES = 4 << 20,
    MAX_CHUNK = 8192,
    UPLOAD_WORDS = 1 << 19, /* the device fetches one piece while the host stages the next */
};

/* The hungriest operation is a member's part of a multiplication (multiply.c). */
static size_t workspace_bytes_for(const td_bfv_spec *s, size_t wanted_bytes) {
    size_t least = td_bfv_held_bytes(s, 9, s->limbs + s->special_limbs) +
                   td_bfv_held_bytes(s, 7, td_bfv_auxiliary_limbs(s, s->limbs));
    return TD_MAX(TD_MAX(least, LEAST_WORKSPACE_BYTES), wanted_bytes);
}

/* Beside the workspace: a card's roots, and a megabyte for the tables of changes of base. */
size_t td_bfv_engine_bytes(const td_bfv_spec *s, size_t workspace_bytes) {
    size_t primes = s->special_limbs + s->limbs + td_bfv_auxiliary_limbs(s, s->limbs);
    return workspace_bytes_for(s, workspace_bytes) + primes * 32 * td_bfv_operand_words(s) +
           (1 << 20);
}

td_status td_bfv_new(td_backend *backend, const td_bfv_params *params, size_t workspace_bytes,
                     unsigned threads, td_bfv **engine) {
    TD_REQUIRE(backend->bfv, TD_EUNSUPPORTED, "%s cannot run levelled BFV", backend->name);
    TD_AUTO(td_bfv_drop) td_bfv *e = NULL;
    TD_ALLOC(e, 1);
    e->params = params;
    e->workspace_words = workspace_bytes_for(&params->spec, workspace_bytes) / 4;
    TD_TRY(backend->bfv->open(backend, params, &e->queue));
    TD_TRY(td_bfv_memory_new(e, 4 * e->workspace_words, &e->memory, &e->workspace));
    TD_TRY(td_workers_new(TD_MAX(threads, 1), NULL, false, &e->workers));
    *engine = TD_TAKE(e);
    return TD_OK;
}

void td_bfv_free(td_bfv *e) {
    if (!e)
        return;
    td_bfv_tables_free(e->tables);
    td_resident_free(e->memory);
    if (e->queue)
        e->queue->ops->close(e->queue);
    td_workers_free(e->workers);
    td_scratch_clear(&e->host);
    td_scratch_clear(&e->thread);
    free(e);
}

td_status td_bfv_wait(td_bfv *e) {
    TD_TRY(e->queue->ops->wait(e->queue));
    e->staged_words = 0;
    return TD_OK;
}

td_status td_bfv_memory_new(td_bfv *e, size_t len_bytes, td_resident **memory, uint32_t **words) {
    return e->queue->ops->allocate(e->queue, TD_MAX(len_bytes, 1), memory, words);
}

td_status td_bfv_cts_new(td_bfv *e, size_t count, uint32_t parts, uint32_t limbs,
                         td_resident **memory, td_bfv_cts *cts) {
    *cts = (td_bfv_cts){e, NULL, count, parts, limbs};
    TD_TRY(td_bfv_check(*cts, 0));
    return td_bfv_memory_new(e, count * td_bfv_held_bytes(&e->params->spec, parts, limbs), memory,
                             &cts->words);
}

td_bfv_cts td_bfv_slice(td_bfv_cts cts, size_t first, size_t count) {
    cts.words = td_bfv_at(td_bfv_part(cts, 0), first, 0);
    cts.count = count;
    return cts;
}

td_status td_bfv_check(td_bfv_cts cts, uint32_t parts) {
    TD_REQUIRE(parts ? cts.parts == parts : cts.parts == 2 || cts.parts == 3, TD_EINVAL,
               "ciphertexts of %u parts do not suit this operation", cts.parts);
    TD_REQUIRE(cts.limbs >= 1 && cts.limbs <= cts.engine->params->spec.limbs, TD_EINVAL,
               "%u limbs are outside 1 to %u", cts.limbs, cts.engine->params->spec.limbs);
    TD_REQUIRE(cts.count <= 1 << 26, TD_ELIMIT, "%zu ciphertexts are too many", cts.count);
    return TD_OK;
}

bool td_bfv_overlap(td_bfv_cts a, td_bfv_cts b) {
    return (uintptr_t)a.words < (uintptr_t)td_bfv_slice(b, b.count, 0).words &&
           (uintptr_t)b.words < (uintptr_t)td_bfv_slice(a, a.count, 0).words;
}

td_status td_bfv_check_pair(td_bfv_cts out, td_bfv_cts in, uint32_t in_parts, uint32_t in_limbs) {
    TD_TRY(td_bfv_check(out, 0));
    TD_TRY(td_bfv_check(in, in_parts));
    TD_REQUIRE(in.engine == out.engine, TD_EINVAL, "the arrays belong to different engines");
    TD_REQUIRE(in.count == out.count && in.limbs == in_limbs, TD_EINVAL,
               "%zu ciphertexts of %u limbs do not match %zu of %u", in.count, in.limbs, out.count,
               in_limbs);
    bool same = in.words == out.words && in.parts == out.parts && in.limbs == out.limbs;
    TD_REQUIRE(same || !td_bfv_overlap(out, in), TD_EINVAL, "the result overlaps an argument");
    return TD_OK;
}

td_status td_bfv_check_plain(const td_bfv *e, uint32_t plain) {
    TD_REQUIRE(plain < e->params->spec.plains, TD_EINVAL,
               "there is no plaintext modulus %u: the parameters have %u", plain,
               e->params->spec.plains);
    return TD_OK;
}

/* Chunks are of equal size, so that the last does not leave a card nearly idle. */
td_bfv_room td_bfv_room_for(const td_bfv *e, size_t item_words, size_t count) {
    size_t most = TD_MIN(e->workspace_words / item_words, MAX_CHUNK);
    return (td_bfv_room){e->workspace, count ? td_ceil_div(count, td_ceil_div(count, most)) : 1};
}

td_bfv_span td_bfv_take(td_bfv_room *room, size_t pitch) {
    td_bfv_span span = {room->next, pitch};
    room->next += room->chunk * pitch;
    return span;
}

td_status td_bfv_scrub(td_bfv *e, const td_bfv_room *room) {
    TD_TRY(e->queue->ops->clear(e->queue, e->workspace, (size_t)(room->next - e->workspace)));
    TD_TRY(td_bfv_wait(e));
    td_wipe(e->queue->staging, 4 * TD_MIN(e->queue->staging_words, e->staged_peak));
    e->staged_peak = 0;
    td_wipe(e->host.bytes, e->host.cap_bytes);
    return TD_OK;
}

/* The next `words` of the staging, which nothing is reading. */
static td_status stage(td_bfv *e, size_t words, td_bfv_span *span) {
    if (e->staged_words + words > e->queue->staging_words)
        TD_TRY(td_bfv_wait(e));
    *span = (td_bfv_span){e->queue->staging + e->staged_words, words};
    e->staged_words += td_round_up(words, 64);
    e->staged_peak = TD_MAX(e->staged_peak, e->staged_words);
    return TD_OK;
}

td_status td_bfv_upload(td_bfv *e, uint32_t *to, const void *from, size_t words) {
    for (size_t at = 0, take; at < words; at += take) {
        td_bfv_span staged;
        take = TD_MIN(words - at, UPLOAD_WORDS);
        TD_TRY(stage(e, take, &staged));
        memcpy(staged.words, (const uint32_t *)from + at, 4 * take);
        TD_TRY(e->queue->ops->copy(e->queue, (td_bfv_span){to + at, take}, staged, take, 1));
    }
    return TD_OK;
}

td_status td_bfv_download(td_bfv *e, void *to, const uint32_t *from, size_t words) {
    for (size_t at = 0, take; at < words; at += take) {
        td_bfv_span staged;
        take = TD_MIN(words - at, e->queue->staging_words);
        TD_TRY(stage(e, take, &staged));
        TD_TRY(e->queue->ops->copy(e->queue, staged, (td_bfv_span){(uint32_t *)from + at, take},
                                   take, 1));
        TD_TRY(td_bfv_wait(e));
        memcpy((uint32_t *)to + at, staged.words, 4 * take);
    }
    return TD_OK;
}

/* Each piece comes down once, however many places it goes to. */
static td_status send_staged(td_bfv_place from, const td_bfv_place *to, size_t places, size_t words,
                             size_t count) {
    td_bfv *owner = from.engine; /* of the staging: a card's is the larger, and pinned */
    for (size_t i = 0; i < places; i++)
        if (to[i].engine->queue->staging_words > owner->queue->staging_words)
            owner = to[i].engine;
    TD_TRY(td_bfv_wait(owner));
    td_bfv_span staged = {owner->queue->staging, words};
    for (size_t at = 0, take; at < count; at += take) {
        take = TD_MIN(count - at, owner->queue->staging_words / words);
        td_bfv_queue *q = from.engine->queue;
        TD_TRY(q->ops->copy(q, staged, td_bfv_shift(from.span, at * from.span.pitch), words, take));
        TD_TRY(td_bfv_wait(from.engine));
        for (size_t i = 0; i < places; i++) {
            q = to[i].engine->queue;
            TD_TRY(q->ops->copy(q, td_bfv_shift(to[i].span, at * to[i].span.pitch), staged, words,
                                take));
            to[i].engine->received.staged_bytes += 4 * words * take;
        }
        for (size_t i = 0; i < places; i++)
            TD_TRY(td_bfv_wait(to[i].engine));
    }
    return TD_OK;
}

td_status td_bfv_send(td_bfv_place from, const td_bfv_place *to, size_t places, size_t words,
                      size_t count, bool staged) {
    td_bfv_place far[TD_BFV_MAX_MEMBERS];
    size_t far_count = 0;
    for (size_t i = 0; i < places && words && count; i++) {
        td_bfv_queue *q = to[i].engine->queue, *source = from.engine->queue;
        TD_REQUIRE(!memcmp(&q->params->spec, &source->params->spec, sizeof(td_bfv_spec)), TD_EINVAL,
                   "the engines have different parameters");
        if (q != source && (staged || q->ops != source->ops || !q->ops->reaches(q, source))) {
            far[far_count++] = to[i];
            continue;
        }
        TD_TRY(q->ops->copy(q, to[i].span, from.span, words, count));
        to[i].engine->received.direct_bytes += q == source ? 0 : 4 * words * count;
    }
    return far_count ? send_staged(from, far, far_count, words, count) : TD_OK;
}

td_status td_bfv_copy(td_bfv_cts out, td_bfv_cts in) {
    TD_TRY(td_bfv_check(out, 0));
    TD_REQUIRE(in.count == out.count && in.parts == out.parts && in.limbs == out.limbs, TD_EINVAL,
               "the arrays of a copy differ in shape");
    bool apart = in.engine != out.engine;
    TD_TRY(apart ? td_bfv_wait(in.engine) : td_bfv_check_pair(out, in, in.parts, in.limbs));
    if (!apart && in.words == out.words)
        return TD_OK;
    td_bfv_place to = {out.engine, td_bfv_polynomials(out)};
    TD_TRY(td_bfv_send((td_bfv_place){in.engine, td_bfv_polynomials(in)}, &to, 1, to.span.pitch,
                       out.count * out.parts, false));
    return apart ? td_bfv_wait(out.engine) : TD_OK;
}

td_bfv_traffic td_bfv_received(const td_bfv *e) {
    return e->received;
}
