/* A peer's control messages and public graph, through the real handlers of either role. The links
 * are stand-ins without TLS, and a session counts as ready without its lanes.
 *
 * The input is a byte of flags and then frames, each after a byte with its length. An empty frame
 * is a local event, which the next byte chooses. */
#include <string.h>

#include "daemon/data_owner/data_owner.h"
#include "daemon/model_owner/model_owner.h"
#include "net/message.h"
#include "tests/fuzz/tiny_host.h"
#include "tests/support/sample_offer.h"

enum {
    AS_DATA_OWNER = 1,
    METERED = 2,
    GREETED = 4,   /* a valid start comes first */
    ONE_OFFER = 8, /* the rest of the input is its offer, which gets a few jobs */
    MAX_INPUT_WORDS = 1 << 16,
};

/* ---- Links ---- */

struct td_link {
    const td_link_events *events;
    void *context;
    bool open;
};

static td_link control, lane;
static td_listen_options listening;

td_status td_listener_new(uv_loop_t *l, const td_listen_options *options, td_listener **made) {
    (void)l;
    listening = *options;
    *made = NULL;
    return TD_OK;
}

td_status td_link_dial(uv_loop_t *l, const td_dial_options *options, td_link **link) {
    (void)l;
    *link = control.events ? &lane : &control;
    **link = (td_link){options->events, options->context, true};
    return TD_OK;
}

void td_link_set_owner(td_link *link, const td_link_events *events, void *context) {
    *link = (td_link){events, context, true};
}

void td_link_close(td_link *link) {
    if (link)
        link->open = false;
}

td_status td_link_send(td_link *link, const void *bytes, size_t len_bytes) {
    (void)bytes, (void)len_bytes;
    if (!link->open)
        abort();
    return TD_OK;
}

