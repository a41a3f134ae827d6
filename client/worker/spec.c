/* One table gives each job option its help, its parser and its place in the JobSpec. */
#include "client/worker/spec.h"

#include "client/base/error.h"
#include "proto/base/text.h"
#include "proto/frame.h"
#include "proto/limits.h"
#include "proto/span.h"
#include "proto/url.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    DEFAULT_MAX_RECORD = 256 << 20, /* any real record fits, and a file without line ends cannot exhaust memory */
    DEFAULT_MAX_RESTARTS = 3,       /* outlasts bad luck, but not a bug */
    DEFAULT_CHECKPOINT_MS = 60000,  /* little work to lose, and little to write */
};

/* Borrows strings from the words, and owns its paths and hosts. */
struct draft {
    Wire__JobSpec job;
    Wire__InputSpec input;
};

struct rule;
typedef coord_status parser(const struct rule *rule, const char *value, void *field);

struct rule {
    struct spec_option option;
    parser *parse;
    size_t offset;      /* of the field in the draft */
    uint64_t low, high; /* for numbers */
};

static coord_status bad_value(const struct rule *rule, const char *value, const char *wanted)
{
    return fail(COORD_ERR_ARGUMENT, "--%s must be %s, not '%s'", rule->option.name, wanted, value);
}

static coord_status parse_flag(const struct rule *rule, const char *value, void *field)
{
    if (value)
        return fail(COORD_ERR_ARGUMENT, "--%s takes no value", rule->option.name);
    *(protobuf_c_boolean *)field = true;
    return COORD_OK;
}

static coord_status parse_text(const struct rule *rule, const char *value, void *field)
{
    (void)rule;
    *(const char **)field = value;
    return COORD_OK;
}

static coord_status parse_name(const struct rule *rule, const char *value, void *field)
{
    const char *fault = text_name_fault(value);
    if (!fault && !value[strspn(value, "0123456789")])
        fault = "must not be all digits, which would read as an id";
    if (fault)
        return fail(strlen(value) > LIMIT_NAME ? COORD_ERR_LIMIT : COORD_ERR_ARGUMENT, "the job's name %s", fault);
    return parse_text(rule, value, field);
}

static coord_status parse_delimiter(const struct rule *rule, const char *value, void *field)
{
    return parse_text(rule, !strcmp(value, "tab") || !strcmp(value, "\\t") ? "\t" : value, field);
}

static coord_status parse_count(const struct rule *rule, const char *value, void *field)
{
    uint64_t number;
    if (!text_to_number(value, UINT64_MAX, &number) || number < rule->low)
        return bad_value(rule, value, rule->low ? "a whole number from 1" : "a whole number");
    if (number > rule->high)
        return fail(COORD_ERR_LIMIT, "--%s %s is past the limit of %ju", rule->option.name, value,
                    (uintmax_t)rule->high);
    *(uint32_t *)field = (uint32_t)number;
    return COORD_OK;
}

static coord_status parse_bytes(const struct rule *rule, const char *value, void *field)
{
    static const char *const units[][2] = {{"", "B"}, {"K", "KiB"}, {"M", "MiB"}, {"G", "GiB"}};
    char digits[24];
    size_t length = strspn(value, "0123456789");
    snprintf(digits, sizeof digits, "%.*s", (int)length, value);
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        uint64_t number;
        if ((!strcasecmp(value + length, units[i][0]) || !strcasecmp(value + length, units[i][1])) &&
            text_to_number(digits, (uint64_t)INT64_MAX >> 10 * i, &number) && number) {
            *(uint64_t *)field = number << 10 * i;
            return COORD_OK;
        }
    }
    return bad_value(rule, value, "a size such as 4096, 64K, 256M or 1G");
}

static coord_status parse_seconds(const struct rule *rule, const char *value, void *field)
{
    int64_t ms;
    if (!text_to_ms(value, &ms) || ms > UINT32_MAX)
        return bad_value(rule, value, "a number of seconds from 0.001 to 4294967");
    *(uint32_t *)field = (uint32_t)ms;
    return COORD_OK;
}

static coord_status parse_seed(const struct rule *rule, const char *value, void *field)
{
    Wire__InputSpec *input = field;
    input->shuffle = true;
    return text_to_number(value, UINT64_MAX, &input->seed) ? COORD_OK
                                                           : bad_value(rule, value, "a seed: a whole number such as 1");
}

