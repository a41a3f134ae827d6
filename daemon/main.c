/* coordinatord: the command line, and the settings of the process as a whole. */
#include "daemon/base/log.h"
#include "daemon/restore.h"
#include "daemon/server.h"
#include "daemon/signals.h"
#include "proto/base/text.h"
#include "proto/limits.h"

#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum {
    EXIT_USAGE = 2
};

static const char USAGE[] =
    "Usage: coordinatord [OPTION]...\n"
    "Lets the workers of distributed jobs find each other. Runs in the foreground; flags override the file.\n"
    "\n"
    "  --config FILE       read settings from FILE, and again on SIGHUP (default: no file)\n"
    "  --listen ADDR       for workers (default " DEFAULT_ADDRESS ")\n"
    "  --socket PATH       for local clients (default " SYSTEM_SOCKET ")\n"
    "  --vw-listen ADDR    for Vowpal Wabbit (default 127.0.0.1:26543)\n"
    "  --http-listen ADDR  for metrics and the status page (default off)\n"
    "  --state-dir DIR     where jobs are kept (default /var/lib/coordinatord)\n"
    "  --key-file FILE     require the cluster's key on TCP; 'coordctl keygen' makes one\n"
    "  --ephemeral         keep jobs in memory only, and log only warnings and errors\n"
    "  --check             check the settings and the key, then exit\n"
    "  --reload PID        have the daemon PID, of this account, read its settings again; fail if it refuses them\n"
    "  --restore FILE      replace a stopped daemon's state by what 'coordctl backup' wrote, then exit\n"
    "  --reset             replace it by one with no jobs, then exit; both set the old state aside\n"
    "  --help, --version\n"
    "\n"
    "ADDR is host:port or [IPv6 address]:port; port 0 picks a free one. 'off' turns a listener off.\n";

static const struct option OPTIONS[] = {
    {"listen", required_argument, NULL, LISTEN_TCP},
    {"vw-listen", required_argument, NULL, LISTEN_VW},
    {"http-listen", required_argument, NULL, LISTEN_HTTP},
    {"socket", required_argument, NULL, LISTEN_SOCKET},
    {"config", required_argument, NULL, 'c'},
    {"state-dir", required_argument, NULL, 's'},
    {"key-file", required_argument, NULL, 'k'},
    {"ephemeral", no_argument, NULL, 'e'},
    {"check", no_argument, NULL, 't'},
    {"reload", required_argument, NULL, 'l'},
    {"restore", required_argument, NULL, 'r'},
    {"reset", no_argument, NULL, 'z'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

static void prepare_process(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max; /* each worker takes one */
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* A closed peer and a limit on file size are errors to handle, not reasons to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Left to itself malloc would raise this, and large buffers would leave gaps in the heap that no budget counts. */
    mallopt(M_MMAP_THRESHOLD, 256 << 10);
    /* At the default of 128 KiB, the heap would shrink and grow again with each large request. */
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
    umask(077); /* the state holds the secrets of running jobs */
}

static int reload_other(const char *pid_text)
{
    uint64_t pid;
    if (text_to_number(pid_text, INT32_MAX, &pid) && pid)
        return signals_ask_for_reload((pid_t)pid) ? EXIT_SUCCESS : EXIT_FAILURE;
    log_say(LOG_ERR, "--reload: '%s' is not a process id", pid_text);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    struct flags flags = {0};
    bool check = false, reset = false;
    const char *backup = NULL, *reloaded_pid = NULL;
    for (int option; (option = getopt_long(argc, argv, "h", OPTIONS, NULL)) != -1;) {
        switch (option) {
        case 'c':
            flags.config = optarg;
            break;
        case 's':
            flags.state_dir = optarg;
            break;
        case 'k':
            flags.key_file = optarg;
            break;
        case 'e':
            flags.ephemeral = true;
            break;
        case 't':
            check = true;
            break;
        case 'l':
            reloaded_pid = optarg;
            break;
        case 'r':
            backup = optarg;
            break;
        case 'z':
            reset = true;
            break;
        case 'h':
            fputs(USAGE, stdout);
            return EXIT_SUCCESS;
        case 'v':
            puts("coordinatord " COORD_VERSION);
            return EXIT_SUCCESS;
        case '?':
            fputs("Try 'coordinatord --help'.\n", stderr);
            return EXIT_USAGE;
        default:
            flags.listen[option] = optarg;
        }
    }
    log_open(flags.ephemeral ? LOG_WARNING : LOG_INFO);
    if (optind < argc) {
        log_say(LOG_ERR, "unexpected argument '%s'; try 'coordinatord --help'", argv[optind]);
        return EXIT_USAGE;
    }
    if ((backup || reset) && (check || flags.ephemeral || (backup && reset))) {
        log_say(LOG_ERR, "--restore and --reset go neither together, nor with --check or --ephemeral");
        return EXIT_USAGE;
    }
    if (reloaded_pid)
        return reload_other(reloaded_pid);
    prepare_process();
    if (backup || reset)
        return restore_run(&flags, backup) ? EXIT_SUCCESS : EXIT_FAILURE;
    return (check ? server_check(&flags) : server_run(&flags)) ? EXIT_SUCCESS : EXIT_FAILURE;
}
