#include "daemon/store/backup.h"

#include "daemon/core/job/output.h"
#include "proto/backup.h"

#include <errno.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static const char HEADER[] = BACKUP_TITLE "1\n";

enum {
    HEADER_SIZE = sizeof HEADER - 1,
    PIECE_SIZE = 256 << 10, /* holds up other jobs for about a millisecond */
};

struct backup {
    struct store *store;
    EVP_MD_CTX *digest;
    enum {
        AT_HEADER,
        IN_FILE,
        AT_END
    } stage;
    uint64_t offset, size; /* in the state file, and of it */
    uint8_t piece[PIECE_SIZE];
};

static EVP_MD_CTX *digest_new(void)
{
    EVP_MD_CTX *digest = must(EVP_MD_CTX_new());
    return must(EVP_DigestInit_ex(digest, EVP_sha256(), NULL) ? digest : NULL);
}

struct backup *backup_start(struct store *store)
{
    uint64_t size;
    if (!store_freeze(store, &size))
        return NULL;
    struct backup *backup = must(calloc(1, sizeof *backup));
    backup->store = store;
    backup->digest = digest_new();
    backup->size = size;
    return backup;
}

bool backup_next(struct backup *backup, ProtobufCBinaryData *piece)
{
    *piece = (ProtobufCBinaryData){0, backup->piece};
    if (backup->stage == AT_HEADER) {
        memcpy(piece->data, HEADER, piece->len = HEADER_SIZE);
        EVP_DigestUpdate(backup->digest, piece->data, piece->len);
        backup->stage = IN_FILE;
    } else if (backup->offset < backup->size) {
        piece->len = MIN(backup->size - backup->offset, PIECE_SIZE);
        if (!store_read_frozen(backup->store, backup->offset, piece->data, piece->len))
            return false;
        EVP_DigestUpdate(backup->digest, piece->data, piece->len);
        backup->offset += piece->len;
    } else if (backup->stage == IN_FILE) {
        EVP_DigestFinal_ex(backup->digest, piece->data, NULL);
        piece->len = SHA256_DIGEST_LENGTH;
        backup->stage = AT_END;
    }
    return true;
}

void backup_free(struct backup *backup)
{
    if (!backup)
        return;
    store_thaw(backup->store);
    EVP_MD_CTX_free(backup->digest);
    free(backup);
}

/* These two return what is wrong, or NULL. */
static const char *read_header(FILE *file)
{
    char header[HEADER_SIZE] = "";
    if (fread(header, 1, sizeof header, file) < sizeof header && ferror(file))
        return strerror(errno);
    if (memcmp(header, BACKUP_TITLE, strlen(BACKUP_TITLE)) != 0)
        return "it is not a file that 'coordctl backup' wrote";
    return memcmp(header, HEADER, sizeof header) != 0 ? "it is from a newer coordinatord; run that release" : NULL;
}

/* The file may be a pipe, so the bytes that could be its checksum are held back until it has ended. */
static const char *copy_state(FILE *file, FILE *state, EVP_MD_CTX *digest)
{
    static uint8_t bytes[PIECE_SIZE];
    size_t held = 0;
    for (size_t count; (count = fread(bytes + held, 1, sizeof bytes - held, file));) {
        size_t passed = held + count - MIN(held + count, SHA256_DIGEST_LENGTH);
        if (fwrite(bytes, 1, passed, state) < passed)
            return strerror(errno);
        EVP_DigestUpdate(digest, bytes, passed);
        held = held + count - passed;
        memmove(bytes, bytes + passed, held);
    }
    if (ferror(file) || fflush(state) || fsync(fileno(state)))
        return strerror(errno);
    uint8_t checksum[SHA256_DIGEST_LENGTH];
    EVP_DigestFinal_ex(digest, checksum, NULL);
    return held == sizeof checksum && !memcmp(bytes, checksum, held) ? NULL : "it is damaged, or cut short";
}

bool backup_unpack(const char *path, const char *state_path, char *why, size_t why_size)
{
    FILE *file = fopen(path, "re");
    FILE *state = NULL;
    EVP_MD_CTX *digest = digest_new();
    EVP_DigestUpdate(digest, HEADER, HEADER_SIZE);
    const char *fault = file ? read_header(file) : strerror(errno);
    if (!fault)
        fault = (state = fopen(state_path, "wxe")) ? copy_state(file, state, digest) : strerror(errno);
    if (fault)
        snprintf(why, why_size, "cannot restore %s: %s", path, fault);
    EVP_MD_CTX_free(digest);
    if (state)
        fclose(state);
    if (file)
        fclose(file);
    return !fault;
}
