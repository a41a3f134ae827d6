/* Telling the daemon that a worker has left: itself, or through its launcher if the daemon does not answer. */
#include "client/base/clock.h"
#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/worker/state.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    LEAVE_MS = 5000,      /* for a busy daemon to store that we left */
    LEAVE_DOWN_MS = 1000, /* for one that is restarting; a finished worker must not wait out an outage */
    LAUNCHER_SECONDS = 2, /* for room in the launcher's queue, which may hold only ten datagrams */
};

/* -1 if there is no such socket, as in a network namespace other than the launcher's. */
static int connect_to_launcher(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name);
    if (!length || length >= sizeof address.sun_path)
        return -1;
    memcpy(address.sun_path + 1, name, length);
    struct timeval timeout = {.tv_sec = LAUNCHER_SECONDS};
    int fd = descriptor_open(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) &&
        !connect(fd, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length))
        return fd;
    descriptor_close(fd);
    return -1;
}

bool launcher_is_reachable(const char *name)
{
    int fd = connect_to_launcher(name);
    descriptor_close(fd);
    return fd >= 0;
}

static bool tell_launcher(const char *name, const Wire__Request *request)
{
    size_t size;
    uint8_t *frame = frame_pack(request, &size);
    int fd = frame ? connect_to_launcher(name) : -1;
    ssize_t sent = -1;
    while (fd >= 0 && (sent = send(fd, frame, size, MSG_NOSIGNAL)) < 0 && errno == EINTR)
        ;
    descriptor_close(fd);
    free(frame);
    return sent >= 0;
}

/* If nobody hears it, the daemon shows the outcome as unknown, which is no failure of this worker's. The requests
 * borrow only what no longer changes once the worker has departed, so they are used without the lock. */
void worker_send_leave(struct worker *worker)
{
    struct machine_message direct, relayed;
    worker_lock(worker);
    bool done = worker->leave == LEAVE_ACKNOWLEDGED;
    const Wire__Request *to_daemon = machine_leave_request(&worker->machine, false, &direct);
    const Wire__Request *to_launcher = machine_leave_request(&worker->machine, true, &relayed);
    Wire__Times counted, *times = worker_report_times(worker, &counted);
    worker_unlock(worker);
    if (done || !to_launcher)
        return;

    struct cause last_error;
    cause_set(&last_error, COORD_OK, -1, "%s", coord_last_error());
    to_launcher->leave->times = times;
    if (to_daemon) {
        to_daemon->leave->times = times;
        to_daemon->leave->last_error = last_error.message;
    }
    int wait_ms = session_is_connected(worker->session) ? LEAVE_MS : LEAVE_DOWN_MS;
    done = to_daemon && !session_call(worker->session, to_daemon, clock_ms() + wait_ms, -1, NULL);
    worker_lock(worker);
    done = done && !worker->machine.job.forgotten;
    worker_unlock(worker);
    if (!done && worker->identity.tells_launcher)
        done = tell_launcher(worker->settings.launcher, to_launcher);
    error_set("%s", last_error.message);

    worker_lock(worker);
    if (worker->leave != LEAVE_ACKNOWLEDGED)
        worker->leave = done ? LEAVE_ACKNOWLEDGED : LEAVE_TRIED;
    worker_unlock(worker);
}
