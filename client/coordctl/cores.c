#include "client/coordctl/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    MOST_CPUS = 8192 /* that Linux can be built for */
};

static uint32_t count_affinity(void)
{
    cpu_set_t sets[MOST_CPUS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof sets, sets) ? 1 : (uint32_t)CPU_COUNT_S(sizeof sets, sets);
}

/* A number in the first line of a cgroup's file; `field` is 0 or 1. Not above 0 if it is missing, "max" or -1. */
static long read_number(const char *mount, const char *group, const char *name, int field)
{
    char path[2 * PATH_MAX], line[64];
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    const char *text = fgets(line, sizeof line, file);
    fclose(file);
    if (text && field)
        text = strchr(text, ' ');
    return text ? strtol(text, NULL, 10) : 0;
}

static uint32_t read_quota(const char *group, bool is_version_2)
{
    const char *mount = is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    long quota = read_number(mount, group, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long period = read_number(mount, group, is_version_2 ? "cpu.max" : "cpu.cfs_period_us", is_version_2);
    return quota > 0 && period > 0 ? (uint32_t)MIN(howmany(quota, period), MOST_CPUS) : MOST_CPUS;
}

/* Shortens `group` on its way up. A container may see its own cgroup as the root, so missing ones are passed over. */
static uint32_t lowest_quota(char *group, bool is_version_2)
{
    uint32_t lowest = read_quota(group, is_version_2);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        uint32_t quota = read_quota(group, is_version_2);
        lowest = MIN(lowest, quota);
    }
    return lowest;
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (!strcmp(name, "cpu"))
            return true;
    return false;
}

uint32_t cores_usable(void)
{
    uint32_t cores = count_affinity();
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return cores;
    /* Each line is "number:controllers:group", and that of version 2 lists no controllers. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || lists_cpu(controllers))) {
            uint32_t quota = lowest_quota(group, !*controllers);
            cores = MIN(cores, quota);
        }
    }
    fclose(file);
    return cores;
}
