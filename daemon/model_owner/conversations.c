/* A conversation asks for room as any run does. Its blocks and passes need none. The peer opens
 * them once it has released what they follow, which this side's lanes may not quite have finished.
 */
#include "daemon/model_owner/session.h"

enum { MOST_WAITING = 4 * TD_SESSION_RUNS };

struct td_pending_guest {
    td_pending_guest *next;
    uint64_t run;
    uint8_t hash[sizeof((td_plan *)0)->hash];
    bool is_block;
    td_block_order block;
    size_t count;
    struct {
        uint64_t conversation;
        td_segment segment;
    } parts[];
};

static td_status find_conversation(td_session *s, uint64_t id, td_session_run **run) {
    *run = td_session_find_run(s, id);
    TD_REQUIRE(*run && (*run)->granted && !(*run)->schedule.stopped &&
                   td_run_kind_of((*run)->plan) == TD_RUN_CONVERSATION,
               TD_EPEER, "the peer named a conversation that it does not hold");
    return TD_OK;
}

static td_status admit_guest(td_model_owner_session *session, const td_pending_guest *guest) {
    td_segment segments[TD_MAX_BLOCK_ROWS];
    td_session_run *host = NULL;
    size_t i = guest->count;
    do {
        TD_TRY(find_conversation(&session->base, guest->parts[--i].conversation, &host));
        host->ahead = false;
        segments[i] = guest->parts[i].segment;
        segments[i].conversation = host->schedule.run;
    } while (i);
    /* Its caller hung up, and the release of the run before it has overtaken it. */
    if (td_conversation_describe(host->schedule.run).broken && guest->is_block)
        return td_grants_refuse(session, guest->run, "its conversation was broken off");
    td_plan *plan;
    TD_AUTO(td_session_run_drop) td_session_run *run = NULL;
    TD_TRY(guest->is_block ? td_block_plan(host->schedule.run, guest->block, &plan)
                           : td_pass_plan(segments, guest->count, &plan));
    TD_TRY(td_session_run_new(guest->run, host->served, plan, &run));
    TD_TRY(td_plan_check_hash(host->served, plan, guest->hash));
    run->model = host->model;
    td_session_add_run(&session->base, run);
    return td_grants_give(session, TD_TAKE(run));
}

static bool any_guest_is_leaving(const td_session *s) {
    for (const td_session_run *run = s->runs; run; run = run->next)
        if (run->schedule.stopped && !run->plan->bytes)
            return true;
    return false;
}

td_status td_conversations_serve(td_model_owner_session *session) {
    while (session->guests && !any_guest_is_leaving(&session->base)) {
        TD_AUTO(td_drop) td_pending_guest *guest = session->guests;
        session->guests = guest->next;
        TD_TRY(admit_guest(session, guest));
    }
    return TD_OK;
}

static td_status queue_guest(td_model_owner_session *session, const Tandem__Peer__Open *open) {
    const Tandem__Peer__Block *block = open->block;
    td_pending_guest **link = &session->guests, *guest;
    size_t waiting = 0, count = block ? 1 : open->n_pass;
    for (; *link; link = &(*link)->next)
        waiting++;
    TD_REQUIRE(waiting < MOST_WAITING && count && count <= TD_MAX_BLOCK_ROWS, TD_EPEER,
               "the peer asked for a run beyond what it was offered");
    TD_REQUIRE((guest = *link = calloc(1, sizeof *guest + count * sizeof *guest->parts)), TD_ENOMEM,
               "out of memory");
    guest->run = open->run;
    guest->count = count;
    memcpy(guest->hash, open->plan_hash.data, sizeof guest->hash);
    if ((guest->is_block = block)) {
        guest->block = (td_block_order){block->first, block->rows, block->scored};
        guest->parts->conversation = block->conversation;
    }
    for (size_t i = 0; !block && i < count; i++) {
        guest->parts[i].conversation = open->pass[i]->conversation;
        guest->parts[i].segment =
            (td_segment){NULL, open->pass[i]->rows, open->pass[i]->temperature};
    }
    return td_conversations_serve(session);
}

td_status td_conversations_open(td_model_owner_session *session, const Tandem__Peer__Open *open,
                                td_plan_key key) {
    td_served *served = session->base.models[open->model];
    const Tandem__Peer__Conversation *asked = open->conversation;
    TD_REQUIRE(open->plan_hash.len == sizeof((td_plan *)0)->hash, TD_EPEER,
               "the peer's request for a run is malformed");
    if (!asked)
        return queue_guest(session, open);
    td_plan *plan;
    TD_AUTO(td_session_run_drop) td_session_run *run = NULL;
    TD_TRY(td_conversation_plan(
        served, key, (td_conversation_sizes){asked->slots, asked->block_rows, asked->work_bytes},
        &plan));
    TD_TRY(td_session_run_new(open->run, served, plan, &run));
    TD_TRY(td_plan_check_hash(served, plan, open->plan_hash.data));
    if (plan->bytes > session->base.host->budgets[TD_MODEL_OWNER].base.limit_bytes)
        return td_grants_refuse(session, open->run,
                                "the conversation is beyond its budget (memory_mb)");
    run->model = open->model;
    return td_grants_ask(session, TD_TAKE(run));
}

td_status td_conversations_rest(td_model_owner_session *session, uint64_t id) {
    td_session_run *run;
    TD_TRY(find_conversation(&session->base, id, &run));
    run->ahead = true;
    td_grants_grant(session->all);
    return TD_OK;
}

void td_conversations_clear(td_model_owner_session *session) {
    for (td_pending_guest *next; session->guests; session->guests = next) {
        next = session->guests->next;
        free(session->guests);
    }
}
