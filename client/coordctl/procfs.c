#include "client/coordctl/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PATH_SIZE = 64,
    /* Fields of /proc/PID/stat, as proc(5) numbers them. */
    FIELD_NAME = 2,
    FIELD_PARENT = 4,
    FIELD_GROUP = 5,
    FIELD_TERMINAL = 7,
    FIELD_FOREGROUND_GROUP = 8,
    FIELD_USER_TIME = 14,
    FIELD_SYSTEM_TIME = 15,
    FIELD_START_TIME = 22,
    FIELD_MEMORY = 23,
};

static char *path_of(char path[PATH_SIZE], pid_t pid, const char *entry)
{
    snprintf(path, PATH_SIZE, "/proc/%d/%s", pid, entry);
    return path;
}

pid_t *procfs_list(void)
{
    glob_t found;
    if (glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &found))
        return NULL;
    pid_t *list = calloc(found.gl_pathc + 1, sizeof *list);
    for (size_t i = 0, count = 0; list && i < found.gl_pathc; i++) {
        pid_t pid = (pid_t)strtol(found.gl_pathv[i] + strlen("/proc/"), NULL, 10);
        struct stat directory;
        if (pid != getpid() && !stat(found.gl_pathv[i], &directory) && directory.st_uid == geteuid())
            list[count++] = pid;
    }
    globfree(&found);
    return list;
}

/* The start of an entry; "" if it cannot be read. */
static char *read_start(pid_t pid, const char *entry, char *text, size_t size)
{
    char path[PATH_SIZE];
    int fd = open(path_of(path, pid, entry), O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    text[length > 0 ? length : 0] = '\0';
    if (fd >= 0)
        close(fd);
    return text;
}

static uint64_t stat_field(pid_t pid, int field)
{
    char text[1024];
    const char *at = strrchr(read_start(pid, "stat", text, sizeof text), ')'); /* the name may hold spaces */
    for (int passed = FIELD_NAME; at && passed < field; passed++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

pid_t procfs_parent(pid_t pid)
{
    return (pid_t)stat_field(pid, FIELD_PARENT);
}

bool procfs_is_in_background(pid_t pid)
{
    return stat_field(pid, FIELD_TERMINAL) && stat_field(pid, FIELD_FOREGROUND_GROUP) != stat_field(pid, FIELD_GROUP);
}

int procfs_generations(pid_t pid, pid_t ancestor)
{
    for (int generations = 0; pid > 0; generations++, pid = procfs_parent(pid))
        if (pid == ancestor)
            return generations;
    return -1;
}

struct process_id procfs_identify(pid_t pid)
{
    return (struct process_id){pid, stat_field(pid, FIELD_START_TIME)};
}

bool procfs_exists(struct process_id process)
{
    return process.started && procfs_identify(process.pid).started == process.started;
}

bool procfs_has_ended(pid_t pid)
{
    return stat_field(pid, FIELD_MEMORY) == 0;
}

void procfs_kill(struct process_id process)
{
    /* The open directory stays with its process, so the id cannot change hands between the check and the signal. */
    char path[PATH_SIZE];
    int directory = open(path_of(path, process.pid, ""), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return;
    if (procfs_exists(process) && syscall(SYS_pidfd_send_signal, directory, SIGKILL, NULL, 0) && errno == ENOSYS)
        kill(process.pid, SIGKILL); /* before Linux 5.1 */
    close(directory);
}

uint64_t procfs_work(pid_t pid)
{
    char text[64];
    const char *bytes_read = strchr(read_start(pid, "io", text, sizeof text), ':');
    return stat_field(pid, FIELD_USER_TIME) + stat_field(pid, FIELD_SYSTEM_TIME) +
           (bytes_read ? strtoull(bytes_read + 1, NULL, 10) : 0);
}

char **procfs_words(pid_t pid)
{
    static char text[256 << 10]; /* a longer command line is cut */
    char path[PATH_SIZE];
    FILE *file = fopen(path_of(path, pid, "cmdline"), "re");
    if (!file)
        return NULL;
    size_t length = fread(text, 1, sizeof text, file), count = 0;
    fclose(file);
    for (size_t i = 0; i < length; i++)
        count += !text[i];
    char **words = malloc((count + 1) * sizeof *words + length);
    if (!words)
        return NULL;
    char *word = memcpy(words + count + 1, text, length);
    for (size_t i = 0; i < count; i++, word += strlen(word) + 1)
        words[i] = word;
    words[count] = NULL;
    return words;
}

bool procfs_stat(pid_t pid, const char *entry, struct stat *file)
{
    char path[PATH_SIZE];
    return !stat(path_of(path, pid, entry), file);
}

static char *descriptor_path(char path[PATH_SIZE], pid_t pid, int fd)
{
    snprintf(path, PATH_SIZE, "/proc/%d/fd/%d", pid, fd);
    return path;
}

ino_t procfs_pipe(pid_t pid, int fd)
{
    /* The link is read and not followed, which could hang on a file of a server that is down. */
    static const char PREFIX[] = "pipe:[";
    char path[PATH_SIZE], target[PATH_SIZE] = "";
    if (readlink(descriptor_path(path, pid, fd), target, sizeof target - 1) < 0 ||
        strncmp(target, PREFIX, strlen(PREFIX)) != 0)
        return 0;
    return strtoull(target + strlen(PREFIX), NULL, 10);
}

bool procfs_reads(pid_t pid, int fd, ino_t pipe)
{
    /* The link's own permissions show how the descriptor was opened. */
    char path[PATH_SIZE];
    struct stat link;
    return pipe && procfs_pipe(pid, fd) == pipe && !lstat(descriptor_path(path, pid, fd), &link) &&
           (link.st_mode & S_IRUSR);
}

bool procfs_holds_reading_end(pid_t pid, ino_t pipe)
{
    char path[PATH_SIZE];
    DIR *descriptors = opendir(path_of(path, pid, "fd"));
    bool holds = false;
    for (const struct dirent *entry; descriptors && !holds && (entry = readdir(descriptors));)
        holds = procfs_reads(pid, (int)strtol(entry->d_name, NULL, 10), pipe);
    if (descriptors)
        closedir(descriptors);
    return holds;
}
