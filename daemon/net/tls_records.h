/* The protection of TLS 1.3's records in one direction, after the handshake: RFC 8446, sections 5.2 to 5.4, 7.2 and
 * 7.3. OpenSSL does the cryptography; this holds only the keys and the count of records. */
#ifndef DAEMON_NET_TLS_RECORDS_H
#define DAEMON_NET_TLS_RECORDS_H

#include "proto/base/tls.h"

enum {
    TLS_HEADER = SSL3_RT_HEADER_LENGTH,
    TLS_TAG = 16,
    TLS_OVERHEAD = TLS_HEADER + 1 + TLS_TAG, /* around a record's content; the one byte is its type */
    TLS_LONGEST_CONTENT = SSL3_RT_MAX_PLAIN_LENGTH,
};

struct tls_direction {
    const EVP_CIPHER *cipher;
    uint8_t secret[TLS_SECRET];
    uint8_t key[32]; /* AES-128 takes the first half */
    uint8_t iv[12];
    uint64_t sequence; /* of the next record under this key */
};

struct tls_content {
    uint8_t type; /* SSL3_RT_APPLICATION_DATA, for example */
    const uint8_t *bytes;
    size_t size;
};

/* After any of these has returned false, the direction must not be used again. */
bool tls_direction_start(struct tls_direction *direction, const EVP_CIPHER *cipher, const uint8_t secret[TLS_SECRET]);
bool tls_direction_update_key(struct tls_direction *direction);

/* Makes a record of size + TLS_OVERHEAD bytes around the content that is at record + TLS_HEADER. */
bool tls_record_seal(struct tls_direction *direction, uint8_t *record, uint8_t type, size_t size);

/* The size of the whole record, or 0 if no protected record starts so. */
size_t tls_record_size(const uint8_t header[TLS_HEADER]);

/* Decrypts, in place, a whole record that tls_record_size has accepted. False unless it is the peer's next. */
bool tls_record_open(struct tls_direction *direction, uint8_t *record, struct tls_content *content);

#endif
