/* The commands' requests to the daemon, and the arguments that several of them take. */
#include "client/base/clock.h"
#include "client/coordctl/coordctl.h"
#include "client/worker/options.h"
#include "proto/base/json.h"
#include "proto/base/text.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    EXIT_TIMEOUT = 124 /* as timeout(1) has it */
};

const char *ctl_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

coord_status ctl_act_as_worker(struct invocation *invocation)
{
    return settings_join_timeout(0, &invocation->daemon_wait_ms);
}

static int64_t answer_deadline(const struct invocation *invocation)
{
    return clock_ms() + (invocation->daemon_wait_ms ? invocation->daemon_wait_ms : CTL_ANSWER_MS);
}

static int64_t request_deadline(const struct invocation *invocation, const Wire__Request *request)
{
    Wire__InputRequest__AskCase ask =
        request->body_case == WIRE__REQUEST__BODY_INPUT ? request->input->ask_case : WIRE__INPUT_REQUEST__ASK__NOT_SET;
    bool needs_plan = ask == WIRE__INPUT_REQUEST__ASK_PLAN || ask == WIRE__INPUT_REQUEST__ASK_SPLITS;
    return needs_plan && !invocation->daemon_wait_ms ? clock_ms() + CTL_PLAN_MS : answer_deadline(invocation);
}

coord_status ctl_connect(struct invocation *invocation, const struct session_hooks *hooks)
{
    bool by_default = !invocation->address;
    if (by_default)
        invocation->address = SYSTEM_SOCKET;
    struct session_config config = {.address = invocation->address,
                                    .key_file = invocation->key_file,
                                    .patient = invocation->daemon_wait_ms,
                                    .lists_or_cancels = invocation->command->lists_or_cancels};
    if (hooks)
        config.hooks = *hooks;
    coord_status status = session_open(&config, answer_deadline(invocation), -1, &invocation->session);
    if (status == COORD_ERR_DAEMON && by_default)
        error_set("%s; start it with `systemctl start coordinatord`, or name another with --address or COORD_ADDRESS",
                  coord_last_error());
    return status;
}

coord_status ctl_call(struct invocation *invocation, const Wire__Request *request, Wire__Reply__BodyCase expected,
                      Wire__Reply **reply)
{
    Wire__Reply *answer = NULL;
    coord_status status = invocation->session ? COORD_OK : ctl_connect(invocation, NULL);
    if (!status)
        status = session_call(invocation->session, request, request_deadline(invocation, request), -1, &answer);
    if (!status && expected && answer->body_case != expected)
        status = fail(COORD_ERR_PROTOCOL, "the daemon at %s gave an answer of the wrong kind", invocation->address);
    if (reply)
        *reply = status ? NULL : answer;
    if (!reply || status)
        frame_free(answer);
    return status;
}

coord_status ctl_parse_job(const char *text, Wire__JobRef *job)
{
    *job = (Wire__JobRef)WIRE__JOB_REF__INIT;
    if (!text && !(text = ctl_variable("COORD_JOB")))
        return fail(COORD_ERR_ARGUMENT, "say which job, by its id or name; `coordctl status` lists them");
    const char *fault = text_name_fault(text);
    if (fault)
        return fail(COORD_ERR_ARGUMENT, "the job's name %s", fault);
    if (text[strspn(text, "0123456789")])
        job->name = (char *)text;
    else if (!text_to_number(text, UINT64_MAX, &job->id) || !job->id)
        return fail(COORD_ERR_NO_JOB, "there is no job %s", text);
    return COORD_OK;
}

coord_status ctl_parse_number(const char *option, const char *text, uint64_t low, uint64_t high, uint64_t *number)
{
    if (!text)
        return fail(COORD_ERR_ARGUMENT, "--%s is needed; see --help", option);
    if (!text_to_number(text, UINT64_MAX, number) || *number < low)
        return fail(COORD_ERR_ARGUMENT, "--%s must be a whole number from %ju, not '%s'", option, (uintmax_t)low, text);
    if (*number > high)
        return fail(COORD_ERR_ARGUMENT, "--%s %s is past the limit of %ju", option, text, (uintmax_t)high);
    return COORD_OK;
}

