#include "daemon/net/tls_records.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <string.h>

/* The RFC's HKDF-Expand-Label, with an empty context. */
static bool expand(EVP_KDF_CTX *kdf, const char *label, uint8_t *out, size_t size)
{
    const OSSL_PARAM inputs[] = {
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_LABEL, (char *)label, strlen(label)),
        OSSL_PARAM_construct_end(),
    };
    return EVP_KDF_derive(kdf, out, size, inputs) == 1;
}

/* NULL on failure. */
static EVP_KDF_CTX *new_expander(const uint8_t secret[TLS_SECRET])
{
    static const char prefix[] = "tls13 ";
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    const OSSL_PARAM inputs[] = {
        OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)secret, TLS_SECRET),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_PREFIX, (char *)prefix, strlen(prefix)),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *method = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_TLS1_3_KDF, NULL);
    EVP_KDF_CTX *kdf = EVP_KDF_CTX_new(method);
    EVP_KDF_free(method);
    if (kdf && EVP_KDF_CTX_set_params(kdf, inputs) == 1)
        return kdf;
    EVP_KDF_CTX_free(kdf);
    return NULL;
}

bool tls_direction_start(struct tls_direction *direction, const EVP_CIPHER *cipher, const uint8_t secret[TLS_SECRET])
{
    *direction = (struct tls_direction){.cipher = cipher};
    memcpy(direction->secret, secret, TLS_SECRET);
    size_t key_size = (size_t)EVP_CIPHER_get_key_length(cipher);
    EVP_KDF_CTX *kdf = new_expander(secret);
    bool started = kdf && key_size <= sizeof direction->key && expand(kdf, "key", direction->key, key_size) &&
                   expand(kdf, "iv", direction->iv, sizeof direction->iv);
    EVP_KDF_CTX_free(kdf);
    return started;
}

bool tls_direction_update_key(struct tls_direction *direction)
{
    uint8_t next[TLS_SECRET];
    EVP_KDF_CTX *kdf = new_expander(direction->secret);
    bool updated =
        kdf && expand(kdf, "traffic upd", next, sizeof next) && tls_direction_start(direction, direction->cipher, next);
    EVP_KDF_CTX_free(kdf);
    OPENSSL_cleanse(next, sizeof next);
    return updated;
}

static int body_size(const uint8_t header[TLS_HEADER])
{
    return header[3] << 8 | header[4];
}

/* Each call uses up a sequence number, so that no nonce can serve twice. */
static void take_nonce(struct tls_direction *direction, uint8_t *nonce)
{
    memcpy(nonce, direction->iv, sizeof direction->iv);
    uint64_t sequence = direction->sequence++;
    for (size_t i = 0; i < sizeof sequence; i++)
        nonce[sizeof direction->iv - 1 - i] ^= (uint8_t)(sequence >> 8 * i);
}

/* Encrypts the record's body in place and writes its tag, or decrypts it and checks the tag. */
static bool run_cipher(struct tls_direction *direction, uint8_t *record, bool encrypts)
{
    uint8_t nonce[sizeof direction->iv];
    take_nonce(direction, nonce);
    int size = body_size(record) - TLS_TAG;
    uint8_t *body = record + TLS_HEADER, *tag = body + size;
    int written;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    bool succeeded = context && EVP_CipherInit_ex2(context, direction->cipher, direction->key, nonce, encrypts, NULL) &&
                     (encrypts || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, TLS_TAG, tag) > 0) &&
                     EVP_CipherUpdate(context, NULL, &written, record, TLS_HEADER) &&
                     EVP_CipherUpdate(context, body, &written, body, size) && written == size &&
                     EVP_CipherFinal_ex(context, tag, &written) > 0 &&
                     (!encrypts || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TLS_TAG, tag) > 0);
    EVP_CIPHER_CTX_free(context);
    return succeeded;
}

bool tls_record_seal(struct tls_direction *direction, uint8_t *record, uint8_t type, size_t size)
{
    size_t body = size + TLS_OVERHEAD - TLS_HEADER;
    const uint8_t header[TLS_HEADER] = {SSL3_RT_APPLICATION_DATA, TLS1_2_VERSION_MAJOR, TLS1_2_VERSION_MINOR,
                                        (uint8_t)(body >> 8), (uint8_t)body};
    memcpy(record, header, sizeof header);
    record[TLS_HEADER + size] = type;
    return run_cipher(direction, record, true);
}

size_t tls_record_size(const uint8_t header[TLS_HEADER])
{
    size_t size = TLS_HEADER + (size_t)body_size(header);
    bool is_in_range = size >= TLS_OVERHEAD && size <= TLS_OVERHEAD + TLS_LONGEST_CONTENT;
    return header[0] == SSL3_RT_APPLICATION_DATA && is_in_range ? size : 0;
}

bool tls_record_open(struct tls_direction *direction, uint8_t *record, struct tls_content *content)
{
    if (!run_cipher(direction, record, false))
        return false;
    /* The content is followed by its type, and that by any number of zeros. */
    const uint8_t *body = record + TLS_HEADER;
    size_t size = (size_t)body_size(record) - TLS_TAG;
    while (size > 0 && body[size - 1] == 0)
        size--;
    if (size == 0)
        return false;
    *content = (struct tls_content){.type = body[size - 1], .bytes = body, .size = size - 1};
    return true;
}
