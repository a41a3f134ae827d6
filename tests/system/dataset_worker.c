/* Joins, and then obeys the lines of its standard input, answering as puppet.c does:
 *
 *   dense ROWS COLUMNS | sparse ROWS COLUMNS    appends that many rows, in chunks of changing size
 *   finish                                      ok ROWS COLUMNS RANK..., after checking every value
 *   misuse                                      makes calls that must be refused
 *   leave                                       ok ROWS COLUMNS RANK..., checked again after leaving
 *
 * A row's group id holds its rank and number, and all its other content follows from that. */
#include <coordclient.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNK = 61,
    WIDEST = 1024,
    SKIPPED = 3 /* values before a sparse chunk's first, as in a slice of a larger matrix */
};

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(2)))

static coord_group *group;
static coord_dataset *dataset;
static const coord_rows *whole;
static int64_t appended;

static double value_at(int64_t id, size_t column)
{
    return (double)id + (double)column / WIDEST;
}

static size_t sparse_length(int64_t id)
{
    return (size_t)(id % 4);
}

static coord_status append(size_t count, size_t columns, int sparse)
{
    static double values[CHUNK * WIDEST];
    int64_t offsets[CHUNK + 1] = {sparse ? SKIPPED : 0}, groups[CHUNK];
    int32_t indices[SKIPPED + CHUNK * 4] = {-1};
    float labels[CHUNK], weights[CHUNK];
    coord_rows rows = {
        sizeof rows, 0,       columns, COORD_FLOAT64, values, sparse ? offsets : NULL, sparse ? indices : NULL,
        labels,      weights, groups};
    for (size_t turn = 0; count; count -= rows.count, turn++) {
        rows.count = turn % CHUNK < count ? turn % CHUNK : count;
        for (size_t row = 0; row < rows.count; row++) {
            int64_t id = groups[row] = (int64_t)coord_rank(group) << 32 | (appended + (int64_t)row);
            labels[row] = (float)(id % 10);
            weights[row] = (float)(id % 7);
            size_t length = sparse ? sparse_length(id) : columns;
            for (size_t i = 0; i < length; i++)
                values[offsets[row] + i] = value_at(id, i);
            for (size_t i = 0; sparse && i < length; i++)
                indices[offsets[row] + i] = (int32_t)(2 * i);
            offsets[row + 1] = offsets[row] + (int64_t)length;
        }
        coord_status status = coord_dataset_append(dataset, &rows);
        if (status)
            return status;
        appended += (int64_t)rows.count;
    }
    return COORD_OK;
}

static void check_whole(void)
{
    printf(" %zu %zu", whole->count, whole->columns);
    size_t at = 0;
    for (size_t row = 0; row < whole->count; row++) {
        int64_t id = whole->groups[row];
        if ((uint32_t)id == 0)
            printf(" %d", (int)(id >> 32));
        else
            REQUIRE(row > 0 && id == whole->groups[row - 1] + 1);
        REQUIRE(whole->labels[row] == (float)(id % 10) && whole->weights[row] == (float)(id % 7));
        REQUIRE(!whole->offsets || whole->offsets[row] == (int64_t)at);
        for (size_t i = 0; i < (whole->offsets ? sparse_length(id) : whole->columns); i++, at++) {
            REQUIRE(((const double *)whole->values)[at] == value_at(id, i));
            REQUIRE(!whole->offsets || whole->indices[at] == (int32_t)(2 * i));
        }
    }
    REQUIRE(!whole->offsets || whole->offsets[whole->count] == (int64_t)at);
}

static void misuse(void)
{
    const double one = 1;
    const int64_t offsets[] = {0, 1}, falling[] = {1, 0}, negative[] = {-1, 0};
    const int32_t far = 5, below = -1;
    const coord_rows bad[] = {
        {.count = 1, .columns = 1, .values = &one},
        {sizeof *bad, 1, 1, (coord_type)99, .values = &one},
        {sizeof *bad, 1, 1, .values = NULL},
        {sizeof *bad, 1, 0, .values = &one},
        {sizeof *bad, 1, 1, .values = &one, .indices = &far},
        {sizeof *bad, 1, 5, .values = &one, .offsets = offsets},
        {sizeof *bad, 1, 5, .values = &one, .offsets = offsets, .indices = &far},
        {sizeof *bad, 1, 5, .values = &one, .offsets = offsets, .indices = &below},
        {sizeof *bad, 1, 9, .values = &one, .offsets = falling, .indices = &far},
        {sizeof *bad, 1, 9, .values = &one, .offsets = negative, .indices = &far},
    };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        REQUIRE(coord_dataset_append(dataset, &bad[i]) == COORD_ERR_ARGUMENT);
    const coord_rows vast = {sizeof vast, SIZE_MAX / 2, 2, .values = &one};
    REQUIRE(coord_dataset_append(dataset, &vast) == COORD_ERR_MEMORY);
    REQUIRE(coord_dataset_append(dataset, NULL) == COORD_ERR_ARGUMENT);
    REQUIRE(coord_dataset_finish(dataset, NULL) == COORD_ERR_ARGUMENT);
}

static coord_status obey(char *line)
{
    char *word = strsep(&line, " \n");
    size_t count = strtoul(line, &line, 10), columns = strtoul(line, NULL, 10);
    if (!strcmp(word, "finish"))
        return coord_dataset_finish(dataset, &whole);
    if (!strcmp(word, "misuse"))
        return misuse(), COORD_OK;
    if (strcmp(word, "leave") != 0)
        return append(count, columns, !strcmp(word, "sparse"));
    coord_leave(group);
    group = NULL;
    return COORD_OK;
}

int main(void)
{
    setlinebuf(stdout);
    REQUIRE(!coord_join(NULL, &group) && !coord_dataset_open(group, &dataset));
    printf("ok %d %d 0\n", coord_rank(group), coord_size(group));
    for (char line[100]; fgets(line, sizeof line, stdin);) {
        coord_status status = obey(line);
        if (status)
            printf("error %d %s", status, coord_last_error());
        else
            printf("ok");
        if (!status && whole)
            check_whole();
        printf("\n");
    }
    coord_leave(group);
    coord_dataset_close(dataset);
    return 0;
}
