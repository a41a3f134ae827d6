/* coordctl vw-args: completes Vowpal Wabbit's command line so that its nodes meet at the daemon, and end with one
 * model. */
#include "client/coordctl/place.h"
#include "client/coordctl/vw_options.h"
#include "client/coordctl/vw_watch.h"
#include "proto/base/text.h"
#include "proto/frame.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Ids that are derived from a name lie above those that people pick, and below those that the daemon hands out. */
enum {
    FIRST_DERIVED_ID = 100000000,
    DERIVED_IDS = 900000000
};

/* What may be added, in the order in which it is printed. */
enum {
    SERVER,
    PORT,
    UNIQUE_ID,
    TOTAL,
    NODE,
    MIN_PREDICTION,
    MAX_PREDICTION,
    CACHE_FILE,
    KILL_CACHE,
    PREDICT_ONLY_MODEL,
    HOLDOUT_OFF,
    ADDITIONS
};
static const char *const NAMES[ADDITIONS] = {
    "--span_server", "--span_server_port",   "--unique_id",      "--total",
    "--node",        "--min_prediction",     "--max_prediction", "--cache_file",
    "--kill_cache",  "--predict_only_model", "--holdout_off",
};

struct line {
    char *const *words;              /* the user's */
    const char *given[ADDITIONS];    /* the user's values; NULL if absent */
    char added[ADDITIONS][PATH_MAX]; /* ours */
    bool switched_on[ADDITIONS];     /* ours that take no value */
    char cache_suffix[16];           /* for the user's --cache_file */
    struct vw_node node;
};

static const char *value_of(const struct line *line, int option)
{
    return line->given[option] ? line->given[option] : line->added[option];
}

/* `size` is that of the job or launch, or 0 outside any. */
static coord_status choose_total(struct line *line, const char *option, uint64_t size)
{
    uint64_t total = size;
    const char *const claims[] = {option, line->given[TOTAL]};
    for (size_t i = 0; i < sizeof claims / sizeof *claims; i++) {
        uint64_t claimed;
        if (!claims[i])
            continue;
        if (ctl_parse_number("total", claims[i], 1, LIMIT_WORKERS, &claimed))
            return COORD_ERR_ARGUMENT;
        if (total && claimed != total)
            return fail(COORD_ERR_ARGUMENT, "--total %s contradicts %s, which is %ju", claims[i],
                        size ? "the size of the job" : "the other --total", (uintmax_t)total);
        total = claimed;
    }
    if (!total)
        return fail(COORD_ERR_ARGUMENT, "--total is needed, except under `coordctl run` or another launcher");
    snprintf(line->added[TOTAL], ADDRESS_TEXT, "%ju", (uintmax_t)total);
    int rank = line->given[NODE] ? -1 : line->node.place.rank;
    if (rank >= (int)total)
        return fail(COORD_ERR_ARGUMENT, "the rank must be from 0 to %ju, not %d", (uintmax_t)total - 1, rank);
    if (rank >= 0)
        snprintf(line->added[NODE], ADDRESS_TEXT, "%d", rank);
    return COORD_OK;
}

/* This host's first IPv4 address that other hosts could use, or else loopback. */
static void own_address(char host[ADDRESS_TEXT])
{
    struct ifaddrs *list = NULL;
    getifaddrs(&list);
    snprintf(host, ADDRESS_TEXT, "127.0.0.1");
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET ||
            (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING)
            continue;
        struct address address = {.length = sizeof(struct sockaddr_in)};
        memcpy(&address.storage, entry->ifa_addr, address.length);
        address_format(&address, false, host);
        break;
    }
    freeifaddrs(list);
}

