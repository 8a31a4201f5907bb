/* A daemon's configuration file; docs/configuration.md lists the keys. */
#ifndef TD_DAEMON_CONFIG_H
#define TD_DAEMON_CONFIG_H

#include "base/log.h"
#include "engine/devices/devices.h"
#include "engine/tuning.h"
#include "models/description.h"
#include "net/tls/tls.h"

#define TD_SESSION_MODELS 256 /* that one peer is offered */

/* That of "memory_mb", which follows the cgroup's limit. */
uint32_t td_default_memory_mb(void);

/* At most `samples` in any `seconds`; 0 seconds is for ever. */
typedef struct {
    bool set;
    uint64_t samples;
    double seconds;
} td_quota;

typedef struct {
    char *name;
    char *address;     /* NULL for a peer that connects to this daemon */
    char *certificate; /* pinned; or NULL, and the next two are set */
    char *ca, *certificate_name;
    td_quota quota;
    uint32_t share;
    char **models; /* the names of this daemon's models that the peer may use */
    size_t model_count;
    td_quota *model_quotas; /* beside `models` */
    bool has_quotas;        /* of either kind */
} td_peer_config;

typedef struct {
    uint32_t queue;       /* jobs */
    uint64_t queue_bytes; /* of their inputs and outputs */
    uint32_t batch;       /* samples in a job */
    size_t message_bytes;
    uint64_t sessions_bytes; /* that peers' sessions take beside the budget */
    uint32_t connections, api_connections, api_streams;
    uint32_t graph_nodes;
    size_t graph_bytes;  /* of one model's offer */
    double idle_seconds; /* an API connection with no call */
    double drain_seconds;
    double chat_seconds; /* for which an idle conversation keeps its cache */
    double handshake_seconds;
    double peer_timeout_seconds; /* silence on the control connection */
    double stall_seconds;        /* a lane with no progress */
} td_limits;

/* Every default is filled in, and every path is resolved against the file's folder. */
typedef struct {
    char *path;
    cJSON *json;
    char *certificate, *key;
    char *revision_key; /* a file, or NULL */
    char *listen;       /* NULL unless this daemon is a model owner */
    char *api;          /* a data owner has this, for gRPC, */
    char *http;         /* or this, or both */
    struct {
        char *certificate, *key, *client_ca; /* all or none */
    } api_tls;
    char *metrics; /* an address, or NULL */
    td_description **models;
    size_t model_count;
    td_peer_config *peers;
    size_t peer_count;
    td_device_choice device, ot_device;
    uint32_t cards[TD_MAX_DEVICES]; /* "devices" */
    size_t card_count;              /* 0 if the key is absent */
    uint32_t threads;
    uint64_t memory_bytes;  /* the budget for prepared material */
    uint32_t prepare_ahead; /* jobs that an idle daemon prepares for each model */
    td_link_speed link;     /* zero unless it is given, and then it is measured */
    char *trace;            /* where to write a timeline, or NULL */
    char *state;            /* a folder for what outlives a restart, or NULL */
    char *audit_log;        /* or NULL */
    td_log_level log_level;
    td_log_format log_format;
    td_limits limits;
} td_config;

/* Errors name the file and the key. Opens no key, certificate or model. */
TD_RESULT td_config_load(const char *path, td_config **config);

void td_config_free(td_config *config);
TD_DEFINE_DROP(td_config)

/* The first peer with an address, or NULL. */
const td_peer_config *td_config_dialled(const td_config *config);

/* What each role that the daemon holds gets of memory_mb. */
uint64_t td_config_role_bytes(const td_config *config);

/* The first key that differs and that only a restart applies, or NULL. */
const char *td_config_needs_restart(const td_config *running, const td_config *wanted);

/* Loads the identity and what each peer is known by, in the order of `peers`. */
TD_RESULT td_config_tls(const td_config *config, td_tls **tls);

#endif
