/* shared_ranks threads|processes: six ranks on two hosts go through the loading of a training set, and check every
 * answer that shared state gives them. Rank r is on host r % 2, and ranks 0 and 1 have no rows. */
#include <coordclient.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RANKS = 6,
    KEYS = 3000,
    RACES = 10
};

#define CHECK(holds) ((holds) ? (void)0 : give_up(__LINE__, #holds))
#define OK(call) CHECK((call) == COORD_OK)

static _Noreturn void give_up(int line, const char *what)
{
    fprintf(stderr, "line %d: %s; last error: %s\n", line, what, coord_last_error());
    _exit(1);
}

static void check_same_everywhere(coord_group *group, const int64_t *values, size_t count)
{
    int64_t highest[KEYS];
    OK(coord_allreduce(group, values, highest, count, COORD_INT64, COORD_MAX));
    CHECK(!memcmp(highest, values, count * sizeof *values));
}

static void race_for_values(coord_group *group)
{
    for (int race = 0; race < RACES; race++) {
        char name[32], ours[32], theirs[32], value[32];
        snprintf(name, sizeof name, "race %d", race);
        coord_bytes offer = {ours, snprintf(ours, sizeof ours, "from %d", coord_rank(group)) + 1};
        size_t size = sizeof value;
        int winner;
        OK(coord_set_once(group, name, coord_rank(group) == race % RANKS ? NULL : &offer, value, &size, &winner));
        snprintf(theirs, sizeof theirs, "from %d", winner);
        CHECK(winner != race % RANKS && size == offer.size && !strcmp(value, theirs));
        check_same_everywhere(group, &(int64_t){winner}, 1);
    }
}

/* The same names on both hosts and in the job must not meet. */
static void load_on_host(coord_group *group, coord_group *host)
{
    int main_rank, loader;
    OK(coord_elect(host, "main", coord_rank(group) > 1, &main_rank));
    OK(coord_elect(group, "main", coord_rank(group) == 0, &loader));
    CHECK(coord_size(host) == RANKS / 2 && main_rank > 0 && loader == 0);
    check_same_everywhere(host, &(int64_t){main_rank}, 1);
    CHECK(coord_elect(host, "nobody", 0, &loader) == COORD_END && loader == -1);

    int is_main = coord_rank(host) == main_rank, seen;
    char name[32];
    if (is_main) {
        OK(coord_latch_add(host, "may start", 1));
        OK(coord_elect(host, "ready", 1, NULL));
        OK(coord_latch_add(host, "may start", -1));
    }
    OK(coord_latch_wait(host, "may start", 1, 0));
    OK(coord_elect(host, "ready", 1, &seen));
    CHECK(seen == main_rank);

    /* Each rank takes a value before its last count, so whoever is past the latch must lose all of them. */
    OK(coord_latch_add(host, "loaded", 1));
    OK(coord_latch_add(host, "loaded", 2));
    OK(coord_latch_add(host, "loaded", -2));
    snprintf(name, sizeof name, "rows of %d", coord_rank(host));
    OK(coord_elect(host, name, 1, NULL));
    OK(coord_latch_add(host, "loaded", -1));
    OK(coord_latch_wait(host, "loaded", 3 * (uint64_t)coord_size(host), 0));
    for (int rank = 0; rank < coord_size(host); rank++) {
        snprintf(name, sizeof name, "rows of %d", rank);
        OK(coord_elect(host, name, 1, &seen));
        CHECK(seen == rank);
    }

    coord_group *mains;
    OK(coord_split(group, is_main ? 0 : COORD_COLOUR_NONE, &mains));
    CHECK(coord_size(mains) == (is_main ? 2 : 0));
}

static void check_dense(coord_group *group, const int64_t *ids)
{
    char used[KEYS] = {0};
    for (int i = 0; i < KEYS; i++)
        CHECK(ids[i] >= 0 && ids[i] < KEYS && !used[ids[i]]++);
    check_same_everywhere(group, ids, KEYS);
}

