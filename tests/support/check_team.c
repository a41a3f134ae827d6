#include "tests/support/check_team.h"

#include "client/base/clock.h"
#include "client/link/connect.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LONG_MS = 150000
};

struct runner {
    struct member *member;
    struct team_shape shape;
    struct link_listener *listener;
    struct link_endpoint endpoint;
    struct runner *all;
    pthread_t thread;
    pid_t pid;
    pthread_barrier_t listening; /* the first rank's is passed by all, once their endpoints are set */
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
                               .narrows = trial->narrows,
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

static void *run_rank(void *argument)
{
    struct runner *runner = argument;
    struct member *member = runner->member;
    struct link_self self = {
        .job = 7, .generation = 1, .rank = runner->shape.job_rank, .secret = "secret", .silence_ms = LONG_MS};
    snprintf(self.label, LINK_LABEL, "rank %d", self.rank);
    require_ok(link_listen("127.0.0.1", 0, 0, &runner->listener, &runner->endpoint));
    pthread_barrier_wait(&runner->all->listening);
    struct link_peer *peers = calloc(member->size, sizeof *peers);
    struct team_link links[TRIAL_RANKS];
    size_t count = 0;
    for (const struct runner *other = runner->all; other < runner->all + member->size; other++) {
        if (!are_linked(&runner->shape, &other->shape))
            continue;
        bool local = other->shape.node == runner->shape.node;
        peers[count] = (struct link_peer){
            .rank = other->shape.job_rank, .local = local, .dial = other < runner, .endpoint = other->endpoint};
        snprintf(peers[count].label, LINK_LABEL, "rank %d", other->shape.job_rank);
        links[count] = (struct team_link){&peers[count], local ? other->shape.local_rank : other->shape.node};
        count++;
    }

    struct alarm *alarm = member->trial->alarm;
    require_ok(link_connect(runner->listener, &self, peers, count, alarm, clock_ms() + LONG_MS));
    require_ok(team_open(&runner->shape, links, count, alarm, clock_ms() + LONG_MS, &member->team));
    free(peers);
    link_listener_free(runner->listener);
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

static void start(struct runner *runner)
{
    if (!runner->member->trial->processes) {
        require(pthread_create(&runner->thread, NULL, run_rank, runner) == 0, "cannot start a thread");
        return;
    }
    pid_t pid = fork();
    if (pid == 0) {
        require_ok(alarm_new(&runner->member->trial->alarm)); /* the inherited one has lost its descriptor */
        run_rank(runner);
        _exit(runner->member->status);
    }
    runner->pid = pid;
}

static void finish(struct runner *runner)
{
    int result = 0;
    if (runner->member->trial->processes)
        require(waitpid(runner->pid, &result, 0) > 0 && result == 0, "rank %d ended with %#x", runner->shape.rank,
                result);
    else
        pthread_join(runner->thread, NULL);
}

void trial_run(struct trial *trial)
{
    struct rlimit files; /* hundreds of ranks in one process need thousands of descriptors */
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    int size = trial->size;
    struct runner *runners =
        mmap(NULL, size * sizeof *runners, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(runners != MAP_FAILED, "out of memory");
    require_ok(alarm_new(&trial->alarm));
    pthread_barrier_init(&trial->together, NULL, size);
    for (int rank = 0; rank < size; rank++) {
        trial->members[rank] = (struct member){.rank = rank, .size = size, .trial = trial};
        runners[rank] =
            (struct runner){.member = &trial->members[rank], .shape = shape_of(trial, rank), .all = runners};
    }
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&runners->listening, &shared, size);
    for (int rank = 0; rank < size; rank++)
        start(&runners[rank]);
    for (int rank = 0; rank < size; rank++)
        finish(&runners[rank]);
    for (int rank = 0; rank < size; rank++) {
        team_close(trial->members[rank].team, false);
    }
    pthread_barrier_destroy(&trial->together);
    alarm_free(trial->alarm);
    munmap(runners, size * sizeof *runners);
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