/* Turns the host part of the listener's address into one that nodes can dial. */
static coord_status choose_server(struct invocation *invocation, char host[ADDRESS_TEXT])
{
    struct address found[ADDRESS_CHOICES];
    char theirs[ADDRESS_TEXT], ours[ADDRESS_TEXT], why[LIMIT_MESSAGE];
    session_origin(invocation->session, found, theirs);
    bool same_network = !strcmp(theirs, address_network(ours));
    if (!same_network && !strncmp(host, "127.", strlen("127.")))
        return fail(COORD_ERR_REFUSED, "the daemon at %s awaits Vowpal Wabbit only on its own loopback; set vw_listen",
                    invocation->address);
    if (strcmp(host, "0.0.0.0") != 0)
        return COORD_OK;
    int count = address_resolve(invocation->address, found, why, sizeof why);
    for (int i = 0; i < count; i++)
        if (found[i].storage.ss_family == AF_INET && !address_is_local(&found[i])) {
            address_format(&found[i], false, host);
            return COORD_OK;
        }
    if (!same_network)
        return fail(COORD_ERR_ARGUMENT, "Vowpal Wabbit needs the daemon's IPv4 address; add -- --span_server HOST");
    own_address(host);
    return COORD_OK;
}

static coord_status choose_unique_id(struct invocation *invocation, struct line *line, const Wire__JobStatus *job,
                                     const char *user)
{
    const char *name = line->node.place.job;
    if (!job && *name) {
        /* Names are per user, but all users' nodes meet in one place. The NUL parts the user's name from the job's. */
        uint64_t hash = *user ? text_hash(TEXT_HASH_START, user, strlen(user) + 1) : TEXT_HASH_START;
        hash = text_hash(hash, name, strlen(name));
        snprintf(line->added[UNIQUE_ID], ADDRESS_TEXT, "%u", (unsigned)(FIRST_DERIVED_ID + hash % DERIVED_IDS));
        return COORD_OK;
    }
    Wire__VwId query = WIRE__VW_ID__INIT;
    query.job = job ? job->id : 0;
    Wire__Reply *reply;
    coord_status status =
        ctl_call(invocation, &(Wire__Request)CTL_REQUEST(VW_ID, vw_id, &query), WIRE__REPLY__BODY_VW_ID, &reply);
    if (!status)
        snprintf(line->added[UNIQUE_ID], ADDRESS_TEXT, "%u", reply->vw_id);
    frame_free(reply);
    return status;
}

static coord_status add_rendezvous(struct invocation *invocation, struct line *line, const Wire__Status *status)
{
    const Wire__JobStatus *job = status->n_jobs ? status->jobs[0] : NULL;
    const struct place *place = &line->node.place;
    coord_status result = job ? place_check_size(place, job->size) : COORD_OK;
    if (result || (result = choose_total(line, invocation->values[0], job ? job->size : (uint64_t)place->size)))
        return result;
    const char *listen = status->daemon ? status->daemon->vw_listen : "";
    if (sscanf(listen, "%127[^:]:%127s", line->added[SERVER], line->added[PORT]) != 2)
        return fail(COORD_ERR_REFUSED, "the daemon at %s does not listen for Vowpal Wabbit; set vw_listen",
                    invocation->address);
    if (!line->given[SERVER] && (result = choose_server(invocation, line->added[SERVER])))
        return result;
    return line->given[UNIQUE_ID] ? COORD_OK : choose_unique_id(invocation, line, job, status->user);
}

static bool contains_number(const char *name, const char *number)
{
    for (char *end; (name = strpbrk(name, "0123456789")); name = end)
        if (strtoull(name, &end, 10) == strtoull(number, NULL, 10))
            return true;
    return false;
}

/* Named after the model, so that a later run replaces it and another run at the same time has its own. */
static void add_cache(struct line *line)
{
    const char *node = value_of(line, NODE), *model = vw_option(line->words, "--final_regressor");
    if (line->given[CACHE_FILE]) {
        if (!contains_number(line->given[CACHE_FILE], node))
            text_append(line->cache_suffix, sizeof line->cache_suffix, ".%s", node);
    } else if (model && strncmp(model, "/dev/", strlen("/dev/")) != 0) {
        text_append(line->added[CACHE_FILE], PATH_MAX, "%s.cache.%s", model, node);
    } else {
        text_append(line->added[CACHE_FILE], PATH_MAX, "vw-%s-%s.cache.%s", value_of(line, PORT),
                    value_of(line, UNIQUE_ID), node);
    }
    line->switched_on[KILL_CACHE] = true;
}

