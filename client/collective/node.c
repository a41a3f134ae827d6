/* The layout of a node's memory, and waiting on it. */
#include "client/collective/node.h"

#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/collective/tuning.h"
#include "proto/base/text.h"
#include "proto/limits.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

enum {
    SPINS = 200 /* a few microseconds, in which a running peer answers */
};

/* A rank's announcement that it has filled its box for a step. It is one cache line, with one writer. */
struct post {
    _Alignas(TUNING_ALIGNMENT) _Atomic uint64_t step;
    struct signature signature;
    _Alignas(16) char payload[TUNING_POST_PAYLOAD];
};

/* A rank's part of the memory. */
struct rank_area {
    struct post posts[2];
    _Alignas(TUNING_ALIGNMENT) atomic_uint sleepers; /* who wait for this rank's next post */
    atomic_uint bell;
    int job_rank;
    _Alignas(TUNING_ALIGNMENT) char boxes[];
};

static struct rank_area *area_of(const struct node *node, int rank)
{
    return (struct rank_area *)(node->memory + rank * node->stride);
}

static int rank_after(const struct node *node, int rank, int distance)
{
    return rank + distance < node->size ? rank + distance : rank + distance - node->size;
}

/* Writing a cache line that another core has read costs several times as much as reading one that it has written. So
 * two ranks trade boxes, and each writes in the one that it has read. */
static int next_shift(const struct node *node)
{
    return node->shifts[!node->side] ^ (node->size == 2);
}

char *node_box(const struct node *node, int rank, uint64_t step, size_t bytes)
{
    struct post *post = &area_of(node, rank)->posts[step % 2];
    if (bytes <= sizeof post->payload)
        return post->payload;
    bool next = step != node->step;
    int shift = next ? next_shift(node) : node->shifts[node->side];
    return area_of(node, rank_after(node, rank, shift))->boxes + (node->side ^ next) * node->box_size;
}

static void finish_step(struct node *node)
{
    node->shifts[!node->side] = next_shift(node);
    node->side = !node->side;
    node->step++;
}

void node_post(struct node *node)
{
    struct rank_area *area = area_of(node, node->rank);
    struct post *post = &area->posts[(node->step + 1) % 2];
    post->signature = node->operation->signature;
    /* Sequentially consistent, like the sleeper's two accesses: either it sees the post or we see it. */
    atomic_store(&post->step, node->step + 1);
    if (atomic_load(&area->sleepers))
        alarm_ring(&area->bell);
}

static bool has_posted(const struct node *node, int rank)
{
    return atomic_load(&area_of(node, rank)->posts[(node->step + 1) % 2].step) > node->step;
}

/* Names the ranks that have not posted. A leader may be waiting for its members, so it is named only if they all have.
 */
static coord_status time_out(const struct node *node, int awaited)
{
    bool *late = calloc(LIMIT_WORKERS, sizeof *late), any = false;
    if (!late)
        return fail_memory();
    for (int rank = 1; rank < node->size; rank++)
        if (rank != node->rank && !has_posted(node, rank))
            any = late[(unsigned)area_of(node, rank)->job_rank % LIMIT_WORKERS] = true;
    if (!any)
        late[(unsigned)area_of(node, awaited)->job_rank % LIMIT_WORKERS] = true;
    char ranks[LINK_LABEL];
    text_ranks(ranks, sizeof ranks, "rank", late, LIMIT_WORKERS);
    free(late);
    return operation_time_out(node->operation, ranks);
}

static coord_status sleep_once(struct node *node, int rank)
{
    struct operation *operation = node->operation;
    coord_status status = operation_may_sleep(operation);
    if (status != COORD_OK)
        return status == COORD_ERR_TIMEOUT ? time_out(node, rank) : status;
    struct rank_area *area = area_of(node, rank);
    unsigned seen = atomic_load(&area->bell);
    atomic_fetch_add(&area->sleepers, 1);
    if (!has_posted(node, rank))
        alarm_sleep(operation->alarm, &area->bell, seen, operation->deadline);
    atomic_fetch_sub(&area->sleepers, 1);
    return COORD_OK;
}

