#include "client/coordctl/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PATH_SIZE = 64,
    /* Fields of /proc/PID/stat, as proc(5) numbers them. */
    FIELD_NAME = 2,
    FIELD_PARENT = 4,
    FIELD_USER_TIME = 14,
    FIELD_SYSTEM_TIME = 15,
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

bool procfs_reads(pid_t pid, const struct stat *pipe)
{
    char path[PATH_SIZE], wanted[PATH_SIZE];
    snprintf(wanted, sizeof wanted, "pipe:[%ju]", (uintmax_t)pipe->st_ino);
    DIR *descriptors = opendir(path_of(path, pid, "fd"));
    bool reads = false;
    for (const struct dirent *entry; descriptors && !reads && (entry = readdir(descriptors));) {
        /* The link is read and not followed, which could hang on a file of a server that is down. Its own permissions
         * show how the descriptor was opened. */
        char target[PATH_SIZE] = "";
        struct stat link;
        reads = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) > 0 &&
                !strcmp(target, wanted) && !fstatat(dirfd(descriptors), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) &&
                (link.st_mode & S_IRUSR);
    }
    if (descriptors)
        closedir(descriptors);
    return reads;
}
