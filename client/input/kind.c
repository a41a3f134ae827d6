#include "client/input/kind.h"

#include "client/base/error.h"

#include <string.h>

#define MAGIC(bytes) .magic = (bytes), .length = sizeof(bytes) - 1
#define CONVERT(tool) "convert it with " tool
#define TO_TABLE CONVERT("a tool that writes Parquet or csv")

/* Binary records can start with any bytes, so in a binary format a magic number counts only together with its suffix.
 * Where there is no magic, the suffix counts unless the bytes are text. The first row that fits holds. */
static const struct kind {
    const char *what, *remedy;
    const char *magic;
    size_t length, offset;
    const char *suffixes[3];
    enum packing packing;
    unsigned char free_bits; /* of the magic's first byte */
    bool like_text;          /* text may start with this magic too, so it counts only among binary bytes */
} kinds[] = {
    {MAGIC("\x1f\x8b\x08"), .suffixes = {".gz"}, .packing = PACKING_GZIP},
    {MAGIC("\x28\xb5\x2f\xfd"), .suffixes = {".zst"}, .packing = PACKING_ZSTD},
    /* The sixteen kinds of skippable frame. */
    {MAGIC("\x50\x2a\x4d\x18"), .free_bits = 0x0f, .suffixes = {".zst"}, .packing = PACKING_ZSTD},
    {"a gzip file of an unknown method", "fetch or compress it again", MAGIC("\x1f\x8b")},
    {"compressed with a zstd older than 0.8", CONVERT("unzstd"), MAGIC("\x20\xb5\x2f\xfd"), .free_bits = 0x07},
    {"compressed with bzip2", CONVERT("bunzip2"), MAGIC("1AY&SY"), .offset = 4, .suffixes = {".bz2"}},
    {"compressed with bzip2", CONVERT("bunzip2"), MAGIC("\x17rE8P\x90"), .offset = 4,
     .suffixes = {".bz2"}}, /* of no bytes */
    {"compressed with lzip", CONVERT("lzip -d"), MAGIC("LZIP\x01"), .suffixes = {".lz"}},
    {"compressed with xz", CONVERT("unxz"), MAGIC("\xfd\x37zXZ\0"), .suffixes = {".xz"}},
    {"compressed with lzma", CONVERT("unlzma"), MAGIC("\x5d\0\0"), .suffixes = {".lzma"}},
    {"compressed with lz4", CONVERT("unlz4"), MAGIC("\x04\x22\x4d\x18"), .suffixes = {".lz4"}},
    {"compressed with lz4", CONVERT("unlz4"), MAGIC("\x02\x21\x4c\x18"), .suffixes = {".lz4"}}, /* lz4 -l */
    {"compressed with lzop", CONVERT("lzop -d"), MAGIC("\x89LZO\0"), .suffixes = {".lzo"}},
    {"compressed with compress", CONVERT("uncompress"), MAGIC("\x1f\x9d"), .suffixes = {".Z"}},
    {"compressed with snappy", CONVERT("snzip -d"), MAGIC("\xff\x06\0\0sNaPpY"), .suffixes = {".sz"}},
    {"compressed with snappy", CONVERT("snzip -d"), MAGIC("\x82SNAPPY\0"), .suffixes = {".snappy"}},
    {"a rar archive", CONVERT("unrar x"), MAGIC("Rar!\x1a\x07")},
    {"a spreadsheet", CONVERT("its program's export to csv"), MAGIC("\xd0\xcf\x11\xe0\xa1\xb1")},
    {"a 7z archive", CONVERT("7z x"), MAGIC("7z\xbc\xaf\x27\x1c")},
    {"a zip archive or a spreadsheet", CONVERT("unzip, or export it as csv"), MAGIC("PK\x03\x04")},
    {"a tar archive", CONVERT("tar -xf"), MAGIC("ustar\0"), .offset = 257},
    {"a tar archive", CONVERT("tar -xf"), MAGIC("ustar  \0"), .offset = 257},
    {"a Parquet file", "give --format parquet", MAGIC("PAR1"), .like_text = true},
    {"an encrypted Parquet file", TO_TABLE, MAGIC("PARE"), .like_text = true},
    {"an Avro file", TO_TABLE, MAGIC("Obj\x01"), .like_text = true},
    {"an ORC file", TO_TABLE, MAGIC("ORC"), .like_text = true},
    {"a Hadoop SequenceFile", CONVERT("hadoop fs -text"), MAGIC("SEQ"), .like_text = true},
    {"a Hive RCFile", CONVERT("hive --rcfilecat"), MAGIC("RCF\x01"), .like_text = true},
    {"a Hadoop checksum file", "leave it out", MAGIC("crc\0")},
    {"an Arrow or Feather file", TO_TABLE, MAGIC("ARROW1\0\0")},
    {"an Arrow or Feather file", TO_TABLE, MAGIC("FEA1"), .like_text = true},
    {"an Arrow stream", TO_TABLE, MAGIC("\xff\xff\xff\xff"), .like_text = true},
    {"a NumPy array", CONVERT("its tofile, for --format fixed:BYTES"), MAGIC("\x93NUMPY")},
    {"an HDF5 file", TO_TABLE, MAGIC("\x89HDF\r\n\x1a\n")},
    {"an SQLite database", CONVERT("sqlite3 -csv"), MAGIC("SQLite format 3\0")},
    {"a Python pickle", TO_TABLE, MAGIC("\x80\x04\x95")},
    {"a Python pickle", TO_TABLE, MAGIC("\x80\x05\x95")},
    {"UTF-32 text", CONVERT("iconv -f UTF-32 -t UTF-8"), MAGIC("\xff\xfe\0\0")},
    {"UTF-32 text", CONVERT("iconv -f UTF-32 -t UTF-8"), MAGIC("\0\0\xfe\xff")},
    {"UTF-16 text", CONVERT("iconv -f UTF-16 -t UTF-8"), MAGIC("\xff\xfe")},
    {"UTF-16 text", CONVERT("iconv -f UTF-16 -t UTF-8"), MAGIC("\xfe\xff")},
    {"compressed with Hadoop's snappy", CONVERT("hadoop fs -text"), MAGIC(""), .suffixes = {".snappy"}},
    {"compressed with Hadoop's deflate", CONVERT("hadoop fs -text"), MAGIC(""), .suffixes = {".deflate"}},
    {"compressed with Hadoop's lz4", CONVERT("hadoop fs -text"), MAGIC(""), .suffixes = {".lz4"}},
    {"compressed with Hadoop's lzo", CONVERT("hadoop fs -text"), MAGIC(""), .suffixes = {".lzo_deflate"}},
    {"compressed with brotli", CONVERT("brotli -d"), MAGIC(""), .suffixes = {".br"}},
    /* The second byte tells the level. */
    {"compressed with zlib", CONVERT("pigz -dz"), MAGIC("\x78\x01"), .like_text = true},
    {"compressed with zlib", CONVERT("pigz -dz"), MAGIC("\x78\x5e"), .like_text = true},
    {"compressed with zlib", CONVERT("pigz -dz"), MAGIC("\x78\x9c"), .like_text = true},
    {"compressed with zlib", CONVERT("pigz -dz"), MAGIC("\x78\xda"), .like_text = true},
    {0},
};

