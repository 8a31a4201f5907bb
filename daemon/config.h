/* A daemon's configuration file; docs/configuration.md lists the keys. */
#ifndef TD_DAEMON_CONFIG_H
#define TD_DAEMON_CONFIG_H

#include "base/log.h"
#include "models/description.h"
#include "net/tls.h"

typedef enum { TD_DEVICE_AUTO, TD_DEVICE_CPU, TD_DEVICE_CUDA } td_device_choice;

/* The protocol shape that the data owner asks for: fewer flights (WAN) or fewer bytes (LAN). */
typedef enum { TD_LINK_AUTO, TD_LINK_LAN, TD_LINK_WAN } td_link_choice;

typedef struct {
    char *name;
    char *address; /* NULL for a peer that connects to this daemon */
    char *certificate;
    char **models; /* the names of this daemon's models that the peer may use */
    size_t model_count;
} td_peer_config;

typedef struct {
    uint32_t queue; /* jobs */
    uint32_t batch; /* samples in a job */
    size_t message_bytes;
    double handshake_seconds;
    double peer_timeout_seconds; /* silence on the control connection */
    double stall_seconds;        /* a lane with no progress */
} td_limits;

/* Every default is filled in, and every path is resolved against the file's folder. */
typedef struct {
    char *path;
    char *certificate, *key;
    char *listen; /* NULL unless this daemon is a model owner */
    char *api;    /* NULL unless it is a data owner */
    td_description **models;
    size_t model_count;
    td_peer_config *peers;
    size_t peer_count;
    td_device_choice device;
    uint32_t threads;
    uint64_t memory_bytes;  /* the budget for prepared material */
    uint32_t prepare_ahead; /* jobs that an idle daemon prepares for each model */
    td_link_choice link;
    char *trace; /* where to write a timeline, or NULL */
    td_log_level log_level;
    td_limits limits;
} td_config;

/* Errors name the file and the key. Opens no key, certificate or model. */
TD_RESULT td_config_load(const char *path, td_config **config);

void td_config_free(td_config *config);
TD_DEFINE_DROP(td_config)

/* Loads the identity and pins the peers' certificates, in the order of `peers`. */
TD_RESULT td_config_tls(const td_config *config, td_tls **tls);

#endif
