/* The daemon behind its API: sessions with the peers, their models, and jobs. Every function and
 * callback here runs on the main loop's thread. */
#ifndef TD_DAEMON_SERVICE_H
#define TD_DAEMON_SERVICE_H

#include <string.h>
#include <uv.h>

#include "base/histogram.h"
#include "daemon/config.h"
#include "daemon/tokenizer.h"
#include "engine/pipeline.h"

typedef struct td_service td_service;
typedef struct td_job td_job;
typedef struct td_snapshot td_snapshot;

/* Loads the models, opens the devices, listens, and starts to connect. `config` outlives it.
 * `transport` leads to its workers, or is NULL. A service that is set must be stopped and freed
 * even if this fails. */
TD_RESULT td_service_new(uv_loop_t *loop, const td_config *config, td_transport *transport,
                         td_service **service);

/* Takes no new jobs, and asks peers to send none. It is idle once it has no job and no peer to
 * serve. */
void td_service_drain(td_service *service);
bool td_service_idle(const td_service *service);

/* Fails once no device is left, or a rank is lost or has been silent for this long. Only a new
 * process can mend either. */
TD_RESULT td_service_check_devices(const td_service *service, double silence_seconds);

/* Fails every job, ends every session and closes the service's handles. Data owners are told the
 * `failure`, unless that is NULL. */
void td_service_stop(td_service *service, const char *failure);

/* Call after td_service_stop, once the loop has run dry. */
void td_service_free(td_service *service);

/* Reloading, one at a time. The first runs on any thread and changes nothing; it takes `config`
 * even if it fails. The second puts the snapshot in force and takes it, unless it fails. */
TD_RESULT td_service_load(td_service *service, td_config *config, td_snapshot **snapshot);
TD_RESULT td_service_adopt(td_service *service, td_snapshot *snapshot);
void td_service_count_reload(td_service *service, td_status outcome);

/* Later lines go to the file that now has the audit log's name. */
void td_service_reopen_audit_log(td_service *service);

/* A model that a peer offers. `name` is NAME or PEER/NAME, and version 0 is its latest. Fails with
 * TD_ENOTFOUND, with TD_EINVAL if two peers offer NAME, or with TD_EUNAVAILABLE while a peer that
 * may have it is away. The offer is valid until the caller returns to the loop. */
TD_RESULT td_service_find(td_service *service, const char *name, uint32_t version,
                          const td_offer **offer);

/* Of such a model, and as long as its offer unless the caller holds it. NULL if it has none. */
td_offered_tokenizer *td_service_tokenizer(td_service *service, const td_offer *offer);

/* ---- Jobs ---- */

typedef struct {
    td_status status; /* on failure td_error_text() has the message */
    /* By sample, if all of them ran. Then the rest is set even after TD_ERANGE, and the outputs of
     * a sample that left the range are zeros. */
    const bool *in_range;
    const td_offer *offer;
    uint32_t samples;
    const uint64_t *const *outputs; /* ring values for each output port, sample after sample */
    double seconds;
    uint64_t bytes, online_bytes, rounds; /* payload, both directions */
    bool prepared;                        /* its material was ready when it arrived */
    const td_layer_cost *layers;
    size_t layer_count;
    /* Of a generation, whose two `layers` are its prompt and its later tokens. */
    uint32_t cached_tokens;      /* of the prompt, which an earlier turn had left */
    const uint8_t *conversation; /* its id, if its cache is kept; else NULL */
} td_job_result;

/* The result is valid during the call only. */
typedef void td_job_done(void *context, const td_job_result *result);

/* Queues a job on the model that td_service_find returned, or on a `longer` one of that. inputs[i]
 * holds the ring values of input port i, sample after sample, and is copied. On success `done` is
 * called exactly once, later, unless the job is cancelled first. Fails with TD_ELIMIT when the
 * peer's queue is full, and with TD_EUNAVAILABLE while draining. */
TD_RESULT td_service_submit(td_service *service, const td_offer *offer, uint32_t samples,
                            const uint64_t *const *inputs, td_job_done *done, void *context,
                            td_job **job);

#define TD_CONVERSATION_ID_BYTES 16

typedef struct {
    const uint32_t *prompt;
    uint32_t prompt_tokens;      /* at least one, and within the context */
    uint32_t most_tokens;        /* at least one; the model owner may learn it */
    double temperature;          /* of the model owner's noise, where only the token is revealed */
    bool keeps;                  /* the cache, for a later turn */
    const uint8_t *conversation; /* NULL, or the id of an earlier turn's */
    /* Takes the result of td_stage_run for the text so far, and tells whether to go on, and with
     * which token. The job also ends at most_tokens, and when the context is full. */
    bool (*next)(void *context, const uint64_t *result, uint32_t *token);
    td_job_done *done;
    void *context;
} td_generation_order;

