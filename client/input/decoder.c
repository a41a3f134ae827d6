#include "client/input/decoder.h"

#include "client/base/error.h"

#include <limits.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    STORED_SIZE = 32 << 10, /* of compressed bytes at a time: decoding them costs far more than the read */
    GZIP_WINDOW = 15 + 16,  /* zlib's code for the largest window and a gzip wrapper */
    GZIP_FIRST_BYTE = 0x1f,
};

#define TRAILING_BYTES "other bytes follow its compressed data"

struct decoder {
    const char *path;
    z_stream gzip;
    ZSTD_DStream *zstd; /* NULL for gzip */
    ZSTD_inBuffer in;
    bool between_members;
    uint64_t taken, decoded;
    unsigned char stored[STORED_SIZE];
};

struct decoder *decoder_new(enum packing packing, const char *path)
{
    struct decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return NULL;
    decoder->path = path;
    if (packing == PACKING_GZIP && inflateInit2(&decoder->gzip, GZIP_WINDOW) == Z_OK)
        return decoder;
    decoder->zstd = packing == PACKING_ZSTD ? ZSTD_createDStream() : NULL;
    if (!decoder->zstd) {
        free(decoder);
        return NULL;
    }
    /* Large public dumps are made with zstd --long=31, which is past the default. */
    ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
    return decoder;
}

/* Each decodes a step, and returns why the data is bad or else NULL. */
static const char *decode_gzip(struct decoder *decoder, ZSTD_outBuffer *out)
{
    z_stream *gzip = &decoder->gzip;
    if (decoder->between_members && !decoder->stored[decoder->in.pos]) {
        decoder->in.pos++; /* padding, as tapes and some writers leave it */
        return NULL;
    }
    if (decoder->between_members && decoder->stored[decoder->in.pos] != GZIP_FIRST_BYTE)
        return TRAILING_BYTES; /* they may be rows that were appended, so they are not passed over as gzip does */
    if (decoder->between_members)
        inflateReset(gzip);
    gzip->next_in = decoder->stored + decoder->in.pos;
    gzip->avail_in = (uInt)(decoder->in.size - decoder->in.pos);
    gzip->next_out = (Bytef *)out->dst + out->pos;
    gzip->avail_out = out->size - out->pos < UINT_MAX ? (uInt)(out->size - out->pos) : UINT_MAX;
    int result = inflate(gzip, Z_NO_FLUSH);
    decoder->in.pos = (size_t)(gzip->next_in - decoder->stored);
    out->pos = (size_t)(gzip->next_out - (Bytef *)out->dst);
    decoder->between_members = result == Z_STREAM_END;
    return result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR ? NULL
           : gzip->msg                                                       ? gzip->msg
                                                                             : zError(result);
}

static const char *decode_zstd(struct decoder *decoder, ZSTD_outBuffer *out)
{
    size_t result = ZSTD_decompressStream(decoder->zstd, out, &decoder->in);
    decoder->between_members = !result;
    if (ZSTD_getErrorCode(result) == ZSTD_error_prefix_unknown)
        return TRAILING_BYTES;
    if (ZSTD_getErrorCode(result) == ZSTD_error_dictionary_wrong)
        return "it needs a dictionary; convert it with unzstd -D DICTIONARY";
    return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

coord_status decoder_read(struct decoder *decoder, stored_reader *read, void *context, char *out, size_t size,
                          size_t *got)
{
    ZSTD_outBuffer decoded = {out, size, 0};
    for (*got = 0; *got < size; decoder->decoded += decoded.pos - *got, *got = decoded.pos) {
        if (decoder->in.pos == decoder->in.size) {
            decoder->in = (ZSTD_inBuffer){decoder->stored, 0, 0};
            coord_status status = read(context, decoder->stored, STORED_SIZE, &decoder->in.size);
            decoder->taken += decoder->in.size;
            if (status || (!decoder->in.size && decoder->between_members))
                return status;
        }
        const char *fault = decoder->zstd ? decode_zstd(decoder, &decoded) : decode_gzip(decoder, &decoded);
        if (!fault && !decoder->in.size && decoded.pos == *got && !decoder->between_members)
            fault = "it is truncated";
        if (fault)
            return fail(COORD_ERR_INPUT, "cannot decompress the %s file %s: %s", decoder->zstd ? "zstd" : "gzip",
                        decoder->path, fault);
    }
    return COORD_OK;
}

double decoder_ratio(const struct decoder *decoder)
{
    if (!decoder || !decoder->decoded)
        return 1;
    return (double)(decoder->taken - (decoder->in.size - decoder->in.pos)) / (double)decoder->decoded;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder) {
        inflateEnd(&decoder->gzip);
        ZSTD_freeDStream(decoder->zstd);
    }
    free(decoder);
}
