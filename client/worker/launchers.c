/* Variables are inherited, so they alone do not say which launcher started a worker, or whether any did. The processes
 * above the worker do. Where those are hidden, the order of the table decides. */
#include "client/worker/launchers.h"

#include "client/base/error.h"
#include "client/worker/ancestors.h"
#include "client/worker/environment.h"
#include "proto/base/address.h"
#include "proto/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Slurm numbers its batch, interactive and extern steps from here up. */
static const uint64_t FIRST_SPECIAL_STEP = 0xfffffff0;

static bool is_set(const char *variable)
{
    return environment_text(variable, NULL) != NULL;
}

/* 0 if it is unset or no number. */
static uint64_t number_in(const char *variable)
{
    uint64_t value;
    return text_to_number(environment_text(variable, ""), UINT64_MAX, &value) ? value : 0;
}

/* ---- The launchers ---- */

static const char HYDRA_PROXY[] = "hydra_pmi_proxy";

/* MPICH sets no variable that names the run, and asking it over PMI would spoil a later MPI_Init. But each worker
 * descends from a proxy whose command line has the address on which mpiexec listens. Intel MPI's proxy has none. */
static bool identify_mpich(char *run, size_t size)
{
    for (struct ancestor ancestor = {0}; ancestor_next(&ancestor);) {
        if (!strstr(ancestor.command, HYDRA_PROXY))
            continue;
        for (const char *word = ancestor.command; *word; word = ancestor_next_word(word))
            if (!strcmp(word, "--control-port")) {
                text_append(run, size, "%s", ancestor_next_word(word));
                return true;
            }
        break;
    }
    text_append(run, size, "%s", environment_text("I_MPI_HYDRA_UUID", ""));
    return is_set("I_MPI_HYDRA_UUID");
}

/* Runs of one node may all have the id "none" and the master 127.0.0.1:29500, so the machine tells them apart. Only
 * there do all workers agree on the count of restarts: each node counts those that it caused. For several nodes the
 * daemon tells attempts apart, by comparing a worker's count with that of the last worker of its rank. */
static bool identify_torchrun(char *run, size_t size)
{
    char machine[ADDRESS_TEXT];
    if (!strcmp(environment_text("LOCAL_WORLD_SIZE", ""), environment_text("WORLD_SIZE", "")))
        text_append(run, size, "%s %s", address_network(machine), environment_text("TORCHELASTIC_RESTART_COUNT", ""));
    return true;
}

/* The pod's variables do not say which Job it belongs to. */
static bool identify_nothing(char *run, size_t size)
{
    (void)run, (void)size;
    return false;
}

enum launcher_kind {
    TORCHRUN,
    OPENMPI,
    MPICH,
    SLURM,
    KUBERNETES,
    LAUNCHER_KINDS
};

