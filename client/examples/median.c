/* Finds the lower median of the input's integers, one to a line, in rounds that each halve the range it can be in.
 *
 *     coordctl run -n 4 --on-failure shrink --input numbers.txt -- build/examples/median */
#include <coordclient.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tally {
    int64_t all, up_to_guess;
};

struct search {
    int64_t low, guess, high;
};

static const char *work(void *reader, uint64_t round, const coord_bytes *working_set, coord_bytes *result)
{
    static struct tally tally;
    int64_t guess;
    const char *record;
    size_t length;
    coord_status status;
    (void)round;
    memcpy(&guess, working_set->data, sizeof guess);
    tally = (struct tally){0, 0};
    while ((status = coord_reader_next(reader, &record, &length)) == COORD_OK) {
        char text[32], *end;
        snprintf(text, sizeof text, "%.*s", (int)length, record);
        errno = 0;
        tally.all++;
        tally.up_to_guess += strtoll(text, &end, 10) <= guess;
        if (errno || end == text || (size_t)(end - text) != length)
            return "a line of the input is not an integer";
    }
    *result = (coord_bytes){&tally, sizeof tally};
    return status != COORD_END || coord_reader_rewind(reader) ? coord_last_error() : NULL;
}

static const char *consume(void *context, uint64_t round, const coord_bytes *results, int ranks)
{
    struct search *search = context;
    struct tally sum = {0, 0}, tally;
    (void)round;
    for (int rank = 0; rank < ranks; rank++) {
        memcpy(&tally, results[rank].data, sizeof tally);
        sum.all += tally.all;
        sum.up_to_guess += tally.up_to_guess;
    }
    if (2 * sum.up_to_guess >= sum.all)
        search->high = search->guess;
    else
        search->low = search->guess + 1;
    return sum.all ? NULL : "the input is empty";
}

static const char *next(void *context, uint64_t round, coord_bytes *working_set)
{
    struct search *search = context;
    (void)round;
    search->guess = search->low + (int64_t)(((uint64_t)search->high - (uint64_t)search->low) / 2);
    *working_set = (coord_bytes){&search->guess, sizeof search->guess};
    return NULL;
}

static int stop(void *context)
{
    const struct search *search = context;
    return search->low == search->high;
}

static const char *vote(void *context, coord_bytes *answer)
{
    static char text[32];
    const struct search *search = context;
    *answer = (coord_bytes){text, (size_t)snprintf(text, sizeof text, "%" PRId64, search->low)};
    return NULL;
}

static const char *save(void *context, coord_bytes *state)
{
    *state = (coord_bytes){context, sizeof(struct search)};
    return NULL;
}

static const char *load(void *context, const coord_bytes *state)
{
    memcpy(context, state->data, sizeof(struct search));
    return NULL;
}

int main(void)
{
    coord_group *group;
    coord_reader *reader = NULL;
    coord_status status = coord_join(NULL, &group);
    if (!status)
        status = coord_reader_open(group, &reader);

    struct search search = {INT64_MIN, 0, INT64_MAX};
    coord_conductor conductor = {sizeof conductor, &search, NULL, consume, next, stop, vote, save, load};
    coord_rounds_options options = COORD_ROUNDS_OPTIONS_INIT;
    options.conductor = &conductor;
    options.work = work;
    options.context = reader;

    void *found = NULL;
    const void *answer = NULL;
    size_t size = 0;
    while (!status && !(status = coord_recover_view(group, &answer, &size)) && !size) {
        free(found);
        if (!coord_rounds(group, &options, &found, &size) && !coord_commit(group, answer = found, size))
            break;
    }

    if (status)
        fprintf(stderr, "%s\n", coord_last_error());
    else if (coord_rank(group) == 0)
        printf("%.*s\n", (int)size, (const char *)answer);
    free(found);
    coord_reader_close(reader);
    coord_leave(group);
    return status != COORD_OK;
}
