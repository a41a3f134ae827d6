#include "client/base/descriptor.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static atomic_bool has_handlers;
static atomic_uint forks;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool *listed; /* by descriptor */
static size_t capacity;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
    for (size_t fd = 0; fd < capacity; fd++)
        if (listed[fd]) {
            close((int)fd);
            listed[fd] = false;
        }
    forks++;
    pthread_mutex_unlock(&lock);
}

static void install_handlers(void)
{
    has_handlers = pthread_atfork(before_fork, in_parent, in_child) == 0;
}

static bool make_room(size_t fd)
{
    if (fd < capacity)
        return true;
    size_t larger = 2 * fd + 64;
    bool *grown = realloc(listed, larger * sizeof *grown);
    if (!grown)
        return false;
    memset(grown + capacity, 0, (larger - capacity) * sizeof *grown);
    listed = grown;
    capacity = larger;
    return true;
}

void descriptor_lock(void)
{
    pthread_once(&once, install_handlers);
    pthread_mutex_lock(&lock);
}

int descriptor_list_and_unlock(int fd)
{
    int error = errno;
    if (fd >= 0 && has_handlers && make_room(fd)) {
        listed[fd] = true;
    } else if (fd >= 0) {
        close(fd);
        fd = -1;
        error = ENOMEM;
    }
    pthread_mutex_unlock(&lock);
    errno = error;
    return fd;
}

void descriptor_close(int fd)
{
    if (fd < 0)
        return;
    int error = errno;
    descriptor_lock();
    if ((size_t)fd < capacity)
        listed[fd] = false;
    close(fd);
    pthread_mutex_unlock(&lock);
    errno = error;
}

bool descriptor_is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS || error == ETOOMANYREFS;
}

unsigned fork_count(void)
{
    if (!has_handlers) /* every collective comes here, and pthread_once is a call into libc */
        pthread_once(&once, install_handlers);
    return forks;
}