/* Waits for the other ranks below `end`. */
static coord_status await(struct node *node, int end)
{
    struct busy_wait busy = {.spins = node->has_core_each ? SPINS : 0, .lacks_peer = !node->operation->all_have_come};
    coord_status status = COORD_OK;
    for (int rank = 0; rank < end && status == COORD_OK; rank++) {
        if (rank == node->rank)
            continue;
        while (status == COORD_OK && !has_posted(node, rank))
            if (!operation_busy_wait(node->operation, &busy))
                status = sleep_once(node, rank);
        const struct rank_area *area = area_of(node, rank);
        if (status == COORD_OK)
            status = operation_agree(node->operation, &area->posts[(node->step + 1) % 2].signature, area->job_rank);
    }
    stopwatch_note_arrival(&node->operation->stopwatch);
    return status;
}

/* Posts, and waits for the other ranks below `end`. */
static coord_status post_and_await(struct node *node, int end)
{
    coord_status status = operation_check_folds(node->operation);
    if (status != COORD_OK)
        return status;
    node_post(node);
    return await(node, end);
}

coord_status node_sync(struct node *node)
{
    coord_status status = post_and_await(node, node->size);
    node->operation->all_have_come |= node->is_whole_team;
    finish_step(node);
    return status;
}

coord_status node_pass(struct node *node)
{
    coord_status status = post_and_await(node, node->size);
    node->operation->all_have_come |= node->is_whole_team;
    node->shifts[node->side] = rank_after(node, node->shifts[node->side], 1);
    node->step++;
    return status;
}

coord_status node_arrive(struct node *node)
{
    return node->rank == 0 ? await(node, node->size) : post_and_await(node, 0);
}

coord_status node_release(struct node *node)
{
    coord_status status = node->rank == 0 ? post_and_await(node, 0) : await(node, 1);
    node->operation->all_have_come = true;
    finish_step(node);
    return status;
}

static coord_status share_memory(struct node *node, const struct team_link *links, size_t count)
{
    const struct operation *operation = node->operation;
    int fd = -1;
    size_t size = node->stride * node->size;
    coord_status status = node->rank == 0 ? link_memory_new(size, &fd)
                                          : link_receive_fd(node->links[0], &fd, operation->alarm, operation->deadline);
    void *memory = NULL;
    if (status == COORD_OK)
        status = link_memory_map(fd, size, &memory);
    node->memory = memory;
    if (status == COORD_OK && node->rank == 0) {
        area_of(node, 0)->job_rank = operation->job_rank;
        for (size_t i = 0; i < count; i++)
            if (links[i].peer->local)
                area_of(node, links[i].index)->job_rank = links[i].peer->rank;
        for (size_t i = 0; i < count && status == COORD_OK; i++)
            if (links[i].peer->local)
                status = link_send_fd(links[i].peer->link, fd, operation->alarm, operation->deadline);
    }
    descriptor_close(fd);
    return status;
}

/* Spinning pays only if each rank can have a core. Launchers pin each rank to its own, so all ranks' cores count. */
static coord_status count_cores(struct node *node)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        memset(&cores, 0xff, sizeof cores); /* the machine has more than a set can hold */
    memcpy(node_box(node, node->rank, node->step + 1, sizeof cores), &cores, sizeof cores);
    coord_status status = node_sync(node);
    for (int rank = 0; rank < node->size && status == COORD_OK; rank++)
        CPU_OR(&cores, &cores, (cpu_set_t *)node_box(node, rank, node->step, sizeof cores));
    node->has_core_each = CPU_COUNT(&cores) >= node->size;
    return status;
}

coord_status node_open(struct node *node, const struct team_link *links, size_t count)
{
    if (node->size == 1)
        return COORD_OK;
    size_t affordable = MIN(TUNING.usual_box, TUNING.most_boxes / 2 / node->size);
    node->box_size = MAX(affordable, TUNING.smallest_box) / TUNING.alignment * TUNING.alignment;
    node->stride = sizeof(struct rank_area) + 2 * node->box_size;
    node->inputs = calloc(node->size, sizeof *node->inputs);
    node->cuts = calloc(node->size + 1, sizeof *node->cuts);
    if (!node->inputs || !node->cuts)
        return fail_memory();
    coord_status status = share_memory(node, links, count);
    return status == COORD_OK ? count_cores(node) : status;
}

void node_close(struct node *node)
{
    if (node->memory)
        munmap(node->memory, node->stride * node->size);
    free(node->inputs);
    free(node->cuts);
}
