#include "daemon/data_owner/conversations.h"

#include <math.h>
#include <openssl/crypto.h>

#include "base/clock.h"
#include "base/random.h"
#include "daemon/data_owner/runs.h"
#include "engine/generation/cost.h"

/* A later turn goes on from a multiple of this many slots. */
enum { BOUNDARY = 16 };

enum { LEAST_SLOTS = 128, LEAST_BLOCK_ROWS = 8 };

/* Beside runs that were prepared ahead; about that of one which was just used. */
static const double idle_worth = 1;

static td_plan_key key_of(const td_data_owner_session *session) {
    return (td_plan_key){1, session->base.threads, session->tuning};
}

static td_status seat(td_job *job, td_session_run *run) {
    TD_TRY(td_runs_seat_as(job->session, run, &(td_seat){.job = job}, 1));
    job->generation->conversation = run;
    return TD_OK;
}

/* ---- An earlier turn's ---- */

static td_session_run *find_idle(const td_job *job) {
    td_session_run *found = NULL;
    for (td_session_run *run = job->session->base.runs; run; run = run->next)
        if (run->chat && run->ahead && run->served == job->served &&
            !CRYPTO_memcmp(run->chat->id, job->generation->id, sizeof run->chat->id))
            found = run;
    return found;
}

/* From the last boundary before the prompt leaves the history, or before its own last token. One
 * within an earlier prompt would tell how much of that was padding. */
static void place_after_history(td_job *job, const td_session_run *run) {
    const td_generation_order *order = &job->generation->order;
    const uint32_t filled = td_conversation_describe(run->schedule.run).filled;
    uint32_t first = 0, cached = 0;
    for (uint32_t slot = 0, same = 0; slot < filled;) {
        bool counts = run->chat->counts[slot];
        if (counts &&
            (same + 1 == order->prompt_tokens || run->chat->tokens[slot] != order->prompt[same]))
            break;
        same += counts;
        if (++slot % BOUNDARY == 0 && (slot == filled || !run->chat->in_prompt[slot]))
            first = slot, cached = same;
    }
    td_generation_place(job, first, cached);
}

/* One that has too few slots gives way to a new one, with the same id. */
static td_status resume(td_job *job) {
    td_generation *g = job->generation;
    td_session_run *run = g->order.conversation ? find_idle(job) : NULL;
    g->order.conversation = NULL;
    if (!run)
        return td_random_bytes(g->id, sizeof g->id);
    place_after_history(job, run);
    if (g->prompt_end + g->order.most_tokens - 1 <=
        td_conversation_describe(run->schedule.run).sizes.slots)
        return seat(job, run);
    td_runs_abandon(job->session, run);
    td_generation_place(job, 0, 0);
    return TD_OK;
}

/* ---- A new one ---- */

/* Blocks are larger than usual only within a quarter of the share, and smaller only if they must.
 * One that is kept has slots for more turns, if there is room. */
static td_status choose_sizes(td_job *job) {
    td_generation *g = job->generation;
    const td_decoder *d = job->served->offer->decoder;
    const uint64_t most_bytes = td_room_most(job->session, job->served);
    const uint64_t ample_bytes = td_room_share(job->session, job->served, false) / 4;
    const uint32_t needed = (uint32_t)td_round_up(g->end, BOUNDARY);
    uint32_t slots = TD_MAX(1u << td_ceil_log2(g->end), (uint32_t)LEAST_SLOTS) << g->order.keeps;
    td_conversation_sizes sizes = {
        g->order.keeps ? TD_MIN(slots, td_decoder_slots(d)) : needed,
        TD_MAX(TD_MIN(1u << td_ceil_log2(g->prompt_end), (uint32_t)TD_MAX_BLOCK_ROWS),
               (uint32_t)TD_USUAL_BLOCK_ROWS),
        0};
    for (;;) {
        TD_TRY(td_conversation_find_room(job->served, key_of(job->session), g->prompt_end, &sizes));
        uint64_t len_bytes = td_conversation_bytes(d, sizes);
        if (len_bytes <= (sizes.block_rows > TD_USUAL_BLOCK_ROWS ? ample_bytes : most_bytes))
            break;
        TD_REQUIRE(
            sizes.block_rows > LEAST_BLOCK_ROWS || sizes.slots > needed, TD_ELIMIT,
            "a conversation of %u tokens needs %.1f MiB at each party, and the smaller budget "
            "(memory_mb) is %.1f; ask for fewer tokens",
            needed, (double)len_bytes / (1 << 20), (double)most_bytes / (1 << 20));
        if (sizes.block_rows <= TD_USUAL_BLOCK_ROWS && sizes.slots > needed)
            sizes.slots = TD_MAX((uint32_t)td_round_up(sizes.slots / 2, BOUNDARY), needed);
        else
            sizes.block_rows /= 2;
    }
    g->sizes = sizes;
    return TD_OK;
}

