/* `tandem status`. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/json_builder.h"
#include "client/commands/commands.h"
#include "client/library/remote.h"
#include "client/system.h"
#include "client/terminal.h"

static const double poll_seconds = 0.02;

static td_status ask(const td_options *options, td_remote_state **state) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_TRY(td_remote_connect_tls(options->api, &options->tls, &client));
    return td_remote_status(client, state);
}

/* Ends with the last answer, ready or not. A daemon that is still starting is waited for too. */
static td_status ask_until_ready(const td_options *options, td_remote_state **state) {
    TD_AUTO(td_progress_drop) td_progress *progress = td_progress_new();
    td_progress_set(progress, "waiting for the daemon and its peers");
    double deadline = td_clock_seconds() + options->wait_seconds;
    for (;; td_pause_seconds(poll_seconds)) {
        td_status status = ask(options, state);
        bool may_change = status.code
                              ? status.code == TD_EUNAVAILABLE || status.code == TD_EDEADLINE
                              : !(*state)->ready;
        if (!may_change || td_clock_seconds() >= deadline)
            return status;
        td_message_free(TD_TAKE(*state));
    }
}

/* ---- JSON, with the names of tandem.proto ---- */

#define PUT_COUNT(json, object, message, field) td_put_count(json, object, #field, (message)->field)
#define PUT_TEXT(json, object, message, field) td_put_text(json, object, #field, (message)->field)

static void put_peer(td_json_builder *json, cJSON *object, const Tandem__V1__PeerState *peer) {
    PUT_TEXT(json, object, peer, name);
    PUT_TEXT(json, object, peer, address);
    td_put_bool(json, object, "connected", peer->connected);
    PUT_TEXT(json, object, peer, problem);
    PUT_TEXT(json, object, peer, device);
    cJSON *models = td_put_array(json, object, "models");
    for (size_t i = 0; i < peer->n_models; i++) {
        cJSON *model = td_put_object(json, models, NULL);
        PUT_TEXT(json, model, peer->models[i], name);
        PUT_COUNT(json, model, peer->models[i], version);
        PUT_COUNT(json, model, peer->models[i], prepared_jobs);
        PUT_COUNT(json, model, peer->models[i], gpu_layers);
        PUT_COUNT(json, model, peer->models[i], cpu_layers);
        PUT_COUNT(json, model, peer->models[i], peer_gpu_layers);
        PUT_COUNT(json, model, peer->models[i], peer_cpu_layers);
        PUT_COUNT(json, model, peer->models[i], gpu_products);
    }
}

static void put_rank(td_json_builder *json, cJSON *object, const Tandem__V1__RankState *rank) {
    PUT_COUNT(json, object, rank, rank);
    PUT_TEXT(json, object, rank, host);
    cJSON *devices = td_put_array(json, object, "devices");
    for (size_t i = 0; i < rank->n_devices; i++)
        td_put_text(json, devices, NULL, rank->devices[i]);
    PUT_COUNT(json, object, rank, calls);
    PUT_COUNT(json, object, rank, sent_bytes);
    PUT_COUNT(json, object, rank, received_bytes);
    td_put_number(json, object, "link_bits_a_second", rank->link_bits_a_second);
    td_put_number(json, object, "link_round_trip_seconds", rank->link_round_trip_seconds);
}

static td_status print_json(const td_remote_state *state) {
    TD_AUTO(td_json_builder_clear) td_json_builder json = td_json_builder_start();
    cJSON *root = json.root;
    PUT_TEXT(&json, root, state, version);
    td_put_bool(&json, root, "ready", state->ready);
    PUT_TEXT(&json, root, state, device);
    PUT_TEXT(&json, root, state, device_name);
    PUT_COUNT(&json, root, state, threads);
    PUT_COUNT(&json, root, state, queued_jobs);
    PUT_COUNT(&json, root, state, running_jobs);
    PUT_COUNT(&json, root, state, material_bytes);
    PUT_COUNT(&json, root, state, budget_bytes);
    PUT_COUNT(&json, root, state, peak_gpu_bytes);
    PUT_COUNT(&json, root, state, peak_rss_bytes);
    PUT_COUNT(&json, root, state, max_batch);
    PUT_COUNT(&json, root, state, max_message_bytes);
    PUT_COUNT(&json, root, state, max_queue);
    cJSON *peers = td_put_array(&json, root, "peers");
    for (size_t i = 0; i < state->n_peers; i++)
        put_peer(&json, td_put_object(&json, peers, NULL), state->peers[i]);
    cJSON *ranks = td_put_array(&json, root, "ranks");
    for (size_t i = 0; i < state->n_ranks; i++)
        put_rank(&json, td_put_object(&json, ranks, NULL), state->ranks[i]);
    return td_json_builder_print(&json);
}

