/* A worker that joins, and then answers each line of its standard input as puppet.c does.
 *
 *   offer NAME TEXT | get NAME       ok WINNER TEXT        add NAME CHANGE | wait NAME LEAST [SECONDS]
 *   ids NAME KEY...                  ok TOTAL IDS...       host: later commands use this host's subgroup
 *   fill NAME COUNT LENGTH           ok TOTAL, after checking that COUNT keys get the ids 0, 1, 2, ...
 *   recover                          ok RANK SIZE          leave */
#include <coordclient.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST = 16 /* words in a command */
};

static coord_group *whole, *group;

static coord_status value(const char *name, const char *offer)
{
    char text[64];
    size_t size = sizeof text;
    int winner;
    coord_bytes bytes = {offer, offer ? strlen(offer) : 0};
    coord_status status = coord_set_once(group, name, offer ? &bytes : NULL, text, &size, &winner);
    if (!status)
        printf("ok %d %.*s\n", winner, (int)size, text);
    return status;
}

static coord_status ids(const char *name, char **words)
{
    char keys[1024], *end = keys;
    size_t lengths[MOST], count = 0;
    int64_t found[MOST], total;
    for (; words[count]; count++)
        end = mempcpy(end, words[count], lengths[count] = strlen(words[count]));
    coord_status status = coord_dense_ids(group, name, keys, lengths, count, found, &total);
    if (status)
        return status;
    printf("ok %" PRId64, total);
    for (size_t i = 0; i < count; i++)
        printf(" %" PRId64, found[i]);
    puts("");
    return COORD_OK;
}

/* Keys of 8 bytes go as integers. */
static coord_status fill(const char *name, size_t count, size_t length)
{
    char *keys = calloc(count, length);
    size_t *lengths = calloc(count, sizeof *lengths);
    int64_t *found = calloc(count, sizeof *found), total;
    for (size_t i = 0; i < count; i++) {
        memcpy(keys + i * length, &(uint64_t){i << 20}, 8);
        lengths[i] = length;
    }
    coord_status status = coord_dense_ids(group, name, keys, length == 8 ? NULL : lengths, count, found, &total);
    for (size_t i = 0; !status && i < count; i++)
        if (found[i] != (int64_t)i)
            abort();
    if (!status)
        printf("ok %" PRId64 "\n", total);
    free(keys);
    free(lengths);
    free(found);
    return status;
}

static coord_status placed(coord_status status)
{
    if (!status)
        printf("ok %d %d %" PRIu64 "\n", coord_rank(group), coord_size(group), coord_job_id(group));
    return status;
}

static coord_status plain(coord_status status)
{
    if (!status)
        puts("ok");
    return status;
}

static long number(const char *word)
{
    return word ? strtol(word, NULL, 10) : 0;
}

static coord_status obey(char **words)
{
    const char *command = words[0] ? words[0] : "", *name = words[1];
    if (!strcmp(command, "offer") || !strcmp(command, "get"))
        return value(name, words[2]);
    if (!strcmp(command, "add"))
        return plain(coord_latch_add(group, name, (int)number(words[2])));
    if (!strcmp(command, "wait"))
        return plain(coord_latch_wait(group, name, number(words[2]), words[3] ? strtod(words[3], NULL) : 0));
    if (!strcmp(command, "ids"))
        return ids(name, words + 2);
    if (!strcmp(command, "fill") && number(words[2]) > 0 && number(words[3]) >= 8)
        return fill(name, number(words[2]), number(words[3]));
    if (!strcmp(command, "host"))
        return plain(coord_split(whole, COORD_COLOUR_HOST, &group));
    if (!strcmp(command, "recover"))
        return placed(coord_recover(group = whole, NULL, 0));
    if (strcmp(command, "leave") != 0)
        abort();
    coord_status status = coord_leave(whole);
    whole = group = NULL;
    return plain(status);
}

int main(void)
{
    char line[1024];
    coord_status status = coord_join(NULL, &whole);
    group = whole;
    for (placed(status);;) {
        if (status)
            printf("error %d %s\n", status, coord_last_error());
        fflush(stdout);
        if (!fgets(line, sizeof line, stdin))
            return coord_leave(whole);
        char *words[MOST + 1] = {0}, *rest = NULL;
        for (int i = 0; i < MOST && (words[i] = strtok_r(i ? NULL : line, " \n", &rest)); i++)
            ;
        status = obey(words);
    }
}