static bool has_suffix(const char *path, const char *suffix)
{
    return suffix && strlen(path) >= strlen(suffix) && !strcasecmp(path + strlen(path) - strlen(suffix), suffix);
}

static bool is_named(const struct kind *kind, const char *path)
{
    for (size_t i = 0; i < sizeof kind->suffixes / sizeof *kind->suffixes; i++)
        if (has_suffix(path, kind->suffixes[i]))
            return true;
    return false;
}

bool kind_looks_compressed(const char *path)
{
    for (const struct kind *kind = kinds; kind->magic; kind++)
        if (kind->packing && is_named(kind, path))
            return true;
    return false;
}

static bool has_any(const struct head *head, unsigned char low, unsigned char high)
{
    for (size_t i = 0; i < head->size; i++)
        if ((unsigned char)head->bytes[i] >= low && (unsigned char)head->bytes[i] <= high)
            return true;
    return false;
}

static bool has_controls(const struct head *head)
{
    return has_any(head, 0, '\t' - 1) || has_any(head, '\r' + 1, ' ' - 1);
}

/* Text may have Hive's delimiters (1 to 3), a terminal's escapes and ASCII's separators (27 to 31). */
static bool is_binary(const struct head *head)
{
    return has_any(head, 0, 0) || has_any(head, 4, '\t' - 1) || has_any(head, '\r' + 1, 26);
}

