#include "daemon/dialler.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"

enum { FIRST_RETRY_MS = 20, LAST_RETRY_MS = 2000, ECHOES = 3, OFFER_FRAME_SLACK = 1024 };

/* From this round trip on, fewer flights and bytes are worth more OTs and a larger table. */
static const double wide_area_seconds = 0.008;
static const uint32_t lpn_sets[] = {[TD_SHAPE_RIPPLE] = 0, [TD_SHAPE_TREE] = 1};

struct td_dialling {
    td_partner *partner;
    td_link *link;
};

static void dial(uv_timer_t *timer);

/* A repeated reason is logged once. */
static void try_again(td_dialler *d, const td_error *why) {
    if (d->stopped)
        return;
    if (!d->failures || strcmp(why->text, d->problem.text) != 0)
        td_log(TD_LOG_WARNING, "peer %s: %s; trying again", d->host->config->peers[d->peer].name,
               why->text);
    d->problem = *why;
    uint64_t wait_ms = FIRST_RETRY_MS;
    for (unsigned i = 0; i < d->failures && wait_ms < LAST_RETRY_MS; i++)
        wait_ms += wait_ms / 8;
    d->failures++;
    uv_timer_start(&d->retry, dial, wait_ms, 0);
}

static td_status dial_link(td_dialler *d, const td_link_events *events, void *context,
                           td_link **link) {
    const td_config *config = d->host->config;
    td_dial_options options = {.address = config->peers[d->peer].address,
                               .tls = d->host->tls,
                               .peer = d->peer,
                               .token = d->token,
                               .timeout_seconds = config->limits.handshake_seconds,
                               .events = events,
                               .context = context};
    return td_link_dial(d->host->loop, &options, link);
}

/* ---- Lanes ---- */

static td_status attach(struct td_dialling *lane) {
    td_partner *p = lane->partner;
    Tandem__Peer__Attach body = TANDEM__PEER__ATTACH__INIT;
    body.session = (ProtobufCBinaryData){sizeof p->session.id, p->session.id};
    body.lane = (uint32_t)(lane - p->lanes);
    body.lpn_set = lpn_sets[p->shape];
    TD_TRY(td_control_send(lane->link, TD_CONTROL(ATTACH, attach, &body)));
    td_lane *connection;
    TD_TRY(td_link_detach(TD_TAKE(lane->link), &connection));
    return td_pipeline_attach(p->session.pipeline, body.lane, body.lpn_set, connection);
}

static void on_lane_opened(void *context, td_link *link, size_t peer, const char *address) {
    (void)link;
    (void)peer;
    (void)address;
    td_session_end(&((struct td_dialling *)context)->partner->session, attach(context));
}

static void on_lane_closed(void *context, td_link *link, const td_error *error) {
    (void)link;
    struct td_dialling *lane = context;
    lane->link = NULL;
    td_session_end(&lane->partner->session, td_error_raise(error));
}

static td_status dial_lanes(td_partner *p, td_shape shape) {
    static const td_link_events events = {.opened = on_lane_opened, .closed = on_lane_closed};
    p->shape = shape;
    TD_TRY(td_session_start_pipeline(&p->session, TD_DATA_OWNER));
    TD_ALLOC(p->lanes, td_pipeline_lanes(p->session.pipeline));
    for (; p->lane_count < td_pipeline_lanes(p->session.pipeline); p->lane_count++) {
        struct td_dialling *lane = &p->lanes[p->lane_count];
        lane->partner = p;
        TD_TRY(dial_link(p->dialler, &events, lane, &lane->link));
    }
    return TD_OK;
}

/* ---- Setting up ---- */

static td_status ask_for_echo(td_partner *p) {
    Tandem__Peer__Ping ping = TANDEM__PEER__PING__INIT;
    ping.echo = true;
    p->echoes++;
    p->echo_sent = td_clock_seconds();
    return td_control_send(p->session.control, TD_CONTROL(PING, ping, &ping));
}

/* One quick round trip proves a near peer, while a slow one may be a busy machine. */
static td_status on_echo(td_partner *p) {
    TD_REQUIRE(p->echoes && !p->session.pipeline, TD_EPEER, "the peer sent an echo out of turn");
    if (td_clock_seconds() - p->echo_sent < wide_area_seconds)
        return dial_lanes(p, TD_SHAPE_RIPPLE);
    return p->echoes < ECHOES ? ask_for_echo(p) : dial_lanes(p, TD_SHAPE_TREE);
}

static td_status after_offers(td_partner *p) {
    if (p->session.model_count < p->offered)
        return TD_OK;
    td_link_set_frame_limit(p->session.control, TD_LINK_FRAME_BYTES);
    td_link_choice link = p->session.host->config->link;
    if (link == TD_LINK_AUTO)
        return ask_for_echo(p);
    return dial_lanes(p, link == TD_LINK_WAN ? TD_SHAPE_TREE : TD_SHAPE_RIPPLE);
}

static td_status on_welcome(td_partner *p, const Tandem__Peer__Welcome *welcome) {
    td_session *s = &p->session;
    TD_REQUIRE(!s->models && welcome->session.len == sizeof s->id && welcome->threads >= 1 &&
                   welcome->threads <= s->host->config->threads && welcome->max_batch >= 1,
               TD_EPEER, "the peer's welcome is out of turn or malformed");
    TD_REQUIRE(welcome->model_count <= TD_SESSION_MODELS, TD_ELIMIT,
               "the peer offers %u models; the limit is %d", welcome->model_count,
               TD_SESSION_MODELS);
    memcpy(s->id, welcome->session.data, sizeof s->id);
    s->threads = welcome->threads;
    s->peer_uses_gpu = welcome->uses_gpu;
    p->max_batch = welcome->max_batch;
    p->peer_budget_bytes = welcome->budget_bytes;
    TD_ALLOC(s->models, welcome->model_count);
    TD_ALLOC(p->remote, welcome->model_count);
    p->offered = welcome->model_count;
    td_link_set_frame_limit(s->control, TD_MAX_OFFER_BYTES + OFFER_FRAME_SLACK);
    return after_offers(p);
}

