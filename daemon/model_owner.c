#include "daemon/model_owner.h"

#include <openssl/crypto.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "net/message.h"

enum { SESSIONS_A_PEER = 16, NEWCOMERS_A_PEER = 1024 };

typedef struct guest {
    td_session session;
    td_model_owner *owner;
    struct guest *next;
    uint64_t last_run;
    uint64_t tasks_done; /* of the runs that it holds, at the last tick */
    double idle_since;   /* while a run has been waiting for room */
} guest;

/* A connection that has not yet said whether it is a session or a lane. */
typedef struct newcomer {
    td_model_owner *owner;
    td_link *link;
    const td_peer_config *peer;
    double opened;
    struct newcomer *next;
} newcomer;

struct td_model_owner {
    td_host *host;
    td_served **models; /* as in the configuration */
    td_listener *listener;
    guest *guests; /* the next to be granted room first */
    newcomer *newcomers;
};

/* ---- Granting room ---- */

static td_status answer(td_session *s, uint64_t run, const char *refusal) {
    Tandem__Peer__Answer body = TANDEM__PEER__ANSWER__INIT;
    body.run = run;
    body.refusal = (char *)refusal;
    return td_control_send(s->control, TD_CONTROL(ANSWER, answer, &body));
}

static td_status grant(td_session *s, td_run *run) {
    uint64_t id = run->id;
    if (td_run_reserve(run, &s->host->budgets[TD_MODEL_OWNER]).code) {
        td_session_free_run(s, run);
        return answer(s, id, td_error_text());
    }
    run->granted = true;
    td_pipeline_add(s->pipeline, run);
    return answer(s, id, "");
}

static guest **link_to(td_model_owner *owner, const guest *g) {
    guest **link = &owner->guests;
    while (*link != g)
        link = &(*link)->next;
    return link;
}

static td_run *first_waiting(const guest *g) {
    td_run *run = g->session.runs;
    while (run && run->granted)
        run = run->next;
    return run;
}

/* Asks peers to give up their runs that no job is waiting for. */
static void evict_all(td_model_owner *owner) {
    for (guest *g = owner->guests, *next; g; g = next) {
        next = g->next;
        bool holds = false;
        for (td_run *run = g->session.runs; run; run = run->next) {
            holds |= run->ahead;
            run->ahead = false; /* so that it is asked once */
        }
        Tandem__Peer__Evict evict = TANDEM__PEER__EVICT__INIT;
        if (holds)
            td_session_end(&g->session,
                           td_control_send(g->session.control, TD_CONTROL(EVICT, evict, &evict)));
    }
}

/* Sessions take turns, and none passes one that is waiting, or a large run might never start. */
void td_model_owner_grant(td_model_owner *owner) {
    td_budget *budget = &owner->host->budgets[TD_MODEL_OWNER];
    for (;;) {
        guest *g = owner->guests;
        while (g && !first_waiting(g))
            g = g->next;
        if (!g)
            return;
        td_run *run = first_waiting(g);
        if (!td_budget_has(budget, run->plan->bytes)) {
            if (!budget->wiping_bytes)
                evict_all(owner);
            return;
        }
        *link_to(owner, g) = TD_TAKE(g->next);
        *link_to(owner, NULL) = g;
        td_session_end(&g->session, grant(&g->session, run));
    }
}

static bool any_waiting(const td_model_owner *owner) {
    for (const guest *g = owner->guests; g; g = g->next)
        if (first_waiting(g))
            return true;
    return false;
}

/* A peer that neither uses its room nor gives it back would keep the others waiting for ever. */
static td_status check_use_of_room(guest *g, bool wanted) {
    td_session *s = &g->session;
    uint64_t done = 0;
    bool holds = false;
    for (const td_run *run = s->runs; run && run->granted; run = run->next) {
        done += td_pipeline_progress(s->pipeline, run).done;
        holds = true;
    }
    double now = td_clock_seconds(), limit = s->host->config->limits.stall_seconds;
    if (!wanted || !holds || done != g->tasks_done)
        g->idle_since = now;
    g->tasks_done = done;
    TD_REQUIRE(now - g->idle_since <= limit, TD_EPEER,
               "the peer left its room unused for %g s while a run waited (limits.stall_seconds)",
               limit);
    return TD_OK;
}

