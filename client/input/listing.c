#include "client/input/listing.h"

#include "client/base/error.h"
#include "client/input/find.h"
#include "client/input/format_header.h"
#include "client/input/identity.h"
#include "client/input/kind.h"
#include "client/input/records.h"
#include "client/input/row_groups.h"
#include "proto/base/text.h"
#include "proto/frame.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    MIN_STRIDE = 1 << 20,  /* between known record starts: a reader scans this far in about a millisecond */
    MAX_ANCHORS = 1 << 18, /* in a whole list, however large its files */
    TITLE_SHOWN = 60,
};

struct listing {
    struct dialect dialect;
    struct pieces pieces;
    ProtobufCBinaryData header;
    const char *header_path; /* while listing, the file that it came from */
    uint64_t digest, content_digest, sample_digest;
    Wire__PassedOver passed_over;
};

/* The search for record starts in files that cannot be entered just anywhere. */
struct scan {
    uint64_t stride, done, total;
    listing_progress *progress;
    void *context;
};

/* Opens no file, so that a bad option is refused before a long listing. */
static coord_status check_spec(const Wire__InputSpec *spec, struct dialect *dialect)
{
    if (spec->tasks > LIMIT_TASKS)
        return fail(COORD_ERR_LIMIT, "--tasks %u is past the limit of %d", spec->tasks, LIMIT_TASKS);
    if (spec->n_paths && spec->manifest.len)
        return fail(COORD_ERR_ARGUMENT, "give either --input or --manifest, not both");
    return dialect_parse(spec, dialect);
}

coord_status listing_check_spec(const Wire__InputSpec *spec)
{
    struct dialect dialect;
    return check_spec(spec, &dialect);
}

/* The first header becomes the job's, and later ones must agree with it. */
static coord_status take_header(struct listing *listing, const struct records *records)
{
    if (listing->header.data)
        return records_check_header(records, listing->header, listing->header_path);
    if (!records->header.data)
        return COORD_OK;
    listing->header = (ProtobufCBinaryData){records->header.len, malloc(records->header.len + 1)};
    if (!listing->header.data)
        return fail_memory();
    memcpy(listing->header.data, records->header.data, records->header.len);
    listing->header_path = records->stream.source.file->path;
    return header_check(records);
}

static void report(const struct scan *scan, uint64_t bytes)
{
    if (scan->progress)
        scan->progress(scan->context, scan->done + bytes, scan->total);
}

/* Adds a piece for each stride of the file but the last, which is left in *piece. */
static coord_status scan_file(struct listing *listing, struct records *records, const struct scan *scan,
                              struct piece *piece)
{
    struct record record;
    coord_status status;
    while (!(status = records_next(records, &record))) {
        if (record.offset - piece->offset < scan->stride)
            continue;
        piece->length = record.offset - piece->offset;
        status = pieces_add(&listing->pieces, *piece);
        if (status)
            break;
        piece->offset = record.offset;
        piece->continues = true;
        report(scan, record.offset);
    }
    return status == COORD_END ? COORD_OK : status;
}

static bool needs_scan(const struct listing *listing, const struct scan *scan, const struct piece *file)
{
    return listing->dialect.format->entry == ENTER_AT_ANCHOR && file->size > scan->stride && !path_is_url(file->path);
}

static coord_status check_size(const struct dialect *dialect, const struct piece *file)
{
    if (dialect->record_size && file->size % dialect->record_size)
        return fail(COORD_ERR_INPUT, "%s has %" PRIu64 " bytes, which is no multiple of the record size %" PRIu64,
                    file->path, file->size, dialect->record_size);
    if (dialect->format->entry == ENTER_NEVER && file->size > dialect->max_record)
        return fail(COORD_ERR_LIMIT, "%s is past the limit of %" PRIu64 " bytes a record; raise --max-record",
                    file->path, dialect->max_record);
    return COORD_OK;
}

static coord_status refuse_title(const struct records *records, struct record record)
{
    const struct dialect *dialect = records->dialect;
    coord_bytes header = {records->header.data, records->header.len}, row = {record.data, record.length};
    coord_bytes first = header.data ? header : row;
    if (!dialect->format->is_title || !dialect->format->is_title(first))
        return COORD_OK;
    return fail(COORD_ERR_INPUT, "%s starts with '%.*s', which is no part of a table; pass over it with --skip-lines",
                records->stream.source.file->path, (int)MIN(first.size, TITLE_SHOWN), (const char *)first.data);
}

