#include "client/input/catalog.h"

#include "client/base/error.h"
#include "proto/base/lengths.h"
#include "proto/base/text.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <string.h>

static coord_status nonsense(void)
{
    return fail(COORD_ERR_PROTOCOL, "the daemon's answer about the input makes no sense");
}

coord_status query_send(struct input_query *query, Wire__InputRequest *ask, Wire__Reply **reply)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_INPUT;
    request.input = ask;
    *reply = NULL;
    coord_status status = query->call(query->context, &request, reply);
    if (status)
        return status;
    if ((*reply)->body_case != WIRE__REPLY__BODY_INPUT) {
        frame_free(*reply);
        *reply = NULL;
        return nonsense();
    }
    query->subject.generation = (*reply)->input->generation;
    return COORD_OK;
}

static coord_status append_spans(struct spans *spans, struct spans more)
{
    if (!more.count)
        return COORD_OK;
    struct span *grown = reallocarray(spans->at, spans->count + more.count, sizeof *grown);
    if (!grown)
        return fail_memory();
    memcpy(grown + spans->count, more.at, more.count * sizeof *grown);
    *spans = (struct spans){grown, spans->count + more.count};
    return COORD_OK;
}

coord_status query_plan(struct input_query *query, Wire__PlanRequest ask, struct spans *spans)
{
    coord_status status = COORD_OK;
    for (bool more = true; !status && more;) {
        Wire__InputRequest request = query->subject;
        request.ask_case = WIRE__INPUT_REQUEST__ASK_PLAN;
        request.plan = &ask;
        Wire__Reply *reply;
        status = query_send(query, &request, &reply);
        if (status)
            break;
        struct spans page = spans_view(reply->input->spans, reply->input->n_spans);
        more = reply->input->more;
        bool valid = spans_valid(page, LIMIT_SPLITS, LIMIT_INPUT_BYTES) && (page.count || !more);
        status = valid ? append_spans(spans, page) : nonsense();
        ask.first += page.count;
        frame_free(reply);
    }
    return status;
}

coord_status catalog_open(struct catalog *catalog, struct input_query *query)
{
    if (catalog->summary)
        return COORD_OK;
    Wire__InputRequest request = query->subject;
    request.ask_case = WIRE__INPUT_REQUEST__ASK_SUMMARY;
    request.summary = true;
    Wire__Reply *reply;
    coord_status status = query_send(query, &request, &reply);
    if (status)
        return status;
    const Wire__InputSummary *summary = reply->input->summary;
    status =
        summary && summary->spec && summary->spec->tasks ? dialect_parse(summary->spec, &catalog->dialect) : nonsense();
    if (!status && (summary->spec->shuffle || summary->spec->balance) && !summary->bytes)
        status = fail(COORD_ERR_INPUT, "the daemon is too old for --shuffle and --balance: upgrade it");
    if (status) {
        frame_free(reply);
        return status;
    }
    catalog->dialect.storage.source = query->source;
    catalog->reply = reply;
    catalog->summary = summary;
    return COORD_OK;
}

