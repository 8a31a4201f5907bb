#include "engine/cluster/launch.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"

#define PLUGIN "../lib/tandem/mpi.so"

static bool counts_several(const char *variable) {
    const char *value = getenv(variable);
    return value && strtol(value, NULL, 10) > 1;
}

static bool is_one_of_several(void) {
    return counts_several("OMPI_COMM_WORLD_SIZE") ||
           (getenv("PMIX_RANK") && counts_several("SLURM_STEP_NUM_TASKS"));
}

static td_status load(td_transport_join_fn **join) {
    char path[PATH_MAX + sizeof PLUGIN] = "";
    TD_REQUIRE(readlink("/proc/self/exe", path, PATH_MAX) > 0, TD_EIO,
               "cannot find this program's file");
    memcpy(strrchr(path, '/') + 1, PLUGIN, sizeof PLUGIN);
    TD_REQUIRE(!access(path, F_OK), TD_EUNSUPPORTED,
               "Tandem was built without MPI, or %.300s is missing; install libopenmpi-dev and "
               "build it again",
               path);
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    TD_REQUIRE(library && (*join = (td_transport_join_fn *)dlsym(library, "td_mpi_join")),
               TD_EUNSUPPORTED, "cannot load MPI: %s", dlerror());
    return TD_OK;
}

static td_status join_as(td_transport_join_fn *join, bool daemon, td_transport **transport) {
    const char *problem = join(daemon, transport);
    TD_REQUIRE(!problem, TD_EUNAVAILABLE, "cannot join the other ranks: %s", problem);
    const td_transport *t = *transport;
    TD_REQUIRE(t->daemon_count == 1 || t->daemon_count == t->size, TD_EINVAL,
               "workers serve one tandemd, and this launch has %u", t->daemon_count);
    return TD_OK;
}

/* A launcher may also start several daemons that have nothing to do with each other. */
td_status td_launch_join_as_daemon(td_transport **transport) {
    td_transport_join_fn *join;
    *transport = NULL;
    if (!is_one_of_several() || getenv("TANDEM_ALONE"))
        return TD_OK;
    if (load(&join).code) {
        td_log(TD_LOG_WARNING, "not using other ranks: %s", td_error_text());
        return TD_OK;
    }
    td_log(TD_LOG_INFO, "waiting for the other ranks; set TANDEM_ALONE if they are no workers");
    TD_TRY(join_as(join, true, transport));
    if ((*transport)->daemon_count == (*transport)->size) {
        (*transport)->leave(*transport);
        *transport = NULL;
    }
    return TD_OK;
}

td_status td_launch_join_as_worker(td_transport **transport) {
    td_transport_join_fn *join;
    TD_REQUIRE(is_one_of_several(), TD_EINVAL,
               "start it beside tandemd: mpirun -n 1 tandemd --config FILE : -n K tandem-worker");
    TD_TRY(load(&join));
    return join_as(join, false, transport);
}