/* ---- Text ---- */

/* Prints nothing for an empty text. */
static void print_field(const char *before, const char *text, const char *after) {
    if (!*text)
        return;
    fputs(before, stdout);
    td_print_text(stdout, text);
    fputs(after, stdout);
}

static void print_peer(const Tandem__V1__PeerState *peer) {
    print_field("peer      ", peer->name, "");
    print_field(" at ", peer->address, "");
    fputs(peer->connected ? ": connected" : ": not connected", stdout);
    print_field(", computing on ", peer->device, "");
    print_field(": ", peer->problem, "");
    putchar('\n');
    for (size_t i = 0; i < peer->n_models; i++) {
        const Tandem__V1__ModelState *model = peer->models[i];
        print_field("  model   ", model->name, "");
        if (model->version > 1)
            printf(", version %u", model->version);
        printf(": %u prepared; linear layers on a GPU: %u of %u here, %u of %u at the peer; "
               "plain products on a GPU: %u\n",
               model->prepared_jobs, model->gpu_layers, model->gpu_layers + model->cpu_layers,
               model->peer_gpu_layers, model->peer_gpu_layers + model->peer_cpu_layers,
               model->gpu_products);
    }
}

static void print_rank(const Tandem__V1__RankState *rank) {
    char sent[TD_BYTES_TEXT_BYTES], received[TD_BYTES_TEXT_BYTES];
    printf("rank      %u", rank->rank);
    print_field(" on ", rank->host, "");
    for (size_t i = 0; i < rank->n_devices; i++)
        print_field(i ? ", " : ": ", rank->devices[i], "");
    printf("; %" PRIu64 " calls", rank->calls);
    if (rank->link_bits_a_second > 0)
        printf("; %s sent and %s received, at %.0f Mbit/s and %.2f ms",
               td_bytes_text(rank->sent_bytes, sent), td_bytes_text(rank->received_bytes, received),
               rank->link_bits_a_second / 1e6, 1e3 * rank->link_round_trip_seconds);
    putchar('\n');
}

static void print_text(const td_remote_state *state) {
    char used[TD_BYTES_TEXT_BYTES], budget[TD_BYTES_TEXT_BYTES];
    print_field("tandemd   ", state->version, state->ready ? ", ready\n" : ", not ready\n");
    print_field("device    ", state->device, "");
    print_field(" (", state->device_name, ")");
    printf(", %u thread%s\n", state->threads, state->threads == 1 ? "" : "s");
    printf("jobs      %u running, %u queued of at most %u\n", state->running_jobs,
           state->queued_jobs, state->max_queue);
    printf("material  %s of %s\n", td_bytes_text(state->material_bytes, used),
           td_bytes_text(state->budget_bytes, budget));
    for (size_t i = 0; i < state->n_ranks; i++)
        print_rank(state->ranks[i]);
    for (size_t i = 0; i < state->n_peers; i++)
        print_peer(state->peers[i]);
}

td_status td_command_status(const td_options *options) {
    TD_AUTO(td_message_drop) td_remote_state *state = NULL;
    TD_TRY(ask_until_ready(options, &state));
    if (options->json)
        TD_TRY(print_json(state));
    else
        print_text(state);
    for (size_t i = 0; !state->ready && i < state->n_peers; i++) {
        const Tandem__V1__PeerState *peer = state->peers[i];
        TD_REQUIRE(peer->connected || !*peer->address, TD_EUNAVAILABLE,
                   "not ready: peer %s at %s: %s", peer->name, peer->address,
                   *peer->problem ? peer->problem : "not connected");
    }
    TD_REQUIRE(state->ready, TD_EUNAVAILABLE, "the daemon at %s is not ready", options->api);
    return TD_OK;
}