static void add_safeguards(struct line *line)
{
    char *const *words = line->words;
    line->switched_on[HOLDOUT_OFF] = true;
    line->switched_on[KILL_CACHE] = line->node.may_be_fed; /* an old cache would win over standard input */
    /* VW refuses two values for one option, so the rest is safe only if we have all its arguments. */
    if (!vw_option(words, "--data"))
        return;
    if (vw_reads_stdin(words) && vw_wants_cache(words) && *value_of(line, NODE))
        add_cache(line);
    if (!strcmp(line->added[TOTAL], "1"))
        return;
    /* A model to start from has its own range, which a range given here would freeze. */
    const char *bound = vw_prediction_bound(words);
    if (bound && vw_clips_to_own_labels(words) && !vw_option(words, "--initial_regressor")) {
        text_append(line->added[MIN_PREDICTION], PATH_MAX, "-%s", bound);
        text_append(line->added[MAX_PREDICTION], PATH_MAX, "%s", bound);
    }
    line->switched_on[PREDICT_ONLY_MODEL] = vw_needs_predict_only_model(words) && !vw_option(words, "--save_resume");
}

/* Quoted only if a shell would give any of it a meaning. */
static void print_word(const char *word)
{
    bool plain = *word;
    for (const unsigned char *at = (const unsigned char *)word; *at; at++)
        plain = plain && (*at > SCHAR_MAX || isalnum(*at) || strchr("%+,-./:=@_", *at));
    if (plain) {
        fputs(word, stdout);
        return;
    }
    putchar('\'');
    for (; *word; word++)
        *word == '\'' ? fputs("'\\''", stdout) : putchar(*word);
    putchar('\'');
}

static void print_line(const struct line *line)
{
    const char *gap = "", *cache = line->given[CACHE_FILE];
    for (char *const *word = line->words; *word; word++, gap = " ") {
        fputs(gap, stdout);
        print_word(*word);
        if (cache && strchr(cache, '\0') == strchr(*word, '\0')) /* the value is the end of this word */
            fputs(line->cache_suffix, stdout);
    }
    for (int i = 0; i < ADDITIONS; i++) {
        if (line->given[i] || (!*line->added[i] && !line->switched_on[i]))
            continue;
        printf("%s%s", gap, NAMES[i]);
        gap = " ";
        if (*line->added[i]) {
            putchar(' ');
            print_word(line->added[i]);
        }
    }
    putchar('\n');
}

/* With another --total than the launcher's size, the launcher has only started a shell, or a part of the nodes. */
static coord_status find_place(const struct invocation *invocation, struct line *line)
{
    struct place *place = &line->node.place;
    const char *total = invocation->values[0] ? invocation->values[0] : line->given[TOTAL];
    coord_status status = place_read(NULL, place);
    bool launcher_differs = total && place->size && strtol(total, NULL, 10) != place->size;
    bool needs_no_launcher = total && !ctl_variable("COORD_JOB");
    if (!needs_no_launcher || (!status && !launcher_differs))
        return status;
    if (strtol(total, NULL, 10) == 1 && place->size > 1)
        return fail(COORD_ERR_ARGUMENT, "--total 1 contradicts the size of the launch, which is %d", place->size);
    *place = (struct place){.rank = -1};
    return COORD_OK;
}

