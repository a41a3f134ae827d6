/* What the machine needs for the bare movements, with all ranks making them at once and nothing checked or summed. */
#include "tests/bench/race.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    PIECE = 256 << 10 /* a socket is quickest when what is in flight stays in the cache */
};

static struct {
    _Alignas(128) _Atomic uint64_t turn;
} * lines;
static int to_next, from_previous;
static bool crowded;
static float *spare;

static void share_lines(coord_group *group)
{
    int owner[] = {getpid(), memfd_create("lines", 0)}, own = owner[1];
    size_t size = coord_size(group) * sizeof *lines;
    insist(ftruncate(own, size) == 0 && !coord_broadcast(group, owner, 2, COORD_INT32, 0), "making the lines");
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", owner[0], owner[1]);
    lines = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    insist(lines != MAP_FAILED, "sharing the lines");
}

static void link_ring(coord_group *group)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *generic = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), size = coord_size(group), rank = coord_rank(group), ports[size];
    insist(!bind(listener, generic, length) && !listen(listener, 1) && !getsockname(listener, generic, &length),
           "listening");
    insist(!coord_allgather(group, &(int){address.sin_port}, ports, 1, COORD_INT32), "trading ports");
    address.sin_port = ports[(rank + 1) % size];
    to_next = socket(AF_INET, SOCK_STREAM, 0);
    insist(!connect(to_next, generic, length) && (from_previous = accept(listener, NULL, NULL)) >= 0, "linking");
    if (size == 2) /* on one connection, acknowledgements ride with the data */
        to_next = from_previous = rank ? to_next : from_previous;
    setsockopt(to_next, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

void floors_start(coord_group *group)
{
    crowded = coord_size(group) > sysconf(_SC_NPROCESSORS_ONLN);
    share_lines(group);
    link_ring(group);
}

bool race_is_tcp(void)
{
    const char *transport = getenv("COORD_TRANSPORT");
    return transport && strcmp(transport, "tcp") == 0;
}

static bool enter_line(const struct heat *heat)
{
    return heat->call == ALLREDUCE && !race_is_tcp();
}

/* Each rank writes a cache line and reads everyone else's. */
static void run_line(const struct heat *heat)
{
    uint64_t turn = atomic_load_explicit(&lines[heat->rank].turn, memory_order_relaxed) + 1;
    atomic_store_explicit(&lines[heat->rank].turn, turn, memory_order_release);
    for (int rank = 0; rank < heat->size; rank++)
        while (atomic_load_explicit(&lines[rank].turn, memory_order_acquire) < turn)
            if (crowded)
                sched_yield();
}

static bool enter_memcpy(const struct heat *heat)
{
    free(spare);
    spare = malloc(heat->count * sizeof(float));
    return spare && enter_line(heat);
}

static void run_memcpy(const struct heat *heat)
{
    memcpy(spare, heat->buffer, heat->count * sizeof(float));
}

static bool enter_socket(const struct heat *heat)
{
    return heat->call == ALLREDUCE && race_is_tcp();
}

/* Each rank sends the next as many bytes as any allreduce must. What arrives replaces what was sent. */
static void run_socket(const struct heat *heat)
{
    size_t bytes = heat->count * sizeof(float), total = 2 * bytes * (heat->size - 1) / heat->size;
    char *buffer = (char *)heat->buffer;
    for (size_t sent = 0, got = 0; sent < total || got < total;) {
        size_t room = MIN(MIN(total, got + PIECE) - sent, bytes - sent % bytes);
        ssize_t out = room ? send(to_next, buffer + sent % bytes, room, MSG_DONTWAIT) : 0;
        room = MIN(total - got, bytes - got % bytes);
        ssize_t in = room ? recv(from_previous, buffer + got % bytes, room, MSG_DONTWAIT) : 0;
        insist((out >= 0 && in >= 0) || errno == EAGAIN, "using a bare socket");
        sent += MAX(out, 0);
        got += MAX(in, 0);
        if (crowded && out <= 0 && in <= 0)
            sched_yield();
    }
}

const struct contender FLOORS[] = {{"line", run_line, enter_line, NULL},
                                   {"memcpy", run_memcpy, enter_memcpy, NULL},
                                   {"socket", run_socket, enter_socket, NULL},
                                   {0}};
