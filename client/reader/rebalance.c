/* --balance: after a commit, the ranks report their readers' progress and hand input to each other.
 *
 * The share's lock is held throughout, so a reader in another thread can neither claim what is being handed over, nor
 * report its end while input is on its way to it. */
#include "client/base/error.h"
#include "client/reader/balance.h"
#include "client/reader/handover.h"
#include "client/reader/share_state.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <string.h>

#define RATE_MEMORY 0.8 /* the weight that the past keeps at each commit: noise evens out, and a change soon shows */

static coord_status gather(coord_group *group, void *all, size_t each, const size_t *sizes, const void *own)
{
    struct collective call = {.kind = COLLECTIVE_ALLGATHER,
                              .purpose = "balance",
                              .in = own,
                              .out = all,
                              .count = each,
                              .counts = sizes,
                              .type = COORD_UINT8};
    return group_run_while(group, &call, WHILE_COMMITTING);
}

/* ---- Reports ---- */

/* For the reader whose first split is `first`. */
static struct balance_report report_reader(struct share *share, struct share_split *first)
{
    struct share_split *end = first + first->reader_splits;
    if (!first->reader_splits || end[-1].route.closed)
        return (struct balance_report){0};
    uint64_t done = 0, total = 0;
    for (const struct share_split *split = first; split < end; split++) {
        if (split->route_pass != first->route_pass)
            return (struct balance_report){0};
        done += split->bytes_read;
        total += split->route.bytes;
    }
    struct pace *pace = &first->pace;
    pace->bytes = pace->bytes * RATE_MEMORY + (done > pace->done ? (double)(done - pace->done) : 0);
    pace->commits = pace->commits * RATE_MEMORY + 1;
    pace->done = done;
    const char *host = worker_identity(share->group->worker)->host;
    return (struct balance_report){.splits = first->reader_splits,
                                   .pass = first->route_pass,
                                   .host = balance_host(host, strlen(host)),
                                   .remaining = total > done ? total - done : 0,
                                   .rate = pace->bytes / pace->commits};
}

static coord_status exchange_reports(struct share *share, struct balance_report *reports)
{
    struct balance_report *own = reports + share->first_split;
    for (uint32_t task = 0; task < share->tasks; task++) {
        own[task] = report_reader(share, &share->splits[task]);
        share->could_balance |= own[task].remaining > 0;
    }
    return gather(share->group, reports, share->tasks * sizeof *reports, NULL, own);
}

/* ---- Giving ---- */

static bool is_own(const struct share *share, uint32_t split)
{
    return split >= share->first_split && split < share->first_split + share->tasks;
}

static coord_status add_piece(Wire__Move *move, const struct piece *piece)
{
    char *hosts[LIMIT_PIECE_HOSTS], names[LIMIT_PIECE_HOSTS * (LIMIT_HOST + 1)];
    Wire__Piece wire;
    piece_to_wire(piece, &wire, hosts, names);
    if (!(move->pieces[move->n_pieces] = frame_copy(&wire)))
        return fail_memory();
    move->n_pieces++;
    return COORD_OK;
}

/* The taker gets the pieces with the spans, so that a move needs no daemon. */
static coord_status add_pieces(Wire__Move *move, const struct catalog *catalog)
{
    if (!(move->pieces = calloc(catalog->pieces.count, sizeof *move->pieces)))
        return fail_memory();
    struct spans spans = spans_view(move->spans, move->n_spans);
    uint64_t covered = 0;
    coord_status status = COORD_OK;
    for (const struct span *span = spans.at; span < spans.at + spans.count; span++)
        while (!status && covered < span->end) {
            const struct piece *piece = catalog_piece(catalog, covered > span->begin ? covered : span->begin);
            covered = piece->position + piece->length;
            status = add_piece(move, piece);
        }
    return status;
}

/* Adds a move with nothing in it yet, which `moves` owns. */
static Wire__Move *add_move(Wire__Moves *moves)
{
    Wire__Move **grown = reallocarray(moves->moves, moves->n_moves + 1, sizeof *grown);
    if (!grown)
        return NULL;
    moves->moves = grown;
    Wire__Move *move = frame_copy(&(Wire__Move)WIRE__MOVE__INIT);
    if (move)
        moves->moves[moves->n_moves++] = move;
    return move;
}

