/* engine/cluster/transport.h on MPI. */
#include <mpi.h>
#include <stdlib.h>

#if defined(OPEN_MPI) && OPEN_MPI
#include <mpi-ext.h>
#endif

#include "engine/cluster/transport.h"

typedef struct {
    td_transport base;
    MPI_Request (*requests)[2][TD_TRANSFERS]; /* by rank, and whether it sends */
} mpi_transport;

static const char *explain(int code) {
    static char text[MPI_MAX_ERROR_STRING];
    int len;
    if (code == MPI_SUCCESS)
        return NULL;
    return MPI_Error_string(code, text, &len) == MPI_SUCCESS ? text : "an unknown error of MPI";
}

static MPI_Request *request_of(td_transport *t, td_transfer transfer) {
    return &((mpi_transport *)t)->requests[transfer.rank][transfer.sends][transfer.slot];
}

static const char *begin(td_transport *t, td_transfer transfer, void *bytes, size_t len_bytes) {
    const int count = (int)len_bytes, rank = (int)transfer.rank;
    MPI_Request *request = request_of(t, transfer);
    return explain(transfer.sends
                       ? MPI_Isend(bytes, count, MPI_BYTE, rank, 0, MPI_COMM_WORLD, request)
                       : MPI_Irecv(bytes, count, MPI_BYTE, rank, 0, MPI_COMM_WORLD, request));
}

static const char *test(td_transport *t, td_transfer transfer, bool *done) {
    int flag = 0, code = MPI_Test(request_of(t, transfer), &flag, MPI_STATUS_IGNORE);
    *done = flag;
    return explain(code);
}

static void leave(td_transport *t) {
    for (uint32_t i = 0; i < t->size * TD_TRANSFERS; i++) {
        MPI_Request *request =
            request_of(t, (td_transfer){i / TD_TRANSFERS, false, i % TD_TRANSFERS});
        if (*request != MPI_REQUEST_NULL && MPI_Cancel(request) == MPI_SUCCESS)
            MPI_Wait(request, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    free(((mpi_transport *)t)->requests);
}

static const char *find_daemon(td_transport *t, bool as_daemon) {
    int own[] = {as_daemon, as_daemon ? (int)t->rank : 0}, all[2] = {0};
    int code = MPI_Allreduce(own, all, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    t->daemon_count = (uint32_t)all[0];
    t->daemon_rank = (uint32_t)all[1];
    return explain(code);
}

/* Open MPI 4's query tells only how it was built. A setting may still have turned CUDA off. */
static bool takes_device_memory(void) {
    bool on = false;
#ifdef OMPI_HAVE_MPI_EXT_CUDA
    MPI_T_cvar_handle setting;
    int provided, index, count;
    if (!MPIX_Query_cuda_support() || MPI_T_init_thread(MPI_THREAD_SERIALIZED, &provided))
        return false;
    if (!MPI_T_cvar_get_index("opal_cuda_support", &index) &&
        !MPI_T_cvar_handle_alloc(index, NULL, &setting, &count)) {
        on = !MPI_T_cvar_read(setting, &on) && on;
        MPI_T_cvar_handle_free(&setting);
    }
    MPI_T_finalize();
#endif
    return on;
}

const char *td_mpi_join(bool as_daemon, td_transport **transport) {
    static mpi_transport own = {{.begin = begin, .test = test, .leave = leave}, NULL};
    int provided = 0, rank = 0, size = 0;
    /* Open MPI's ranks on one host would read each other's memory, which ours forbid. */
    setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", false);
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS)
        return "MPI did not start";
    if (provided < MPI_THREAD_SERIALIZED)
        return "this MPI cannot be called from a second thread";
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    own.base.rank = (uint32_t)rank;
    own.base.size = (uint32_t)size;
    own.base.takes_device_memory = takes_device_memory();
    if (!(own.requests = calloc(own.base.size, sizeof *own.requests)))
        return "out of memory";
    for (size_t i = 0; i < (size_t)own.base.size * 2 * TD_TRANSFERS; i++)
        own.requests[i / TD_TRANSFERS / 2][i / TD_TRANSFERS % 2][i % TD_TRANSFERS] =
            MPI_REQUEST_NULL;
    *transport = &own.base;
    return find_daemon(&own.base, as_daemon);
}