/* The first of `count` pieces in order that ends after a position, or `count`. */
static size_t find_piece(const struct piece *pieces, size_t count, uint64_t position)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (pieces[middle].position + pieces[middle].length <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Writes the parts of tidy spans that no piece covers; each span and each piece can cause one. */
static size_t find_gaps(const struct pieces *pieces, struct spans spans, struct span *gaps)
{
    size_t count = 0;
    for (size_t i = 0; i < spans.count; i++) {
        uint64_t begin = spans.at[i].begin, end = spans.at[i].end;
        for (size_t next = find_piece(pieces->at, pieces->count, begin); begin < end; next++) {
            const struct piece *piece = next < pieces->count ? &pieces->at[next] : NULL;
            uint64_t gap_end = piece && piece->position < end ? piece->position : end;
            if (begin < gap_end)
                gaps[count++] = (struct span){.begin = begin, .end = gap_end};
            begin = piece ? piece->position + piece->length : end;
        }
    }
    return count;
}

static coord_status add_piece(struct pieces *pieces, const Wire__Piece *from)
{
    if (from->length > LIMIT_INPUT_BYTES || !from->path.len || from->path.len > LIMIT_PATH ||
        from->n_hosts > LIMIT_PIECE_HOSTS || (from->rows && !from->row_size))
        return nonsense();
    char path[LIMIT_PATH + 1], hosts[LIMIT_PIECE_HOSTS * (LIMIT_HOST + 1)];
    memcpy(path, from->path.data, from->path.len);
    path[from->path.len] = *hosts = '\0';
    for (size_t i = 0; i < from->n_hosts; i++)
        text_append(hosts, sizeof hosts, "%s%s", i ? "," : "", from->hosts[i]);
    return pieces_add(pieces, (struct piece){.path = path,
                                             .hosts = from->n_hosts ? hosts : NULL,
                                             .version = from->version,
                                             .size = from->size,
                                             .modified_ns = from->modified_ns,
                                             .checksum = from->checksum,
                                             .sampled_ns = from->sampled_ns,
                                             .spread_checksum = from->spread_checksum,
                                             .spread_blocks = from->spread_blocks,
                                             .offset = from->offset,
                                             .length = from->length,
                                             .position = from->position,
                                             .rows = from->rows,
                                             .row_size = from->row_size,
                                             .whole = from->whole,
                                             .continues = from->continues,
                                             .aligned = from->aligned,
                                             .only = from->only});
}

/* Takes a piece that must hold the first byte of the gaps, and moves them on past it. */
static coord_status take_piece(struct pieces *pieces, const Wire__Piece *from, struct spans *gaps)
{
    uint64_t end = from->position + from->length;
    if (!gaps->count || from->position > gaps->at->begin || end <= gaps->at->begin)
        return nonsense();
    for (; gaps->count && gaps->at->end <= end; gaps->count--)
        gaps->at++;
    if (gaps->count && gaps->at->begin < end)
        gaps->at->begin = end;
    return add_piece(pieces, from);
}

static coord_status fetch_pieces(struct pieces *pieces, struct input_query *query, struct spans gaps)
{
    coord_status status = COORD_OK;
    while (!status && gaps.count) {
        size_t most = PAGE_BYTES / PIECE_OVERHEAD; /* a page seldom answers more */
        Wire__Spans ask = WIRE__SPANS__INIT;
        ask.spans = (uint64_t *)gaps.at;
        ask.n_spans = (gaps.count < most ? gaps.count : most) * SPAN_NUMBERS;
        Wire__InputRequest request = query->subject;
        request.ask_case = WIRE__INPUT_REQUEST__ASK_PIECES;
        request.pieces = &ask;
        Wire__Reply *reply;
        status = query_send(query, &request, &reply);
        if (!status && !reply->input->n_pieces)
            status = nonsense();
        for (size_t i = 0; !status && i < reply->input->n_pieces; i++)
            status = take_piece(pieces, reply->input->pieces[i], &gaps);
        frame_free(reply);
    }
    return status;
}

static int compare_pieces(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;
    return (a->position > b->position) - (a->position < b->position);
}

coord_status catalog_cover(struct catalog *catalog, struct input_query *query, struct spans spans)
{
    struct pieces *pieces = &catalog->pieces;
    size_t known = pieces->count;
    struct spans needed = {calloc(2 * spans.count + known + 1, sizeof *needed.at), spans.count};
    if (!needed.at)
        return fail_memory();
    for (size_t i = 0; i < spans.count; i++)
        needed.at[i] = (struct span){.begin = spans.at[i].begin, .end = spans.at[i].end};
    spans_tidy(&needed);
    struct spans gaps = {needed.at + needed.count, find_gaps(pieces, needed, needed.at + needed.count)};
    coord_status status = fetch_pieces(pieces, query, gaps);
    if (known && pieces->count > known)
        qsort(pieces->at, pieces->count, sizeof *pieces->at, compare_pieces);
    free(needed.at);
    return status;
}

coord_status catalog_add(struct catalog *catalog, Wire__Piece *const *pieces, size_t count)
{
    struct pieces *all = &catalog->pieces;
    size_t known = all->count;
    coord_status status = COORD_OK;
    for (size_t i = 0; !status && i < count; i++) {
        size_t found = find_piece(all->at, known, pieces[i]->position);
        if (found == known || all->at[found].position != pieces[i]->position)
            status = add_piece(all, pieces[i]);
    }
    if (all->count > known)
        qsort(all->at, all->count, sizeof *all->at, compare_pieces);
    return status;
}

const struct piece *catalog_piece(const struct catalog *catalog, uint64_t position)
{
    return &catalog->pieces.at[find_piece(catalog->pieces.at, catalog->pieces.count, position)];
}

void catalog_clear(struct catalog *catalog)
{
    frame_free(catalog->reply);
    pieces_clear(&catalog->pieces);
    *catalog = (struct catalog){0};
}

struct range catalog_range(const struct catalog *catalog, uint64_t begin, uint64_t end)
{
    const struct piece *first = catalog_piece(catalog, begin);
    const struct piece *last = first;
    while (last->position + last->length < end && last[1].continues && !last->rows)
        last++;
    uint64_t edge = last->position + last->length;
    return (struct range){first, begin, edge < end ? edge : end, first->offset + (begin - first->position)};
}

bool ranges_next(struct ranges *ranges, struct range *range)
{
    if (!ranges->spans.count)
        return false;
    struct span span = *ranges->spans.at;
    *range = catalog_range(ranges->catalog, span.begin > ranges->position ? span.begin : ranges->position, span.end);
    ranges->position = range->end;
    if (range->end == span.end)
        ranges->spans = (struct spans){ranges->spans.at + 1, ranges->spans.count - 1};
    return true;
}