/* A launcher usually runs under those below it, as torchrun does under srun. */
static const struct launcher {
    const char *name, *sign, *rank, *size;
    const char *program;                      /* part of the name of the process that starts its workers */
    const char *marks[2];                     /* variables that only it sets: its process is the first to lack them */
    const char *shown[2], *hashed[2];         /* variables that together tell one run from another */
    bool (*identify)(char *run, size_t size); /* appends what else it takes; false if the run cannot be told */
} LAUNCHERS[LAUNCHER_KINDS] = {
    [TORCHRUN] = {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE",
                  .marks = {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE"}, .shown = {"TORCHELASTIC_RUN_ID"},
                  .hashed = {"MASTER_ADDR", "MASTER_PORT"}, .identify = identify_torchrun},
    /* Before version 5 the namespace has only 16 bits that vary. The other variable is a random key of the run. */
    [OPENMPI] = {"openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                 .marks = {"PMIX_NAMESPACE"}, .shown = {"PMIX_NAMESPACE"},
                 .hashed = {"OMPI_MCA_orte_precondition_transports"}},
    /* PMI_RANK is no sign: srun may set it too. */
    [MPICH] = {"mpich", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", .program = HYDRA_PROXY, .marks = {"MPI_LOCALRANKID"},
               .identify = identify_mpich},
    /* Nor is SLURM_PROCID: a batch script has it, and is not a task of a step. */
    [SLURM] = {"slurm", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", .program = "slurmstepd",
               .shown = {"SLURM_JOB_ID", "SLURM_STEP_ID"}, .hashed = {"SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT"}},
    [KUBERNETES] = {"kubernetes", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", .identify = identify_nothing},
};

/* ---- Which one started this process ---- */

struct launch {
    const struct launcher *launcher; /* NULL if none did */
    const char *rank, *size;         /* the variables that have these; NULL where there is none */
    bool is_by_hand;                 /* in the shell of `srun --pty` */
};

static bool has_set_marks(const struct launcher *launcher, const struct ancestor *ancestor)
{
    for (int i = 0; i < 2 && launcher->marks[i]; i++)
        if (!ancestor_shares(ancestor, launcher->marks[i]))
            return true;
    return false;
}

/* The launcher whose process this is, if any. Names come first, since a proxy on another host lacks all marks. */
static const struct launcher *launcher_of(const struct ancestor *ancestor)
{
    for (const struct launcher *each = LAUNCHERS; each < LAUNCHERS + LAUNCHER_KINDS; each++)
        if (is_set(each->sign) && each->program && strstr(ancestor->command, each->program))
            return each;
    for (const struct launcher *each = LAUNCHERS; each < LAUNCHERS + LAUNCHER_KINDS; each++)
        if (is_set(each->sign) && has_set_marks(each, ancestor))
            return each;
    return NULL;
}

static const struct launcher *first_with_sign(void)
{
    for (const struct launcher *each = LAUNCHERS; each < LAUNCHERS + LAUNCHER_KINDS; each++)
        if (is_set(each->sign))
            return each;
    return NULL;
}

/* It calls itself "slurmstepd: [4711.batch]". A batch script has all the variables of whoever submitted it. */
static bool runs_batch_script(const struct ancestor *ancestor)
{
    return strstr(ancestor->command, LAUNCHERS[SLURM].program) && strstr(ancestor->command, ".batch]");
}

/* A shell that was given options at most, so neither a script nor a command. */
static bool is_interactive_shell(const struct ancestor *ancestor)
{
    size_t length = strlen(ancestor->command);
    if (length < 2 || strcmp(ancestor->command + length - 2, "sh") != 0)
        return false;
    for (const char *word = ancestor_next_word(ancestor->command); *word; word = ancestor_next_word(word))
        if (*word != '-')
            return false;
    return true;
}

static struct launch find_launch(void)
{
    const struct launcher *launcher = first_with_sign();
    bool task_is_shell = false;
    for (struct ancestor ancestor = {0}; launcher && ancestor_next(&ancestor);) {
        if (runs_batch_script(&ancestor))
            return (struct launch){0};
        const struct launcher *starter = launcher_of(&ancestor);
        if (starter) {
            launcher = starter;
            break;
        }
        task_is_shell |= (uint64_t)ancestor.pid == number_in("SLURM_TASK_PID") && is_interactive_shell(&ancestor);
    }
    bool is_slurm = launcher == &LAUNCHERS[SLURM];
    if (!launcher || (is_slurm && number_in("SLURM_STEP_ID") >= FIRST_SPECIAL_STEP))
        return (struct launch){0};
    /* Under `mpiexec -pmi-port`, any PMI_RANK and PMI_SIZE are an outer launcher's. */
    if (launcher == &LAUNCHERS[MPICH] && is_set("PMI_PORT") && is_set("PMI_ID"))
        return (struct launch){launcher, .rank = "PMI_ID"};
    return (struct launch){launcher, launcher->rank, launcher->size,
                           .is_by_hand = is_slurm && task_is_shell && is_set("SLURM_PTY_PORT")};
}

/* ---- The job, rank and size ---- */

/* Names the job after the launcher's run, as in "slurm-4711.0-" and a hash. Workers of different releases must agree
 * on this name. */
static coord_status name_job(const struct launcher *launcher, struct settings *settings)
{
    if (!launcher)
        return fail(COORD_ERR_ARGUMENT,
                    "no job to join: set COORD_JOB, or start this program with `coordctl run`, srun, mpirun or "
                    "torchrun%s",
                    is_set("SLURM_JOB_ID") ? ". Neither sbatch nor salloc starts tasks: put srun before it" : "");
    char run[LIMIT_MESSAGE] = "", label[LIMIT_NAME / 2];
    text_append(run, sizeof run, "%s", launcher->name);
    for (int i = 0; i < 2 && launcher->shown[i]; i++)
        text_append(run, sizeof run, "%c%s", i ? '.' : '-', environment_text(launcher->shown[i], ""));
    text_printable(label, sizeof label, run, strlen(run));
    for (int i = 0; i < 2 && launcher->hashed[i]; i++)
        text_append(run, sizeof run, " %s ", environment_text(launcher->hashed[i], ""));
    bool has_id = !launcher->shown[0] || is_set(launcher->shown[0]);
    if (!has_id || (launcher->identify && !launcher->identify(run, sizeof run)))
        return fail(COORD_ERR_ARGUMENT, "cannot tell this %s run from others: set COORD_JOB to a name of its own",
                    launcher->name);
    snprintf(settings->job_name, sizeof settings->job_name, "%s-%016" PRIx64, label,
             text_hash(TEXT_HASH_START, run, strlen(run)));
    return COORD_OK;
}

/* A variable that shows this process to be one of several, though its launcher started only one; or NULL. */
static const char *sign_of_others(const struct launcher *launcher, bool has_own_job)
{
    /* PyTorch's other launchers and DeepSpeed, PMI, Open MPI, MVAPICH, Horovod, Flux and jsrun. */
    static const char *const sizes[] = {"WORLD_SIZE",   "PMI_SIZE",      "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE",
                                        "HOROVOD_SIZE", "FLUX_JOB_SIZE", "JSM_NAMESPACE_SIZE"};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (number_in(sizes[i]) > 1)
            return sizes[i];
    if (number_in("PMIX_RANK") > 0) /* PMIx has no variable for the size */
        return "PMIX_RANK";
    /* srun sets both counts, so the step's is left over from before an sbatch or salloc. */
    if (launcher == &LAUNCHERS[SLURM] && number_in("SLURM_NTASKS") > 1)
        return "SLURM_NTASKS";
    /* One node is torchrun's default: each task of the step has probably started one without --nnodes. */
    if (launcher == &LAUNCHERS[TORCHRUN] && number_in("SLURM_STEP_NUM_TASKS") > 1 && !is_set("SLURM_PTY_PORT"))
        return "SLURM_STEP_NUM_TASKS";
    /* The elements of an array that share a name would take it in turn. */
    return has_own_job && number_in("SLURM_ARRAY_TASK_COUNT") > 1 ? "SLURM_ARRAY_TASK_COUNT" : NULL;
}

/* For a worker that has no size but its launcher's, which is 0 if that gives none. */
static coord_status check_size(const struct launch *launch, int size, bool has_own_job)
{
    if (!size && !has_own_job)
        return fail(COORD_ERR_ARGUMENT, "this %s run does not say how many workers it has%s: set COORD_SIZE",
                    launch->launcher->name, launch->size ? "" : ", as under `mpiexec -pmi-port`");
    if (launch->is_by_hand && size > 1)
        return fail(COORD_ERR_ARGUMENT,
                    "this was started in the shell of `srun --pty`, where the other %d of its tasks will not start it: "
                    "put `srun --overlap` before it, or set COORD_SIZE and start each worker yourself",
                    size - 1);
    const char *sign = size == 1 ? sign_of_others(launch->launcher, has_own_job) : NULL;
    if (sign)
        return fail(COORD_ERR_ARGUMENT,
                    "by %s's variables this worker is alone, but %s is %" PRIu64 ": set COORD_JOB and COORD_SIZE for "
                    "the whole job, or COORD_SIZE=1 if it is meant to run alone",
                    launch->launcher->name, sign, number_in(sign));
    return COORD_OK;
}

static coord_status read_place(const struct launch *launch, bool has_own_job, struct settings *settings)
{
    bool is_placed = settings->size && settings->rank >= 0;
    if (is_placed || (launch->is_by_hand && (has_own_job || settings->size)))
        return COORD_OK;
    int size = 0;
    coord_status status = launch->size ? environment_count(0, 0, launch->size, &size) : COORD_OK;
    /* The launcher's ranks are not the job's if it starts only a part of the job, or a script that starts workers. */
    if (status || (size && settings->size && size != settings->size) || (size == 1 && settings->job_id))
        return status;
    if (!settings->size && (status = check_size(launch, size, has_own_job)))
        return status;
    if (size)
        settings->size = size;
    return settings->rank < 0 ? environment_count(-1, -1, launch->rank, &settings->rank) : COORD_OK;
}

/* A job of `coordctl run` ends with its launcher, so a torchrun below that cannot start it again. */
static uint32_t read_attempt(const struct launcher *launcher, const struct settings *settings)
{
    if (launcher != &LAUNCHERS[TORCHRUN] || !number_in("TORCHELASTIC_MAX_RESTARTS") || *settings->launcher)
        return 0;
    return (uint32_t)number_in("TORCHELASTIC_RESTART_COUNT") + 1;
}

coord_status launchers_complete(struct settings *settings)
{
    struct launch launch = find_launch();
    bool has_own_job = settings->job_id || *settings->job_name;
    coord_status status = has_own_job ? COORD_OK : name_job(launch.launcher, settings);
    if (status || !launch.launcher)
        return status;
    settings->attempt = read_attempt(launch.launcher, settings);
    return read_place(&launch, has_own_job, settings);
}
