/* The identity of the cluster's key is "coordinatord", and that of a user's "coordinatord:NAME". So
 * `openssl s_client -psk KEY -psk_identity coordinatord` can connect too. */
#include "proto/base/tls.h"

#include <openssl/err.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define CLUSTER_IDENTITY "coordinatord"
#define USER_IDENTITY CLUSTER_IDENTITY ":"

/* Where a context keeps its key. OpenSSL hands these slots out once for a process. */
static int key_slot = -1;
static pthread_once_t key_slot_once = PTHREAD_ONCE_INIT;

static void free_key(void *parent, void *key, CRYPTO_EX_DATA *data, int slot, long number, void *argument)
{
    (void)parent, (void)data, (void)slot, (void)number, (void)argument;
    OPENSSL_clear_free(key, sizeof(struct key));
}

static void claim_key_slot(void)
{
    key_slot = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_key);
}

const struct key *tls_key(const SSL_CTX *context)
{
    return SSL_CTX_get_ex_data(context, key_slot);
}

bool tls_have_same_key(const SSL_CTX *one, const SSL_CTX *other)
{
    return one && other && CRYPTO_memcmp(tls_key(one)->bytes, tls_key(other)->bytes, KEY_SIZE) == 0;
}

/* A client may name several identities. OpenSSL stops at the first for which this gives a key, and the handshake fails
 * unless the client has that key. So the name that is noted last is the one that was proved. */
static unsigned find_key(SSL *ssl, const char *identity, unsigned char *bytes, unsigned room)
{
    const struct key *cluster = tls_key(SSL_get_SSL_CTX(ssl));
    struct key key = *cluster;
    bool is_known = strncmp(identity, USER_IDENTITY, strlen(USER_IDENTITY)) == 0
                        ? key_derive(cluster, identity + strlen(USER_IDENTITY), &key)
                        : strcmp(identity, CLUSTER_IDENTITY) == 0;
    unsigned size = is_known && room >= KEY_SIZE ? KEY_SIZE : 0;
    if (size) {
        memcpy(bytes, key.bytes, KEY_SIZE);
        memcpy(SSL_get_app_data(ssl), key.user, sizeof key.user);
    }
    OPENSSL_cleanse(&key, sizeof key);
    return size;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room, unsigned char *bytes,
                          unsigned room)
{
    (void)hint;
    const struct key *key = tls_key(SSL_get_SSL_CTX(ssl));
    if (room < KEY_SIZE)
        return 0;
    snprintf(identity, identity_room, "%s%s", *key->user ? USER_IDENTITY : CLUSTER_IDENTITY, key->user);
    memcpy(bytes, key->bytes, KEY_SIZE);
    return KEY_SIZE;
}

static bool configure(SSL_CTX *context, bool server)
{
    if (server) {
        SSL_CTX_set_psk_server_callback(context, find_key);
    } else {
        SSL_CTX_set_psk_client_callback(context, offer_key);
        /* With no trusted authority, a server that answers with a certificate is refused. */
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    }
    /* Frames carry their own length, so a connection cut short needs no closing alert to be noticed. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context,
                     SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* Thousands of workers connect at once, and P-384, which some systems put first, takes 3 ms of the daemon each.
     * Where a group is not available, the system's list stays. */
    SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384");
    /* A key given by these callbacks goes with SHA-256. */
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) && SSL_CTX_set_num_tickets(context, 0) &&
           SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256");
}

SSL_CTX *tls_context(const char *path, bool server, char *why, size_t why_size)
{
    pthread_once(&key_slot_once, claim_key_slot);
    struct key *key = OPENSSL_zalloc(sizeof *key);
    SSL_CTX *context = SSL_CTX_new(server ? TLS_server_method() : TLS_client_method());
    if (!key || !context || !configure(context, server) || !SSL_CTX_set_ex_data(context, key_slot, key)) {
        OPENSSL_free(key);
        snprintf(why, why_size, "cannot use the key: OpenSSL cannot set up TLS 1.3");
    } else if (server ? key_read_cluster_key(path, key, why, why_size) : key_read(path, key, why, why_size)) {
        return context;
    }
    SSL_CTX_free(context);
    return NULL;
}

SSL *tls_accept(SSL_CTX *context, char user[LIMIT_USER + 1])
{
    SSL *ssl = SSL_new(context);
    if (!ssl || !SSL_set_app_data(ssl, user)) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_accept_state(ssl);
    return ssl;
}

bool tls_would_refuse(SSL_CTX *context, const void *bytes, size_t size)
{
    char user[LIMIT_USER + 1];
    SSL *ssl = tls_accept(context, user);
    if (!ssl)
        return false;
    BIO *in = BIO_new(BIO_s_mem());
    SSL_set_bio(ssl, in, BIO_new(BIO_s_null()));
    bool refuses = BIO_write(in, bytes, (int)size) > 0 && SSL_get_error(ssl, SSL_do_handshake(ssl)) == SSL_ERROR_SSL;
    ERR_clear_error();
    SSL_free(ssl);
    return refuses;
}
