#include "client/select/options.h"

#include "client/select/util.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AT(field) offsetof(struct options, field)
#define REFUSAL_SECONDS 10 /* to wait for the other workers, only to tell them of a bad option */

static const struct rule {
    const char *name, *argument, *help;
    enum {
        TEXT,
        LIST,
        WHOLE,
        REAL,
        FLAG,
        JOB,
        HELP,
        VERSION
    } kind;
    size_t offset;
    double low, high;
} rules[] = {
    {"label", "COLUMN", "the column to predict: its name, or its number from 1", TEXT, AT(label), 0, 0},
    {"keep", "K", "how many columns to choose, with the forced ones", WHOLE, AT(keep), 1, LIMIT_KEEP},
    {"force", "A,B", "columns that must be chosen; repeatable", LIST, AT(force), 0, 0},
    {"exclude", "A,B", "columns to leave out; repeatable", LIST, AT(exclude), 0, 0},
    {"categorical", "A,B", "columns whose numbers are codes; repeatable", LIST, AT(categorical), 0, 0},
    {"output", "FILE", "write the result as JSON; '-' for standard output", TEXT, AT(output), 0, 0},
    {"quiet", NULL, "show no progress", FLAG, AT(quiet), 0, 0},
    {"model", "MODEL", "logistic or least-squares (default: as the label suggests)", TEXT, AT(model), 0, 0},
    {"delimiter", "CHAR", "between the cells; 'tab' for a tab (default: detected)", TEXT, AT(delimiter), 0, 0},
    {"decimal", "MARK", "point or comma (default: detected)", TEXT, AT(decimal), 0, 0},
    {"conductor", "NAME", "genetic (default), greedy, or a shared object's path", TEXT, AT(conductor), 0, 0},
    {"seed", "S", "of the search (default 0)", WHOLE, AT(seed), 0, 0x1p63 - 1024},
    {"population", "P", "candidates in a generation (default 64)", WHOLE, AT(population), 2, LIMIT_CANDIDATES},
    {"generations", "G", "the most generations (default 100; more if wide)", WHOLE, AT(generations), 1, 1e9},
    {"patience", "N", "generations to wait for a new leader (default 20; more if wide)", WHOLE, AT(patience), 1, 1e9},
    {"cross", "SHARE", "of a generation, made by crossing (default 0.3)", REAL, AT(cross), 0, 1},
    {"mutate", "SHARE", "of a generation, made by mutation (default 0.55)", REAL, AT(mutate), 0, 1},
    {"sample-rate", "SHARE", "of the candidates, scored by each worker (default 1)", REAL, AT(sample), 1e-6, 1},
    {"rows", "N", "of each worker, used before the finalists (default 4000)", WHOLE, AT(rows), 8, 1e15},
    {"quorum", "SHARE", "of the workers, enough to close a round (default 1)", REAL, AT(quorum), 1e-6, 1},
    {"round-timeout", "SECONDS", "before a quorum is enough (default 10)", REAL, AT(round_timeout), 0, 1e6},
    {"help", NULL, "show this text", HELP, 0, 0, 0},
    {"version", NULL, "show the version", VERSION, 0, 0, 0},
    {"input", "PATH", NULL, JOB, 0, 0, 0},
    {"manifest", "FILE", NULL, JOB, 0, 0, 0},
    {"format", "FORMAT", NULL, JOB, 0, 0, 0},
    {"header", NULL, NULL, JOB, 0, 0, 0},
    {"skip-lines", "N", NULL, JOB, 0, 0, 0},
    {"on-failure", "POLICY", NULL, JOB, 0, 0, 0},
    {"max-restarts", "N", NULL, JOB, 0, 0, 0},
    {"min-size", "N", NULL, JOB, 0, 0, 0},
};

static void help(void)
{
    puts("Usage: coord-select --label COLUMN --keep K [OPTION]...\n\n"
         "Chooses the K columns of a table that best predict the label. Run one for each\n"
         "worker of a job whose input is the table:\n\n"
         "  coordctl run -n 4 --input t.csv --format csv --header -- \\\n"
         "      coord-select --label y --keep 8\n\nOptions:");
    for (const struct rule *rule = rules; rule->help; rule++)
        printf("  --%s %-*s %s\n", rule->name, 20 - (int)strlen(rule->name), rule->argument ? rule->argument : "",
               rule->help);
    puts("\nUnder another launcher, set COORD_ADDRESS, COORD_JOB and COORD_SIZE, and give\n"
         "these job options of `coordctl create` here: --input, --manifest, --format\n"
         "(default csv), --header, --skip-lines, --on-failure, --max-restarts, --min-size.");
}

/* A worker that only exited would be started again. So in a job as `coordctl run` passes it, where all workers have
 * the same options and start together, it joins in order to end the job. */
_Noreturn void options_refuse(void)
{
    say("%s; see coord-select --help", complaint);
    const char *job = getenv("COORD_JOB");
    coord_options joining = COORD_OPTIONS_INIT;
    joining.join_timeout = REFUSAL_SECONDS;
    coord_group *group;
    if (job && !job[strspn(job, "0123456789")] && getenv("COORD_RANK") && getenv("COORD_SIZE") &&
        !coord_join(&joining, &group)) {
        coord_abort_job(group, complaint);
        coord_leave(group);
    }
    exit(2);
}

