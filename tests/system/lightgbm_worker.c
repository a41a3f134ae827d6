/* Calls the network hooks as LightGBM does, and answers as puppet.c does after each of three attachments: one that
 * trains nothing, one that makes every kind of call, and, after a line of input, one whose call is to fail. */
#include <coordclient.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(2)))

enum {
    RANKS = 4
};

typedef void reducer(const char *in, char *accumulator, int type_size, int32_t size);
static void (*reduce_scatter)(char *, int32_t, int, const int32_t *, const int32_t *, int, char *, int32_t, reducer **);
static void (*allgather)(char *, int32_t, const int32_t *, const int32_t *, int, char *, int32_t);
static int rank, unit;

static int init(int machines, int our_rank, void *scatter, void *gather)
{
    rank = our_rank;
    reduce_scatter = scatter;
    allgather = gather;
    return machines == RANKS ? 0 : -1;
}

static int refuse(int machines, int our_rank, void *scatter, void *gather)
{
    return init(machines + 1, our_rank, scatter, gather);
}

static int release(void)
{
    allgather = NULL;
    return 0;
}

static void add(const char *in, char *accumulator, int type_size, int32_t size)
{
    REQUIRE(size % unit == 0 && unit % type_size == 0);
    for (int32_t i = 0; i < size; i++)
        accumulator[i] = (char)(accumulator[i] + in[i]);
}

/* An allreduce in LightGBM's manner, with blocks of these many units. */
static void allreduce(int type_size, int whole_unit, const int *units, int in_place)
{
    int32_t starts[RANKS], lengths[RANKS], size = 0;
    unit = whole_unit;
    for (int i = 0; i < RANKS; size += lengths[i++]) {
        starts[i] = size;
        lengths[i] = units[i] * unit;
    }
    char *input = malloc(size + 1), *output = in_place ? input : malloc(size + 1);
    REQUIRE(input && output);
    for (int32_t i = 0; i < size; i++)
        input[i] = (char)(i % 23 + rank);
    reduce_scatter(input, size, type_size, starts, lengths, RANKS, output, size, &(reducer *){add});
    REQUIRE(allgather);
    allgather(output, lengths[rank], starts, lengths, RANKS, output, size);
    for (int32_t i = 0; i < size; i++)
        REQUIRE(output[i] == i % 23 * RANKS + 6);
    free(input);
    free(in_place ? NULL : output);
}

static void detach(void)
{
    coord_status status = coord_lightgbm_detach();
    REQUIRE(!allgather);
    status ? printf("error %d %s\n", status, coord_last_error()) : printf("ok\n");
}

int main(void)
{
    coord_group *group;
    setlinebuf(stdout);
    REQUIRE(!coord_join(NULL, &group));
    printf("ok %d %d 0\n", coord_rank(group), coord_size(group));
    REQUIRE(coord_lightgbm_attach(group, refuse, release) == COORD_ERR_SYSTEM);
    REQUIRE(coord_lightgbm_detach() == COORD_ERR_ARGUMENT);
    REQUIRE(!coord_lightgbm_attach(group, init, release));
    REQUIRE(coord_lightgbm_attach(group, init, release) == COORD_ERR_ARGUMENT);
    detach();

    REQUIRE(!coord_lightgbm_attach(group, init, release));
    for (int in_place = 0; in_place < 2; in_place++) {
        allreduce(8, 8, (int[]){3, 0, 70001, 1}, in_place);
        allreduce(4, 8, (int[]){0, 40001, 5, 0}, in_place);
        allreduce(2, 4, (int[]){1, 3, 5, 7}, in_place);
        allreduce(4, 4, (int[]){1, 3, 5, 7}, in_place);
        allreduce(8, 8, (int[]){0, 0, 0, 0}, in_place);
        allreduce(2477, 2477, (int[]){1, 1, 0, 0}, in_place);
        allreduce(8077, 8077, (int[]){1, 1, 0, 0}, in_place);
    }
    detach();

    REQUIRE(!coord_barrier(group) && !coord_lightgbm_attach(group, init, release));
    printf("ok\n");
    REQUIRE(getchar() != EOF);
    char bytes[RANKS] = "abc";
    allgather((char[]){'x'}, 1, (int32_t[]){0, 1, 2, 3}, (int32_t[]){1, 1, 1, 1}, RANKS, bytes, RANKS);
    REQUIRE(allgather && !memcmp(bytes, "xxxx", RANKS));
    allgather(bytes, 1, (int32_t[]){0, 1, 2, 3}, (int32_t[]){1, 1, 1, 0}, RANKS, bytes, 3);
    REQUIRE(!allgather && !memcmp(bytes, "\377\377\377x", RANKS));
    REQUIRE(coord_barrier(NULL) == COORD_ERR_ARGUMENT); /* the message that detaching gives must not be this one */
    detach();
    return coord_leave(group);
}