static td_status chat_new(uint32_t slots, const uint8_t *id, td_chat **made) {
    td_chat *chat = *made = td_secret_alloc(1, sizeof *chat + slots * (2 * sizeof(uint32_t) + 2));
    TD_REQUIRE(chat, TD_ENOMEM, "out of memory");
    memcpy(chat->id, id, sizeof chat->id);
    chat->tokens = (uint32_t *)(chat + 1);
    chat->positions = chat->tokens + slots;
    chat->counts = (uint8_t *)(chat->positions + slots);
    chat->in_prompt = chat->counts + slots;
    return TD_OK;
}

static td_status open_conversation(td_job *job, bool passes) {
    const td_generation *g = job->generation;
    Tandem__Peer__Conversation sizes = TANDEM__PEER__CONVERSATION__INIT;
    sizes.slots = g->sizes.slots;
    sizes.block_rows = g->sizes.block_rows;
    sizes.work_bytes = g->sizes.work_bytes;
    Tandem__Peer__Open open = TANDEM__PEER__OPEN__INIT;
    open.model = job->model;
    open.conversation = &sizes;
    TD_AUTO(td_secret_drop) td_chat *chat = NULL;
    td_plan *plan;
    td_session_run *run;
    TD_TRY(chat_new(sizes.slots, g->id, &chat));
    TD_TRY(td_conversation_plan(job->served, key_of(job->session), g->sizes, &plan));
    TD_TRY(td_runs_open_as(job->session, open, job->served, plan, &run));
    run->chat = TD_TAKE(chat);
    run->passed = passes;
    return seat(job, run);
}

td_status td_conversation_take(td_job *job, uint64_t passing_bytes, td_attempt *attempt) {
    td_generation *g = job->generation;
    *attempt = (td_attempt){.wait = TD_WAIT_PEER};
    if (!g->conversation && !g->sizes.slots) {
        TD_TRY(resume(job));
        TD_TRY(g->conversation ? TD_OK : choose_sizes(job));
    }
    TD_TRY(td_job_ask_quota(job));
    if (!job->admitted)
        return TD_OK;
    if (!g->conversation) {
        td_claim claim = {job->session,
                          td_conversation_bytes(job->served->offer->decoder, g->sizes),
                          td_room_share(job->session, job->served, false), .worth = INFINITY};
        attempt->len_bytes = claim.len_bytes;
        attempt->wait = claim.len_bytes > passing_bytes ? TD_WAIT_SHARE
                                                        : td_room_claim(&claim, &attempt->evicts);
        if (attempt->wait)
            return TD_OK;
        TD_TRY(open_conversation(job, passing_bytes != UINT64_MAX));
    }
    attempt->wait = TD_WAIT_NONE;
    job->started = job->samples;
    return TD_OK;
}

/* ---- Afterwards ---- */

td_status td_conversation_rest(td_job *job, bool in_range) {
    td_generation *g = job->generation;
    td_session *s = &job->session->base;
    td_session_run *run = g->conversation;
    if (!g->order.keeps || job->session->remote[job->model].withdrawn)
        return TD_OK;
    Tandem__Peer__Rest rest = TANDEM__PEER__REST__INIT;
    rest.run = run->id;
    TD_TRY(td_control_send(s->control, TD_CONTROL(REST, rest, &rest)));
    run->seat_count = 0;
    run->ahead = true;
    g->kept = in_range;
    run->worth = idle_worth;
    run->chat->idle_since = td_clock_seconds();
    return in_range ? TD_OK : td_random_bytes(run->chat->id, sizeof run->chat->id);
}

void td_conversations_expire(td_data_owner_session *session) {
    double oldest = td_clock_seconds() - session->base.host->config->limits.chat_seconds;
    for (td_session_run *run = session->base.runs; run; run = run->next)
        if (run->chat && run->ahead && run->chat->idle_since < oldest)
            td_runs_abandon(session, run);
}
