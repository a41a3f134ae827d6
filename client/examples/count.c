#include <coordclient.h>
#include <stdio.h>

int main(void)
{
    coord_group *group;
    coord_reader *reader;
    const char *record;
    size_t length;
    int64_t count = 0;
    if (coord_join(NULL, &group) || coord_reader_open(group, &reader))
        return fprintf(stderr, "%s\n", coord_last_error()), 1;
    coord_status status;
    while ((status = coord_reader_next(reader, &record, &length)) == COORD_OK)
        count++;
    if (status != COORD_END || coord_allreduce(group, &count, &count, 1, COORD_INT64, COORD_SUM))
        return fprintf(stderr, "%s\n", coord_last_error()), 1;
    printf("rank %d of %d: %lld records in all\n", coord_rank(group), coord_size(group), (long long)count);
    coord_reader_close(reader);
    return coord_leave(group);
}
