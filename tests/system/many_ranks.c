/* Joins a job with COORD_SIZE threads and checks their sums. While all are still members, it prints how many TCP
 * connections and how many bytes of heap the process has for each. */
#include <coordclient.h>

#include <malloc.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    COUNT = 70000 /* values: enough to grow every buffer of an allreduce to its full size */
};

static pthread_barrier_t measuring;

static void require(int holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s failed; last error: %s\n", what, coord_last_error());
    _exit(1);
}

static void *be_a_rank(void *argument)
{
    coord_group *group;
    require(!coord_join(NULL, &group), "joining");
    int64_t *values = argument, size = coord_size(group);
    for (int count = 1; count <= COUNT; count += COUNT - 1) {
        for (int i = 0; i < count; i++)
            values[i] = coord_rank(group) + i;
        require(!coord_allreduce(group, values, values, count, COORD_INT64, COORD_SUM), "allreduce");
        for (int i = 0; i < count; i++)
            require(values[i] == size * (size - 1) / 2 + size * i, "the sum");
    }
    pthread_barrier_wait(&measuring);
    pthread_barrier_wait(&measuring);
    require(!coord_leave(group), "leaving");
    return NULL;
}

static int count_connections(int descriptors)
{
    int count = 0;
    for (int fd = 0; fd < descriptors; fd++) {
        struct tcp_info info;
        count += !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) &&
                 info.tcpi_state == TCP_ESTABLISHED;
    }
    return count;
}

int main(void)
{
    const char *text = getenv("COORD_SIZE");
    int size = text ? atoi(text) : 1;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max < 16384 ? files.rlim_max : 16384;
    setrlimit(RLIMIT_NOFILE, &files);

    /* Mapped, so that they do not count as heap. */
    int64_t(*values)[COUNT] =
        mmap(NULL, size * sizeof *values, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(values != MAP_FAILED, "mapping the buffers");
    pthread_t threads[size];
    pthread_barrier_init(&measuring, NULL, size + 1);
    for (int i = 0; i < size; i++)
        require(!pthread_create(&threads[i], NULL, be_a_rank, values[i]), "starting a thread");
    pthread_barrier_wait(&measuring);
    struct mallinfo2 heap = mallinfo2();
    printf("%g %zu\n", (double)count_connections((int)files.rlim_cur) / size, (heap.uordblks + heap.hblkhd) / size);
    pthread_barrier_wait(&measuring);
    for (int i = 0; i < size; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