/* Takes from the giver's last split first, and adds to the taker's last, which is the one that it has not finished. */
static coord_status give(struct share *share, const struct balance_report *reports, struct transfer transfer,
                         Wire__Moves *moves)
{
    const struct balance_report *giver = &reports[transfer.from], *taker = &reports[transfer.to];
    coord_status status = COORD_OK;
    for (uint32_t from = transfer.from + giver->splits; !status && transfer.bytes && from-- > transfer.from;) {
        struct share_split *split = &share->splits[from - share->first_split];
        struct spans spans;
        status = handover_take(&split->route, &share->catalog, taker->host, &transfer.bytes, &spans);
        Wire__Move *move = !status && spans.count ? add_move(moves) : NULL;
        if (!move) {
            free(spans.at);
            status = !status && spans.count ? fail_memory() : status;
            continue;
        }
        move->pass = giver->pass;
        move->from = from;
        move->to = transfer.to + taker->splits - 1;
        move->spans = (uint64_t *)spans.at;
        move->n_spans = spans.count * SPAN_NUMBERS;
        status = add_pieces(move, &share->catalog);
        share->net_bytes_given += (int64_t)spans_bytes(spans);
        split->bytes_total = split->route.bytes;
        share->bytes_given += spans_bytes(spans);
    }
    return status;
}

/* The caller frees packed->data. */
static coord_status give_all(struct share *share, const struct balance_report *reports,
                             const struct transfer *transfers, size_t count, ProtobufCBinaryData *packed)
{
    Wire__Moves *moves = frame_copy(&(Wire__Moves)WIRE__MOVES__INIT);
    coord_status status = moves ? COORD_OK : fail_memory();
    for (size_t i = 0; !status && i < count; i++)
        if (is_own(share, transfers[i].from))
            status = give(share, reports, transfers[i], moves);
    if (!status && !(packed->data = malloc(wire__moves__get_packed_size(moves) + 1)))
        status = fail_memory();
    if (!status)
        packed->len = wire__moves__pack(moves, packed->data);
    frame_free(moves);
    return status;
}

/* ---- Taking ---- */

/* The ranks' packed lists, end to end, are one packed list. The caller frees *moves with frame_free. */
static coord_status exchange_moves(coord_group *group, ProtobufCBinaryData own, Wire__Moves **moves)
{
    size_t *sizes = calloc(group->size, sizeof *sizes), total = 0;
    coord_status status = sizes ? gather(group, sizes, sizeof *sizes, NULL, &own.len) : fail_memory();
    for (int rank = 0; !status && rank < group->size; rank++)
        total += sizes[rank];
    uint8_t *all = status ? NULL : malloc(total + 1);
    if (!status)
        status = all ? gather(group, all, 0, sizes, own.data) : fail_memory();
    if (!status && !(*moves = wire__moves__unpack(NULL, total, all)))
        status = fail_memory();
    free(all);
    free(sizes);
    return status;
}

static coord_status take(struct share *share, const Wire__Move *move)
{
    struct share_split *split = &share->splits[move->to - share->first_split];
    struct spans spans = spans_view(move->spans, move->n_spans);
    coord_status status = catalog_add(&share->catalog, move->pieces, move->n_pieces);
    if (!status)
        status = route_append(&split->route, &share->catalog, spans);
    split->bytes_total = split->route.bytes;
    share->net_bytes_given -= (int64_t)spans_bytes(spans);
    share->bytes_taken += spans_bytes(spans);
    return status;
}

static coord_status carry_out(struct share *share, const Wire__Moves *moves, const void *cursors,
                              ProtobufCBinaryData *plan)
{
    schedule_forget_moves(share->schedule, cursors);
    coord_status status = COORD_OK;
    for (size_t i = 0; !status && i < moves->n_moves; i++)
        if (!(status = schedule_add_move(share->schedule, moves->moves[i])) && is_own(share, moves->moves[i]->to))
            status = take(share, moves->moves[i]);
    ProtobufCBinaryData packed;
    if (status || (status = schedule_pack(share->schedule, &packed)))
        return status;
    free(plan->data);
    *plan = packed;
    return COORD_OK;
}

coord_status share_rebalance(struct share *share, const void *cursors, ProtobufCBinaryData *plan)
{
    if (!share->catalog.summary->spec->balance)
        return COORD_OK;
    struct balance_report *reports = calloc(share->schedule->splits, sizeof *reports);
    if (!reports)
        return fail_memory();
    struct transfer *transfers = NULL;
    size_t count = 0;
    ProtobufCBinaryData own = {0};
    Wire__Moves *moves = NULL;
    pthread_mutex_lock(&share->lock);
    coord_status status = exchange_reports(share, reports);
    if (!status)
        status = balance_plan(reports, share->schedule->splits, &transfers, &count);
    if (!status && count && !(status = give_all(share, reports, transfers, count, &own)))
        status = exchange_moves(share->group, own, &moves);
    if (!status && moves && moves->n_moves)
        status = carry_out(share, moves, cursors, plan);
    pthread_mutex_unlock(&share->lock);
    frame_free(moves);
    free(own.data);
    free(transfers);
    free(reports);
    return status;
}
