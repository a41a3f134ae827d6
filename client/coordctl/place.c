#include "client/coordctl/place.h"

#include "client/worker/options.h"
#include "proto/base/text.h"

#include <inttypes.h>
#include <stdio.h>

static coord_status read_settings(const char *job, struct settings *settings)
{
    coord_options options = COORD_OPTIONS_INIT;
    options.job = job;
    return settings_read(&options, settings);
}

coord_status place_read(const char *job, struct place *place)
{
    *place = (struct place){.rank = -1};
    const char *rank_text = ctl_variable("COORD_RANK");
    if (ctl_variable("COORD_JOB"))
        job = ctl_variable("COORD_JOB");
    if (job && ctl_parse_job(job, &(Wire__JobRef)WIRE__JOB_REF__INIT))
        return COORD_ERR_ARGUMENT;
    snprintf(place->job, sizeof place->job, "%s", job ? job : "");
    if (job && rank_text) {
        uint64_t rank;
        if (!text_to_number(rank_text, LIMIT_WORKERS - 1, &rank))
            return fail(COORD_ERR_ARGUMENT, "COORD_RANK must be from 0 to %d, not '%s'", LIMIT_WORKERS - 1, rank_text);
        place->rank = (int)rank;
        return COORD_OK;
    }

    /* To the library, no job is an error. So any name stands in until we know that there is a launcher. */
    struct settings settings;
    coord_status status = read_settings(job ? job : "unnamed", &settings);
    if (status || (!job && (settings.rank < 0 || rank_text)))
        return status;
    place->rank = settings.rank;
    place->size = settings.size;
    place->is_named_after_run = !job;
    if (!job && !(status = read_settings(NULL, &settings)))
        snprintf(place->job, sizeof place->job, "%s", settings.job_name);
    return status;
}

coord_status place_check_size(const struct place *place, uint32_t job_size)
{
    if (place->size && (uint32_t)place->size != job_size)
        return fail(COORD_ERR_REFUSED, "job %s has size %" PRIu32 ", but this launch has size %d", place->job, job_size,
                    place->size);
    return COORD_OK;
}

void place_cancel_job(struct invocation *invocation, const struct place *place, const char *what)
{
    char last_error[LIMIT_MESSAGE] = "", reason[LIMIT_MESSAGE] = "";
    text_append(last_error, sizeof last_error, "%s", coord_last_error());
    text_append(reason, sizeof reason, "rank %d %s", place->rank, what);
    Wire__JobRef job;
    Wire__Cancel cancel = WIRE__CANCEL__INIT;
    cancel.job = &job;
    cancel.reason = reason;
    if (!ctl_parse_job(place->job, &job))
        ctl_call(invocation, &(Wire__Request)CTL_REQUEST(CANCEL, cancel, &cancel), WIRE__REPLY__BODY__NOT_SET, NULL);
    error_set("%s", last_error);
}
