/* Memory that a node shares: a sealed memfd, passed over local links. It has no name, so it leaves nothing behind. */
#include "client/base/error.h"
#include "client/link/link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    NODE_MEMORY = 64 << 20 /* more than the collectives of a node with a thousand ranks ask for */
};

/* Growing a memfd past `ulimit -f` would raise SIGXFSZ. */
static bool within_file_limit(size_t size)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur >= size;
}

static int open_memory(void)
{
    return memfd_create("coordclient", MFD_CLOEXEC | MFD_ALLOW_SEALING);
}

bool link_can_share(void)
{
    int fd = open_memory();
    if (fd < 0)
        return false;
    close(fd);
    return within_file_limit(NODE_MEMORY);
}

coord_status link_memory_new(size_t size, int *fd)
{
    *fd = -1;
    if (!within_file_limit(size))
        return fail(COORD_ERR_SYSTEM, "cannot share %zu bytes of memory: raise the file size limit (ulimit -f)", size);
    int made = open_memory();
    if (made < 0)
        return fail(COORD_ERR_SYSTEM, "cannot make shared memory: %m");
    if (TEMP_FAILURE_RETRY(fallocate(made, 0, 0, (off_t)size)) != 0 ||
        fcntl(made, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
        error_set("cannot reserve %zu bytes of shared memory: %m", size);
        close(made);
        return COORD_ERR_MEMORY;
    }
    *fd = made;
    return COORD_OK;
}

coord_status link_memory_map(int fd, size_t size, void **memory)
{
    *memory = NULL;
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 || (size_t)file.st_size != size)
        return fail(COORD_ERR_PROTOCOL, "a peer's shared memory is not sealed at %zu bytes; use one library version",
                    size);
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        return fail(COORD_ERR_MEMORY, "cannot map %zu bytes of shared memory: %m", size);
    *memory = mapped;
    return COORD_OK;
}

/* Sends *fd, or receives it, together with one byte. */
static coord_status pass_fd(int link, int *fd, bool sending, struct alarm *alarm, int64_t deadline)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *fd)] = {0};
    struct cmsghdr *header = (struct cmsghdr *)control;
    char byte = 0;
    struct iovec data = {&byte, 1};
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof *fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), fd, sizeof *fd);

    ssize_t moved;
    while ((moved = sending ? sendmsg(link, &message, MSG_NOSIGNAL) : recvmsg(link, &message, MSG_CMSG_CLOEXEC)) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return fail(COORD_ERR_LINK, "cannot pass shared memory: %m");
        coord_status status = alarm_poll(alarm, link, sending ? POLLOUT : POLLIN, deadline);
        if (status == COORD_ERR_TIMEOUT)
            return fail(COORD_ERR_LINK, "cannot pass shared memory: timed out");
        if (status != COORD_OK)
            return status;
    }
    if (moved == 0)
        return fail(COORD_ERR_LINK, "cannot pass shared memory: the other end closed the link");
    if (!CMSG_FIRSTHDR(&message) || header->cmsg_type != SCM_RIGHTS)
        return fail(COORD_ERR_LINK, "cannot pass shared memory: no descriptor arrived; check ulimit -n");
    memcpy(fd, CMSG_DATA(header), sizeof *fd);
    return COORD_OK;
}

coord_status link_send_fd(int link, int fd, struct alarm *alarm, int64_t deadline)
{
    return pass_fd(link, &fd, true, alarm, deadline);
}

coord_status link_receive_fd(int link, int *fd, struct alarm *alarm, int64_t deadline)
{
    *fd = -1;
    return pass_fd(link, fd, false, alarm, deadline);
}