static void add(struct words *words, const char *word)
{
    words->at[words->count++] = word;
}

static void read_number(const struct rule *rule, const char *value, void *field)
{
    char *end;
    double number = strtod(value, &end);
    if (*end || end == value || !(number >= rule->low && number <= rule->high) ||
        (rule->kind == WHOLE && value[strspn(value, "0123456789")])) {
        complain("--%s must be a %snumber from %.15g to %.15g, not '%s'", rule->name,
                 rule->kind == WHOLE ? "whole " : "", rule->low, rule->high, value);
        options_refuse();
    }
    if (rule->kind == WHOLE)
        *(uint64_t *)field = strtoull(value, NULL, 10);
    else
        *(double *)field = number;
}

static void apply(const struct rule *rule, const char *value, struct options *options)
{
    static char flags[LENGTH(rules)][32];
    void *field = (char *)options + rule->offset;
    switch (rule->kind) {
    case TEXT:
        *(const char **)field = value;
        break;
    case LIST:
        add(field, value);
        break;
    case FLAG:
        *(bool *)field = true;
        break;
    case JOB:
        snprintf(flags[rule - rules], sizeof *flags, "--%s", rule->name);
        add(&options->job, flags[rule - rules]);
        if (value)
            add(&options->job, value);
        break;
    case HELP:
        help();
        exit(EXIT_SUCCESS);
    case VERSION:
        puts("coord-select " COORD_VERSION);
        exit(EXIT_SUCCESS);
    default:
        read_number(rule, value, field);
    }
}

static bool is(const char *text, const char *word)
{
    return text && !strcmp(text, word);
}

/* The word after the last `option`, or NULL. */
static const char *value_of(const struct words *words, const char *option)
{
    for (size_t i = words->count; i--;)
        if (is(words->at[i], option))
            return words->at[i + 1];
    return NULL;
}

static coord_status settle(struct options *options)
{
    const char *decimal = options->decimal, *delimiter = options->delimiter;
    options->decimal = is(decimal, "point") ? "." : is(decimal, "comma") ? "," : decimal;
    options->delimiter = is(delimiter, "tab") || is(delimiter, "\\t") ? "\t" : delimiter;
    if (!options->label || !options->keep)
        return complain("%s is missing", options->label ? "--keep K" : "--label COLUMN");
    if (options->model && !is(options->model, "logistic") && !is(options->model, "least-squares"))
        return complain("--model must be logistic or least-squares, not '%s'", options->model);
    if (decimal && !is(options->decimal, ".") && !is(options->decimal, ","))
        return complain("--decimal must be point or comma, not '%s'", decimal);
    if (delimiter && (strlen(options->delimiter) != 1 || strchr("\"\r\n", *options->delimiter)))
        return complain("--delimiter must be one byte, and not a quote or a line end");
    if (options->cross + options->mutate > 1 + 1e-9)
        return complain("--cross %g and --mutate %g add up to more than 1", options->cross, options->mutate);
    if (!options->job.count)
        return COORD_OK;
    if (!value_of(&options->job, "--input") && !value_of(&options->job, "--manifest"))
        return complain("%s goes with --input: under coordctl run, put it before the --", options->job.at[0]);
    const char *format = value_of(&options->job, "--format");
    if (!format)
        add(&options->job, "--format=csv");
    if (delimiter && (!format || is(format, "csv"))) {
        add(&options->job, "--delimiter");
        add(&options->job, options->delimiter);
    }
    return COORD_OK;
}

void options_parse(int argc, char **argv, struct options *options)
{
    *options = (struct options){.conductor = "genetic",
                                .population = 64,
                                .cross = 0.3,
                                .mutate = 0.55,
                                .sample = 1,
                                .quorum = 1,
                                .round_timeout = 10};
    options->force.at = allocate(argc, sizeof(char *));
    options->exclude.at = allocate(argc, sizeof(char *));
    options->categorical.at = allocate(argc, sizeof(char *));
    options->job.at = allocate(2 * argc + 4, sizeof(char *));
    struct option known[LENGTH(rules) + 1] = {0};
    for (size_t i = 0; i < LENGTH(rules); i++)
        known[i] = (struct option){rules[i].name, rules[i].argument != NULL, NULL, 256 + (int)i};
    for (int found; (found = getopt_long(argc, argv, ":", known, NULL)) != -1;) {
        if (found < 256) {
            char letter[] = {'-', (char)optopt, '\0'};
            complain(found == ':'    ? "%s needs a value"
                     : optopt >= 256 ? "'%s' takes no value"
                                     : "'%s' is not an option, or is short for several",
                     optopt && optopt < 256 ? letter : argv[optind - 1]);
            options_refuse();
        }
        apply(&rules[found - 256], optarg, options);
    }
    if (optind < argc ? complain("'%s' is not an option; the table is named with --input", argv[optind])
                      : settle(options))
        options_refuse();
}

void options_free(struct options *options)
{
    free(options->force.at);
    free(options->exclude.at);
    free(options->categorical.at);
    free(options->job.at);
}