static td_status on_offer(td_partner *p, const Tandem__Peer__Offer *offer) {
    td_session *s = &p->session;
    TD_REQUIRE(s->model_count < p->offered, TD_EPEER, "the peer sent an offer out of turn");
    p->offer_bytes += offer->offer.len;
    TD_REQUIRE(p->offer_bytes <= TD_LINK_QUEUE_BYTES, TD_ELIMIT, /* all that a peer can queue */
               "the peer's offers take over %zu MiB", TD_LINK_QUEUE_BYTES >> 20);
    TD_TRY(td_served_accept(offer->offer.data, offer->offer.len, &s->host->devices,
                            &s->models[s->model_count]));
    s->models[s->model_count]->gpu_products = offer->gpu_products;
    p->remote[s->model_count++] = (td_remote_model){
        .peer_layers = {[TD_ON_CPU] = offer->cpu_layers, [TD_ON_GPU] = offer->gpu_layers},
        .ahead_batch = 1};
    return after_offers(p);
}

static td_status on_message(td_session *s, const td_control *message) {
    td_partner *p = (td_partner *)s;
    switch (message->body_case) {
    case TANDEM__PEER__CONTROL__BODY_WELCOME: return on_welcome(p, message->welcome);
    case TANDEM__PEER__CONTROL__BODY_OFFER: return on_offer(p, message->offer);
    case TANDEM__PEER__CONTROL__BODY_PING: return on_echo(p);
    default: return p->dialler->events->message(p->dialler->context, p, message);
    }
}

static td_status on_progress(td_session *s) {
    td_dialler *d = ((td_partner *)s)->dialler;
    if (!s->ready)
        return TD_OK;
    d->failures = 0;
    return d->events->progress(d->context, (td_partner *)s);
}

static void on_ended(td_session *s, const td_error *why) {
    td_partner *p = (td_partner *)s;
    td_dialler *d = p->dialler;
    for (uint32_t i = 0; i < p->lane_count; i++)
        td_link_close(TD_TAKE(p->lanes[i].link));
    d->current = NULL;
    try_again(d, why);
    d->events->ended(d->context, p, why);
}

static void destroy(td_session *s) {
    td_partner *p = (td_partner *)s;
    for (size_t i = 0; i < s->model_count; i++)
        td_served_free(s->models[i]);
    free(s->models);
    free(p->remote);
    free(p->lanes);
    free(p);
}

/* ---- The control connection ---- */

static td_status begin_session(td_dialler *d) {
    static const td_session_role role = {on_message, on_progress, on_ended, destroy};
    TD_AUTO(td_drop) td_partner *p = NULL;
    TD_ALLOC(p, 1);
    TD_TRY(td_session_begin(&p->session, d->host, &role, &d->host->config->peers[d->peer],
                            d->dialling));
    d->dialling = NULL;
    p->dialler = d;
    d->current = TD_TAKE(p);

    td_session *s = &d->current->session;
    Tandem__Peer__Hello hello = TANDEM__PEER__HELLO__INIT;
    hello.version = TD_PROTOCOL_VERSION;
    hello.threads = d->host->config->threads;
    hello.uses_gpu = d->host->devices.backends[TD_ON_GPU] != NULL;
    td_session_end(s, td_control_send(s->control, TD_CONTROL(HELLO, hello, &hello)));
    return TD_OK;
}

static void give_up_if(td_dialler *d, td_status status) {
    if (!status.code)
        return;
    td_error why;
    td_error_save(&why, status);
    td_link_close(TD_TAKE(d->dialling));
    try_again(d, &why);
}

static void on_opened(void *context, td_link *link, size_t peer, const char *address) {
    (void)link;
    (void)peer;
    (void)address;
    give_up_if(context, begin_session(context));
}

static void on_closed(void *context, td_link *link, const td_error *error) {
    (void)link;
    ((td_dialler *)context)->dialling = NULL;
    try_again(context, error);
}

/* The token goes in the clear on all of a session's connections, so a balancer can keep them
 * together. */
static td_status dial_control(td_dialler *d) {
    static const td_link_events events = {.opened = on_opened, .closed = on_closed};
    uint8_t random[TD_SESSION_ID_BYTES];
    TD_TRY(td_random_bytes(random, sizeof random));
    for (size_t i = 0; i < sizeof random; i++)
        snprintf(d->token + 2 * i, 3, "%02x", random[i]);
    return dial_link(d, &events, d, &d->dialling);
}

static void dial(uv_timer_t *timer) {
    give_up_if(timer->data, dial_control(timer->data));
}

void td_dialler_start(td_dialler *d) {
    td_error_save(&d->problem, td_fail(TD_EUNAVAILABLE, "connecting"));
    uv_timer_init(d->host->loop, &d->retry);
    d->retry.data = d;
    uv_timer_start(&d->retry, dial, 0, 0);
}

void td_dialler_stop(td_dialler *d) {
    d->stopped = true;
    td_link_close(TD_TAKE(d->dialling));
    if (d->current)
        td_session_end(&d->current->session, td_fail(TD_ECANCELLED, "the data owner is stopping"));
    uv_close((uv_handle_t *)&d->retry, NULL);
}