/* The daemon's status, with the job if there is one. A name and a size are enough for nodes to meet, as for workers. */
static coord_status ask_status(struct invocation *invocation, const struct place *place, Wire__Reply **reply)
{
    Wire__JobRef job = WIRE__JOB_REF__INIT;
    if (*place->job && ctl_parse_job(place->job, &job))
        return COORD_ERR_ARGUMENT;
    Wire__StatusRequest query = WIRE__STATUS_REQUEST__INIT;
    query.id = job.id;
    query.name = job.name;
    query.page = UINT64_MAX; /* past all other jobs, and all workers */
    Wire__Request request = CTL_REQUEST(STATUS, status, &query);
    coord_status status = ctl_call(invocation, &request, WIRE__REPLY__BODY_STATUS, reply);
    if (status != COORD_ERR_NO_JOB || job.id || !place->size)
        return status;
    query.name = "";
    return ctl_call(invocation, &request, WIRE__REPLY__BODY_STATUS, reply);
}

static void note_job(struct vw_node *node, const Wire__JobStatus *job)
{
    struct stat input;
    node->job = job->ended ? 0 : job->id;
    node->may_be_fed = job->input && node->place.rank >= 0 && !fstat(STDIN_FILENO, &input) && S_ISFIFO(input.st_mode);
}

static coord_status complete(struct invocation *invocation, struct line *line)
{
    struct vw_node *node = &line->node;
    coord_status status = find_place(invocation, line);
    if (!status && !*node->place.job)
        status = choose_total(line, invocation->values[0], 0);
    if (!status && node->place.rank >= 0)
        status = ctl_act_as_worker(invocation);
    Wire__Reply *reply = NULL;
    if (status || (status = ask_status(invocation, &node->place, &reply)))
        return status;
    if (reply->status->n_jobs)
        note_job(node, reply->status->jobs[0]);
    status = add_rendezvous(invocation, line, reply->status);
    frame_free(reply);
    if (status || (strcmp(line->added[TOTAL], "1") != 0 && (status = vw_check_learner(line->words))))
        return status;
    add_safeguards(line);
    node->port = value_of(line, PORT);
    node->unique_id = value_of(line, UNIQUE_ID);
    node->number = value_of(line, NODE);
    return node->place.rank >= 0 ? vw_watch_start(invocation, node) : COORD_OK;
}

/* `vw $(...)` ignores our exit status, and each node would train a model of its own. */
static void print_refused_option(void)
{
    puts("--coordctl_vw_args_failed");
}

static coord_status print_arguments(struct invocation *invocation)
{
    struct line line = {.words = invocation->operands};
    for (int i = 0; i < ADDITIONS; i++)
        line.given[i] = vw_option(line.words, NAMES[i]);
    coord_status status = complete(invocation, &line);
    if (!status) {
        print_line(&line);
        return COORD_OK;
    }
    char what[LIMIT_MESSAGE] = "";
    text_append(what, sizeof what, "cannot train: %s", coord_last_error());
    if (line.node.job && line.node.place.rank >= 0)
        place_cancel_job(invocation, &line.node.place, what);
    print_refused_option();
    return status;
}

const struct command vw_args_command = {
    .name = "vw-args",
    .usage = "[--total N] [-- VW ARGUMENTS...]",
    .summary = "print the arguments for a distributed Vowpal Wabbit job",
    .description = "Prints VW ARGUMENTS and whichever of these they lack: --span_server,\n"
                   "--span_server_port, a new --unique_id, --total and --holdout_off. Give all nodes\n"
                   "that line, and each its own --node. Under `coordctl run`, srun or mpirun it\n"
                   "needs no options, gives all workers the same id, and adds --node:\n"
                   "\n"
                   "  coordctl run -n 4 --input data/ -- sh -c 'coordctl cat --interleave |\n"
                   "    vw $(coordctl vw-args -- -d /dev/stdin -f model.$COORD_RANK)'\n"
                   "\n"
                   "Given all of VW's arguments, with -d, it also adds one range of predictions for\n"
                   "all nodes and a cache for each. It refuses learners that do not average.\n"
                   "An argument with spaces or the like is printed in quotes, which need `eval`.\n",
    .options = {{"total", "N", "how many nodes (default: the size of the job or launch)", 0}},
    .max_operands = INT_MAX,
    .run = print_arguments,
    .after_misuse = print_refused_option,
};
