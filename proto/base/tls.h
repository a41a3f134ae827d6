/* TLS 1.3 with the cluster's key, or a user's, as the pre-shared key. No certificate is ever accepted. */
#ifndef PROTO_BASE_TLS_H
#define PROTO_BASE_TLS_H

#include "proto/base/key.h"

#include <openssl/ssl.h>

enum {
    TLS_SECRET = 32 /* bytes of SHA-256, the hash of both our cipher suites */
};

/* What a server learns in a handshake. None of it may be trusted until the handshake has succeeded. */
struct tls_agreement {
    char user[LIMIT_USER + 1]; /* whose key the client has; empty for the cluster's */
    struct tls_secret {
        bool is_known;
        uint8_t bytes[TLS_SECRET];
    } client, server; /* each side's first application traffic secret */
};

/* A client's context offers the key in `path`. A server's accepts that key, which must be the cluster's, and the users'
 * keys that are derived from it. Free it with SSL_CTX_free. On failure NULL, and `why` names the file and the cause. */
SSL_CTX *tls_context(const char *path, bool server, char *why, size_t why_size);

const struct key *tls_key(const SSL_CTX *context);

/* False if either is NULL. */
bool tls_have_same_key(const SSL_CTX *one, const SSL_CTX *other);

/* The server's side of a new connection; NULL for want of memory. It fills in `agreed`, which must outlive it. */
SSL *tls_accept(SSL_CTX *context, struct tls_agreement *agreed);

#endif
