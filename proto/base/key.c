#include "proto/base/key.h"

#include "proto/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    KEY_DIGITS = 2 * KEY_SIZE,
    PATH_SHOWN = 512, /* leaves room for the cause in a message */
};

/* The first word of a user's key file, with the format's version. It is also HKDF's salt, which keeps users' keys apart
 * from the secrets that TLS derives from the cluster's. */
#define USER_KEY_TAG "user-key-1"

const char *user_name_fault(const char *name)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@$";
    if (!*name)
        return "is empty";
    if (strlen(name) > LIMIT_USER)
        return "is longer than 64 bytes";
    return name[strspn(name, allowed)] ? "may have only ASCII letters, digits and . _ - @ $" : NULL;
}

bool key_derive(const struct key *cluster, const char *user, struct key *derived)
{
    if (*cluster->user || user_name_fault(user))
        return false;
    snprintf(derived->user, sizeof derived->user, "%s", user);
    const OSSL_PARAM inputs[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)cluster->bytes, KEY_SIZE),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SALT, USER_KEY_TAG, strlen(USER_KEY_TAG)),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, derived->user, strlen(user)),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *hkdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(hkdf);
    bool is_derived = context && EVP_KDF_derive(context, derived->bytes, KEY_SIZE, inputs) == 1;
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(hkdf);
    return is_derived;
}

static bool fail(const char *verb, const char *path, const char *cause, char *why, size_t why_size)
{
    char shown[PATH_SHOWN];
    snprintf(why, why_size, "cannot %s the key file %s: %s", verb,
             text_printable(shown, sizeof shown, path, strlen(path)), cause);
    return false;
}

static bool parse_key(FILE *file, struct key *key)
{
    _Static_assert(LIMIT_USER == 64 && KEY_DIGITS == 64, "the widths in the formats below");
    *key->user = '\0';
    /* Some editors start a file with a byte order mark. */
    if (fscanf(file, "\xef\xbb\xbf") != 0)
        return false;
    if (fscanf(file, " " USER_KEY_TAG " %64s", key->user) == 1 && user_name_fault(key->user))
        return false;
    char digits[KEY_DIGITS + 1] = "";
    char more;
    size_t size = 0;
    bool valid = fscanf(file, " %64[0-9a-fA-F] %c", digits, &more) == 1 &&
                 OPENSSL_hexstr2buf_ex(key->bytes, KEY_SIZE, &size, digits, '\0') && size == KEY_SIZE;
    OPENSSL_cleanse(digits, sizeof digits);
    return valid;
}

bool key_read(const char *path, struct key *key, char *why, size_t why_size)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return fail("read", path, strerror(errno), why, why_size);
    bool valid = parse_key(file, key);
    if (ferror(file))
        valid = fail("read", path, strerror(errno), why, why_size);
    else if (!valid)
        fail("use", path,
             "it must hold 64 hexadecimal digits and nothing else, or '" USER_KEY_TAG
             "', a user's name and such digits, as 'coordctl keygen' writes them",
             why, why_size);
    fclose(file);
    return valid;
}

bool key_read_cluster_key(const char *path, struct key *key, char *why, size_t why_size)
{
    if (!key_read(path, key, why, why_size))
        return false;
    return !*key->user || fail("use", path, "it is a user's key, and this takes the cluster's", why, why_size);
}

static bool write_key(const char *path, const struct key *key, char *why, size_t why_size)
{
    char digits[KEY_DIGITS + 1];
    OPENSSL_buf2hexstr_ex(digits, sizeof digits, NULL, key->bytes, KEY_SIZE, '\0');
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool written = fd >= 0 && (!*key->user || dprintf(fd, USER_KEY_TAG " %s ", key->user) > 0) &&
                   dprintf(fd, "%s\n", digits) == KEY_DIGITS + 1 && fsync(fd) == 0;
    if (!written)
        fail("create", path, strerror(errno), why, why_size);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 && !written)
        unlink(path);
    OPENSSL_cleanse(digits, sizeof digits);
    return written;
}

bool key_create(const char *path, char *why, size_t why_size)
{
    struct key key = {0};
    if (RAND_priv_bytes(key.bytes, KEY_SIZE) != 1)
        return fail("create", path, "the system gave no random bytes", why, why_size);
    bool written = write_key(path, &key, why, why_size);
    OPENSSL_cleanse(&key, sizeof key);
    return written;
}

bool key_create_for_user(const char *path, const char *user, const char *cluster_path, char *why, size_t why_size)
{
    struct key cluster, key;
    bool written = key_read_cluster_key(cluster_path, &cluster, why, why_size);
    if (written && key_derive(&cluster, user, &key))
        written = write_key(path, &key, why, why_size);
    else if (written)
        written = fail("create", path, "OpenSSL cannot derive a key with HKDF", why, why_size);
    OPENSSL_cleanse(&cluster, sizeof cluster);
    OPENSSL_cleanse(&key, sizeof key);
    return written;
}