static bool has_room_to_spare(const td_model_owner *owner, size_t len_bytes) {
    if (any_waiting(owner))
        return false;
    const td_budget *budget = &owner->host->budgets[TD_MODEL_OWNER];
    return budget->held_bytes - budget->wiping_bytes + len_bytes <= budget->limit_bytes;
}

static td_status open_run(guest *g, const Tandem__Peer__Open *open) {
    td_session *s = &g->session;
    TD_REQUIRE(open->run > g->last_run && open->model < s->model_count && open->batch >= 1 &&
                   open->batch <= s->host->config->limits.batch &&
                   s->run_count < 2 * (size_t)TD_SESSION_RUNS,
               TD_EPEER, "the peer asked for a run beyond what it was offered");
    g->last_run = open->run;
    td_served *served = s->models[open->model];
    td_plan_key key = {open->batch, s->threads, open->tree_shape ? TD_SHAPE_TREE : TD_SHAPE_RIPPLE};
    const td_plan *plan;
    uint64_t needed_bytes;
    TD_AUTO(td_run_drop) td_run *run = NULL;
    if (td_served_get_plan(served, key, s->host->budgets[TD_MODEL_OWNER].limit_bytes, &needed_bytes,
                           &plan)
            .code ||
        td_run_new(open->run, served, plan, &run).code)
        return answer(s, open->run, td_error_text());
    TD_REQUIRE(open->plan_hash.len == sizeof plan->hash &&
                   !memcmp(open->plan_hash.data, plan->hash, sizeof plan->hash),
               TD_EPEER,
               "the two daemons plan the model \"%s\" differently; run the same release on both",
               served->offer->name);
    if (open->ahead && !has_room_to_spare(g->owner, plan->bytes))
        return answer(s, open->run, "there is no room to prepare ahead");
    run->ahead = open->ahead;
    td_session_add_run(s, TD_TAKE(run));
    td_model_owner_grant(g->owner);
    return TD_OK;
}

static td_status free_released_runs(td_session *s) {
    for (td_run *run = s->runs, *next; run; run = next) {
        next = run->next;
        if (run->stopped && td_pipeline_progress(s->pipeline, run).done >= run->released_after &&
            td_pipeline_remove(s->pipeline, run))
            td_session_free_run(s, run);
    }
    return TD_OK;
}

static td_status release_run(td_session *s, const Tandem__Peer__Release *release) {
    td_run *run = td_session_find_run(s, release->run);
    TD_REQUIRE(run && run->granted && !run->stopped, TD_EPEER,
               "the peer released a run that it does not hold");
    uint64_t tasks = 0;
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        tasks += run->plan->task_count[kind];
    TD_REQUIRE(release->tasks <= tasks, TD_EPEER,
               "the peer released a run after more tasks than it has");
    run->released_after = release->tasks;
    run->ahead = false;
    td_pipeline_stop_run(s->pipeline, run);
    return free_released_runs(s);
}

/* ---- Sessions ---- */

static td_status on_message(td_session *s, const td_control *message) {
    switch (message->body_case) {
    case TANDEM__PEER__CONTROL__BODY_PING: return td_control_send(s->control, message);
    case TANDEM__PEER__CONTROL__BODY_OPEN: return open_run((guest *)s, message->open);
    case TANDEM__PEER__CONTROL__BODY_RELEASE: return release_run(s, message->release);
    default: return td_fail(TD_EPEER, "the peer sent a message out of turn");
    }
}

static void on_ended(td_session *s, const td_error *why) {
    guest *g = (guest *)s;
    *link_to(g->owner, g) = g->next;
    bool ordinary = why->code == TD_EUNAVAILABLE || why->code == TD_ECANCELLED;
    td_log(ordinary ? TD_LOG_INFO : TD_LOG_WARNING, "peer %s: session ended: %s", s->peer->name,
           why->text);
}

static void destroy(td_session *s) {
    free(s->models);
    free(s);
}

