#include "daemon/net/tls_stream.h"

#include "daemon/net/tls_records.h"

#include <openssl/err.h>
#include <string.h>
#include <sys/param.h>

/* The only message of the handshake's kind that a client may send after it. One more byte says whether we must change
 * our key too. */
static const uint8_t KEY_UPDATE[] = {SSL3_MT_KEY_UPDATE, 0, 0, 1};

struct tls_stream {
    SSL_CTX *context;
    SSL *handshake; /* NULL once it has succeeded */
    struct tls_agreement agreed;
    enum tls_state state;
    EVP_CIPHER *cipher;
    struct tls_direction receiving, sending;
    bool can_send, owes_key_update;
    size_t longest_content; /* that the client takes in one record */
    uint8_t *unread;        /* the start of a record */
    size_t unread_size;
};

struct tls_stream *tls_stream_new(SSL_CTX *context)
{
    struct tls_stream *stream = calloc(1, sizeof *stream);
    if (!stream || !SSL_CTX_up_ref(context)) {
        free(stream);
        return NULL;
    }
    stream->context = context;
    stream->handshake = tls_accept(context, &stream->agreed);
    if (stream->handshake) {
        SSL_set_bio(stream->handshake, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
        if (SSL_get_rbio(stream->handshake) && SSL_get_wbio(stream->handshake))
            return stream;
    }
    tls_stream_free(stream);
    return NULL;
}

void tls_stream_free(struct tls_stream *stream)
{
    if (!stream)
        return;
    SSL_free(stream->handshake);
    SSL_CTX_free(stream->context);
    EVP_CIPHER_free(stream->cipher);
    free(stream->unread);
    OPENSSL_cleanse(stream, sizeof *stream);
    free(stream);
}

static enum tls_state take_key_update(struct tls_stream *stream, const struct tls_content *content)
{
    if (content->size != sizeof KEY_UPDATE + 1 || memcmp(content->bytes, KEY_UPDATE, sizeof KEY_UPDATE) != 0)
        return TLS_FAILED;
    uint8_t request = content->bytes[sizeof KEY_UPDATE];
    if (request > SSL_KEY_UPDATE_REQUESTED || !tls_direction_update_key(&stream->receiving))
        return TLS_FAILED;
    stream->owes_key_update |= request == SSL_KEY_UPDATE_REQUESTED;
    return TLS_GOING;
}

static enum tls_state take_record(struct tls_stream *stream, uint8_t *record, struct evbuffer *plain)
{
    struct tls_content content;
    if (!tls_record_open(&stream->receiving, record, &content))
        return TLS_FAILED;
    switch (content.type) {
    case SSL3_RT_APPLICATION_DATA:
        return content.size == 0 || evbuffer_add(plain, content.bytes, content.size) == 0 ? TLS_GOING : TLS_FAILED;
    case SSL3_RT_HANDSHAKE:
        return take_key_update(stream, &content);
    case SSL3_RT_ALERT:
        return TLS_CLOSED;
    default:
        return TLS_FAILED;
    }
}

/* The rest goes to a block of its own size, so that an idle stream holds nothing. */
static bool keep_unread(struct tls_stream *stream, const uint8_t *rest, size_t size)
{
    uint8_t *kept = size ? malloc(size) : NULL;
    if (kept)
        memcpy(kept, rest, size);
    free(stream->unread);
    stream->unread = kept;
    stream->unread_size = kept ? size : 0;
    return kept || !size;
}

static enum tls_state take_records(struct tls_stream *stream, const uint8_t *bytes, size_t size, struct evbuffer *plain)
{
    if (size == 0)
        return TLS_GOING;
    size_t left = stream->unread_size + size;
    uint8_t *next = realloc(stream->unread, left);
    if (!next)
        return TLS_FAILED;
    stream->unread = next;
    memcpy(next + stream->unread_size, bytes, size);
    enum tls_state state = TLS_GOING;
    while (state == TLS_GOING && left >= TLS_HEADER) {
        size_t record_size = tls_record_size(next);
        if (record_size > left)
            break;
        state = record_size ? take_record(stream, next, plain) : TLS_FAILED;
        next += record_size;
        left -= record_size;
    }
    return keep_unread(stream, next, state == TLS_GOING ? left : 0) ? state : TLS_FAILED;
}

static size_t longest_content(const SSL *ssl)
{
    uint8_t asked = SSL_SESSION_get_max_fragment_length(SSL_get_session(ssl));
    bool has_asked = asked >= TLSEXT_max_fragment_length_512 && asked <= TLSEXT_max_fragment_length_4096;
    return has_asked ? (size_t)512 << (asked - TLSEXT_max_fragment_length_512) : TLS_LONGEST_CONTENT;
}

/* Both directions start at record 0: OpenSSL has sent no ticket, and has read nothing past the client's Finished. */
static bool take_over_keys(struct tls_stream *stream)
{
    const SSL *ssl = stream->handshake;
    struct tls_agreement *agreed = &stream->agreed;
    stream->cipher = EVP_CIPHER_fetch(NULL, OBJ_nid2sn(SSL_CIPHER_get_cipher_nid(SSL_get_current_cipher(ssl))), NULL);
    stream->longest_content = longest_content(ssl);
    stream->can_send = stream->cipher && agreed->client.is_known && agreed->server.is_known && !SSL_has_pending(ssl) &&
                       tls_direction_start(&stream->receiving, stream->cipher, agreed->client.bytes) &&
                       tls_direction_start(&stream->sending, stream->cipher, agreed->server.bytes);
    OPENSSL_cleanse(&agreed->client, sizeof agreed->client);
    OPENSSL_cleanse(&agreed->server, sizeof agreed->server);
    return stream->can_send;
}

static enum tls_state end_handshake(struct tls_stream *stream, struct evbuffer *plain)
{
    char *rest;
    size_t size = (size_t)BIO_get_mem_data(SSL_get_rbio(stream->handshake), &rest);
    enum tls_state state = take_over_keys(stream) ? take_records(stream, (uint8_t *)rest, size, plain) : TLS_FAILED;
    SSL_free(stream->handshake);
    stream->handshake = NULL;
    return state;
}

static bool move_output(BIO *output, struct evbuffer *wire)
{
    char *bytes;
    size_t size = (size_t)BIO_get_mem_data(output, &bytes);
    return size == 0 || (evbuffer_add(wire, bytes, size) == 0 && BIO_reset(output) == 1);
}

static enum tls_state shake_hands(struct tls_stream *stream, const uint8_t *bytes, size_t size, struct evbuffer *plain,
                                  struct evbuffer *wire)
{
    SSL *ssl = stream->handshake;
    if (BIO_write(SSL_get_rbio(ssl), bytes, (int)size) != (int)size)
        return TLS_FAILED;
    int outcome = SSL_get_error(ssl, SSL_do_handshake(ssl));
    if (!move_output(SSL_get_wbio(ssl), wire))
        return TLS_FAILED;
    if (outcome == SSL_ERROR_NONE)
        return end_handshake(stream, plain);
    return outcome == SSL_ERROR_WANT_READ ? TLS_GOING : TLS_FAILED;
}

enum tls_state tls_stream_receive(struct tls_stream *stream, const uint8_t *bytes, size_t size, struct evbuffer *plain,
                                  struct evbuffer *wire)
{
    if (stream->state != TLS_GOING)
        return stream->state;
    stream->state =
        stream->handshake ? shake_hands(stream, bytes, size, plain, wire) : take_records(stream, bytes, size, plain);
    if (stream->state == TLS_FAILED)
        ERR_clear_error(); /* or the next handshake would take the error for its own */
    return stream->state;
}

static bool send_key_update(struct tls_stream *stream, struct evbuffer *wire)
{
    uint8_t record[TLS_OVERHEAD + sizeof KEY_UPDATE + 1];
    memcpy(record + TLS_HEADER, KEY_UPDATE, sizeof KEY_UPDATE);
    record[TLS_HEADER + sizeof KEY_UPDATE] = SSL_KEY_UPDATE_NOT_REQUESTED;
    stream->owes_key_update = false;
    return tls_record_seal(&stream->sending, record, SSL3_RT_HANDSHAKE, sizeof KEY_UPDATE + 1) &&
           evbuffer_add(wire, record, sizeof record) == 0 && tls_direction_update_key(&stream->sending);
}

static bool send_data(struct tls_stream *stream, struct evbuffer *plain, struct evbuffer *wire)
{
    size_t left = evbuffer_get_length(plain);
    size_t total = left + howmany(left, stream->longest_content) * TLS_OVERHEAD;
    struct evbuffer_iovec room;
    if (evbuffer_reserve_space(wire, (ssize_t)total, &room, 1) != 1)
        return false;
    for (uint8_t *record = room.iov_base; left > 0;) {
        size_t size = MIN(left, stream->longest_content);
        if (evbuffer_remove(plain, record + TLS_HEADER, size) != (int)size ||
            !tls_record_seal(&stream->sending, record, SSL3_RT_APPLICATION_DATA, size))
            return false;
        record += size + TLS_OVERHEAD;
        left -= size;
    }
    room.iov_len = total;
    return evbuffer_commit_space(wire, &room, 1) == 0;
}

bool tls_stream_send(struct tls_stream *stream, struct evbuffer *plain, struct evbuffer *wire)
{
    if (evbuffer_get_length(plain) == 0)
        return true;
    stream->can_send = stream->can_send && (!stream->owes_key_update || send_key_update(stream, wire)) &&
                       send_data(stream, plain, wire);
    if (!stream->can_send)
        ERR_clear_error();
    return stream->can_send;
}

const SSL_CTX *tls_stream_context(const struct tls_stream *stream)
{
    return stream->context;
}

const char *tls_stream_user(const struct tls_stream *stream)
{
    return stream->agreed.user;
}
