/* Entering a generation: asking the daemon for a place in it, and making that place's links. */
#include "client/base/background.h"
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/input/listing.h"
#include "client/worker/state.h"
#include "proto/url.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_SILENCE_MS = 4000,    /* TCP needs a few probes, a second apart, to tell that a host is gone */
    DEFAULT_SILENCE_MS = 60000, /* with a daemon that does not say its dead_after */
};

static void generation_free(struct generation *generation)
{
    if (!generation)
        return;
    alarm_free(generation->alarm);
    link_listener_free(generation->listener);
    frame_free(generation->placement);
    frame_free(generation->members);
    free(generation);
}

void generation_drop(struct worker *worker, bool leaving)
{
    struct generation *generation = worker->generation;
    messages_close(worker, leaving);
    while (generation && generation->groups)
        links_close(worker, generation->groups, leaving);
    worker_lock(worker);
    worker->generation = NULL;
    worker_unlock(worker);
    generation_free(generation);
}

static coord_status ask_for_place(struct worker *worker, int64_t deadline)
{
    struct generation *generation = calloc(1, sizeof *generation);
    if (!generation)
        return fail_memory();
    coord_status status = link_listen(worker->address, worker->settings.low_port, worker->settings.high_port,
                                      &generation->listener, &generation->endpoint);
    if (status || (status = alarm_new(&generation->alarm))) {
        generation_free(generation);
        return status;
    }
    wire__endpoint__init(&generation->wire_endpoint);
    generation->wire_endpoint.address = generation->endpoint.address;
    generation->wire_endpoint.port = generation->endpoint.port;
    generation->wire_endpoint.socket = generation->endpoint.socket;
    worker_lock(worker);
    worker->generation = generation;
    machine_ask(&worker->machine, &generation->wire_endpoint, deadline);
    worker_unlock(worker);
    return COORD_OK;
}

struct file_sender {
    struct worker *worker;
    int64_t deadline;
};

static coord_status send_page(void *context, const Wire__Request *request, Wire__Reply **reply)
{
    const struct file_sender *sender = context;
    return worker_call(sender->worker, request, WHILE_WORKER_LASTS, sender->deadline, reply);
}

struct lister {
    const Wire__InputSpec *input;
    const coord_source *source;
    struct listing *listing;
};

static coord_status list_files(void *context)
{
    struct lister *lister = context;
    return listing_make(lister->input, lister->source, NULL, NULL, &lister->listing);
}

static coord_status send_files(struct worker *worker, int64_t deadline)
{
    const Wire__InputSpec *input = worker->spec->input;
    if (!input)
        return fail(COORD_ERR_PROTOCOL, "the daemon asked for the files of a job without input");
    if (input_is_listed_by_worker(input) && !session_dead_ms(worker->session))
        return fail(COORD_ERR_REFUSED, "the daemon is too old for URLs and Parquet: upgrade it");
    struct lister lister = {input, worker->settings.source, NULL};
    coord_status status = input_is_listed_by_worker(input) ? background_run(list_files, &lister) : list_files(&lister);
    struct listing *listing = lister.listing;
    if (!status)
        status = listing_send(listing, worker_job_id(worker), send_page, &(struct file_sender){worker, deadline});
    listing_free(listing);
    return status;
}

/* Waits until the worker is placed or will not be. The result is an error only if the files could not be sent. */
static coord_status await_place(struct worker *worker, int64_t deadline)
{
    coord_status status = COORD_OK;
    worker_lock(worker);
    while (!status && worker->machine.phase == PHASE_WAITING) {
        if (worker->spec && machine_take_files_request(&worker->machine)) {
            worker_unlock(worker);
            status = send_files(worker, deadline);
            worker_lock(worker);
        } else {
            worker_wait_and_tick(worker);
        }
    }
    worker_unlock(worker);
    return status;
}

/* Twice dead_after, so that the daemon has evicted a host that is gone before its links are blamed. */
static int64_t longest_silence_ms(struct session *session)
{
    int64_t twice_dead_ms = 2 * (int64_t)session_dead_ms(session);
    if (!twice_dead_ms)
        return DEFAULT_SILENCE_MS;
    return twice_dead_ms < LEAST_SILENCE_MS ? LEAST_SILENCE_MS : twice_dead_ms;
}

static coord_status take_place(struct worker *worker, struct worker_place *place)
{
    struct generation *generation = worker->generation;
    const Wire__Placement *placement = generation->placement;
    if (placement->secret.len != LINK_SECRET || placement->rank >= placement->size || placement->size > LIMIT_WORKERS ||
        !worker->spec)
        return fail(COORD_ERR_PROTOCOL, "the daemon sent a malformed placement");
    *place = (struct worker_place){.generation = worker->machine.generation.number,
                                   .rank = (int)placement->rank,
                                   .size = (int)placement->size,
                                   .layout = placement->layout};
    generation->self = (struct link_self){.job = worker_job_id(worker),
                                          .generation = place->generation,
                                          .rank = place->rank,
                                          .version = worker->identity.link_version,
                                          .silence_ms = longest_silence_ms(worker->session)};
    memcpy(generation->self.secret, placement->secret.data, LINK_SECRET);
    text_label(generation->self.label, "rank", place->rank, worker->identity.host, worker->identity.pid);
    return COORD_OK;
}

/* One attempt, from phase IDLE. If it fails, the machine knows why. */
static bool try_to_enter(struct worker *worker, struct group_links *links, int64_t deadline, struct worker_place *place)
{
    generation_drop(worker, false);
    coord_status status;
    if (!(status = ask_for_place(worker, deadline)) && !(status = await_place(worker, deadline))) {
        if (!worker->generation->placement)
            return false;
        if (!(status = take_place(worker, place)))
            return !links_open(worker, links, worker->generation->placement, NULL);
    }
    worker_lock(worker);
    machine_cannot_enter(&worker->machine, status, coord_last_error());
    worker_unlock(worker);
    return false;
}

coord_status generation_enter(struct worker *worker, struct group_links *links, int64_t first_deadline,
                              struct worker_place *place)
{
    struct machine *machine = &worker->machine;
    worker_lock(worker);
    for (int64_t deadline = first_deadline; machine->phase == PHASE_IDLE;) {
        worker_unlock(worker);
        if (try_to_enter(worker, links, deadline, place))
            return COORD_OK;
        worker_lock(worker);
        if (machine->phase != PHASE_FINISHED)
            machine_recover(machine, "");
        deadline = clock_ms() + worker->settings.join_timeout_ms;
    }
    coord_status status = worker_unlock_and_return(worker, machine_refusal(machine));
    if (status)
        return status;
    generation_drop(worker, false);
    return COORD_END;
}

void worker_end_generation(struct worker *worker)
{
    worker_lock(worker);
    worker_take_signals(worker);
    machine_roll_back(&worker->machine, coord_last_error());
    worker_unlock(worker);
}

coord_status worker_recover(struct worker *worker, struct group_links *links, struct worker_place *place,
                            uint64_t *final_commit)
{
    worker_lock(worker);
    worker_take_signals(worker);
    machine_recover(&worker->machine, coord_last_error());
    worker_unlock(worker);
    coord_status status = generation_enter(worker, links, clock_ms() + worker->settings.join_timeout_ms, place);
    worker_lock(worker);
    *final_commit = worker->machine.job.final_commit;
    worker_unlock(worker);
    return status;
}