static bool starts_with_magic(const struct kind *kind, const char *bytes, size_t length)
{
    return (char)(bytes[0] & ~kind->free_bits) == kind->magic[0] && !memcmp(bytes + 1, kind->magic + 1, length - 1);
}

static bool fits(const struct kind *kind, const char *path, bool text, const struct head *head)
{
    if (!kind->length)
        return is_named(kind, path) && has_controls(head);
    if (head->size < kind->offset + kind->length) /* a compressed file may be cut off inside its magic number */
        return head->size && kind->packing && is_named(kind, path) && starts_with_magic(kind, head->bytes, head->size);
    return starts_with_magic(kind, head->bytes + kind->offset, kind->length) && (text || is_named(kind, path)) &&
           (!kind->like_text || is_binary(head));
}

static const struct kind *recognise(const char *path, bool text, const struct head *head)
{
    for (const struct kind *kind = kinds; kind->magic; kind++)
        if (fits(kind, path, text, head))
            return kind;
    return NULL;
}

static coord_status refuse(const char *path, const struct kind *kind)
{
    return fail(COORD_ERR_INPUT, "%s is %s, which cannot be read in this format; %s", path, kind->what, kind->remedy);
}

/* UTF-16 without a byte order mark shows in its first two characters, if they are Latin. */
static coord_status refuse_bare_utf16(const char *path, const struct head *head)
{
    const char *bytes = head->bytes;
    if (head->size < 4 || !bytes[0] != !bytes[2] || !bytes[1] != !bytes[3] || !bytes[0] == !bytes[1])
        return COORD_OK;
    return fail(COORD_ERR_INPUT, "%s is UTF-16 text, which cannot be read; convert it with iconv -f UTF-16%s -t UTF-8",
                path, bytes[0] ? "LE" : "BE");
}

static coord_status check_text(const char *path, const struct head *head)
{
    if (strcasestr(basename(path), ".tfrecord") && is_binary(head)) /* it has no magic number */
        return refuse(path, &(struct kind){.what = "a TFRecord file", .remedy = TO_TABLE});
    return refuse_bare_utf16(path, head);
}

coord_status kind_of_stored(const char *path, bool text, const struct head *head, enum packing *packing)
{
    const struct kind *kind = recognise(path, text, head);
    *packing = kind ? kind->packing : PACKING_NONE;
    if (kind)
        return kind->packing ? COORD_OK : refuse(path, kind);
    if (text && kind_looks_compressed(path) && is_binary(head))
        return fail(COORD_ERR_INPUT, "%s is named like a compressed file, but starts like neither gzip, zstd nor text",
                    path);
    return text ? check_text(path, head) : COORD_OK;
}

coord_status kind_check_decoded(const char *path, bool text, const struct head *head)
{
    const struct kind *kind = recognise("", text, head);
    if (kind && kind->packing)
        return fail(COORD_ERR_INPUT, "%s is compressed twice; decompress it once", path);
    if (kind)
        return refuse(path, kind);
    return text ? check_text(path, head) : COORD_OK;
}
