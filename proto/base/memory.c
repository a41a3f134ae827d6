#include "proto/base/memory.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

/* The number after `key` at the start of a line of a kernel's file, or `otherwise`. */
static int64_t read_number(const char *directory, const char *name, const char *key, int64_t otherwise)
{
    char path[PATH_MAX], line[128], *end;
    FILE *file = snprintf(path, sizeof path, "%s/%s", directory, name) < PATH_MAX ? fopen(path, "re") : NULL;
    if (!file)
        return otherwise;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, key, strlen(key))) {
            int64_t number = strtoll(line + strlen(key), &end, 10);
            otherwise = end > line + strlen(key) ? number : otherwise;
            break;
        }
    fclose(file);
    return otherwise;
}

/* The least limit of a control group and those above it, each less its use if `less_use` is set. */
static int64_t least_along_path(const char *path, bool unified, bool less_use)
{
    char directory[PATH_MAX];
    const char *root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    snprintf(directory, sizeof directory, "%s%s/", root, path);
    int64_t least = INT64_MAX;
    for (char *slash; (slash = strrchr(directory + strlen(root), '/'));) {
        *slash = '\0';
        int64_t bytes = read_number(directory, unified ? "memory.max" : "memory.limit_in_bytes", "", INT64_MAX);
        if (bytes > INT64_MAX / 2)
            continue;
        if (less_use)
            bytes -= read_number(directory, "memory.stat", unified ? "anon " : "total_rss ", 0) +
                     read_number(directory, "memory.stat", unified ? "shmem " : "total_shmem ", 0);
        least = MIN(least, bytes);
    }
    return least;
}

/* The least of the machine's figure under `key`, and of our control groups'. */
static int64_t least_memory(const char *key, bool less_use)
{
    int64_t least = read_number("/proc", "meminfo", key, INT64_MAX >> 12) * 1024;
    char line[PATH_MAX / 2];
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        bool unified = !strncmp(line, "0::/", 4);
        if (!unified && !strstr(line, ":memory:/"))
            continue;
        int64_t here = least_along_path(strchr(line, '/'), unified, less_use);
        least = MIN(least, here);
    }
    if (groups)
        fclose(groups);
    return MAX(least, 0);
}

int64_t memory_capacity(void)
{
    rlim_t capacity = (rlim_t)least_memory("MemTotal:", false);
    struct rlimit limit;
    if (!getrlimit(RLIMIT_DATA, &limit))
        capacity = MIN(capacity, limit.rlim_cur);
    if (!getrlimit(RLIMIT_AS, &limit))
        capacity = MIN(capacity, limit.rlim_cur);
    return (int64_t)capacity;
}

int64_t memory_room(void)
{
    return least_memory("MemAvailable:", true) + read_number("/proc", "meminfo", "SwapFree:", 0) * 1024;
}
