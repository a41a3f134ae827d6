/* coordctl cat: a rank's records on standard output, for programs that never join. */
#include "client/coordctl/pipeline.h"
#include "client/coordctl/place.h"
#include "client/coordctl/share.h"
#include "proto/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    OPTION_RANK,
    OPTION_SPLIT,
    OPTION_HEADER,
    OPTION_INTERLEAVE
};

struct cat {
    struct invocation *invocation;
    struct place place;
    bool is_worker; /* it feeds a rank of its own job, and is no onlooker */
    struct pipeline pipeline;
    struct share share;
    uint64_t records; /* passed so far, under --interleave */
};

static coord_status write_record(void *context, const char *data, size_t length)
{
    const struct cat *cat = context;
    if ((length && !fwrite_unlocked(data, length, 1, stdout)) ||
        fputs_unlocked(cat->share.catalog.dialect.format->terminator, stdout) < 0)
        return fail(COORD_ERR_SYSTEM, "cannot write the records: %m");
    return COORD_OK;
}

/* Each round gives every rank one record. Rounds start at varying ranks, since input may repeat a pattern, such as a
 * positive and then a negative example. */
static coord_status write_record_in_turn(void *context, const char *data, size_t length)
{
    struct cat *cat = context;
    uint64_t size = cat->share.catalog.summary->size, index = cat->records++;
    uint64_t first_rank = index / size * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    return (first_rank + index) % size == (uint64_t)cat->place.rank ? write_record(cat, data, length) : COORD_OK;
}

static coord_status write_interleaved(struct cat *cat)
{
    uint32_t size = cat->share.catalog.summary->size;
    if ((uint32_t)cat->place.rank >= size)
        return fail(COORD_ERR_ARGUMENT, "there is no rank %d in a job of size %" PRIu32, cat->place.rank, size);
    coord_status status = share_visit(&cat->share, cat->share.spans, write_record_in_turn, cat);
    if (!status && cat->records < size)
        return fail(COORD_ERR_INPUT,
                    "--interleave needs a record for each of %" PRIu32 " ranks, and there are %" PRIu64, size,
                    cat->records);
    return status;
}

static coord_status write_share(struct cat *cat)
{
    const char *const *options = cat->invocation->values;
    const struct catalog *catalog = &cat->share.catalog;
    uint64_t tasks = catalog->summary->spec->tasks, task = 0;
    const char *split = options[OPTION_SPLIT];
    if (split && !text_to_number(split, tasks - 1, &task))
        return fail(COORD_ERR_ARGUMENT, "there is no split '%s': each rank has %u (--tasks)", split, (unsigned)tasks);
    if (options[OPTION_HEADER] && !catalog->dialect.has_header)
        return fail(COORD_ERR_ARGUMENT, "the job has no header; create it with --header");
    static char buffer[64 << 10]; /* what a pipe holds */
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    ProtobufCBinaryData header = catalog->summary->header;
    if (options[OPTION_HEADER] && write_record(cat, (const char *)header.data, header.len))
        return COORD_ERR_SYSTEM;
    struct spans spans = cat->share.spans;
    if (split)
        spans = spans_of(spans, (uint64_t)cat->place.rank * tasks + task, 1);
    coord_status status =
        options[OPTION_INTERLEAVE] ? write_interleaved(cat) : share_visit(&cat->share, spans, write_record, cat);
    return !status && fflush(stdout) ? fail(COORD_ERR_SYSTEM, "cannot write the records: %m") : status;
}

static void announce_feeding(struct cat *cat)
{
    Wire__JobRef job;
    Wire__Feed feed = WIRE__FEED__INIT;
    feed.job = &job;
    feed.interleaved = cat->invocation->values[OPTION_INTERLEAVE] != NULL;
    /* It only informs the checks of vw-args, and an older daemon refuses it. */
    if (!ctl_parse_job(cat->place.job, &job))
        ctl_call_any(cat->invocation, &(Wire__Request)CTL_REQUEST(FEED, feed, &feed), NULL);
}

static coord_status feed(struct cat *cat)
{
    bool interleaves = cat->invocation->values[OPTION_INTERLEAVE];
    if (interleaves && cat->invocation->values[OPTION_SPLIT])
        return fail(COORD_ERR_ARGUMENT, "--interleave reads all splits, so it takes no --split");
    coord_status status =
        share_open(cat->invocation, cat->place.job, interleaves ? ALL_RANKS : cat->place.rank, &cat->share);
    if (status == COORD_ERR_NO_JOB && cat->place.is_named_after_run)
        return fail(status, "this launch has no job with input: make one with `coordctl create`, and set COORD_JOB");
    if (status || (status = place_check_size(&cat->place, cat->share.catalog.summary->size)))
        return status;
    if (cat->is_worker)
        announce_feeding(cat);
    return write_share(cat);
}