/* Adds the pieces of a file that has just been opened; none if it has no record. */
static coord_status add_pieces(struct listing *listing, struct records *records, const struct scan *scan)
{
    const struct dialect *dialect = &listing->dialect;
    struct piece piece = *records->stream.source.file;
    bool compressed = records_compressed(records), single = dialect->format->entry == ENTER_NEVER;
    struct record first = {0};
    coord_status status = compressed ? COORD_OK : check_size(dialect, &piece);
    if (!status && !single && !(status = records_next(records, &first)))
        status = refuse_title(records, first);
    piece.whole = compressed || single;
    piece.aligned = !piece.whole;
    piece.offset = piece.whole ? 0 : first.offset;
    if (!status && !piece.whole && needs_scan(listing, scan, &piece))
        status = scan_file(listing, records, scan, &piece);
    if (status)
        return status == COORD_END ? COORD_OK : status;
    piece.length = piece.size ? piece.size - piece.offset : 1;
    return pieces_add(&listing->pieces, piece);
}

/* Opening every object would take long, so its name tells whether it is compressed, as in a manifest. */
static coord_status add_unopened(struct listing *listing, struct piece piece)
{
    bool compressed = kind_looks_compressed(piece.path), single = listing->dialect.format->entry == ENTER_NEVER;
    coord_status status = compressed ? COORD_OK : check_size(&listing->dialect, &piece);
    if (status || (!piece.size && !single))
        return status;
    piece.whole = compressed || single;
    piece.length = piece.size ? piece.size : 1;
    return pieces_add(&listing->pieces, piece);
}

static coord_status examine_file(struct listing *listing, struct records *records, const struct scan *scan,
                                 const struct piece *file)
{
    bool is_object = path_is_url(file->path), lacks_header = listing->dialect.has_header && !listing->header.data;
    coord_status status = COORD_OK;
    if ((!is_object || (lacks_header && file->size)) && !(status = records_open(records, &listing->dialect, file)))
        status = take_header(listing, records);
    if (status)
        return status;
    return is_object ? add_unopened(listing, *file) : add_pieces(listing, records, scan);
}

static coord_status examine_files(struct listing *listing, const struct pieces *files, struct scan *scan)
{
    scan->stride = MIN_STRIDE;
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->count; i++)
        bytes += files->at[i].size;
    if (bytes / MAX_ANCHORS > scan->stride)
        scan->stride = bytes / MAX_ANCHORS;
    for (size_t i = 0; i < files->count; i++)
        scan->total += needs_scan(listing, scan, &files->at[i]) ? files->at[i].size : 0;
    struct records records = {0};
    coord_status status = COORD_OK;
    for (size_t i = 0; !status && i < files->count; i++) {
        status = examine_file(listing, &records, scan, &files->at[i]);
        if (!status && needs_scan(listing, scan, &files->at[i])) {
            scan->done += files->at[i].size;
            report(scan, 0);
        }
    }
    records_close(&records);
    if (scan->done < scan->total)
        report(scan, scan->total - scan->done);
    return status;
}

static size_t count_files(const struct pieces *pieces)
{
    size_t count = 0;
    for (size_t i = 0; i < pieces->count; i++)
        count += !pieces->at[i].continues;
    return count;
}

static coord_status list_paths(struct listing *listing, const Wire__InputSpec *spec, struct scan *scan)
{
    struct pieces files = {0};
    coord_status status =
        find_files(&listing->dialect.storage, spec->paths, spec->n_paths, &files, &listing->passed_over);
    if (!status && dialect_has_rows(&listing->dialect))
        status = row_groups_list(&listing->dialect.storage, spec, &files, &listing->pieces, &listing->header);
    else if (!status)
        status = examine_files(listing, &files, scan);
    if (!status && !listing->pieces.count) {
        ProtobufCBinaryData first = spec->n_paths ? spec->paths[0] : (ProtobufCBinaryData){0, (uint8_t *)""};
        status = fail(COORD_ERR_INPUT, "the input is empty: %.*s%s has no %s", (int)first.len, (const char *)first.data,
                      spec->n_paths > 1 ? " with the other paths" : "",
                      files.count ? "records" : "files, other than those whose names start with _ or .");
    }
    if (!status)
        status = identify_local_files(&listing->pieces, spec->checksum, scan->progress, scan->context);
    if (!status && spec->checksum)
        status = identify_objects(&listing->pieces, listing->dialect.storage.source);
    listing->passed_over.empty = files.count - count_files(&listing->pieces);
    pieces_clear(&files);
    return status;
}

