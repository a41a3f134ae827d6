#include "client/worker/options.h"

#include "client/base/error.h"
#include "client/worker/spec.h"
#include "proto/base/address.h"
#include "proto/base/text.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    DEFAULT_JOIN_TIMEOUT_MS = 600 * 1000,
    DEFAULT_TIMEOUT_MS = 1800 * 1000
};

/* An empty value counts as unset. */
static const char *choose(const char *option, const char *variable, const char *fallback)
{
    const char *value = option && *option ? option : getenv(variable);
    return value && *value ? value : fallback;
}

static coord_status read_count(int option, int unset, const char *variable, int *count)
{
    const char *text = choose(NULL, variable, NULL);
    char given[16];
    *count = unset;
    if (option != unset) {
        snprintf(given, sizeof given, "%d", option);
        text = given;
    }
    if (!text)
        return COORD_OK;
    uint64_t value;
    int least = unset + 1, most = LIMIT_WORKERS + unset;
    if (!text_to_number(text, UINT64_MAX, &value) || value < (uint64_t)least)
        return fail(COORD_ERR_ARGUMENT, "%s must be a whole number from %d, not \"%s\"", variable, least, text);
    if (value > (uint64_t)most)
        return fail(COORD_ERR_LIMIT, "%s is %s, past the limit of 65,536 workers in a job", variable, text);
    *count = (int)value;
    return COORD_OK;
}

static coord_status read_seconds(double option, const char *variable, int64_t *ms)
{
    const double longest = 1e10; /* three centuries: as good as for ever */
    const char *text = choose(NULL, variable, NULL);
    if (!(option >= 0))
        return fail(COORD_ERR_ARGUMENT, "the option for %s must be a positive number of seconds", variable);
    if (option > 0)
        *ms = option < 0.001 ? 1 : (int64_t)((option < longest ? option : longest) * 1000);
    else if (text && !text_to_ms(text, ms))
        return fail(COORD_ERR_ARGUMENT, "%s must be a positive number of seconds, not \"%s\"", variable, text);
    return COORD_OK;
}

coord_status settings_join_timeout(double option, int64_t *ms)
{
    *ms = DEFAULT_JOIN_TIMEOUT_MS;
    return read_seconds(option, "COORD_JOIN_TIMEOUT", ms);
}

/* Reads the start of a process's file, and ends it with two NULs. */
static void read_proc(pid_t pid, const char *name, char *text, size_t size)
{
    snprintf(text, size, "/proc/%d/%s", pid, name);
    FILE *file = fopen(text, "re");
    size_t length = file ? fread(text, 1, size - 2, file) : 0;
    text[length] = text[length + 1] = '\0';
    if (file)
        fclose(file);
}

/* MPICH sets no variable that names the run, and asking it over PMI would spoil a later MPI_Init. But each worker
 * descends from a proxy whose command line has the address on which mpiexec listens. */
static bool identify_mpich(char *run, size_t size)
{
    char text[4096];
    for (pid_t pid = getppid(); pid > 0;) {
        read_proc(pid, "cmdline", text, sizeof text);
        for (const char *word = text; *word; word += strlen(word) + 1)
            if (strstr(text, "hydra_pmi_proxy") && !strcmp(word, "--control-port")) {
                text_append(run, size, "%s", word + strlen(word) + 1);
                return true;
            }
        read_proc(pid, "status", text, sizeof text);
        const char *parent = strstr(text, "\nPPid:");
        pid = parent ? (pid_t)strtol(parent + strlen("\nPPid:"), NULL, 10) : 0;
    }
    return false;
}

/* Runs of one node may all have the id "none" and the master 127.0.0.1:29500, so the machine tells them apart. Only
 * there do all workers agree on the count of restarts: each node counts those that it caused. */
static bool identify_torchrun(char *run, size_t size)
{
    char machine[ADDRESS_TEXT];
    if (!strcmp(choose(NULL, "LOCAL_WORLD_SIZE", ""), choose(NULL, "WORLD_SIZE", "")))
        text_append(run, size, "%s %s", address_network(machine), choose(NULL, "TORCHELASTIC_RESTART_COUNT", ""));
    return true;
}

/* The pod's variables do not say which Job it belongs to. */
static bool identify_nothing(char *run, size_t size)
{
    (void)run, (void)size;
    return false;
}

