/* Keys and configurations for both parties on one machine. */
#ifndef TD_CLIENT_TRIAL_H
#define TD_CLIENT_TRIAL_H

#include <limits.h>

#include "client/options.h"
#include "models/description.h"

typedef enum { TD_TRIAL_MODEL_OWNER, TD_TRIAL_DATA_OWNER, TD_TRIAL_PARTIES } td_trial_party;

/* A party's files are FOLDER/NAME.EXTENSION. */
typedef enum {
    TD_TRIAL_KEY,
    TD_TRIAL_CERTIFICATE,
    TD_TRIAL_CONFIG,
    TD_TRIAL_LOG,
    TD_TRIAL_SOCKET,
    TD_TRIAL_TRACE,
    TD_TRIAL_FILES
} td_trial_file;

typedef struct {
    const td_options *options; /* devices, threads and link */
    const td_description *model;
    uint32_t memory_mb; /* 0 for the default */
    const char *state;  /* the model owner's, or NULL */
    char paths[TD_TRIAL_PARTIES][TD_TRIAL_FILES][PATH_MAX];
    uint16_t listen_port, dial_port; /* they differ if a relay stands between */
    uint16_t api_port;               /* the data owner's; with 0 each party serves on its socket */
    uint16_t http_port;              /* the data owner's, or 0 */
} td_trial;

/* What may differ from one start of a party to the next. */
typedef struct {
    int prepare_ahead; /* negative for the daemon's default */
    bool trace;

} td_trial_mode;

/* --threads, or half the CPUs. */
uint32_t td_trial_threads(const td_options *options);

/* "model owner" or "data owner". */
const char *td_trial_party_title(td_trial_party party);

/* Opens a MODEL argument and applies --rounding, --threads and --state. */
TD_RESULT td_trial_open_model(const char *path, const td_options *options, td_description **model);

/* Whether it is a folder that holds a decoder, which is told without loading it. */
TD_RESULT td_trial_generates(const td_description *model, bool *generates);

/* Gives a model that needs an "input_range" and has none that of 0 to 1, and says if it did. */
bool td_trial_assume_range(td_description *model);

TD_RESULT td_trial_set_folder(td_trial *trial, const char *folder);
TD_RESULT td_trial_write_keys(const td_trial *trial);
TD_RESULT td_trial_write_config(const td_trial *trial, td_trial_party party, td_trial_mode mode);

#endif
