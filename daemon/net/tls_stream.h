/* The daemon's end of a TLS connection, without I/O. OpenSSL makes the handshake, and its connection is then freed:
 * that holds 14 KiB however idle it is, while the keys that it agreed on fit in 300 bytes. */
#ifndef DAEMON_NET_TLS_STREAM_H
#define DAEMON_NET_TLS_STREAM_H

#include <event2/buffer.h>
#include <openssl/ssl.h>
#include <stdbool.h>

enum {
    TLS_STREAM_MEMORY = 17 << 10 /* the most that one holds after its handshake: its keys, and a record under way */
};

enum tls_state {
    TLS_GOING,
    TLS_CLOSED, /* the client has said that it will send no more */
    TLS_FAILED, /* its handshake or one of its records is wrong, or memory ran out */
};

struct tls_stream;

/* NULL for want of memory. It keeps a reference to the context. */
struct tls_stream *tls_stream_new(SSL_CTX *context);
void tls_stream_free(struct tls_stream *stream);

/* Takes bytes from the wire. Appends what the client said, up to any fault, to `plain`, and our part of the handshake
 * to `wire`. Once the state is not TLS_GOING it stays so, and bytes are ignored. */
enum tls_state tls_stream_receive(struct tls_stream *stream, const uint8_t *bytes, size_t size, struct evbuffer *plain,
                                  struct evbuffer *wire);

/* Moves all of `plain`, encrypted, to the end of `wire`. Once it has failed, it always does. */
bool tls_stream_send(struct tls_stream *stream, struct evbuffer *plain, struct evbuffer *wire);

const SSL_CTX *tls_stream_context(const struct tls_stream *stream);

/* Whose key the client has proved that it holds: empty for the cluster's. Valid once anything has come to `plain`. */
const char *tls_stream_user(const struct tls_stream *stream);

#endif