/* The job keeps its header for ranks with nothing to read, so one file of a manifest must be readable here. */
static coord_status find_header(struct listing *listing, const char *manifest)
{
    struct records records = {0};
    coord_status status = COORD_OK;
    for (size_t i = 0; !status && !listing->header.data && i < listing->pieces.count; i++) {
        const struct piece *piece = &listing->pieces.at[i];
        struct stat facts;
        if (piece->continues || stat(piece->path, &facts) || (uint64_t)facts.st_size != piece->size)
            continue;
        status = records_open(&records, &listing->dialect, piece);
        if (!status)
            status = take_header(listing, &records);
    }
    records_close(&records);
    if (status || listing->header.data)
        return status;
    return fail(COORD_ERR_INPUT,
                "--header needs a file of %s to be on this host, with the size given; or use --skip-lines 1", manifest);
}

static coord_status list_manifest(struct listing *listing, const Wire__InputSpec *spec)
{
    char *path = strndup((const char *)spec->manifest.data, spec->manifest.len);
    coord_status status =
        path ? manifest_read(path, &listing->dialect, &listing->pieces, &listing->passed_over) : fail_memory();
    if (!status && !listing->pieces.count)
        status = fail(COORD_ERR_INPUT, "the input is empty: the manifest %s lists no bytes", path);
    if (!status && spec->header)
        status = find_header(listing, path);
    free(path);
    return status;
}

static uint64_t hash_numbers(uint64_t hash, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hash = text_hash(hash, &(uint64_t){htole64(numbers[i])}, sizeof *numbers);
    return hash;
}

static uint64_t hash_options(const struct dialect *dialect)
{
    uint64_t options[] = {dialect->record_size, dialect->skip_lines, (uint8_t)dialect->delimiter, dialect->has_header};
    uint64_t hash = text_hash(TEXT_HASH_START, dialect->format->name, strlen(dialect->format->name) + 1);
    hash = hash_numbers(hash, options, sizeof options / sizeof *options);
    return dialect->escape && dialect->escape != '"' ? text_hash(hash, &dialect->escape, 1) : hash;
}

static uint64_t hash_listed_facts(uint64_t hash, const struct piece *piece)
{
    uint64_t facts[] = {piece->size, (uint64_t)piece->modified_ns, piece->offset};
    hash = hash_numbers(text_hash(hash, piece->path, strlen(piece->path) + 1), facts, 3);
    return piece->version ? text_hash(hash, piece->version, strlen(piece->version)) : hash;
}

static bool is_checksummed_in_full(const struct piece *piece)
{
    return piece->checksum && !piece_is_sampled(piece);
}

static bool are_checksummed_in_full(const struct pieces *pieces)
{
    for (size_t i = 0; i < pieces->count; i++)
        if (!is_checksummed_in_full(&pieces->at[i]))
            return false;
    return true;
}

/* A local file may have been fetched to another place. Of its path only the KEY=VALUE folders count, which are data. */
static uint64_t hash_local_file(uint64_t hash, const struct piece *piece)
{
    for (const char *name = piece->path, *slash; (slash = strchr(name, '/')); name = slash + 1)
        if (memchr(name, '=', (size_t)(slash - name)))
            hash = text_hash(hash, name, (size_t)(slash + 1 - name));
    return hash_numbers(hash, (uint64_t[]){piece->size, piece->checksum, piece->offset}, 3);
}

static uint64_t hash_content(uint64_t hash, const struct piece *piece)
{
    return is_checksummed_in_full(piece) ? hash_local_file(hash, piece) : hash_listed_facts(hash, piece);
}

static uint64_t hash_sample(uint64_t hash, const struct piece *piece)
{
    hash =
        path_is_url(piece->path) ? text_hash(hash, piece->path, strlen(piece->path) + 1) : hash_local_file(hash, piece);
    return hash_numbers(hash, (uint64_t[]){piece->size, piece->spread_checksum}, 2);
}

