/* What a command makes for its own lifetime: a scratch directory, and a private daemon with its socket there. */
#include "client/base/clock.h"
#include "client/coordctl/coordctl.h"
#include "client/coordctl/process.h"
#include "proto/base/key.h"
#include "proto/limits.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LONGEST_TMPDIR = 70, /* a socket's whole path has 107 bytes */
    LOOK_AGAIN_MS = 20,  /* in case the kernel has no F_NOTIFY */
};

struct private_daemon {
    pid_t pid;
    char socket[ADDRESS_TEXT];
};

coord_status ctl_own_directory(char *directory, size_t size)
{
    ssize_t length = readlink("/proc/self/exe", directory, size);
    char *slash = length > 0 && (size_t)length < size ? memrchr(directory, '/', (size_t)length) : NULL;
    if (!slash)
        return fail(COORD_ERR_SYSTEM, "cannot find this program through /proc/self/exe: %m");
    *slash = '\0';
    return COORD_OK;
}

coord_status ctl_make_scratch(struct invocation *invocation)
{
    if (invocation->scratch)
        return COORD_OK;
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/' || strlen(parent) > LONGEST_TMPDIR)
        parent = "/tmp";
    char path[ADDRESS_TEXT];
    snprintf(path, sizeof path, "%s/coordctl-XXXXXX", parent);
    if (!mkdtemp(path))
        return fail(COORD_ERR_SYSTEM, "cannot make a directory in %s: %m; set TMPDIR", parent);
    invocation->scratch = strdup(path);
    return invocation->scratch ? COORD_OK : fail_memory();
}

/* The socket's name appears only once it takes connections. F_NOTIFY tells of that with the same signal that tells of
 * the daemon's death, and costs nothing to close, where inotify takes milliseconds. */
static bool await_socket(const struct private_daemon *daemon, const char *scratch)
{
    sigset_t wake, before;
    sigemptyset(&wake);
    sigaddset(&wake, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &wake, &before);
    int directory = open(scratch, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    fcntl(directory, F_SETSIG, SIGCHLD);
    fcntl(directory, F_NOTIFY, DN_CREATE | DN_MULTISHOT);
    int64_t deadline = clock_ms() + CTL_ANSWER_MS;
    while (access(daemon->socket, F_OK) && !waitpid(daemon->pid, NULL, WNOHANG) && clock_left(deadline))
        sigtimedwait(&wake, NULL, &(struct timespec){.tv_nsec = LOOK_AGAIN_MS * 1000000L});
    close(directory);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !access(daemon->socket, F_OK);
}

static coord_status launch(struct private_daemon *daemon, char *program, const char *scratch, int log)
{
    char *argv[] = {program,       "--ephemeral", "--listen",     "off", "--vw-listen",
                    "127.0.0.1:0", "--socket",    daemon->socket, NULL};
    if (process_start(argv, (char *[]){NULL}, (int[]){-1, log, log}, &daemon->pid))
        return fail(COORD_ERR_DAEMON, "%s; install it, or name a daemon with --address", coord_last_error());
    if (await_socket(daemon, scratch))
        return COORD_OK;
    char said[LIMIT_MESSAGE];
    ssize_t length = pread(log, said, sizeof said, 0);
    return fail(COORD_ERR_DAEMON, "the private daemon did not start: %.*s", length > 0 ? (int)length - 1 : 0, said);
}

/* A private daemon has no key, so it would refuse a user's. The cluster's key is not offered to it. */
static void drop_user_key(struct invocation *invocation)
{
    struct key key;
    char why[LIMIT_MESSAGE];
    if (invocation->key_file && key_read(invocation->key_file, &key, why, sizeof why) && *key.user) {
        invocation->key_file = NULL;
        unsetenv("COORD_KEY_FILE");
    }
    OPENSSL_cleanse(&key, sizeof key);
}

coord_status ctl_start_daemon(struct invocation *invocation)
{
    char directory[PATH_MAX], beside[PATH_MAX + sizeof "/coordinatord"];
    coord_status status = ctl_make_scratch(invocation);
    if (status || (status = ctl_own_directory(directory, sizeof directory)))
        return status;
    snprintf(beside, sizeof beside, "%s/coordinatord", directory);
    struct private_daemon *daemon = invocation->daemon = calloc(1, sizeof *daemon);
    if (!daemon)
        return fail_memory();
    snprintf(daemon->socket, sizeof daemon->socket, "%s/sock", invocation->scratch);
    invocation->address = daemon->socket;
    drop_user_key(invocation);

    int log = memfd_create("coordinatord-log", MFD_CLOEXEC);
    if (log < 0)
        return fail(COORD_ERR_SYSTEM, "cannot make a log for the private daemon: %m");
    status = launch(daemon, access(beside, X_OK) ? "coordinatord" : beside, invocation->scratch, log);
    close(log);
    return status;
}

static void stop_daemon(struct private_daemon *daemon)
{
    if (!daemon)
        return;
    /* It stores nothing, so SIGKILL is safe, unless it has been reaped and another process has its id. */
    if (daemon->pid && !waitpid(daemon->pid, NULL, WNOHANG)) {
        kill(daemon->pid, SIGKILL);
        waitpid(daemon->pid, NULL, 0);
    }
    free(daemon);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

void ctl_release(struct invocation *invocation)
{
    session_close(invocation->session);
    stop_daemon(invocation->daemon);
    if (invocation->scratch)
        nftw(invocation->scratch, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
    free(invocation->scratch);
    invocation->session = NULL;
    invocation->daemon = NULL;
    invocation->scratch = NULL;
    invocation->address = NULL;
}
