#include "client/coordctl/variables.h"

#include "client/coordctl/coordctl.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static void add_text(struct variables *variables, const char *name, const char *value)
{
    char *text = variables->text[variables->count];
    snprintf(text, VARIABLE_TEXT, "%s=%s", name, value);
    variables->list[variables->count++] = text;
    variables->list[variables->count] = NULL;
}

static void add_number(struct variables *variables, const char *name, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    add_text(variables, name, text);
}

/* Each is set whatever we have inherited, which would describe an outer launcher's run. */
static void add_torchrun(struct variables *variables, const struct surroundings *surroundings, uint32_t rank,
                         uint32_t restarts)
{
    const Wire__JobSpec *spec = surroundings->spec;
    const struct part *part = &surroundings->part;
    add_number(variables, "RANK", rank);
    add_number(variables, "WORLD_SIZE", spec->size);
    add_number(variables, "LOCAL_RANK", rank - part->first_rank);
    add_number(variables, "LOCAL_WORLD_SIZE", part->count);
    add_number(variables, "GROUP_RANK", part->index);
    add_number(variables, "GROUP_WORLD_SIZE", part->parts);
    add_text(variables, "ROLE_NAME", "default");
    add_number(variables, "ROLE_RANK", rank);
    add_number(variables, "ROLE_WORLD_SIZE", spec->size);
    add_text(variables, "MASTER_ADDR", part->master_address);
    add_number(variables, "MASTER_PORT", part->master_port);
    add_number(variables, "TORCHELASTIC_RESTART_COUNT", restarts);
    add_number(variables, "TORCHELASTIC_MAX_RESTARTS",
               spec->on_failure == WIRE__POLICY__POLICY_REPLACE ? spec->max_restarts : 0);
    add_text(variables, "TORCHELASTIC_USE_AGENT_STORE", "False"); /* so rank 0 opens the store */
    add_text(variables, "TORCHELASTIC_ERROR_FILE", "");
    /* PyTorch asks only whether this is set. Every release of our library takes a value for the sign of torchrun, and
     * would then read RANK and WORLD_SIZE when it joins some other job. */
    add_text(variables, "TORCHELASTIC_RUN_ID", "");
}

/* torchrun chooses a number of threads for the processes that it starts, but only if none is set. */
static bool is_torchrun(char *const *command)
{
    bool runs_module = command[1] && command[2] && !strcmp(command[1], "-m");
    return !strcmp(basename(command[0]), "torchrun") || (runs_module && !strcmp(command[2], "torch.distributed.run"));
}

void variables_make(struct variables *variables, const struct surroundings *surroundings, uint32_t rank,
                    uint32_t restarts)
{
    variables->count = 0;
    add_number(variables, "COORD_JOB", surroundings->job);
    add_number(variables, "COORD_RANK", rank);
    add_number(variables, "COORD_SIZE", surroundings->spec->size);
    add_text(variables, "COORD_LAUNCHER", surroundings->launcher_name);
    add_torchrun(variables, surroundings, rank, restarts);
    if (!ctl_variable("OMP_NUM_THREADS") && !is_torchrun(surroundings->command))
        add_number(variables, "OMP_NUM_THREADS", MAX(surroundings->cores / surroundings->part.count, 1));
}

coord_status variables_reserve_port(uint32_t *port, int *fd)
{
    /* Both families have the port in the same place, and zeros for any address and any port. */
    struct sockaddr_in6 any = {.sin6_family = AF_INET6};
    if ((*fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)) >= 0) {
        setsockopt(*fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    } else {
        any.sin6_family = AF_INET;
        *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    }
    socklen_t length = sizeof any;
    if (*fd < 0 || bind(*fd, (struct sockaddr *)&any, length) || getsockname(*fd, (struct sockaddr *)&any, &length))
        return fail(COORD_ERR_SYSTEM, "cannot find a free port for MASTER_PORT: %m");
    *port = ntohs(any.sin6_port);
    return COORD_OK;
}
