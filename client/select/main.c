/* coord-select: chooses the columns of a table that best predict a label. */
#include "client/select/search.h"
#include "client/select/util.h"

#include <jansson.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct run {
    struct options options;
    conductor_maker *maker;
    coord_group *group;
    bool introduced, reported;
};

static bool is_file(const char *output)
{
    return output && strcmp(output, "-") != 0;
}

/* Finds out before the search what can be known of writing after it. */
static coord_status check_output(const char *path)
{
    struct stat file;
    bool exists = !stat(path, &file);
    if (exists && S_ISDIR(file.st_mode))
        return complain("cannot write %s: it is a directory", path);
    char *copy = strdup(path);
    coord_status status =
        access(exists || !copy ? path : dirname(copy), W_OK) ? complain("cannot write %s: %m", path) : COORD_OK;
    free(copy);
    return status;
}

static void introduce(const struct table *table, const struct options *options)
{
    char model[64] = "least squares";
    if (table->rows.classes)
        snprintf(model, sizeof model, "logistic regression with %zu classes", table->rows.classes);
    if (options->keep >= table->width)
        say("--keep is %ju, so all %zu usable columns are kept", (uintmax_t)options->keep, table->width);
    if (!options->quiet)
        say("%zu rows, %zu usable columns; predicting '%s' by %s", table->total, table->width, table->label, model);
}

/* Rank 0 shows the result, once. */
static coord_status report(struct run *run, const char *text, size_t size)
{
    if (coord_rank(run->group) || run->reported)
        return COORD_OK;
    run->reported = true;
    const char *output = run->options.output;
    if (!output || is_file(output)) {
        json_t *result = json_loadb(text, size, 0, NULL), *columns = json_object_get(result, "columns");
        for (size_t i = 0; i < json_array_size(columns); i++)
            puts(json_string_value(json_array_get(columns, i)));
        printf("score %.4f: held-out loss %g, against %g with no columns\n",
               json_number_value(json_object_get(result, "score")), json_number_value(json_object_get(result, "loss")),
               json_number_value(json_object_get(result, "baseline_loss")));
        json_decref(result);
    }
    if (output) {
        FILE *file = is_file(output) ? fopen(output, "w") : stdout;
        bool written = file && fprintf(file, "%.*s\n", (int)size, text) >= 0;
        if ((file && file != stdout && fclose(file)) || !written)
            return complain("cannot write %s: %m", output);
    }
    return fflush(stdout) ? complain("cannot write the result: %m") : COORD_OK;
}

/* The result is shown before it is committed, so that if rank 0 dies another shows it. */
static coord_status attempt(struct run *run)
{
    struct table table = {0};
    char *text = NULL;
    bool first = !coord_rank(run->group), speak = first && !run->introduced;
    coord_status status = first && is_file(run->options.output) ? check_output(run->options.output) : COORD_OK;
    if (!status && !(status = table_load(&table, run->group, &run->options, speak))) {
        run->introduced = true;
        if (speak)
            introduce(&table, &run->options);
        if (!(status = search_run(run->group, &table, &run->options, run->maker, &text)) &&
            !(status = report(run, text, strlen(text))))
            status = coord_commit(run->group, text, strlen(text));
    }
    table_free(&table);
    free(text);
    return status;
}

/* After a loss all workers read the table again, since the rows are dealt among all. */
static coord_status persist(struct run *run)
{
    for (;;) {
        const void *text = NULL;
        size_t size = 0;
        coord_status status = coord_recover_view(run->group, &text, &size);
        if (status || size)
            return status ? status : report(run, text, size);
        status = attempt(run);
        /* Only trouble with the other workers can pass. */
        if (*complaint || (status != COORD_ERR_LOST && status != COORD_ERR_ABORTED && status != COORD_ERR_LINK &&
                           status != COORD_ERR_TIMEOUT && status != COORD_ERR_ROLLBACK && status != COORD_ERR_REGROUP))
            return status;
    }
}

int main(int argc, char **argv)
{
    static struct run run;
    options_parse(argc, argv, &run.options);
    coord_options joining = COORD_OPTIONS_INIT;
    joining.job_options = run.options.job.count ? run.options.job.at : NULL;
    if (search_find_conductor(run.options.conductor, &run.maker))
        options_refuse();
    coord_status status = coord_join(&joining, &run.group);
    if (!status)
        status = persist(&run);
    if (status) {
        bool mistake = *complaint;
        if (!mistake)
            complain("%s", coord_last_error());
        say("%s", complaint);
        (mistake ? coord_abort_job : coord_abort)(run.group, complaint);
    }
    coord_leave(run.group);
    options_free(&run.options);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
