#include <coordclient.h>
#include <stdio.h>

int main(void)
{
    coord_group *group;
    coord_reader *reader;
    const char *record;
    size_t length;
    int64_t count = 0;
    int status = coord_join(NULL, &group) || coord_reader_open(group, &reader) ? -1 : COORD_OK;
    while (!status && !(status = coord_reader_next(reader, &record, &length)))
        count++;
    if (status != COORD_END || coord_allreduce(group, &count, &count, 1, COORD_INT64, COORD_SUM))
        return fprintf(stderr, "%s\n", coord_last_error()), 1;
    printf("%lld records in all\n", (long long)count);
    coord_reader_close(reader);
    return coord_leave(group);
}
