/* What race.c times: our library, its peers (race_peers.cc) and the machine's floors (race_floors.c). */
#ifndef TESTS_BENCH_RACE_H
#define TESTS_BENCH_RACE_H

#include <coordclient.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum call {
    ALLREDUCE,
    BROADCAST,
    ALLGATHER,
    REDUCE_SCATTER,
    REDUCE,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    SEND, /* there and back, between ranks 0 and 1, 2 and 3, and so on */
    BARRIER,
    CALLS
};

/* One call at one size: in place if it can be, on float32, by sum. */
struct heat {
    coord_group *group;
    int rank, size;
    enum call call;
    float *buffer;
    float *output;       /* an all-to-all's; otherwise the buffer */
    size_t count, block; /* elements in the buffer, and in a rank's block of it */
    int root;
};

struct contender {
    const char *name;
    void (*run)(const struct heat *heat);
    bool (*enter)(const struct heat *heat); /* may be NULL; false if it sits this heat out */
    void (*leave)(void);                    /* may be NULL */
};

/* Each list ends with a contender that has no name. */
extern const struct contender PEERS[], FLOORS[];

void peers_start(int *rank, int *size);
void peers_stop(void);
bool race_is_tcp(void);
void floors_start(coord_group *group);

/* Ends the program unless `holds`. */
void insist(bool holds, const char *what);

#ifdef __cplusplus
}
#endif

#endif