td_status td_link_remote_address(const td_link *link, char address[TD_ADDRESS_BYTES]) {
    (void)link;
    address[0] = '\0';
    return TD_OK;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* clang-format off */
/* NOLINTBEGIN */
uint16_t td_listener_port(const td_listener *listener) { return 0; }
void td_listener_set_tls(td_listener *listener, td_tls *tls) {}
void td_listener_close(td_listener *listener) {}
void td_link_finish(td_link *link, double seconds) { td_link_close(link); }
void td_link_set_frame_limit(td_link *link, size_t frame_bytes) {}
double td_link_silent_seconds(const td_link *link) { return 0; }
bool td_link_certificate_refused(const td_link *link) { return false; }
td_status td_link_judge(const td_link *link, const td_tls *tls, size_t peer) { return TD_OK; }
td_status td_link_detach(td_link *link, td_connection **made) { abort(); }

td_status __wrap_td_pipeline_check(td_pipeline *pipeline, bool *ready);
td_status __wrap_td_pipeline_check(td_pipeline *pipeline, bool *ready) { *ready = true; return TD_OK; }
/* NOLINTEND */
/* clang-format on */
#pragma GCC diagnostic pop

/* ---- The two roles ---- */

static td_model_owner model_owner;
static td_data_owner data_owner;
static unsigned jobs_open;

static td_session *session(void) {
    if (model_owner.sessions.first)
        return &model_owner.sessions.first->base;
    return data_owner.diallers ? (td_session *)data_owner.diallers->sessions : NULL;
}

static void on_freed(td_loop_budget *budget) {
    (void)budget;
    td_grants_grant(&model_owner.sessions);
    td_data_owner_schedule(&data_owner);
}

static void settle(void) {
    if (session() && session()->pipeline)
        uv_async_send(&session()->wake);
    for (int quiet = 0; quiet < 2;) {
        bool busy = session() && session()->background;
        uv_run(&loop, busy ? UV_RUN_ONCE : UV_RUN_NOWAIT);
        quiet = busy ? 0 : quiet + 1;
    }
}

static void deliver(const td_control *message) {
    TD_AUTO(td_drop) uint8_t *bytes = td_calloc(tandem__peer__control__get_packed_size(message), 1);
    size_t len_bytes = tandem__peer__control__pack(message, bytes);
    if (control.open)
        control.events->frame(control.context, &control, bytes, len_bytes);
    settle();
}

/* No fuzzer can guess a plan's hash, so an Open without one gets it. Likewise its tuning. */
static void deliver_frame(const uint8_t *bytes, size_t len_bytes) {
    TD_AUTO(td_message_drop) td_control *message = NULL;
    td_served *served = host.snapshot->models[0]->served;
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    uint64_t needed_bytes;
    if (!td_control_read(bytes, len_bytes, &message).code &&
        message->body_case == TANDEM__PEER__CONTROL__BODY_OPEN) {
        Tandem__Peer__Open open = *message->open;
        td_plan_key key = {open.batch, 1, td_tuning_of_cpus(TD_LINK_LAN, 1)};
        Tandem__Peer__Tuning usual = td_tuning_encode(&key.tuning);
        open.tuning = open.tuning ? open.tuning : &usual;
        if (!open.plan_hash.len && open.batch >= 1 && open.batch <= host.config->limits.batch &&
            !td_tuning_decode(open.tuning, &key.tuning).code &&
            !served->protocol->plan(served, key, 1 << 20, &needed_bytes, &plan).code)
            open.plan_hash = (ProtobufCBinaryData){sizeof plan->hash, plan->hash};
        deliver(TD_CONTROL(OPEN, open, &open));
    } else {
        control.events->frame(control.context, &control, bytes, len_bytes);
        settle();
    }
}

static void on_done(void *context, const td_job_result *result) {
    (void)context;
    if (!result->status.code) /* with no lanes, none can succeed */
        abort();
    jobs_open--;
}

static void submit(uint32_t samples) {
    static const uint64_t zeros[MAX_INPUT_WORDS];
    td_data_owner_session *p = data_owner.diallers ? td_dialler_ready(data_owner.diallers) : NULL;
    if (!p || !p->base.model_count)
        return;
    td_served *served = p->base.models[0];
    for (uint32_t i = 0; i < samples % 3 && served->longer; i++)
        served = served->longer;
    const td_graph *graph = served->offer->graph;
    TD_AUTO(td_drop) const uint64_t **inputs = td_calloc(graph->input_count, sizeof *inputs);
    for (uint32_t i = 0; i < graph->input_count; i++) {
        if (td_port_words(&graph->inputs[i]) > MAX_INPUT_WORDS / samples)
            return;
        inputs[i] = zeros;
    }
    td_job *job;
    td_job_order order = {0, served, samples, inputs, .done = on_done};
    jobs_open += !td_data_owner_submit(&data_owner, p, &order, &job).code;
    settle();
}

static void local_event(uint8_t choice) {
    if (choice > 1) {
        submit(choice < 128 ? choice - 1u : 16u * choice);
    } else if (choice && data_owner.jobs) {
        td_job_get_progress(data_owner.jobs);
        td_job_cancel(data_owner.jobs);
        jobs_open--;
    } else if (!choice) {
        td_model_owner_drain(&model_owner);
    }
    settle();
}

static void greet(uint8_t flags, const uint8_t *rest, size_t len_bytes) {
    static uint8_t id[TD_SESSION_ID_BYTES], *sample;
    static size_t sample_bytes;
    if (!sample) {
        TD_AUTO(td_offer_drop) td_offer *made = sample_offer_new();
        must(td_offer_encode(made, &sample, &sample_bytes));
    }
    Tandem__Peer__Hello hello = TANDEM__PEER__HELLO__INIT;
    hello.version = TD_PROTOCOL_VERSION;
    hello.threads = 1;
    if (!(flags & AS_DATA_OWNER)) {
        deliver(TD_CONTROL(HELLO, hello, &hello));
        return;
    }
    Tandem__Peer__Welcome welcome = TANDEM__PEER__WELCOME__INIT;
    welcome.session = (ProtobufCBinaryData){sizeof id, id};
    welcome.threads = welcome.model_count = 1;
    welcome.version = TD_PROTOCOL_VERSION;
    welcome.max_batch = 1000;
    welcome.budget_bytes = 1 << 20;
    welcome.metered = flags & METERED;
    deliver(TD_CONTROL(WELCOME, welcome, &welcome));
    Tandem__Peer__Offer offer = TANDEM__PEER__OFFER__INIT;
    offer.offer = flags & ONE_OFFER ? (ProtobufCBinaryData){len_bytes, (uint8_t *)rest}
                                    : (ProtobufCBinaryData){sample_bytes, sample};
    deliver(TD_CONTROL(OFFER, offer, &offer));
    Tandem__Peer__Ping ping = TANDEM__PEER__PING__INIT;
    ping.echo = true;
    while (session() && !session()->pipeline)
        deliver(TD_CONTROL(PING, ping, &ping));
}

static void connect_peer(uint8_t flags) {
    control = (td_link){0};
    model_owner = (td_model_owner){.sessions.host = &host};
    td_data_owner_init(&data_owner, &host);
    if (flags & AS_DATA_OWNER) {
        td_data_owner_review(&data_owner, false);
        while (!control.open)
            uv_run(&loop, UV_RUN_NOWAIT);
        control.events->opened(control.context, &control, 0, "peer");
    } else {
        must(td_model_owner_listen(&model_owner));
        listening.events->opened(listening.context, &control, 0, "peer");
    }
}

/* Nothing is held, and no more is charged than the quota has. */
static bool is_settled(bool metered) {
    const td_meter *meter = td_quotas_meter(&host.accounts.quotas, "peer", "");
    return !metered || (!meter->held && (!meter->count || meter->charges[0].samples <= 100));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes) {
    static td_peer *peer;
    if (!host.snapshot) {
        tiny_host_start();
        host.budgets[0].freed = host.budgets[1].freed = on_freed;
        host.peers = &peer;
    }
    if (!len_bytes)
        return 0;
    const uint8_t flags = *bytes, *at = bytes + 1, *end = bytes + len_bytes;
    must(td_peer_new("peer", &peer));
    peer->config = &host.config->peers[0];
    host.config->peers[0].quota = (td_quota){.set = flags & METERED, .samples = 100};
    host.config->peers[0].has_quotas = flags & METERED;
    td_accounts_init(&host.accounts, &loop);
    must(td_quotas_configure(&host.accounts.quotas, host.config, &(td_ledger *){NULL}));
    peer->account.weight = 1;

    connect_peer(flags);
    if (flags & (GREETED | ONE_OFFER))
        greet(flags, at, (size_t)(end - at));
    for (uint32_t samples = 1; flags & ONE_OFFER && samples < 100; samples *= 7)
        submit(samples);
    while (!(flags & ONE_OFFER) && control.open && end - at >= 2 && *at < end - at) {
        if (*at)
            deliver_frame(at + 1, *at);
        else
            local_event(at[1]);
        at += 1 + TD_MAX(*at, 1);
    }

    td_data_owner_stop(&data_owner);
    td_model_owner_stop(&model_owner, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    if (jobs_open || !is_settled(flags & METERED) || peer->references != 1 ||
        host.budgets[0].base.held_bytes || host.budgets[1].base.held_bytes)
        abort();
    td_accounts_clear(&host.accounts);
    td_peer_release(peer);
    return 0;
}