/* Each rank sends the same keys in batches, starting at another one. String i is i / 256 NULs and a byte, or empty. */
static void number_keys(coord_group *group)
{
    int64_t integers[KEYS], ids[KEYS], string_ids[KEYS], total = 0;
    size_t lengths[KEYS], starts[KEYS + 1] = {0};
    unsigned char text[KEYS * (KEYS / 256 + 1)] = {0};
    for (int i = 0; i < KEYS; i++) {
        integers[i] = (int64_t)(UINT64_C(0x8000000100000000) * (uint64_t)i);
        lengths[i] = i ? (size_t)i / 256 + 1 : 0;
        starts[i + 1] = starts[i] + lengths[i];
        if (i)
            text[starts[i + 1] - 1] = (unsigned char)i;
    }
    for (int batch = 0; batch < RANKS; batch++) {
        int count = KEYS / RANKS, first = (batch + coord_rank(group)) % RANKS * count;
        OK(coord_dense_ids(group, "users", integers + first, NULL, count, ids + first, NULL));
        OK(coord_dense_ids(group, "queries", text + starts[first], lengths + first, count, string_ids + first, &total));
    }
    CHECK(total == KEYS);
    check_dense(group, ids);
    check_dense(group, string_ids);
    OK(coord_dense_ids(group, "queries", NULL, NULL, 0, NULL, &total));
    CHECK(total == KEYS);
}

static void make_mistakes(coord_group *group)
{
    static const char big[(64 << 10) + 1];
    char small[4];
    size_t size = sizeof small;
    int64_t id = 0;
    CHECK(coord_elect(NULL, "a", 1, NULL) == COORD_ERR_ARGUMENT);
    CHECK(coord_elect(group, NULL, 1, NULL) == COORD_ERR_ARGUMENT);
    CHECK(coord_elect(group, "", 1, NULL) == COORD_ERR_ARGUMENT);
    CHECK(coord_elect(group, "a\033[2J", 1, NULL) == COORD_ERR_ARGUMENT);
    CHECK(coord_set_once(group, "big", &(coord_bytes){big, sizeof big}, NULL, NULL, NULL) == COORD_ERR_LIMIT);
    CHECK(coord_set_once(group, "big", &(coord_bytes){NULL, 1}, NULL, NULL, NULL) == COORD_ERR_ARGUMENT);
    CHECK(coord_set_once(group, "big", &(coord_bytes){big, sizeof big - 1}, small, &size, NULL) == COORD_ERR_ARGUMENT);
    CHECK(size == sizeof big - 1);
    CHECK(coord_latch_add(group, "unowed", -1) == COORD_ERR_ARGUMENT);
    CHECK(coord_latch_wait(group, "unowed", 0, -1) == COORD_ERR_ARGUMENT);
    OK(coord_latch_wait(group, "unowed", 0, 1e300));
    CHECK(coord_dense_ids(group, "queries", big, &(size_t){4097}, 1, &id, NULL) == COORD_ERR_LIMIT);
    CHECK(coord_dense_ids(group, "queries", big, NULL, 1, &id, NULL) == COORD_ERR_ARGUMENT);
    CHECK(strstr(coord_last_error(), "strings, not integers"));
    CHECK(coord_dense_ids(group, "users", NULL, NULL, 1, &id, NULL) == COORD_ERR_ARGUMENT);
    OK(coord_barrier(group));
}

static void *be_rank(void *rank)
{
    coord_options options = COORD_OPTIONS_INIT;
    options.rank = *(int *)rank;
    options.size = RANKS;
    options.host = options.rank % 2 ? "odd" : "even";
    coord_group *group, *host;
    OK(coord_join(&options, &group));
    OK(coord_split(group, COORD_COLOUR_HOST, &host));
    race_for_values(group);
    load_on_host(group, host);
    number_keys(group);
    make_mistakes(group);
    OK(coord_leave(group));
    return NULL;
}

int main(int argc, char **argv)
{
    int ranks[RANKS], threaded = argc > 1 && !strcmp(argv[1], "threads"), status;
    pthread_t threads[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = rank;
        if (threaded)
            CHECK(!pthread_create(&threads[rank], NULL, be_rank, &ranks[rank]));
        else if (!fork())
            return be_rank(&ranks[rank]) != NULL;
    }
    for (int rank = 0; rank < RANKS; rank++)
        CHECK(threaded ? !pthread_join(threads[rank], NULL) : wait(&status) > 0 && !status);
    return 0;
}