/* As td_service_submit, for a decoder. The order is copied. The result has no outputs. */
TD_RESULT td_service_generate(td_service *service, const td_offer *offer,
                              const td_generation_order *order, td_job **job);

/* Stops a job whose `done` has not been called, and never will be. The session stays. */
void td_job_cancel(td_job *job);

typedef enum { TD_JOB_QUEUED, TD_JOB_PREPARING, TD_JOB_EVALUATING } td_job_phase;

typedef struct {
    td_job_phase phase;
    uint64_t done, total; /* of the work, in thousandths of a sample's; `done` never falls */
    uint32_t samples, finished_samples;
} td_job_progress;

/* Cheap enough to poll, until `done` is called or the job is cancelled. */
td_job_progress td_job_get_progress(const td_job *job);

/* ---- Status ---- */

typedef enum { TD_JOB_OK, TD_JOB_FAILED, TD_JOB_CANCELLED, TD_JOB_REFUSED, TD_OUTCOMES } td_outcome;
#define TD_OUTCOME_NAMES "ok", "failed", "cancelled", "refused"

typedef enum {
    TD_REFUSED_CERTIFICATE,
    TD_REFUSED_HANDSHAKE, /* stray bytes, silence, or too many at once */
    TD_REFUSED_CONNECTIONS,
    TD_REFUSED_GRAPH,
    TD_REFUSED_QUEUE,
    TD_REFUSED_QUOTA,
    TD_REFUSED_MEMORY,
    TD_REFUSED_DRAINING,
    TD_REFUSED_ACCOUNTS, /* the state or the audit log cannot be written */
    TD_REFUSALS
} td_refusal_reason;
#define TD_REFUSAL_NAMES                                                                           \
    "certificate", "handshake", "connections", "graph", "queue", "quota", "memory", "draining",    \
        "accounts"

/* The model owner sees runs and not jobs, so it counts each run as one. A
 * job with a sample out of range is TD_JOB_OK on both sides, since the inputs decide that. */
typedef struct {
    char *model;
    uint32_t version;
    uint64_t jobs[TD_OUTCOMES], samples[TD_OUTCOMES];
    uint64_t prepared_runs;  /* that were allowed to begin */
    uint64_t evaluated_runs; /* to their end */
    uint64_t unspent_runs,
        unspent_samples;                  /* prepared in part, and neither paid for nor evaluated */
    uint64_t prepare_bytes, online_bytes; /* of the jobs that are TD_JOB_OK, */
    td_histogram seconds;                 /* and their latency; at the model owner, of evaluation */
} td_model_counts;

static inline __attribute__((unused)) bool td_counts_are_of(const td_model_counts *counts,
                                                            const td_offer *model) {
    return counts->version == model->version && !strcmp(counts->model, model->name);
}

/* One role's dealings with a peer. They last through reconnects and reloads. */
typedef struct {
    td_model_counts *models;
    size_t model_count;
    uint64_t sent_bytes, received_bytes; /* the lanes' payload */
    uint64_t sessions_begun;
    uint32_t sessions; /* open now */
} td_peer_counts;

typedef struct {
    const td_offer *offer;
    uint32_t prepared_jobs;
    uint32_t gpu_layers, cpu_layers;           /* where this daemon runs the linear layers */
    uint32_t peer_gpu_layers, peer_cpu_layers; /* and where the peer does */
    uint32_t gpu_products; /* the model owner's plain products that run on its GPU */
} td_model_state;

typedef struct {
    const char *name;
    const char *address; /* NULL for a peer that connects to this daemon */
    bool connected;      /* a session is up and its models can take jobs */
    const char *problem; /* why not, or "" */
    const char *device;  /* the peer's: "cpu" or "cuda"; "" while it is away */
    const td_model_state *models;
    size_t model_count;
    td_peer_counts as_model_owner, as_data_owner; /* this daemon's role */
    bool has_quota;
    uint64_t quota_samples, quota_left;
} td_peer_state;

typedef struct {
    /* Not draining, its certificate within its dates, able to write its accounts, and connected to
     * every peer that it dials. */
    bool ready;
    const td_peer_state *peers;
    size_t peer_count;
    const char *device;      /* "cpu" or "cuda" */
    const char *device_name; /* "NVIDIA H100 80GB HBM3", or the CPU path such as "avx512" */
    uint32_t threads, queued_jobs, running_jobs;
    uint64_t material_bytes, budget_bytes, peak_gpu_bytes;
    uint64_t spare_bytes;   /* of the budget: wiped, and kept for the next run */
    uint64_t session_bytes; /* beside the budget */
    bool draining;
    uint64_t refusals[TD_REFUSALS];
    uint64_t reloads, failed_reloads;
    int64_t certificate_expiry; /* this daemon's, in seconds since 1970 */
    const td_devices *devices;
} td_service_state;

/* The state is valid until the caller returns to the loop or asks again. */
TD_RESULT td_service_describe(td_service *service, td_service_state *state);

#endif