coord_status ctl_parse_timeout(const char *text, int64_t *deadline)
{
    int64_t ms = 0;
    if (text && !text_to_ms(text, &ms))
        return fail(COORD_ERR_ARGUMENT, "--timeout must be a positive number of seconds, not '%s'", text);
    *deadline = text ? clock_ms() + ms : NO_DEADLINE;
    return COORD_OK;
}

coord_status ctl_note_timeout(struct invocation *invocation, int64_t deadline, coord_status status)
{
    if ((status == COORD_ERR_TIMEOUT || status == COORD_ERR_DAEMON) && !clock_left(deadline))
        invocation->exit_status = EXIT_TIMEOUT;
    return status;
}

/* Moves the items of one repeated message field to the end of another. */
static coord_status move_items(void *to_items, size_t *to_count, const void *items, size_t *count)
{
    void **list;
    memcpy(&list, to_items, sizeof list);
    if (!*count)
        return COORD_OK;
    if (!(list = reallocarray(list, *to_count + *count, sizeof *list)))
        return fail_memory();
    memcpy(list + *to_count, items, *count * sizeof *list);
    memcpy(to_items, &list, sizeof list);
    *to_count += *count;
    *count = 0;
    return COORD_OK;
}

static coord_status add_page(Wire__Status **whole, Wire__Reply *reply, bool one_job)
{
    Wire__Status *page = reply->status;
    if (one_job && page->n_jobs != 1)
        return fail(COORD_ERR_PROTOCOL, "the daemon described %zu jobs when asked for one", page->n_jobs);
    if (!*whole) {
        *whole = page;
        reply->status = NULL;
        return COORD_OK;
    }
    (*whole)->next_page = page->next_page;
    if (!one_job)
        return move_items(&(*whole)->jobs, &(*whole)->n_jobs, page->jobs, &page->n_jobs);
    Wire__JobStatus *job = (*whole)->jobs[0];
    return move_items(&job->workers, &job->n_workers, page->jobs[0]->workers, &page->jobs[0]->n_workers);
}

/* A name passes to each new job of that name, and a daemon that has lost its state gives ids out again. */
static coord_status pin_job(Wire__JobRef *job, const Wire__JobStatus *found)
{
    if (job->created_ms && job->created_ms != found->created_ms)
        return fail(COORD_ERR_NO_JOB, "the daemon has lost its state, and with it job %" PRIu64, job->id);
    job->id = found->id;
    job->created_ms = found->created_ms;
    return COORD_OK;
}

static coord_status fetch_status(struct invocation *invocation, Wire__JobRef *job, Wire__JobSearch *search,
                                 Wire__Status **status)
{
    Wire__StatusRequest query = WIRE__STATUS_REQUEST__INIT;
    query.search = search;
    Wire__Request request = CTL_REQUEST(STATUS, status, &query);
    *status = NULL;
    do {
        if (job) {
            query.id = job->id;
            query.name = job->name;
        }
        Wire__Reply *reply;
        coord_status result = ctl_call(invocation, &request, WIRE__REPLY__BODY_STATUS, &reply);
        if (!result)
            result = add_page(status, reply, job);
        if (!result && job)
            result = pin_job(job, (*status)->jobs[0]);
        if (!result && search && !(*status)->found)
            result = fail(COORD_ERR_REFUSED, "the daemon is too old to search for jobs; upgrade it");
        frame_free(reply);
        if (result) {
            frame_free(*status);
            *status = NULL;
            return result;
        }
        query.page = (*status)->next_page;
    } while (query.page);
    return COORD_OK;
}

coord_status ctl_status(struct invocation *invocation, Wire__JobRef *job, Wire__Status **status)
{
    return fetch_status(invocation, job, NULL, status);
}

coord_status ctl_search(struct invocation *invocation, Wire__JobSearch *search, Wire__Status **status)
{
    return fetch_status(invocation, NULL, search, status);
}

coord_status ctl_print_json(const void *message)
{
    json_t *json = json_from_message(message);
    if (!json)
        return fail_memory();
    json_dumpf(json, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(json);
    return COORD_OK;
}
