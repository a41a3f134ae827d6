/* coordctl create, and the making of a job for other commands. */
#include "client/coordctl/create.h"

#include "client/coordctl/input.h"
#include "client/coordctl/table.h"
#include "proto/frame.h"
#include "proto/limits.h"
#include "proto/url.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

void ctl_refer_to(const Wire__Standing *standing, Wire__JobRef *job)
{
    *job = (Wire__JobRef)WIRE__JOB_REF__INIT;
    job->id = standing->job;
    job->created_ms = standing->created_ms;
}

coord_status ctl_send_listing(struct invocation *invocation, const struct listing *listing, Wire__JobRef *job)
{
    coord_status status = listing_send(listing, job->id, ctl_call_any, invocation);
    if (status) {
        Wire__Cancel cancel = WIRE__CANCEL__INIT;
        cancel.job = job;
        cancel.reason = (char *)coord_last_error();
        session_post(invocation->session, &(Wire__Request)CTL_REQUEST(CANCEL, cancel, &cancel), false);
    }
    return status;
}

static coord_status send_job(struct invocation *invocation, bool launched, const struct listing *listing,
                             Wire__JobRef *job)
{
    uint8_t token[TOKEN_SIZE];
    if (getrandom(token, sizeof token, 0) != sizeof token)
        return fail(COORD_ERR_SYSTEM, "cannot get random bytes: %m");
    Wire__Create create = WIRE__CREATE__INIT;
    create.spec = invocation->spec;
    create.launched = launched;
    create.token = (ProtobufCBinaryData){sizeof token, token};
    Wire__Reply *reply;
    coord_status status =
        ctl_call(invocation, &(Wire__Request)CTL_REQUEST(CREATE, create, &create), WIRE__REPLY__BODY_STANDING, &reply);
    if (status)
        return status;
    ctl_refer_to(reply->standing, job);
    frame_free(reply);
    return listing ? ctl_send_listing(invocation, listing, job) : COORD_OK;
}

void ctl_warn_of_plan(struct invocation *invocation, uint64_t job)
{
    Wire__InputRequest ask = WIRE__INPUT_REQUEST__INIT;
    ask.job = job;
    ask.ask_case = WIRE__INPUT_REQUEST__ASK_SPLITS;
    Wire__Reply *reply;
    if (ctl_call(invocation, &(Wire__Request)CTL_REQUEST(INPUT, input, &ask), WIRE__REPLY__BODY_INPUT, &reply))
        return;
    if (reply->input->status && *reply->input->status->warning)
        print_line(stderr, "coordctl: warning: %s", reply->input->status->warning);
    frame_free(reply);
}

coord_status ctl_check_daemon_supports(struct invocation *invocation, const Wire__InputSpec *input)
{
    if (!input || (!input->shuffle && !input->balance && !*input->escape && !input_is_listed_by_worker(input)))
        return COORD_OK;
    coord_status status = invocation->session ? COORD_OK : ctl_connect(invocation, NULL);
    if (status || session_dead_ms(invocation->session))
        return status;
    return fail(COORD_ERR_REFUSED, "the daemon is too old for %s: upgrade the one at %s, which is of release 0.1.0",
                input->shuffle   ? "--shuffle"
                : input->balance ? "--balance"
                : *input->escape ? "--escape"
                                 : "URLs and Parquet",
                invocation->address);
}

coord_status ctl_list_input(struct invocation *invocation, struct listing **listing)
{
    coord_status status = COORD_OK;
    const Wire__InputSpec *input = invocation->spec->input;
    if (input_is_listed_by_worker(input))
        status = listing_check_spec(input);
    else if (input)
        status = listing_make(input, NULL, ctl_scan_progress(), NULL, listing);
    return status ? status : ctl_check_daemon_supports(invocation, input);
}

coord_status ctl_create(struct invocation *invocation, bool launched, Wire__JobRef *job)
{
    struct listing *listing = NULL;
    coord_status status = ctl_list_input(invocation, &listing);
    if (!status)
        status = send_job(invocation, launched, listing, job);
    if (!status && listing && launched) /* only a launcher knows the hosts, and so the plan, in advance */
        ctl_warn_of_plan(invocation, job->id);
    listing_free(listing);
    return status;
}

static coord_status create(struct invocation *invocation)
{
    uint64_t size;
    coord_status status = ctl_parse_number("size", invocation->values[0], 1, LIMIT_WORKERS, &size);
    if (status)
        return status;
    invocation->spec->size = (uint32_t)size;
    Wire__JobRef job;
    if (!(status = ctl_create(invocation, false, &job)))
        printf("%" PRIu64 "\n", job.id);
    return status;
}

const struct command create_command = {
    .name = "create",
    .usage = "--size N [JOB OPTIONS]",
    .summary = "make a job for workers that something else starts",
    .description = "Makes a job and prints its id. Start its workers by any means, with COORD_JOB\n"
                   "set to that id. The input is listed here, and must have the same paths on every\n"
                   "worker's host.\n\n"
                   "  export COORD_JOB=$(coordctl create --size 8 --input data/ --format csv)\n",
    .options = {{"size", "N", "the number of workers", 'n'}},
    .job_options = true,
    .run = create,
};