/* Runs in the guard. The job ends first, so that this is its cause, and not the death of the readers. */
static void fail_after_death(void *context)
{
    struct cat *cat = context;
    const char *what = "has only part of its input: its coordctl cat was killed";
    fprintf(stderr, "coordctl: rank %d %s\n", cat->place.rank, what);
    place_cancel_job(cat->invocation, &cat->place, what);
    pipeline_kill(&cat->pipeline);
}

static void fail_after_error(struct cat *cat)
{
    char what[LIMIT_MESSAGE] = "";
    text_append(what, sizeof what, "cannot read its input: %s", coord_last_error());
    if (cat->invocation->session)
        place_cancel_job(cat->invocation, &cat->place, what);
    pipeline_kill(&cat->pipeline);
}

/* Arguments win over the surroundings, and where they differ from those the command is an onlooker. */
static coord_status choose_place(struct cat *cat)
{
    const char *job = cat->invocation->operands[0], *rank_text = cat->invocation->values[OPTION_RANK];
    struct place *place = &cat->place;
    uint64_t rank = 0;
    if ((job && ctl_parse_job(job, &(Wire__JobRef)WIRE__JOB_REF__INIT)) ||
        (rank_text && ctl_parse_number("rank", rank_text, 0, LIMIT_WORKERS - 1, &rank)))
        return COORD_ERR_ARGUMENT;
    coord_status status = place_read(job, place);
    bool is_own_job = !job || !strcmp(job, place->job), is_own_rank = !rank_text || (int)rank == place->rank;
    cat->is_worker = is_own_job && is_own_rank && (status || *place->job);
    if (status && !rank_text)
        return status;
    if (!cat->is_worker)
        place->size = 0;
    if (job)
        snprintf(place->job, sizeof place->job, "%s", job);
    if (rank_text)
        place->rank = (int)rank;
    if (!*place->job)
        return fail(COORD_ERR_ARGUMENT, "say which job, by its id or name; `coordctl status` lists them");
    if (place->rank < 0)
        return fail(COORD_ERR_ARGUMENT, "whose records? Give --rank or set COORD_RANK, as coordctl run does");
    return COORD_OK;
}

static coord_status run_cat(struct invocation *invocation)
{
    struct cat cat = {.invocation = invocation, .pipeline = pipeline_find()};
    struct guard guard = {0};
    coord_status status = choose_place(&cat);
    if (!status && cat.is_worker && !(status = ctl_act_as_worker(invocation)))
        status = guard_start(&guard, fail_after_death, &cat);
    if (!status)
        status = feed(&cat);
    bool reader_has_stopped = ferror(stdout) && pipeline_is_closed(0);
    if (status && cat.is_worker && !reader_has_stopped)
        fail_after_error(&cat);
    guard_dismiss(&guard);
    share_close(&cat.share);
    return status;
}

static void fail_after_misuse(void)
{
    char complaint[LIMIT_MESSAGE] = "";
    text_append(complaint, sizeof complaint, "%s", coord_last_error());
    struct place place;
    struct pipeline pipeline = pipeline_find();
    if (!place_read(NULL, &place) && place.rank >= 0)
        pipeline_kill(&pipeline);
    error_set("%s", complaint);
}

const struct command cat_command = {
    .name = "cat",
    .usage = "[JOB] [--rank N] [--split N | --interleave] [--header]",
    .summary = "write one rank's records to standard output",
    .description = "Writes a rank's share of the job's input, without joining the job. Lines and\n"
                   "rows end in a newline, paragraphs in a blank line, and binary records in\n"
                   "nothing. Under coordctl run, the job and the rank need not be given, and under\n"
                   "srun, mpirun or torchrun the rank need not:\n"
                   "\n"
                   "  coordctl run -n 8 --input data/ -- sh -c 'coordctl cat | my-program'\n\n"
                   "There it waits for a daemon that is away. If it fails or is killed, the job is\n"
                   "cancelled and the rest of the pipeline killed, which would otherwise succeed on\n"
                   "part of its data. A reader may stop early, as head does.\n",
    .options = {[OPTION_RANK] = {"rank", "N", "whose records (default: COORD_RANK, or the launcher's)", 0},
                [OPTION_SPLIT] = {"split", "N", "only this one of the rank's splits, from 0", 0},
                [OPTION_HEADER] = {"header", NULL, "write the input's header first", 0},
                [OPTION_INTERLEAVE] = {"interleave", NULL, "read all the input, and take turns with the other ranks",
                                       0}},
    .max_operands = 1,
    .run = run_cat,
    .after_misuse = fail_after_misuse,
};