static coord_status parse_policy(const struct rule *rule, const char *value, void *field)
{
    static const char *const names[] = {[WIRE__POLICY__POLICY_FAIL] = "fail",
                                        [WIRE__POLICY__POLICY_REPLACE] = "replace",
                                        [WIRE__POLICY__POLICY_SHRINK] = "shrink"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (!strcmp(value, names[i])) {
            *(Wire__Policy *)field = (Wire__Policy)i;
            return COORD_OK;
        }
    return bad_value(rule, value, "fail, replace or shrink");
}

/* Drops "." and spare slashes, so that "./data/" and "data" name the same input. ".." stays, because of symbolic
 * links; so does the last slash of a glob, which makes it match directories only. */
static size_t tidy_path(char *path)
{
    bool glob = strpbrk(path, "*?[");
    size_t used = 0;
    for (const char *at = path; *at; at++) {
        bool after_slash = used && path[used - 1] == '/';
        if (!after_slash || (*at != '/' && (*at != '.' || (at[1] && at[1] != '/'))))
            path[used++] = *at;
    }
    return used > 1 && path[used - 1] == '/' && !glob ? used - 1 : used;
}

static bool is_url(const char *value)
{
    return path_is_url(value) && access(value, F_OK);
}

static coord_status parse_path(const struct rule *rule, const char *value, void *field)
{
    char *directory = NULL, *path;
    if (is_url(value))
        return bad_value(rule, value, "a local path");
    if (value[0] != '/' && !(directory = getcwd(NULL, 0)))
        return fail(COORD_ERR_SYSTEM, "cannot find the current directory for --%s %s: %m", rule->option.name, value);
    int length = asprintf(&path, "%s/%s", directory ? directory : "", value);
    free(directory);
    if (length < 0)
        return fail_memory();
    ProtobufCBinaryData *bytes = field;
    free(bytes->data);
    *bytes = (ProtobufCBinaryData){tidy_path(path), (uint8_t *)path};
    return COORD_OK;
}

/* The error does not repeat the URL. */
static coord_status parse_url(const char *value, ProtobufCBinaryData *bytes)
{
    if (url_may_hold_secret(value))
        return fail(COORD_ERR_ARGUMENT,
                    "--input has a URL with a password, token or query, which would be shown in status and logs; give "
                    "credentials to the source instead, as fsspec's variables or configuration files do");
    size_t length = strlen(value), least = url_scheme_length(value, length) + strlen("://") + 1;
    while (length > least && value[length - 1] == '/' && !strpbrk(value, "*?["))
        length--;
    *bytes = (ProtobufCBinaryData){length, (uint8_t *)strdup(value)};
    return bytes->data ? COORD_OK : fail_memory();
}

static coord_status parse_input(const struct rule *rule, const char *value, void *field)
{
    Wire__InputSpec *input = field;
    ProtobufCBinaryData *paths = reallocarray(input->paths, input->n_paths + 1, sizeof *paths);
    if (!paths)
        return fail_memory();
    input->paths = paths;
    ProtobufCBinaryData *path = &paths[input->n_paths++];
    *path = (ProtobufCBinaryData){0};
    return is_url(value) ? parse_url(value, path) : parse_path(rule, value, path);
}

static coord_status parse_hosts(const struct rule *rule, const char *value, void *field)
{
    Wire__InputSpec *input = field;
    for (const char *at = value;; at++) {
        at += strspn(at, " ");
        size_t length = strcspn(at, ", ");
        const char *end = at + length + strspn(at + length, " ");
        if (!length || length > LIMIT_HOST || (*end && *end != ','))
            return bad_value(rule, value, "host names with commas between them");
        char **hosts = reallocarray(input->hosts, input->n_hosts + 1, sizeof *hosts);
        if (hosts)
            input->hosts = hosts;
        if (!hosts || !(hosts[input->n_hosts++] = strndup(at, length)))
            return fail_memory();
        at = end;
        if (!*at)
            return COORD_OK;
    }
}

#define AT(field) .offset = offsetof(struct draft, field)

static const struct rule rules[] = {
    {{"name", "NAME", "a name by which workers can find the job"}, parse_name, AT(job.name)},
    {{"input", "PATH", "a file, directory, URL or quoted glob to share out; repeatable"}, parse_input, AT(input)},
    {{"manifest", "FILE", "a file that lists the input"}, parse_path, AT(input.manifest)},
    {{"format", "FORMAT", "lines (default), csv, paragraphs, fixed:BYTES, whole, parquet"},
     parse_text,
     AT(input.format)},
    {{"delimiter", "CHAR", "between the fields of csv; 'tab' for a tab"}, parse_delimiter, AT(input.delimiter)},
    {{"escape", "CHAR", "before a quote in a field of csv; Spark writes '\\'"}, parse_text, AT(input.escape)},
    {{"header", NULL, "each file starts with the same header"}, parse_flag, AT(input.header)},
    {{"trust-header", NULL, "accept a header that looks like a title"}, parse_flag, AT(input.trust_header)},
    {{"skip-lines", "N", "lines to pass over at the start of each file"},
     parse_count,
     AT(input.skip_lines),
     0,
     UINT32_MAX},
    {{"tasks", "N", "splits for each rank (default 1)"}, parse_count, AT(input.tasks), 1, UINT32_MAX},
    {{"max-record", "BYTES", "the longest record (default 256M)"}, parse_bytes, AT(input.max_record)},
    {{"shuffle", "SEED", "give each pass another order, which the same seed repeats"}, parse_seed, AT(input)},
    {{"shuffle-window", "BYTES", "the most input that a split mixes at a time (default 32M)"},
     parse_bytes,
     AT(input.shuffle_window)},
    {{"balance", NULL, "at commits, move unread input from slow workers to fast ones"}, parse_flag, AT(input.balance)},
    {{"hosts", "A,B", "where the ranks run, for workers that never join"}, parse_hosts, AT(input)},
    {{"on-failure", "POLICY", "when a worker is lost: fail (default), replace or shrink"},
     parse_policy,
     AT(job.on_failure)},
    {{"max-restarts", "N", "replace: how many workers may be replaced (default 3)"},
     parse_count,
     AT(job.max_restarts),
     0,
     UINT32_MAX},
    {{"min-size", "N", "shrink: the fewest workers that may go on (default 1)"},
     parse_count,
     AT(job.min_size),
     1,
     LIMIT_WORKERS},
    {{"max-size", "N", "admit newcomers at commits, up to this many workers"},
     parse_count,
     AT(job.max_size),
     1,
     LIMIT_WORKERS},
    {{"checkpoint-dir", "DIR", "write commits here, and resume from them"}, parse_path, AT(job.checkpoint_dir)},
    {{"checkpoint-interval", "SECONDS", "between checkpoints (default 60)"},
     parse_seconds,
     AT(job.checkpoint_interval_ms)},
};

const struct spec_option *spec_option(size_t index)
{
    return index < sizeof rules / sizeof *rules ? &rules[index].option : NULL;
}

bool spec_is_value(const char *word)
{
    return word && strncmp(word, "--", 2) != 0;
}

static const struct rule *find_rule(const char *word)
{
    size_t length = strcspn(word, "=");
    for (size_t i = 0; spec_option(i) && !strncmp(word, "--", 2); i++)
        if (strlen(rules[i].option.name) == length - 2 && !strncmp(word + 2, rules[i].option.name, length - 2))
            return &rules[i];
    return NULL;
}

static coord_status parse_words(const char *const *words, struct draft *draft)
{
    const struct rule *about_input = NULL;
    for (; words && *words; words++) {
        const struct rule *rule = find_rule(*words);
        if (!rule)
            return fail(COORD_ERR_ARGUMENT, "'%s' is not a job option; see coordctl create --help", *words);
        const char *equals = strchr(*words, '=');
        const char *value = equals ? equals + 1 : rule->option.argument && spec_is_value(words[1]) ? *++words : NULL;
        if (rule->option.argument && (!value || !*value))
            return fail(COORD_ERR_ARGUMENT, "--%s needs a value: %s", rule->option.name, rule->option.argument);
        coord_status status = rule->parse(rule, value, (char *)draft + rule->offset);
        if (status)
            return status;
        if (rule->offset >= offsetof(struct draft, input))
            about_input = rule;
    }
    if (draft->input.n_paths || draft->input.manifest.len)
        draft->job.input = &draft->input;
    else if (about_input)
        return fail(COORD_ERR_ARGUMENT, "--%s needs --input or --manifest", about_input->option.name);
    draft->input.checksum = draft->job.checkpoint_dir.len > 0;
    if (draft->input.shuffle_window && !draft->input.shuffle)
        return fail(COORD_ERR_ARGUMENT, "--shuffle-window needs --shuffle");
    if (draft->input.shuffle_window && draft->input.shuffle_window < LIMIT_SMALLEST_WINDOW)
        return fail(COORD_ERR_ARGUMENT, "--shuffle-window must be at least 64K");
    if (draft->input.balance && draft->input.n_hosts)
        return fail(COORD_ERR_ARGUMENT,
                    "--balance needs workers that commit, and --hosts is for those that never join");
    return COORD_OK;
}

coord_status spec_parse(const char *const *words, Wire__JobSpec **spec)
{
    struct draft draft = {WIRE__JOB_SPEC__INIT, WIRE__INPUT_SPEC__INIT};
    draft.job.max_restarts = DEFAULT_MAX_RESTARTS;
    draft.job.checkpoint_interval_ms = DEFAULT_CHECKPOINT_MS;
    draft.input.format = "lines";
    draft.input.tasks = 1;
    draft.input.max_record = DEFAULT_MAX_RECORD;

    *spec = NULL;
    coord_status status = parse_words(words, &draft);
    if (!status && !(*spec = frame_copy(&draft.job)))
        status = fail_memory();

    for (size_t i = 0; i < draft.input.n_paths; i++)
        free(draft.input.paths[i].data);
    for (size_t i = 0; i < draft.input.n_hosts; i++)
        free(draft.input.hosts[i]);
    free(draft.input.paths);
    free(draft.input.hosts);
    free(draft.input.manifest.data);
    free(draft.job.checkpoint_dir.data);
    return status;
}
