/* The daemon behind its API: sessions with the peers, their models, and jobs. Every function and
 * callback here runs on the main loop's thread. */
#ifndef TD_DAEMON_SERVICE_H
#define TD_DAEMON_SERVICE_H

#include <uv.h>

#include "daemon/config.h"
#include "models/offer.h"

typedef struct td_service td_service;
typedef struct td_job td_job;

/* Loads the models, opens the devices, listens, and starts to connect. `config` outlives it.
 * A service that is set must be stopped and freed even if this fails. */
TD_RESULT td_service_new(uv_loop_t *loop, const td_config *config, td_service **service);

/* Fails every job, ends every session and closes the service's handles. */
void td_service_stop(td_service *service);

/* Call after td_service_stop, once the loop has run dry. */
void td_service_free(td_service *service);

/* A model that a peer offers. `name` is NAME or PEER/NAME. Fails with TD_ENOTFOUND, with
 * TD_EINVAL if two peers offer NAME, or with TD_EUNAVAILABLE while a peer that may have it is
 * away. The offer is valid until the caller returns to the loop. */
TD_RESULT td_service_find(td_service *service, const char *name, const td_offer **offer);

/* ---- Jobs ---- */

/* What one node of the graph cost a job. */
typedef struct {
    uint32_t node;
    const char *kind;
    double prepare_seconds, evaluate_seconds;
    uint64_t prepare_bytes, online_bytes, rounds;
} td_layer_cost;

typedef struct {
    td_status status; /* on failure td_error_text() has the message and nothing below is set */
    const td_offer *offer;
    uint32_t samples;
    const uint64_t *const *outputs; /* ring values for each output port, sample after sample */
    double seconds;
    uint64_t bytes, online_bytes, rounds; /* payload, both directions */
    bool prepared;                        /* its material was ready when it arrived */
    const td_layer_cost *layers;
    size_t layer_count;
} td_job_result;

/* The result is valid during the call only. */
typedef void td_job_done(void *context, const td_job_result *result);

/* Queues a job on the model that td_service_find returned. inputs[i] holds the ring values of
 * input port i, sample after sample, and is copied. On success `done` is called exactly once,
 * later, unless the job is cancelled first. Fails with TD_ELIMIT when the queue is full. */
TD_RESULT td_service_submit(td_service *service, const td_offer *offer, uint32_t samples,
                            const uint64_t *const *inputs, td_job_done *done, void *context,
                            td_job **job);

/* Stops a job whose `done` has not been called, and never will be. The session stays. */
void td_job_cancel(td_job *job);

/* ---- Status ---- */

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
} td_peer_state;

typedef struct {
    bool ready; /* every peer that this daemon dials is connected */
    const td_peer_state *peers;
    size_t peer_count;
    const char *device;      /* "cpu" or "cuda" */
    const char *device_name; /* "NVIDIA H100 80GB HBM3", or the CPU path such as "avx512" */
    uint32_t threads, queued_jobs, running_jobs;
    uint64_t material_bytes, budget_bytes, peak_gpu_bytes;
} td_service_state;

/* The state is valid until the caller returns to the loop or asks again. */
TD_RESULT td_service_describe(td_service *service, td_service_state *state);

#endif
