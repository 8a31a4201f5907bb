#include "tests/support/loopback.h"

#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

static char folder[PATH_MAX];

int loopback_enter_folder(void **unused) {
    (void)unused;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/tandem-net-XXXXXX",
             parent && parent[0] == '/' ? parent : "/tmp");
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

int loopback_leave_folder(void **unused) {
    (void)unused;
    return chdir("/") || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

typedef struct {
    char certificate[80], key[80];
} identity;

static td_status find_or_make(const char *name, identity *files) {
    snprintf(files->certificate, sizeof files->certificate, "%s.crt", name);
    snprintf(files->key, sizeof files->key, "%s.key", name);
    return access(files->key, F_OK) ? td_tls_keygen(name, files->certificate, files->key) : TD_OK;
}

td_status loopback_tls(const char *name, const char *peer, td_tls **tls) {
    identity own, other;
    TD_TRY(find_or_make(name, &own));
    TD_TRY(find_or_make(peer, &other));
    return td_tls_new(own.certificate, own.key, &(td_tls_peer){.certificate = other.certificate}, 1,
                      tls);
}

void loopback_address(uint16_t port, char address[TD_ADDRESS_BYTES]) {
    snprintf(address, TD_ADDRESS_BYTES, "127.0.0.1:%u", port);
}

int loopback_connect(uint16_t port) {
    struct sockaddr_in to = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct timeval patience = {.tv_sec = 5};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || (!setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) &&
                   !connect(fd, (struct sockaddr *)&to, sizeof to)))
        return fd;
    close(fd);
    return -1;
}

void loopback_turn(uv_loop_t *loop) {
    poll(&(struct pollfd){.fd = uv_backend_fd(loop), .events = POLLIN}, 1, 1);
    uv_run(loop, UV_RUN_NOWAIT);
}

typedef struct {
    td_connection *lane;
    td_error error;
} lane_end;

static void detach_at_once(void *context, td_link *link, size_t peer, const char *address) {
    (void)peer, (void)address;
    lane_end *end = context;
    td_error_save(&end->error, td_link_detach(link, &end->lane));
}

static void note_failure(void *context, td_link *link, const td_error *error) {
    (void)link;
    ((lane_end *)context)->error = *error;
}

static td_status connect_ends(uv_loop_t *loop, td_listener **listener, lane_end ends[2]) {
    static const td_link_events events = {.opened = detach_at_once, .closed = note_failure};
    TD_AUTO(td_tls_drop) td_tls *vendor = NULL;
    TD_AUTO(td_tls_drop) td_tls *clinic = NULL;
    TD_TRY(loopback_tls("vendor", "clinic", &vendor));
    TD_TRY(loopback_tls("clinic", "vendor", &clinic));
    td_listen_options listen = {.address = "127.0.0.1:0",
                                .tls = vendor,
                                .handshake_seconds = 10,
                                .events = &events,
                                .context = &ends[0]};
    TD_TRY(td_listener_new(loop, &listen, listener));
    char address[TD_ADDRESS_BYTES];
    loopback_address(td_listener_port(*listener), address);
    td_dial_options dial = {.address = address,
                            .tls = clinic,
                            .timeout_seconds = 10,
                            .events = &events,
                            .context = &ends[1]};
    td_link *link;
    TD_TRY(td_link_dial(loop, &dial, &link));
    while (!ends[1].lane && !ends[1].error.code)
        uv_run(loop, UV_RUN_ONCE);
    TD_TRY(td_error_raise(&ends[0].error));
    return td_error_raise(&ends[1].error);
}

td_status loopback_lanes(td_connection *lanes[2]) {
    uv_loop_t loop;
    TD_REQUIRE(!uv_loop_init(&loop), TD_EIO, "cannot start a loop");
    td_listener *listener = NULL;
    lane_end ends[2] = {0};
    td_status status = connect_ends(&loop, &listener, ends);
    td_listener_close(listener);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    for (int i = 0; i < 2; i++) {
        if (status.code)
            td_connection_free(TD_TAKE(ends[i].lane));
        lanes[i] = ends[i].lane;
    }
    return status;
}

static void on_stop(uv_async_t *stop) {
    TD_CONTAINER(stop, loopback_thread, stop)->closing();
    uv_close((uv_handle_t *)stop, NULL);
}

static void *run_loop(void *loop) {
    uv_run(loop, UV_RUN_DEFAULT);
    return NULL;
}

void loopback_thread_start(loopback_thread *thread, void (*closing)(void)) {
    thread->closing = closing;
    if (uv_async_init(&thread->loop, &thread->stop, on_stop) ||
        pthread_create(&thread->thread, NULL, run_loop, &thread->loop))
        abort();
}

bool loopback_thread_stop(loopback_thread *thread) {
    uv_async_send(&thread->stop);
    pthread_join(thread->thread, NULL);
    return !uv_loop_close(&thread->loop);
}