/* Checkpoints hold these digests, so what goes into them is fixed. */
static uint64_t digest_of(const struct listing *listing, uint64_t (*hash_file)(uint64_t, const struct piece *))
{
    uint64_t hash = hash_options(&listing->dialect);
    for (size_t i = 0; i < listing->pieces.count; i++) {
        const struct piece *piece = &listing->pieces.at[i];
        if (!piece->continues)
            hash = hash_file(hash, piece);
        if (piece->rows) /* these fix the order of a shuffle */
            hash = hash_numbers(hash, (uint64_t[]){piece->rows, piece->row_size, piece->length}, 3);
    }
    return hash;
}

coord_status listing_make(const Wire__InputSpec *spec, const coord_source *source, listing_progress *progress,
                          void *context, struct listing **listing)
{
    struct scan scan = {.progress = progress, .context = context};
    struct listing *made = calloc(1, sizeof *made);
    coord_status status = made ? check_spec(spec, &made->dialect) : fail_memory();
    if (!status) {
        made->dialect.storage.source = source;
        wire__passed_over__init(&made->passed_over);
        status = spec->manifest.len ? list_manifest(made, spec) : list_paths(made, spec, &scan);
    }
    if (!status)
        made->digest = digest_of(made, hash_listed_facts);
    if (!status && spec->checksum && !spec->manifest.len)
        made->content_digest = digest_of(made, hash_content);
    if (!status && made->content_digest && !are_checksummed_in_full(&made->pieces))
        made->sample_digest = digest_of(made, hash_sample);
    if (status)
        listing_free(made);
    *listing = status ? NULL : made;
    return status;
}

/* Room for a page, and for the piece that fills it. A host's name takes at least two bytes of a list. */
struct page {
    Wire__Piece pieces[PAGE_BYTES / PIECE_OVERHEAD + 1], *pointers[PAGE_BYTES / PIECE_OVERHEAD + 1];
    char *hosts[PAGE_BYTES / 2 + LIMIT_PIECE_HOSTS];
    char names[PAGE_BYTES + LIMIT_PIECE_HOSTS * 256];
};

/* Returns how many pieces fit. */
static size_t fill_page(struct page *page, const struct piece *pieces, size_t most)
{
    char **hosts = page->hosts, *names = page->names;
    size_t count = 0;
    for (size_t bytes = 0; count < most && bytes < PAGE_BYTES; count++) {
        Wire__Piece *piece = page->pointers[count] = &page->pieces[count];
        size_t hosts_size = piece_to_wire(&pieces[count], piece, hosts, names);
        hosts += piece->n_hosts;
        names += hosts_size;
        bytes += PIECE_OVERHEAD + piece->path.len + strlen(piece->version) + hosts_size;
    }
    return count;
}

coord_status listing_send(const struct listing *listing, uint64_t job, daemon_call *call, void *context)
{
    struct page *room = malloc(sizeof *room);
    if (!room)
        return fail_memory();
    Wire__FilePage page = WIRE__FILE_PAGE__INIT;
    page.digest = listing->digest;
    page.content_digest = listing->content_digest;
    page.sample_digest = listing->sample_digest;
    page.pieces = room->pointers;
    Wire__InputRequest input = WIRE__INPUT_REQUEST__INIT;
    input.job = job;
    input.ask_case = WIRE__INPUT_REQUEST__ASK_FILES;
    input.files = &page;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_INPUT;
    request.input = &input;
    coord_status status = COORD_OK;
    for (; !status && !page.last; page.first += (uint32_t)page.n_pieces) {
        page.header = page.first ? (ProtobufCBinaryData){0} : listing->header;
        page.passed_over = page.first ? NULL : (Wire__PassedOver *)&listing->passed_over;
        page.n_pieces = fill_page(room, listing->pieces.at + page.first, listing->pieces.count - page.first);
        page.last = page.first + page.n_pieces == listing->pieces.count;
        Wire__Reply *reply = NULL;
        status = call(context, &request, &reply);
        frame_free(reply);
    }
    free(room);
    return status;
}

void listing_free(struct listing *listing)
{
    if (listing) {
        pieces_clear(&listing->pieces);
        free(listing->header.data);
        free(listing->passed_over.hidden_example.data);
    }
    free(listing);
}
