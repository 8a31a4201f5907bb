#include "net/tls/stream.h"

#include <openssl/err.h>
#include <pthread.h>

enum {
    RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH,
    /* A record's header and tag take 22 bytes, and a key update may go before it. */
    RECORD_ROOM_BYTES = RECORD_BYTES + 128,
    FIRST_RECORDS = 2,
    /* AES-GCM is good for 2^24.5 records a key (RFC 8446, 5.5), a few thousand large jobs, and
     * OpenSSL does not count them. An update costs microseconds, so it comes early. */
    RECORDS_PER_KEY = 1 << 14,
};

static int moved_or_blocked(BIO *bio, size_t count, int direction) {
    td_tls_stream *stream = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (count)
        return 1;
    stream->blocked = true;
    BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    return 0;
}

static int bio_read(BIO *bio, char *bytes, size_t len_bytes, size_t *count) {
    td_tls_stream *stream = BIO_get_data(bio);
    *count = td_buffer_take(&stream->in, bytes, len_bytes);
    return moved_or_blocked(bio, *count, BIO_FLAGS_READ);
}

static int bio_write(BIO *bio, const char *bytes, size_t len_bytes, size_t *count) {
    td_tls_stream *stream = BIO_get_data(bio);
    *count = td_buffer_put(&stream->out, bytes, len_bytes);
    return moved_or_blocked(bio, *count, BIO_FLAGS_WRITE);
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *bio_method;

static void make_bio_method(void) {
    bio_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "tandem stream");
    if (bio_method) {
        BIO_meth_set_read_ex(bio_method, bio_read);
        BIO_meth_set_write_ex(bio_method, bio_write);
        BIO_meth_set_ctrl(bio_method, bio_control);
    }
}

static td_status attach_buffers(td_tls_stream *stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_bio_method);
    BIO *bio = bio_method ? BIO_new(bio_method) : NULL;
    TD_REQUIRE(bio, TD_ENOMEM, "out of memory");
    BIO_set_data(bio, stream);
    BIO_set_init(bio, 1);
    SSL_set_bio(stream->session.ssl, bio, bio);
    return td_tls_stream_widen(stream, FIRST_RECORDS);
}

td_status td_tls_stream_new_accepted(td_tls *tls, td_tls_stream **out) {
    TD_AUTO(td_tls_stream_drop) td_tls_stream *stream = NULL;
    TD_ALLOC(stream, 1);
    stream->fd = -1;
    TD_TRY(td_tls_session_accept(&stream->session, tls));
    TD_TRY(attach_buffers(stream));
    *out = TD_TAKE(stream);
    return TD_OK;
}

td_status td_tls_stream_new_dialled(td_tls *tls, size_t peer, const char *token,
                                    td_tls_stream **out) {
    TD_AUTO(td_tls_stream_drop) td_tls_stream *stream = NULL;
    TD_ALLOC(stream, 1);
    stream->fd = -1;
    TD_TRY(td_tls_session_dial(&stream->session, tls, peer, token));
    TD_TRY(attach_buffers(stream));
    *out = TD_TAKE(stream);
    return TD_OK;
}

/* No close_notify is sent: every length is known, so a cut stream is an error anyway. */
void td_tls_stream_free(td_tls_stream *stream) {
    if (!stream)
        return;
    td_socket_drop(&stream->fd);
    td_tls_session_clear(&stream->session);
    td_buffer_clear(&stream->in);
    td_buffer_clear(&stream->out);
    free(stream);
}

td_status td_tls_stream_widen(td_tls_stream *stream, size_t records) {
    TD_TRY(td_buffer_reserve(&stream->in, records * RECORD_ROOM_BYTES));
    return td_buffer_reserve(&stream->out, records * RECORD_ROOM_BYTES);
}

td_status td_tls_stream_handshake(td_tls_stream *stream, bool *done) {
    ERR_clear_error();
    stream->blocked = false;
    *done = SSL_do_handshake(stream->session.ssl) == 1;
    return *done || stream->blocked ? TD_OK : td_tls_session_failure(&stream->session);
}

/* A record is written only when all of it fits, so OpenSSL never holds half of one. */
td_status td_tls_stream_encrypt(td_tls_stream *stream, const uint8_t *bytes, size_t len_bytes,
                                size_t *done) {
    SSL *ssl = stream->session.ssl;
    while (*done < len_bytes && td_buffer_room(&stream->out) >= RECORD_ROOM_BYTES) {
        bool update = ++stream->records % RECORDS_PER_KEY == 0;
        size_t count;
        if ((update && !SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) ||
            !SSL_write_ex(ssl, bytes + *done, TD_MIN(len_bytes - *done, RECORD_BYTES), &count))
            return td_tls_session_failure(&stream->session);
        *done += count;
    }
    return TD_OK;
}

td_status td_tls_stream_decrypt(td_tls_stream *stream, uint8_t *bytes, size_t len_bytes,
                                size_t *done) {
    SSL *ssl = stream->session.ssl;
    while (*done < len_bytes && (td_buffer_size(&stream->in) || SSL_pending(ssl))) {
        size_t count;
        stream->blocked = false;
        if (SSL_read_ex(ssl, bytes + *done, len_bytes - *done, &count))
            *done += count;
        else if (!stream->blocked)
            return td_tls_session_failure(&stream->session);
        else
            TD_REQUIRE(!td_buffer_size(&stream->in), TD_EPEER,
                       "TLS failed: the peer asks for replies that it does not read");
    }
    return TD_OK;
}