static td_status send_offers(td_session *s) {
    Tandem__Peer__Welcome welcome = TANDEM__PEER__WELCOME__INIT;
    welcome.session = (ProtobufCBinaryData){sizeof s->id, s->id};
    welcome.threads = s->threads;
    welcome.uses_gpu = s->host->devices.backends[TD_ON_GPU] != NULL;
    welcome.budget_bytes = s->host->budgets[TD_MODEL_OWNER].limit_bytes;
    welcome.max_batch = s->host->config->limits.batch;
    welcome.model_count = (uint32_t)s->model_count;
    TD_TRY(td_control_send(s->control, TD_CONTROL(WELCOME, welcome, &welcome)));
    for (size_t i = 0; i < s->model_count; i++) {
        Tandem__Peer__Offer offer = TANDEM__PEER__OFFER__INIT;
        offer.offer =
            (ProtobufCBinaryData){s->models[i]->offer_len_bytes, s->models[i]->offer_bytes};
        offer.gpu_layers = s->models[i]->layers[TD_ON_GPU];
        offer.cpu_layers = s->models[i]->layers[TD_ON_CPU];
        offer.gpu_products = s->models[i]->gpu_products;
        TD_TRY(td_control_send(s->control, TD_CONTROL(OFFER, offer, &offer)));
    }
    return TD_OK;
}

static td_status welcome(guest *g, const Tandem__Peer__Hello *hello) {
    td_session *s = &g->session;
    const td_config *config = s->host->config;
    TD_REQUIRE(hello->version == TD_PROTOCOL_VERSION, TD_EPEER,
               "the data owner speaks protocol version %u and the model owner %d", hello->version,
               TD_PROTOCOL_VERSION);
    TD_REQUIRE(hello->threads, TD_EPEER, "the peer has no threads");
    size_t sessions = 0;
    for (const guest *other = g->owner->guests; other; other = other->next)
        sessions += other->session.peer == s->peer;
    TD_REQUIRE(sessions <= SESSIONS_A_PEER, TD_ELIMIT, "one peer may have %d sessions at most",
               SESSIONS_A_PEER);

    s->threads = TD_MIN(hello->threads, config->threads);
    s->peer_uses_gpu = hello->uses_gpu;
    TD_TRY(td_random_bytes(s->id, sizeof s->id));
    TD_ALLOC(s->models, config->model_count);
    for (size_t i = 0; i < config->model_count; i++) {
        bool allowed = false;
        for (size_t j = 0; j < s->peer->model_count; j++)
            allowed |= !strcmp(s->peer->models[j], config->models[i]->name);
        if (allowed)
            s->models[s->model_count++] = g->owner->models[i];
    }
    TD_TRY(td_session_start_pipeline(s, TD_MODEL_OWNER));
    return send_offers(s);
}

/* ---- New connections. These take *link when they succeed. ---- */

static td_status begin_session(const newcomer *n, td_link **link,
                               const Tandem__Peer__Hello *hello) {
    static const td_session_role role = {on_message, free_released_runs, on_ended, destroy};
    TD_AUTO(td_drop) guest *made = NULL;
    TD_ALLOC(made, 1);
    TD_TRY(td_session_begin(&made->session, n->owner->host, &role, n->peer, *link));
    *link = NULL;
    guest *g = TD_TAKE(made);
    g->owner = n->owner;
    g->idle_since = g->session.began;
    *link_to(n->owner, NULL) = g;
    td_session_end(&g->session, welcome(g, hello));
    return TD_OK;
}

static td_status attach_lane(const newcomer *n, td_link **link,
                             const Tandem__Peer__Attach *attach) {
    guest *g = n->owner->guests;
    while (g && (g->session.peer != n->peer || attach->session.len != TD_SESSION_ID_BYTES ||
                 CRYPTO_memcmp(attach->session.data, g->session.id, TD_SESSION_ID_BYTES)))
        g = g->next;
    TD_REQUIRE(
        g, TD_EPEER,
        "it belongs to no session here; a balancer must keep a session's connections together");
    td_lane *lane;
    TD_TRY(td_link_detach(TD_TAKE(*link), &lane));
    td_session_end(&g->session,
                   td_pipeline_attach(g->session.pipeline, attach->lane, attach->lpn_set, lane));
    return TD_OK;
}

static td_status introduce(const newcomer *n, td_link **link, const uint8_t *bytes,
                           size_t len_bytes) {
    TD_AUTO(td_message_drop) td_control *message = NULL;
    TD_TRY(td_control_read(bytes, len_bytes, &message));
    if (message->body_case == TANDEM__PEER__CONTROL__BODY_HELLO)
        return begin_session(n, link, message->hello);
    TD_REQUIRE(message->body_case == TANDEM__PEER__CONTROL__BODY_ATTACH, TD_EPEER,
               "its first message is out of turn");
    return attach_lane(n, link, message->attach);
}

