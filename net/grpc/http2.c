#include "net/grpc/http2.h"

#include <string.h>

enum {
    BUFFER_BYTES = 64 << 10,
    FRAME_HEADER_BYTES = 9,
    /* Messages are buffered whole, so a window bounds no memory and need never hold a sender up. */
    WINDOW_BYTES = 1 << 30,
    MAX_QUEUED_FRAMES = 1 << 14,
};

static ssize_t send_frame(nghttp2_session *session, const uint8_t *bytes, size_t len_bytes,
                          int flags, void *user) {
    (void)session, (void)flags;
    size_t count = td_buffer_put(&((td_http2 *)user)->out, bytes, len_bytes);
    return count ? (ssize_t)count : NGHTTP2_ERR_WOULDBLOCK;
}

static int send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                     size_t len_bytes, nghttp2_data_source *source, void *user) {
    (void)session, (void)frame;
    td_buffer *out = &((td_http2 *)user)->out;
    if (td_buffer_room(out) < FRAME_HEADER_BYTES + len_bytes)
        return NGHTTP2_ERR_WOULDBLOCK;
    td_buffer_put(out, header, FRAME_HEADER_BYTES);
    out->end += td_buffer_take(source->ptr, out->bytes + out->end, len_bytes);
    return 0;
}

size_t td_http2_offer(td_buffer *body, size_t cap_bytes, uint32_t *flags,
                      nghttp2_data_source *source) {
    source->ptr = body;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    return TD_MIN(td_buffer_size(body), cap_bytes);
}

static ssize_t measure_data(nghttp2_session *session, int32_t stream,
                            __attribute__((unused)) uint8_t *unused, size_t cap_bytes,
                            uint32_t *flags, nghttp2_data_source *source, void *user) {
    (void)session, (void)stream, (void)user;
    if (td_buffer_size(source->ptr) <= cap_bytes)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)td_http2_offer(source->ptr, cap_bytes, flags, source);
}

nghttp2_data_provider td_http2_body(td_buffer *body) {
    return (nghttp2_data_provider){.source.ptr = body, .read_callback = measure_data};
}

nghttp2_nv td_http2_header(const char *name, const char *value) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                        NGHTTP2_NV_FLAG_NONE};
}

static bool make_session(td_http2 *http, const td_http2_options *options) {
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    bool ok = !nghttp2_session_callbacks_new(&callbacks) && !nghttp2_option_new(&option);
    if (ok) {
        nghttp2_option_set_no_closed_streams(option, 1);
        nghttp2_session_callbacks_set_send_callback(callbacks, send_frame);
        nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
        options->subscribe(callbacks);
        ok = !(options->max_streams ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            &http->session, callbacks, http, option);
    }
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return ok;
}

td_status td_http2_init(td_http2 *http, int fd, const td_http2_options *options) {
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, options->max_streams},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, TD_HTTP2_HEADER_LIST_BYTES},
    };
    *http = (td_http2){.fd = fd};
    TD_TRY(td_buffer_reserve(&http->in, BUFFER_BYTES));
    TD_TRY(td_buffer_reserve(&http->out, BUFFER_BYTES));
    TD_REQUIRE(make_session(http, options) &&
                   !nghttp2_submit_settings(http->session, 0, settings, TD_COUNT(settings)) &&
                   !nghttp2_session_set_local_window_size(http->session, 0, 0, WINDOW_BYTES),
               TD_ENOMEM, "out of memory");
    return options->tls ? td_grpc_tls_init(&http->tls, options->tls, options->server_name) : TD_OK;
}

void td_http2_clear(td_http2 *http) {
    nghttp2_session_del(TD_TAKE(http->session));
    td_grpc_tls_clear(&http->tls);
    td_socket_drop(&http->fd);
    td_buffer_clear(&http->in);
    td_buffer_clear(&http->out);
}

static td_status digest(td_http2 *http) {
    ssize_t used = nghttp2_session_mem_recv(http->session, http->in.bytes, http->in.end);
    td_wipe(http->in.bytes, http->in.end);
    http->in.end = 0;
    TD_REQUIRE(used >= 0, TD_EPEER, "the other side does not speak %sHTTP/2 (%s)",
               http->tls.ssl ? "" : "cleartext ", nghttp2_strerror((int)used));
    TD_REQUIRE(nghttp2_session_get_outbound_queue_size(http->session) <= MAX_QUEUED_FRAMES,
               TD_EPEER, "the other side does not read its answers");
    return TD_OK;
}

static td_status receive_tls(td_http2 *http) {
    TD_TRY(td_grpc_tls_fill(&http->tls, http->fd));
    for (bool more = true; more;) {
        td_error error;
        td_error_save(&error, td_grpc_tls_decrypt(&http->tls, &http->in));
        more = !td_buffer_room(&http->in);
        TD_TRY(digest(http));
        if (error.code) { /* an alert tells the other side why */
            td_status ignored = td_grpc_tls_send(&http->tls, http->fd, NULL, &more);
            (void)ignored;
            return td_error_raise(&error);
        }
    }
    return TD_OK;
}

td_status td_http2_receive(td_http2 *http) {
    if (http->tls.ssl)
        return receive_tls(http);
    bool moved = false;
    TD_TRY(td_socket_receive(http->fd, &http->in, &moved));
    return moved ? digest(http) : TD_OK;
}

td_status td_http2_flush(td_http2 *http) {
    for (;;) {
        int failure = nghttp2_session_send(http->session);
        TD_REQUIRE(!failure, TD_EUNAVAILABLE, "HTTP/2 failed: %s", nghttp2_strerror(failure));
        size_t filled = http->out.end;
        bool moved = false;
        TD_TRY(http->tls.ssl ? td_grpc_tls_send(&http->tls, http->fd, &http->out, &moved)
                             : td_socket_send(http->fd, &http->out, &moved));
        if (!filled || td_buffer_size(&http->out))
            return TD_OK;
        td_wipe(http->out.bytes, filled);
    }
}

bool td_http2_unsent(const td_http2 *http) {
    return http->tls.ssl ? td_grpc_tls_unsent(&http->tls) : td_buffer_size(&http->out);
}
