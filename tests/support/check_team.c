#include "tests/support/check_team.h"

#include "client/base/clock.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LONG_MS = 150000
};

struct seat {
    struct member *member;
    struct team_shape shape;
    struct link_listener *listener;
    struct link_endpoint endpoint;
    struct seat *all;
    pthread_t thread;
    pid_t pid;
};

uint64_t scramble(uint64_t seed)
{
    seed += 0x9e3779b97f4a7c15;
    seed = (seed ^ seed >> 30) * 0xbf58476d1ce4e5b9;
    seed = (seed ^ seed >> 27) * 0x94d049bb133111eb;
    return seed ^ seed >> 31;
}

struct trial *trial_new(const char *layout, void (*body)(struct member *member))
{
    struct trial *trial = calloc(1, sizeof *trial);
    require(trial, "out of memory");
    trial->body = body;
    for (; layout[trial->size]; trial->size++)
        trial->node_of[trial->size] = layout[trial->size] - 'a';
    return trial;
}

static struct team_shape shape_of(const struct trial *trial, int rank)
{
    struct team_shape shape = {.rank = rank,
                               .size = trial->size,
                               .node = trial->node_of[rank],
                               .job_rank = TRIAL_JOB_RANK + rank,
                               .timeout_ms = trial->timeout_ms ? trial->timeout_ms : LONG_MS};
    for (int other = 0; other < trial->size; other++) {
        shape.nodes += trial->node_of[other] == shape.nodes;
        shape.local_size += trial->node_of[other] == shape.node;
        shape.local_rank += trial->node_of[other] == shape.node && other < rank;
    }
    return shape;
}

static bool are_linked(const struct team_shape *a, const struct team_shape *b)
{
    if (a->node == b->node)
        return (a->local_rank == 0) != (b->local_rank == 0);
    int distance = abs(a->node - b->node);
    return a->local_rank == 0 && b->local_rank == 0 &&
           (__builtin_popcount(distance) == 1 || __builtin_popcount(a->nodes - distance) == 1);
}

static void *live(void *argument)
{
    struct seat *seat = argument;
    struct member *member = seat->member;
    struct link_self self = {.job = 7, .generation = 1, .rank = seat->shape.job_rank, .secret = "secret"};
    snprintf(self.label, LINK_LABEL, "rank %d", self.rank);
    struct link_peer *peers = calloc(member->size, sizeof *peers);
    struct team_link links[TRIAL_RANKS];
    size_t count = 0;
    for (const struct seat *other = seat->all; other < seat->all + member->size; other++) {
        if (!are_linked(&seat->shape, &other->shape))
            continue;
        bool local = other->shape.node == seat->shape.node;
        peers[count] = (struct link_peer){
            .rank = other->shape.job_rank, .local = local, .dial = other < seat, .endpoint = other->endpoint};
        snprintf(peers[count].label, LINK_LABEL, "rank %d", other->shape.job_rank);
        links[count] = (struct team_link){&peers[count], local ? other->shape.local_rank : other->shape.node};
        count++;
    }

    struct alarm *alarm = member->trial->alarm;
    require_ok(link_connect(seat->listener, &self, peers, count, alarm, clock_ms() + LONG_MS));
    require_ok(team_open(&seat->shape, links, count, alarm, clock_ms() + LONG_MS, &member->team));
    free(peers);
    if (!member->trial->processes)
        pthread_barrier_wait(&member->trial->together);
    member->trial->body(member);
    /* After a failure the links stay open until all know, as in a group. */
    if (member->status == COORD_OK) {
        team_close(member->team, true);
        member->team = NULL;
    }
    return NULL;
}

static void start(struct seat *seat)
{
    if (!seat->member->trial->processes) {
        require(pthread_create(&seat->thread, NULL, live, seat) == 0, "cannot start a thread");
    } else if ((seat->pid = fork()) == 0) {
        live(seat);
        _exit(seat->member->status);
    }
}

static void finish(struct seat *seat)
{
    int result = 0;
    if (seat->member->trial->processes)
        require(waitpid(seat->pid, &result, 0) > 0 && result == 0, "rank %d ended with %#x", seat->shape.rank, result);
    else
        pthread_join(seat->thread, NULL);
}

void trial_run(struct trial *trial)
{
    struct rlimit files; /* hundreds of ranks in one process need thousands of descriptors */
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    int size = trial->size;
    struct seat *seats = calloc(size, sizeof *seats);
    require_ok(alarm_new(&trial->alarm));
    pthread_barrier_init(&trial->together, NULL, size);
    for (int rank = 0; rank < size; rank++) {
        trial->members[rank] = (struct member){.rank = rank, .size = size, .trial = trial};
        seats[rank] = (struct seat){.member = &trial->members[rank], .shape = shape_of(trial, rank), .all = seats};
        require_ok(link_listen("127.0.0.1", 0, 0, &seats[rank].listener, &seats[rank].endpoint));
    }
    for (int rank = 0; rank < size; rank++)
        start(&seats[rank]);
    for (int rank = 0; rank < size; rank++)
        finish(&seats[rank]);
    for (int rank = 0; rank < size; rank++) {
        team_close(trial->members[rank].team, false);
        link_listener_free(seats[rank].listener);
    }
    pthread_barrier_destroy(&trial->together);
    alarm_free(trial->alarm);
    free(seats);
}

bool trial_call(struct member *member, const struct collective *call)
{
    coord_status status = team_run(member->team, call);
    if (status != COORD_OK && member->status == COORD_OK) {
        member->status = status;
        snprintf(member->error, sizeof member->error, "%s", coord_last_error());
        alarm_raise(member->trial->alarm);
    }
    return status == COORD_OK;
}

int open_descriptors(void)
{
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    require(directory, "cannot list descriptors");
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}
