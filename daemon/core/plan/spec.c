#include "daemon/core/plan/spec.h"

#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/limits.h"
#include "proto/span.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    QUOTED = 512 /* as much of a path as a message shows */
};

uint32_t tasks_of(const Wire__InputSpec *spec)
{
    return spec->tasks ? spec->tasks : 1;
}

uint32_t input_check_spec(const Wire__InputSpec *spec, uint32_t size, char *why, size_t why_size)
{
    for (size_t i = 0; i < spec->n_hosts; i++) {
        if (!spec->hosts[i][0] || strlen(spec->hosts[i]) > LIMIT_HOST) {
            snprintf(why, why_size, "each name in --hosts must have 1 to %d bytes", LIMIT_HOST);
            return CODE_ARGUMENT;
        }
    }
    if (spec->tasks > LIMIT_TASKS)
        snprintf(why, why_size, "--tasks %u is past the limit of %d", spec->tasks, LIMIT_TASKS);
    else if ((uint64_t)size * tasks_of(spec) > LIMIT_SPLITS)
        snprintf(why, why_size, "%u workers with %u tasks each are past the limit of %d splits", size, spec->tasks,
                 LIMIT_SPLITS);
    else
        return 0;
    return CODE_LIMIT;
}

static ProtobufCBinaryData bytes_of(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

/* Each tells whether an option is the same on both sides, and if not writes both values to `why`. */
static bool same_bytes(const char *option, ProtobufCBinaryData job, ProtobufCBinaryData worker, char *why, size_t size)
{
    if (job.len == worker.len && (!job.len || !memcmp(job.data, worker.data, job.len)))
        return true;
    char ours[QUOTED], theirs[QUOTED];
    snprintf(why, size, "this worker's %s differs from the job's: '%s', not '%s'", option,
             text_printable(theirs, sizeof theirs, worker.len ? (char *)worker.data : "", worker.len),
             text_printable(ours, sizeof ours, job.len ? (char *)job.data : "", job.len));
    return false;
}

static bool same_number(const char *option, uint64_t job, uint64_t worker, char *why, size_t size)
{
    if (job != worker)
        snprintf(why, size, "this worker's %s differs from the job's: %" PRIu64 ", not %" PRIu64, option, worker, job);
    return job == worker;
}

static bool same_flag(const char *option, bool job, bool worker, char *why, size_t size)
{
    return same_bytes(option, bytes_of(job ? "on" : "off"), bytes_of(worker ? "on" : "off"), why, size);
}

static ProtobufCBinaryData path_of(const Wire__InputSpec *spec, size_t index)
{
    return index < spec->n_paths ? spec->paths[index] : bytes_of("");
}

static ProtobufCBinaryData delimiter_of(const Wire__InputSpec *spec)
{
    return bytes_of(spec->delimiter[0] ? spec->delimiter : ",");
}

bool input_same_spec(const Wire__InputSpec *job, const Wire__InputSpec *worker, char *why, size_t size)
{
    if (!job) {
        snprintf(why, size, "this worker has --input or --manifest, but the job has no input");
        return false;
    }
    for (size_t i = 0; i < job->n_paths || i < worker->n_paths; i++)
        if (!same_bytes("--input", path_of(job, i), path_of(worker, i), why, size))
            return false;
    return same_bytes("--manifest", job->manifest, worker->manifest, why, size) &&
           same_bytes("--format", bytes_of(job->format), bytes_of(worker->format), why, size) &&
           same_bytes("--delimiter", delimiter_of(job), delimiter_of(worker), why, size) &&
           same_bytes("--escape", bytes_of(job->escape), bytes_of(worker->escape), why, size) &&
           same_flag("--header", job->header, worker->header, why, size) &&
           same_flag("--shuffle", job->shuffle, worker->shuffle, why, size) &&
           same_number("--shuffle", job->seed, worker->seed, why, size) &&
           same_number("--shuffle-window", job->shuffle_window, worker->shuffle_window, why, size) &&
           same_flag("--balance", job->balance, worker->balance, why, size) &&
           same_number("--skip-lines", job->skip_lines, worker->skip_lines, why, size) &&
           same_number("--tasks", tasks_of(job), tasks_of(worker), why, size) &&
           same_number("--max-record", job->max_record, worker->max_record, why, size);
}