/* A launcher may run under those below it, as torchrun does under srun, so the first whose sign is set counts. */
static const struct launcher {
    const char *name, *sign, *rank, *size;
    const char *shown[2], *hashed[2];         /* variables that together tell one run from another */
    bool (*identify)(char *run, size_t size); /* appends what else it takes; false if the run cannot be told */
} LAUNCHERS[] = {
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", .shown = {"TORCHELASTIC_RUN_ID"},
     .hashed = {"MASTER_ADDR", "MASTER_PORT"}, .identify = identify_torchrun},
    /* Before version 5 the namespace has only 16 bits that vary. The other variable is a random key of the run. */
    {"openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", .shown = {"PMIX_NAMESPACE"},
     .hashed = {"OMPI_MCA_orte_precondition_transports"}},
    /* PMI_RANK is no sign: srun may set it too. */
    {"mpich", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", .identify = identify_mpich},
    /* Nor is SLURM_PROCID: a batch script has it, and is not a task of a step. */
    {"slurm", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", .shown = {"SLURM_JOB_ID", "SLURM_STEP_ID"},
     .hashed = {"SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT"}},
    {"kubernetes", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", .identify = identify_nothing},
};

static const struct launcher *find_launcher(void)
{
    for (size_t i = 0; i < sizeof LAUNCHERS / sizeof *LAUNCHERS; i++)
        if (choose(NULL, LAUNCHERS[i].sign, NULL))
            return &LAUNCHERS[i];
    return NULL;
}

/* Names the job after the launcher's run, as in "slurm-4711.0-" and a hash. Workers of different releases must agree
 * on this name. */
static coord_status name_job(const struct launcher *launcher, struct settings *settings)
{
    if (!launcher)
        return fail(COORD_ERR_ARGUMENT, "no job to join: set COORD_JOB, or start this program with `coordctl run`, "
                                        "srun, mpirun or torchrun");
    char run[LIMIT_MESSAGE] = "", label[LIMIT_NAME / 2];
    text_append(run, sizeof run, "%s", launcher->name);
    for (int i = 0; i < 2 && launcher->shown[i]; i++)
        text_append(run, sizeof run, "%c%s", i ? '.' : '-', choose(NULL, launcher->shown[i], ""));
    text_printable(label, sizeof label, run, strlen(run));
    for (int i = 0; i < 2 && launcher->hashed[i]; i++)
        text_append(run, sizeof run, " %s ", choose(NULL, launcher->hashed[i], ""));
    bool has_id = !launcher->shown[0] || choose(NULL, launcher->shown[0], NULL);
    if (!has_id || (launcher->identify && !launcher->identify(run, sizeof run)))
        return fail(COORD_ERR_ARGUMENT, "cannot tell this %s run from others: set COORD_JOB to a name of its own",
                    launcher->name);
    snprintf(settings->job_name, sizeof settings->job_name, "%s-%016" PRIx64, label,
             text_hash(TEXT_HASH_START, run, strlen(run)));
    return COORD_OK;
}

/* Fills in the rank and size that our own settings leave open. */
static coord_status read_place(const struct launcher *launcher, struct settings *settings)
{
    if (!launcher || (settings->size && settings->rank >= 0))
        return COORD_OK;
    int size = 0;
    coord_status status = launcher->size ? read_count(0, 0, launcher->size, &size) : COORD_OK;
    /* The launcher's ranks are not the job's if it starts only a part of the job, or a shell that starts the workers.
     */
    if (status || (size && settings->size && size != settings->size) || (size == 1 && settings->job_id))
        return status;
    if (size)
        settings->size = size;
    return settings->rank < 0 ? read_count(-1, -1, launcher->rank, &settings->rank) : COORD_OK;
}

static coord_status read_job(const char *job, struct settings *settings)
{
    if (!job[strspn(job, "0123456789")]) {
        if (!text_to_number(job, INT64_MAX, &settings->job_id) || !settings->job_id)
            return fail(COORD_ERR_NO_JOB, "there is no job %s: ids start at 1, and a name is never all digits", job);
        return COORD_OK;
    }
    const char *fault = text_name_fault(job);
    if (fault)
        return fail(strlen(job) > LIMIT_NAME ? COORD_ERR_LIMIT : COORD_ERR_ARGUMENT, "the job name \"%.40s\" %s", job,
                    fault);
    snprintf(settings->job_name, sizeof settings->job_name, "%s", job);
    return COORD_OK;
}

static coord_status read_ports(const char *ports, struct settings *settings)
{
    if (!ports)
        return COORD_OK;
    char low_text[16];
    const char *dash = strchr(ports, '-');
    uint64_t low, high;
    snprintf(low_text, sizeof low_text, "%.*s", (int)strcspn(ports, "-"), ports);
    if (!text_to_number(low_text, UINT16_MAX, &low) || !text_to_number(dash ? dash + 1 : ports, UINT16_MAX, &high) ||
        !low || low > high)
        return fail(COORD_ERR_ARGUMENT, "COORD_PORTS must be a range such as 30000-30099, not \"%s\"", ports);
    settings->low_port = (uint16_t)low;
    settings->high_port = (uint16_t)high;
    return COORD_OK;
}

coord_status settings_network(const coord_options *options, struct settings *settings)
{
    const char *transport = choose(options->transport, "COORD_TRANSPORT", "auto");
    settings->tcp_only = !strcmp(transport, "tcp");
    if (!settings->tcp_only && strcmp(transport, "auto") != 0)
        return fail(COORD_ERR_ARGUMENT, "COORD_TRANSPORT must be auto or tcp, not \"%s\"", transport);

    char system_name[LIMIT_HOST + 1] = "";
    gethostname(system_name, LIMIT_HOST);
    const char *host = choose(options->host, "COORD_HOST", system_name);
    text_printable(settings->host, sizeof settings->host, host, strlen(host));

    const char *advertise = choose(options->advertise, "COORD_ADVERTISE", NULL);
    int family = advertise && strchr(advertise, ':') ? AF_INET6 : AF_INET;
    struct in6_addr binary;
    if (advertise && (inet_pton(family, advertise, &binary) != 1 ||
                      !inet_ntop(family, &binary, settings->advertise, sizeof settings->advertise)))
        return fail(COORD_ERR_ARGUMENT, "COORD_ADVERTISE must be an IP address, not \"%s\"", advertise);
    if (!strcmp(settings->advertise, "0.0.0.0") || !strcmp(settings->advertise, "::"))
        return fail(COORD_ERR_ARGUMENT, "COORD_ADVERTISE must be an address that peers can dial, not \"%s\"",
                    advertise);
    return read_ports(choose(options->ports, "COORD_PORTS", NULL), settings);
}

static coord_status read_source(const coord_options *options, struct settings *settings)
{
    const coord_source *source = options->struct_size > offsetof(coord_options, source) ? options->source : NULL;
    if (source && (source->struct_size < offsetof(coord_source, close) + sizeof source->close || !source->list ||
                   !source->open || !source->read || !source->close))
        return fail(COORD_ERR_ARGUMENT, "a coord_source needs its struct_size, and list, open, read and close");
    settings->source = source;
    return COORD_OK;
}

coord_status settings_read(const coord_options *options, struct settings *settings)
{
    static const coord_options unset = COORD_OPTIONS_INIT;
    *settings = (struct settings){.timeout_ms = DEFAULT_TIMEOUT_MS};
    options = options ? options : &unset;
    /* A field added after job_options may be read only if struct_size covers it. */
    if (options->struct_size < offsetof(coord_options, job_options) + sizeof options->job_options)
        return fail(COORD_ERR_ARGUMENT, "coord_options must start from COORD_OPTIONS_INIT");
    settings->address = choose(options->address, "COORD_ADDRESS", DEFAULT_ADDRESS);
    settings->key_file = choose(options->key_file, "COORD_KEY_FILE", NULL);
    settings->interrupt_fd = options->interrupt_fd;
    snprintf(settings->launcher, sizeof settings->launcher, "%s", choose(NULL, "COORD_LAUNCHER", ""));
    const struct launcher *launcher = find_launcher();
    const char *job = choose(options->job, "COORD_JOB", NULL);
    coord_status status;
    if ((status = job ? read_job(job, settings) : name_job(launcher, settings)) ||
        (status = read_count(options->rank, -1, "COORD_RANK", &settings->rank)) ||
        (status = read_count(options->size, 0, "COORD_SIZE", &settings->size)) ||
        (status = read_place(launcher, settings)) ||
        (status = settings_join_timeout(options->join_timeout, &settings->join_timeout_ms)) ||
        (status = read_seconds(options->timeout, "COORD_TIMEOUT", &settings->timeout_ms)) ||
        (status = settings_network(options, settings)) || (status = read_source(options, settings)))
        return status;
    if (settings->size && settings->rank >= settings->size)
        return fail(COORD_ERR_ARGUMENT, "there is no rank %d in a job of size %d: ranks start at 0", settings->rank,
                    settings->size);
    return options->job_options ? spec_parse(options->job_options, &settings->spec) : COORD_OK;
}
