#include "client/worker/ancestors.h"

#include "client/worker/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *open_proc(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

/* Reads the start of a process's file, and ends it with two NULs. */
static void read_proc(pid_t pid, const char *name, char *text, size_t size)
{
    FILE *file = open_proc(pid, name);
    size_t length = file ? fread(text, 1, size - 2, file) : 0;
    text[length] = text[length + 1] = '\0';
    if (file)
        fclose(file);
}

static pid_t parent_of(pid_t pid)
{
    char status[1024];
    read_proc(pid, "status", status, sizeof status);
    const char *line = strstr(status, "\nPPid:");
    return line ? (pid_t)strtol(line + strlen("\nPPid:"), NULL, 10) : 0;
}

bool ancestor_next(struct ancestor *ancestor)
{
    ancestor->pid = ancestor->pid ? parent_of(ancestor->pid) : getppid();
    if (ancestor->pid <= 0)
        return false;
    read_proc(ancestor->pid, "cmdline", ancestor->command, sizeof ancestor->command);
    return true;
}

const char *ancestor_next_word(const char *word)
{
    return word + strlen(word) + 1;
}

bool ancestor_shares(const struct ancestor *ancestor, const char *variable)
{
    const char *ours = environment_text(variable, NULL);
    if (!ours)
        return true;
    FILE *file = open_proc(ancestor->pid, "environ");
    if (!file)
        return false;
    char *entry = NULL;
    size_t capacity = 0, length = strlen(variable);
    bool shares = false;
    while (!shares && getdelim(&entry, &capacity, '\0', file) > 0)
        shares = !strncmp(entry, variable, length) && entry[length] == '=' && !strcmp(entry + length + 1, ours);
    free(entry);
    fclose(file);
    return shares;
}
