/* TLS 1.3 with the cluster's key, or a user's, as the pre-shared key. No certificate is ever accepted. */
#ifndef PROTO_BASE_TLS_H
#define PROTO_BASE_TLS_H

#include "proto/base/key.h"

#include <openssl/ssl.h>

/* A client's context offers the key in `path`. A server's accepts that key, which must be the cluster's, and the users'
 * keys that are derived from it. Free it with SSL_CTX_free. On failure NULL, and `why` names the file and the cause. */
SSL_CTX *tls_context(const char *path, bool server, char *why, size_t why_size);

const struct key *tls_key(const SSL_CTX *context);

/* False if either is NULL. */
bool tls_have_same_key(const SSL_CTX *one, const SSL_CTX *other);

/* The server's side of a new connection; NULL for want of memory. `user` must outlive it. Once the handshake has
 * succeeded, and not before, `user` says whose key the client has: it is empty for the cluster's. */
SSL *tls_accept(SSL_CTX *context, char user[LIMIT_USER + 1]);

/* Whether a server would fail the handshake of a client that has begun with these bytes. */
bool tls_would_refuse(SSL_CTX *context, const void *bytes, size_t size);

#endif
