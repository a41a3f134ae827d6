/* A worker from its making to its end. */
#include "client/base/clock.h"
#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/collective/tuning.h"
#include "client/worker/advertise.h"
#include "client/worker/state.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

static struct worker *worker_new(void)
{
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker || !(worker->timeline = timeline_new())) {
        free(worker);
        return NULL;
    }
    worker->forks = fork_count();
    worker->epoll = -1;
    for (int i = 0; i < WATCHED_DESCRIPTORS; i++)
        worker->watched[i] = -1;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&worker->lock, NULL);
    return worker;
}

static void worker_free(struct worker *worker)
{
    worker_lock(worker);
    struct session *session = worker->session;
    worker->session = NULL;
    worker_unlock(worker);
    session_close(session);
    for (int slot = 0; slot < ATTACHMENT_SLOTS; slot++)
        if (worker->attachments[slot].object)
            worker->attachments[slot].kind->free(worker->attachments[slot].object);
    descriptor_close(worker->epoll);
    for (int i = 0; i < WATCHED_DESCRIPTORS; i++)
        descriptor_close(worker->watched[i]);
    alarm_free(worker->stopped);
    timeline_release(worker->timeline);
    frame_free(worker->spec);
    frame_free(worker->settings.spec);
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

/* Takes over `fd`, which may be -1. */
static bool watch(struct worker *worker, enum worker_descriptor which, int fd)
{
    /* The caller's descriptor is never read, so it stays readable. */
    struct epoll_event event = {.events = which == WATCH_INTERRUPT ? EPOLLIN | EPOLLONESHOT : EPOLLIN,
                                .data.ptr = &worker->watched[which]};
    worker->watched[which] = fd;
    return fd >= 0 && !epoll_ctl(worker->epoll, EPOLL_CTL_ADD, fd, &event);
}

static coord_status open_descriptors(struct worker *worker)
{
    int theirs = worker->settings.interrupt_fd;
    if ((worker->epoll = descriptor_open(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
        !watch(worker, WATCH_SIGNALS, descriptor_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) ||
        !watch(worker, WATCH_TIMER, descriptor_open(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))))
        return fail(COORD_ERR_SYSTEM, "cannot join: %m");
    if (theirs >= 0 && !watch(worker, WATCH_INTERRUPT, descriptor_open(fcntl(theirs, F_DUPFD_CLOEXEC, 0))))
        return fail(errno == EMFILE ? COORD_ERR_SYSTEM : COORD_ERR_ARGUMENT, "cannot watch interrupt_fd %d: %m",
                    theirs);
    return alarm_new(&worker->stopped);
}

static coord_status make_identity(struct worker *worker)
{
    if (getrandom(worker->token, sizeof worker->token, 0) != sizeof worker->token)
        return fail(COORD_ERR_SYSTEM, "cannot get random bytes: %m");
    if (link_can_share())
        address_network(worker->domain);
    wire__identity__init(&worker->identity);
    worker->identity.token = (ProtobufCBinaryData){sizeof worker->token, worker->token};
    worker->identity.host = worker->settings.host;
    worker->identity.pid = (uint32_t)getpid();
    /* The wire format is part of the version, so that links check it even where an older daemon does not. */
    struct tuning tuning = TUNING;
    tuning.narrow_from = worker->settings.narrows ? TUNING.narrow_from : UINT64_MAX;
    worker->identity.link_version = tuning_digest(&tuning);
    worker->identity.narrows = worker->settings.narrows;
    worker->identity.release = COORD_VERSION;
    worker->identity.lists_when_asked = true;
    worker->identity.attempt = worker->settings.attempt;
    worker->identity.domain = worker->domain;
    worker->identity.tcp_only = worker->settings.tcp_only;
    worker->identity.tells_launcher = launcher_is_reachable(worker->settings.launcher);
    return COORD_OK;
}

static coord_status join(struct worker *worker, const coord_options *options, struct group_links *links,
                         struct worker_place *place)
{
    struct settings *settings = &worker->settings;
    coord_status status;
    if ((status = settings_read(options, settings)) || (status = open_descriptors(worker)) ||
        (status = make_identity(worker)))
        return status;
    machine_init(&worker->machine, &(struct machine_config){.job_id = settings->job_id,
                                                            .job_name = settings->job_name,
                                                            .identity = &worker->identity,
                                                            .rank = settings->rank,
                                                            .size = settings->size,
                                                            .spec = settings->spec});
    int64_t deadline = clock_ms() + settings->join_timeout_ms;
    struct session_config config = {
        .address = settings->address, .key_file = settings->key_file, .patient = true, .hooks = worker_hooks(worker)};
    struct session *session;
    if ((status = session_open(&config, deadline, worker->watched[WATCH_INTERRUPT], &session)))
        return status;
    worker_lock(worker);
    worker->session = session;
    worker_unlock(worker);
    advertise_choose(settings, session, worker->address);
    status = generation_enter(worker, links, deadline, place);
    if (status == COORD_END)
        return fail(COORD_ERR_REFUSED, "the job has finished its work and needs no more workers");
    if (!status)
        timeline_start(worker->timeline);
    return status;
}

coord_status worker_join(const coord_options *options, struct group_links *links, struct worker **worker,
                         struct worker_place *place)
{
    if (!(*worker = worker_new()))
        return fail_memory();
    coord_status status = join(*worker, options, links, place);
    if (status) {
        worker_leave(*worker);
        *worker = NULL;
    }
    return status;
}

static coord_status finish_attachments(struct worker *worker)
{
    worker_lock(worker);
    enum worker_phase phase = worker->machine.phase;
    worker_unlock(worker);
    bool has_failed = phase != PHASE_WORKING && phase != PHASE_ENDED && phase != PHASE_FINISHED;
    for (int slot = 0; !has_failed && slot < ATTACHMENT_SLOTS; slot++) {
        void *object = worker->attachments[slot].object;
        const struct attachment_kind *kind = worker->attachments[slot].kind;
        coord_status status = object && kind->finish ? kind->finish(object) : COORD_OK;
        if (status)
            return worker_fail(worker, WHILE_COMMITTING, status, NULL);
    }
    return COORD_OK;
}

coord_status worker_leave(struct worker *worker)
{
    coord_status status = COORD_OK;
    if (worker->session) {
        timeline_enter(worker->timeline, ACTIVITY_COMMITTING);
        status = finish_attachments(worker);
        timeline_leave(worker->timeline, ACTIVITY_COMMITTING);
        worker_post_heartbeat(worker, worker->session); /* the last word on our progress */
        worker_lock(worker);
        machine_leave(&worker->machine);
        worker_unlock(worker);
        generation_drop(worker, true);
        worker_send_leave(worker);
    }
    worker_free(worker);
    return status;
}
