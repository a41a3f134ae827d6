/* coordctl's command line: finds the command, parses its options and prints its help. */
#include "client/coordctl/coordctl.h"
#include "proto/frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern const struct command run_command, create_command, status_command, watch_command, tree_command, wait_command,
    cancel_command, drain_command, splits_command, cat_command, vw_args_command, bench_command, keygen_command,
    backup_command, reload_command;

static const struct command *const commands[] = {
    &run_command,     &create_command, &status_command, &watch_command,  &tree_command,
    &wait_command,    &cancel_command, &drain_command,  &splits_command, &cat_command,
    &vw_args_command, &bench_command,  &keygen_command, &backup_command, &reload_command,
};

enum {
    COMMANDS = sizeof commands / sizeof *commands,
    EXIT_USAGE = 2,
};

static const struct command_option address_option = {"address", "ADDRESS",
                                                     "the daemon (default: COORD_ADDRESS, else the system socket)", 0};
static const struct command_option key_option = {"key-file", "FILE",
                                                 "your key, or the cluster's (default: COORD_KEY_FILE)", 0};
static const struct command_option help_option = {"help", NULL, "show this help", 'h'};

static void print_overview(FILE *out)
{
    fputs("Usage: coordctl COMMAND [OPTIONS]\n\nStarts, shows and ends the jobs of a coordinatord.\n\nCommands:\n",
          out);
    for (size_t i = 0; i < COMMANDS; i++)
        fprintf(out, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`coordctl COMMAND --help` says more; `coordctl --version` gives the version.\n", out);
}

static void print_option(const struct command_option *option)
{
    enum {
        HELP_COLUMN = 24,
        WIDTH = 80
    };
    int used = option->letter ? printf("  -%c, ", option->letter) : printf("  ");
    used += printf("--%s %s", option->name, option->argument ? option->argument : "");
    if (used >= HELP_COLUMN) {
        putchar('\n');
        used = 0;
    }
    for (const char *text = option->help; *text; used = 0) {
        const char *end = strlen(text) > WIDTH - HELP_COLUMN ? memrchr(text, ' ', WIDTH - HELP_COLUMN + 1) : NULL;
        int length = (int)(end ? (size_t)(end - text) : strlen(text));
        printf("%*s%.*s\n", HELP_COLUMN - used, "", length, text);
        text += length + (end != NULL);
    }
}

static void print_help(const struct command *command)
{
    printf("Usage: coordctl %s %s\n\n%s\nOptions:\n", command->name, command->usage, command->description);
    for (size_t i = 0; i < COMMAND_OPTIONS && command->options[i].name; i++)
        print_option(&command->options[i]);
    if (!command->offline) {
        print_option(&address_option);
        print_option(&key_option);
    }
    print_option(&help_option);
    if (command->job_options)
        puts("\nJob options:");
    const struct spec_option *option;
    for (size_t i = 0; command->job_options && (option = spec_option(i)); i++)
        print_option(&(struct command_option){option->name, option->argument, option->help, 0});
}

/* Abbreviations are not accepted, as getopt_long would: each new option would break some script's. */
struct parser {
    struct invocation *invocation;
    char **next;
    const char **job_words;
    size_t job_word_count, operand_count;
    const char *help;
};

static bool is_option(const char *word, const struct command_option *option)
{
    if (word[1] != '-')
        return word[1] == option->letter;
    size_t length = strcspn(word + 2, "=");
    return strlen(option->name) == length && !strncmp(word + 2, option->name, length);
}

static coord_status take_value(struct parser *parser, const char *word, const struct command_option *option,
                               const char **value)
{
    const char *equals = strchr(word, '=');
    const char *attached = word[1] == '-' ? (equals ? equals + 1 : NULL) : (word[2] ? word + 2 : NULL);
    if (!option->argument) {
        *value = "";
        return attached ? fail(COORD_ERR_ARGUMENT, "--%s takes no value", option->name) : COORD_OK;
    }
    *value = attached || !spec_is_value(*parser->next) ? attached : *parser->next++;
    if (!*value || !**value)
        return fail(COORD_ERR_ARGUMENT, "--%s needs a value: %s", option->name, option->argument);
    return COORD_OK;
}

static coord_status take_option(struct parser *parser, const char *word)
{
    struct invocation *invocation = parser->invocation;
    const struct command *command = invocation->command;
    for (size_t i = 0; i < COMMAND_OPTIONS && command->options[i].name; i++)
        if (is_option(word, &command->options[i]))
            return take_value(parser, word, &command->options[i], &invocation->values[i]);
    if (is_option(word, &help_option))
        return take_value(parser, word, &help_option, &parser->help);
    if (!command->offline && is_option(word, &address_option))
        return take_value(parser, word, &address_option, &invocation->address);
    if (!command->offline && is_option(word, &key_option))
        return take_value(parser, word, &key_option, &invocation->key_file);
    const struct spec_option *option;
    for (size_t i = 0; command->job_options && (option = spec_option(i)); i++)
        if (is_option(word, &(struct command_option){.name = option->name})) {
            parser->job_words[parser->job_word_count++] = word;
            if (option->argument && !strchr(word, '=') && *parser->next)
                parser->job_words[parser->job_word_count++] = *parser->next++;
            return COORD_OK;
        }
    return fail(COORD_ERR_ARGUMENT, "unknown option '%s'; see coordctl %s --help", word, command->name);
}

/* In `--input *.csv -- ./train` the shell's second match would be run as the command. */
static bool is_extra_glob_match(const struct parser *parser)
{
    if (parser->job_word_count < 2 || parser->job_words[parser->job_word_count - 1] != parser->next[-2] ||
        strcmp(parser->job_words[parser->job_word_count - 2], "--input") != 0)
        return false;
    for (char **later = parser->next; *later; later++)
        if (!strcmp(*later, "--"))
            return !access(parser->next[-1], F_OK);
    return false;
}

static coord_status parse(struct parser *parser)
{
    struct invocation *invocation = parser->invocation;
    const struct command *command = invocation->command;
    for (bool options = true; *parser->next && !parser->help;) {
        char *word = *parser->next++;
        if (options && !strcmp(word, "--")) {
            options = false;
        } else if (options && word[0] == '-' && word[1]) {
            if (take_option(parser, word))
                return COORD_ERR_ARGUMENT;
        } else if (options && command->runs_words && is_extra_glob_match(parser)) {
            return fail(
                COORD_ERR_ARGUMENT,
                "unexpected argument '%s' (quote a glob, or repeat --input; if it is the command, put -- first)", word);
        } else {
            invocation->operands[parser->operand_count++] = word;
            options = options && !command->runs_words;
        }
    }
    if (parser->help)
        return COORD_OK;
    if (parser->operand_count < (size_t)command->min_operands)
        return fail(COORD_ERR_ARGUMENT, "too few arguments; usage: coordctl %s %s", command->name, command->usage);
    if (parser->operand_count > (size_t)command->max_operands)
        return fail(COORD_ERR_ARGUMENT, "unexpected argument '%s'%s; usage: coordctl %s %s",
                    invocation->operands[command->max_operands],
                    parser->job_word_count ? " (quote a glob, or repeat --input)" : "", command->name, command->usage);
    invocation->has_job_options = parser->job_word_count > 0;
    return command->job_options ? spec_parse(parser->job_words, &invocation->spec) : COORD_OK;
}

static coord_status invoke(struct invocation *invocation, char **words, size_t count)
{
    invocation->address = ctl_variable("COORD_ADDRESS");
    invocation->key_file = ctl_variable("COORD_KEY_FILE");
    invocation->operands = calloc(count + 1, sizeof(char *));
    struct parser parser = {.invocation = invocation, .next = words, .job_words = calloc(count + 1, sizeof(char *))};
    coord_status status = invocation->operands && parser.job_words ? parse(&parser) : fail_memory();
    if (!status && parser.help)
        print_help(invocation->command);
    else if (!status)
        status = invocation->command->run(invocation);
    else if (invocation->command->after_misuse)
        invocation->command->after_misuse();
    ctl_release(invocation);
    frame_free(invocation->spec);
    free(invocation->operands);
    free(parser.job_words);
    return status;
}

static coord_status dispatch(struct invocation *invocation, int argc, char **argv)
{
    static char *ask_for_help[] = {"--help", NULL};
    bool help = !strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h");
    if (help && argc == 2) {
        print_overview(stdout);
        return COORD_OK;
    }
    if (!strcmp(argv[1], "--version")) {
        puts("coordctl " COORD_VERSION);
        return COORD_OK;
    }
    const char *name = argv[help ? 2 : 1];
    for (size_t i = 0; i < COMMANDS; i++)
        if (!strcmp(name, commands[i]->name)) {
            invocation->command = commands[i];
            return invoke(invocation, help ? ask_for_help : argv + 2, (size_t)argc);
        }
    return fail(COORD_ERR_ARGUMENT, "'%s' is not a command%s; see coordctl --help", name,
                name[0] == '-' ? " (options come after the command)" : "");
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    struct invocation invocation = {0};
    coord_status status = dispatch(&invocation, argc, argv);
    if ((fflush(stdout) || ferror(stdout)) && !status)
        status = fail(COORD_ERR_SYSTEM, "cannot write to standard output: %m");
    if (status)
        fprintf(stderr, "coordctl: %s\n", coord_last_error());
    if (invocation.exit_status)
        return invocation.exit_status;
    return status == COORD_ERR_ARGUMENT ? EXIT_USAGE : status ? EXIT_FAILURE : EXIT_SUCCESS;
}
