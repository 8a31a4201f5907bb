/* The metrics, in Prometheus's text format. A label's value is
 * a fixed word, or the name of a configured peer or of an offered model. */
#include <dirent.h>
#include <string.h>
#include <sys/resource.h>

#include "daemon/api/calls.h"

/* ---- The format ---- */

typedef struct {
    FILE *out;
    const char *name; /* of the family being written */
    const char *labels[8][2];
    size_t label_count;
} sheet;

static void family(sheet *s, const char *name, const char *type, const char *help) {
    s->name = name;
    fprintf(s->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static sheet with(sheet s, const char *label, const char *value) {
    s.labels[s.label_count][0] = label;
    s.labels[s.label_count++][1] = value;
    return s;
}

/* Version 1 has no label. */
static sheet with_model(sheet s, const char *name, const td_api_version *version) {
    s = with(s, "model", name);
    return strcmp(version->text, "1") ? with(s, "version", version->text) : s;
}

static void put_part(sheet s, const char *suffix, double value) {
    fprintf(s.out, "%s%s", s.name, suffix);
    for (size_t i = 0; i < s.label_count; i++) {
        fprintf(s.out, "%c%s=\"", i ? ',' : '{', s.labels[i][0]);
        for (const char *c = s.labels[i][1]; *c; c++) {
            if (strchr("\\\"\n", *c))
                fputc('\\', s.out);
            fputc(*c == '\n' ? 'n' : *c, s.out);
        }
        fputc('"', s.out);
    }
    fprintf(s.out, "%s %.16g\n", s.label_count ? "}" : "", value);
}

#define PUT(s, value) put_part(s, "", (double)(value))

#define SINGLE(s, name, type, help, value) (family(&(s), name, type, help), PUT(s, value))

static void put_histogram(sheet s, const td_histogram *histogram) {
    uint64_t count = 0;
    for (size_t i = 0; i < TD_COUNT(histogram->counts); i++) {
        char bound[16] = "+Inf";
        if (i < TD_COUNT(td_histogram_bounds))
            snprintf(bound, sizeof bound, "%g", td_histogram_bounds[i]);
        count += histogram->counts[i];
        put_part(with(s, "le", bound), "_bucket", (double)count);
    }
    put_part(s, "_sum", histogram->sum_seconds);
    put_part(s, "_count", (double)count);
}

/* ---- By role, peer and model ---- */

static const char *const outcomes[] = {TD_OUTCOME_NAMES};

static void put_by_outcome(sheet s, const uint64_t *counts) {
    for (int i = 0; i < TD_OUTCOMES; i++)
        PUT(with(s, "outcome", outcomes[i]), counts[i]);
}

static void put_jobs(sheet s, const td_model_counts *model) {
    put_by_outcome(s, model->jobs);
}

static void put_samples(sheet s, const td_model_counts *model) {
    put_by_outcome(s, model->samples);
}

static void put_prepared_runs(sheet s, const td_model_counts *model) {
    PUT(s, model->prepared_runs);
}

static void put_evaluated_runs(sheet s, const td_model_counts *model) {
    PUT(s, model->evaluated_runs);
}

static void put_unspent_runs(sheet s, const td_model_counts *model) {
    PUT(s, model->unspent_runs);
}

static void put_unspent_samples(sheet s, const td_model_counts *model) {
    PUT(s, model->unspent_samples);
}

static void put_latency(sheet s, const td_model_counts *model) {
    put_histogram(s, &model->seconds);
}

static void put_job_bytes(sheet s, const td_model_counts *model) {
    PUT(with(s, "stage", "prepare"), model->prepare_bytes);
    PUT(with(s, "stage", "evaluate"), model->online_bytes);
}

static void put_traffic(sheet s, const td_peer_counts *counts) {
    PUT(with(s, "direction", "sent"), counts->sent_bytes);
    PUT(with(s, "direction", "received"), counts->received_bytes);
}

static void put_sessions(sheet s, const td_peer_counts *counts) {
    PUT(s, counts->sessions);
}

static void put_sessions_begun(sheet s, const td_peer_counts *counts) {
    PUT(s, counts->sessions_begun);
}

/* Each has one of the two functions. */
static const struct {
    const char *name, *type, *help;
    void (*of_model)(sheet s, const td_model_counts *model);
    void (*of_peer)(sheet s, const td_peer_counts *counts);
} dealings[] = {
    {"tandem_jobs_total", "counter", "Jobs that have ended.", put_jobs, NULL},
    {"tandem_samples_total", "counter", "Samples in those jobs.", put_samples, NULL},
    {"tandem_job_duration_seconds", "histogram", "Latency of the jobs that ran to their end.",
     put_latency, NULL},
    {"tandem_job_bytes_total", "counter", "Payload of those jobs in both directions.",
     put_job_bytes, NULL},
    {"tandem_preparations_total", "counter", "Runs that were allowed to begin.", put_prepared_runs,
     NULL},
    {"tandem_runs_total", "counter", "Runs that were evaluated to their end.", put_evaluated_runs,
     NULL},
    {"tandem_unspent_preparations_total", "counter",
     "Runs that were prepared, at least in part, and dropped unspent.", put_unspent_runs, NULL},
    {"tandem_unspent_samples_total", "counter", "Samples in those runs.", put_unspent_samples,
     NULL},
    {"tandem_peer_bytes_total", "counter", "Payload exchanged with a peer.", NULL, put_traffic},
    {"tandem_sessions", "gauge", "Open sessions.", NULL, put_sessions},
    {"tandem_sessions_begun_total", "counter", "Sessions begun.", NULL, put_sessions_begun},
};

static void put_role(sheet s, size_t which, const td_peer_counts *counts) {
    if (dealings[which].of_peer)
        dealings[which].of_peer(s, counts);
    for (size_t m = 0; dealings[which].of_model && m < counts->model_count; m++) {
        const td_model_counts *model = &counts->models[m];
        td_api_version version = td_api_version_of(model->version);
        dealings[which].of_model(with_model(s, model->model, &version), model);
    }
}

static void put_dealings(sheet s, const td_service_state *state) {
    for (size_t i = 0; i < TD_COUNT(dealings); i++) {
        family(&s, dealings[i].name, dealings[i].type, dealings[i].help);
        for (size_t p = 0; p < state->peer_count; p++) {
            const td_peer_state *peer = &state->peers[p];
            sheet of_peer = with(s, "peer", peer->name);
            if (!peer->address || peer->as_model_owner.sessions_begun)
                put_role(with(of_peer, "role", "model_owner"), i, &peer->as_model_owner);
            if (peer->address)
                put_role(with(of_peer, "role", "data_owner"), i, &peer->as_data_owner);
        }
    }
}

static void put_connected(sheet s, const td_peer_state *peer) {
    PUT(s, peer->connected);
}

static void put_quota(sheet s, const td_peer_state *peer) {
    if (peer->has_quota)
        PUT(s, peer->quota_left);
}

static void put_prepared(sheet s, const td_peer_state *peer) {
    for (size_t m = 0; peer->address && m < peer->model_count; m++) {
        td_api_version version = td_api_version_of(peer->models[m].offer->version);
        PUT(with_model(s, peer->models[m].offer->name, &version), peer->models[m].prepared_jobs);
    }
}

static void put_layers(sheet s, const td_peer_state *peer) {
    for (size_t m = 0; m < peer->model_count; m++) {
        td_api_version version = td_api_version_of(peer->models[m].offer->version);
        sheet of_model = with_model(s, peer->models[m].offer->name, &version);
        PUT(with(of_model, "device", "cuda"), peer->models[m].gpu_layers);
        PUT(with(of_model, "device", "cpu"), peer->models[m].cpu_layers);
    }
}

static void put_peers(sheet s, const td_service_state *state) {
    static const struct {
        const char *name, *help;
        void (*put)(sheet s, const td_peer_state *peer);
    } gauges[] = {
        {"tandem_peer_connected", "Whether a session with the peer is up.", put_connected},
        {"tandem_quota_left_samples", "Samples that the peer's quota still allows.", put_quota},
        {"tandem_prepared_jobs", "Jobs whose material is ready.", put_prepared},
        {"tandem_linear_layers", "Linear layers, by where this daemon runs them.", put_layers},
    };
    for (size_t i = 0; i < TD_COUNT(gauges); i++) {
        family(&s, gauges[i].name, "gauge", gauges[i].help);
        for (size_t p = 0; p < state->peer_count; p++)
            gauges[i].put(with(s, "peer", state->peers[p].name), &state->peers[p]);
    }
}

/* ---- The whole daemon ---- */

static void put_cards(sheet s, const td_devices *devices) {
    family(&s, "tandem_gpu_working", "gauge", "Whether a card is in use, or has failed.");
    for (const td_card *card = devices->cards; card < devices->cards + devices->card_count;
         card++) {
        char number[16];
        snprintf(number, sizeof number, "%u", card->number);
        PUT(with(s, "card", number), td_devices_card_works(devices, card));
    }
}

static void put_ranks(sheet s, const td_devices *devices) {
    char number[16];
    family(&s, "tandem_rank_calls_total", "counter", "Calls to a rank's devices.");
    if (devices->ranks) {
        snprintf(number, sizeof number, "%u", td_ranks_own_number(devices->ranks));
        PUT(with(s, "rank", number), td_devices_own_calls(devices));
    }
    for (size_t i = 0; i < td_ranks_count(devices->ranks); i++) {
        td_rank *rank = td_ranks_at(devices->ranks, i);
        snprintf(number, sizeof number, "%u", rank->number);
        PUT(with(s, "rank", number), td_rank_count(rank).calls);
    }
    family(&s, "tandem_rank_bytes_total", "counter", "Payload to and from a worker.");
    for (size_t i = 0; i < td_ranks_count(devices->ranks); i++) {
        td_rank *rank = td_ranks_at(devices->ranks, i);
        const td_rank_counts counts = td_rank_count(rank);
        snprintf(number, sizeof number, "%u", rank->number);
        PUT(with(with(s, "rank", number), "direction", "sent"), counts.sent_bytes);
        PUT(with(with(s, "rank", number), "direction", "received"), counts.received_bytes);
    }
}

static void put_daemon(sheet s, const td_api *api, const td_service_state *state) {
    static const char *const refusals[] = {TD_REFUSAL_NAMES};
    family(&s, "tandem_build_info", "gauge", "The version, in a label.");
    PUT(with(s, "version", TD_VERSION), 1);
    SINGLE(s, "tandem_ready", "gauge", "What /readyz says.", state->ready);
    SINGLE(s, "tandem_draining", "gauge", "Whether it is stopping.", state->draining);
    SINGLE(s, "tandem_queued_jobs", "gauge", "Jobs that wait.", state->queued_jobs);
    SINGLE(s, "tandem_running_jobs", "gauge", "Jobs under way.", state->running_jobs);
    SINGLE(s, "tandem_queue_limit_jobs", "gauge", "The key limits.queue.", api->limits.queue);
    SINGLE(s, "tandem_material_bytes", "gauge", "Prepared material.", state->material_bytes);
    SINGLE(s, "tandem_material_limit_bytes", "gauge", "Its budget.", state->budget_bytes);
    SINGLE(s, "tandem_spare_bytes", "gauge", "The part of it that is kept for the next run.",
           state->spare_bytes);
    SINGLE(s, "tandem_session_bytes", "gauge", "What the sessions take beside it.",
           state->session_bytes);
    SINGLE(s, "tandem_compute_threads", "gauge", "The key threads.", state->threads);
    family(&s, "tandem_device_info", "gauge", "The device that computes, in labels.");
    PUT(with(with(s, "device", state->device), "name", state->device_name), 1);
    put_cards(s, state->devices);
    put_ranks(s, state->devices);
    SINGLE(s, "tandem_gpu_peak_bytes", "gauge", "The most GPU memory held.", state->peak_gpu_bytes);

    family(&s, "tandem_refusals_total", "counter", "Peers' connections and jobs turned away.");
    for (int i = 0; i < TD_REFUSALS; i++)
        PUT(with(s, "reason", refusals[i]), state->refusals[i]);
    family(&s, "tandem_reloads_total", "counter", "Reloads of the configuration.");
    PUT(with(s, "outcome", "ok"), state->reloads);
    PUT(with(s, "outcome", "failed"), state->failed_reloads);
    family(&s, "tandem_certificate_expiry_timestamp_seconds", "gauge",
           "When this daemon's certificates expire.");
    PUT(with(s, "key", "identity"), state->certificate_expiry);
    if (api->certificate_expiry)
        PUT(with(s, "key", "api_tls"), api->certificate_expiry);
}

/* Over gRPC and HTTP together. */
static td_grpc_counts count_calls(const td_api *api) {
    td_grpc_counts all = api->server ? *td_grpc_server_counts(api->server) : (td_grpc_counts){0};
    td_http_counts http = api->http ? *td_http_server_counts(api->http) : (td_http_counts){0};
    all.connections += http.connections;
    all.refused_connections += http.refused_connections;
    for (int i = 0; i < TD_GRPC_STATUSES; i++)
        all.streams[i] += api->http_calls[i];
    return all;
}

/* Input values decide between OK, INVALID_ARGUMENT and OUT_OF_RANGE, so those count as one. */
static void put_calls(sheet s, const td_api *api) {
    static const struct {
        const char *name;
        int status;
    } failures[] = {{"cancelled", 1},          {"deadline_exceeded", 4}, {"not_found", 5},
                    {"resource_exhausted", 8}, {"unimplemented", 12},    {"internal", 13},
                    {"unavailable", 14}};
    td_grpc_counts counts = count_calls(api);
    const uint64_t *ended = counts.streams;
    family(&s, "tandem_api_calls_total", "counter", "Calls that have ended.");
    PUT(with(s, "status", "answered"), ended[0] + ended[3] + ended[11]);
    for (size_t i = 0; i < TD_COUNT(failures); i++)
        PUT(with(s, "status", failures[i].name), ended[failures[i].status]);
    SINGLE(s, "tandem_api_connections", "gauge", "Callers' connections.", counts.connections);
    SINGLE(s, "tandem_api_refused_connections_total", "counter",
           "Callers' connections turned away.", counts.refused_connections);
}

static size_t open_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return 0;
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count - 1; /* the folder's own */
}

/* Under the names that Prometheus's own libraries use. */
static void put_process(sheet s, const td_api *api) {
    struct timespec used = {0};
    struct rlimit files = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    getrlimit(RLIMIT_NOFILE, &files);
    SINGLE(s, "process_cpu_seconds_total", "counter", "CPU time used.",
           (double)used.tv_sec + (double)used.tv_nsec * 1e-9);
    SINGLE(s, "process_resident_memory_bytes", "gauge", "Memory in RAM.",
           td_api_process_bytes("VmRSS:"));
    SINGLE(s, "process_open_fds", "gauge", "Open file descriptors.", open_descriptors());
    SINGLE(s, "process_max_fds", "gauge", "The limit on them.", files.rlim_cur);
    SINGLE(s, "process_start_time_seconds", "gauge", "When it began to serve.", api->started);
}

td_status td_api_write_metrics(td_api *api, FILE *out) {
    td_service_state state;
    TD_TRY(td_api_describe(api, &state));
    sheet s = {.out = out};
    put_daemon(s, api, &state);
    put_peers(s, &state);
    put_dealings(s, &state);
    if (api->server || api->http)
        put_calls(s, api);
    put_process(s, api);
    return TD_OK;
}
