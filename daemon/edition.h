/* The part of a configuration that a reload replaces, with its files loaded. */
#ifndef TD_DAEMON_EDITION_H
#define TD_DAEMON_EDITION_H

#include <stdatomic.h>
#include <sys/stat.h>

#include "daemon/served.h"
#include "daemon/service.h"

/* A loaded model, which editions and sessions share. */
typedef struct {
    atomic_uint references;
    td_served *served;
    cJSON *entry;
    struct stat file;
} td_stock;

td_stock *td_stock_hold(td_stock *stock);
/* Accepts NULL. */
void td_stock_release(td_stock *stock);

struct td_edition {
    const td_config *config;
    td_config *owned; /* the same, or NULL */
    td_tls *tls;
    td_stock **models; /* as in the configuration */
};

/* On any thread. A model whose entry and file are as in `previous`, which may be NULL, is shared
 * with that. */
TD_RESULT td_edition_new(const td_config *config, const td_edition *previous, td_devices *devices,
                         uint64_t budget_bytes, td_edition **edition);
void td_edition_free(td_edition *edition);
TD_DEFINE_DROP(td_edition)

#endif