static void forget(newcomer *n) {
    newcomer **link = &n->owner->newcomers;
    while (*link != n)
        link = &(*link)->next;
    *link = n->next;
    td_link_close(n->link);
    free(n);
}

static void on_first_frame(void *context, td_link *link, const uint8_t *bytes, size_t len_bytes) {
    (void)link;
    newcomer *n = context;
    if (introduce(n, &n->link, bytes, len_bytes).code)
        td_log(TD_LOG_WARNING, "peer %s: dropped a connection: %s", n->peer->name, td_error_text());
    forget(n);
}

static void on_newcomer_closed(void *context, td_link *link, const td_error *error) {
    (void)link;
    (void)error;
    ((newcomer *)context)->link = NULL;
    forget(context);
}

static void on_opened(void *context, td_link *link, size_t peer_index, const char *address) {
    static const td_link_events events = {.frame = on_first_frame, .closed = on_newcomer_closed};
    td_model_owner *owner = context;
    const td_peer_config *peer = &owner->host->config->peers[peer_index];
    size_t waiting = 0;
    for (const newcomer *n = owner->newcomers; n; n = n->next)
        waiting += n->peer == peer;
    newcomer *n = waiting < NEWCOMERS_A_PEER ? calloc(1, sizeof *n) : NULL;
    if (!n) {
        td_log(TD_LOG_WARNING, "peer %s at %s: too many silent connections", peer->name, address);
        td_link_close(link);
        return;
    }
    *n = (newcomer){owner, link, peer, td_clock_seconds(), owner->newcomers};
    owner->newcomers = n;
    td_link_set_owner(link, &events, n);
}

void td_model_owner_tick(td_model_owner *owner) {
    double oldest = td_clock_seconds() - owner->host->config->limits.handshake_seconds;
    for (newcomer *n = owner->newcomers, *next; n; n = next) {
        next = n->next;
        if (n->opened < oldest)
            forget(n);
    }
    bool wanted = any_waiting(owner);
    for (guest *g = owner->guests, *next; g; g = next) {
        next = g->next;
        td_session_end(&g->session, check_use_of_room(g, wanted));
    }
    td_model_owner_grant(owner); /* a session that was holding up the others may have ended */
}

td_status td_model_owner_new(td_host *host, td_model_owner **made) {
    static const td_link_events events = {.opened = on_opened};
    const td_config *config = host->config;
    TD_ALLOC(*made, 1);
    td_model_owner *owner = *made;
    owner->host = host;
    TD_ALLOC(owner->models, config->model_count);
    for (size_t i = 0; i < config->model_count; i++)
        TD_TRY_IN(td_served_load(config->models[i], &host->devices,
                                 host->budgets[TD_MODEL_OWNER].limit_bytes, &owner->models[i]),
                  "model \"%s\"", config->models[i]->name);
    td_listen_options options = {.address = config->listen,
                                 .tls = host->tls,
                                 .handshake_seconds = config->limits.handshake_seconds,
                                 .events = &events,
                                 .context = owner};
    TD_TRY(td_listener_new(host->loop, &options, &owner->listener));
    td_log(TD_LOG_INFO, "offering %zu model%s to peers on port %u", config->model_count,
           config->model_count == 1 ? "" : "s", td_listener_port(owner->listener));
    return TD_OK;
}

void td_model_owner_stop(td_model_owner *owner) {
    td_listener_close(TD_TAKE(owner->listener));
    while (owner->newcomers)
        forget(owner->newcomers);
    while (owner->guests)
        td_session_end(&owner->guests->session,
                       td_fail(TD_ECANCELLED, "the model owner is stopping"));
}

void td_model_owner_free(td_model_owner *owner) {
    if (!owner)
        return;
    for (size_t i = 0; owner->models && i < owner->host->config->model_count; i++)
        td_served_free(owner->models[i]);
    free(owner->models);
    free(owner);
}

const td_session *td_model_owner_session(const td_model_owner *owner, const td_peer_config *peer) {
    for (const guest *g = owner->guests; g; g = g->next)
        if (g->session.peer == peer && g->session.ready)
            return &g->session;
    return NULL;
}
