/* What coordctl's commands share. A command is a `struct command` in a file of its own, listed in main.c, which parses
 * its options, prints its help and, if it fails, prints this thread's last error. */
#ifndef CLIENT_COORDCTL_COORDCTL_H
#define CLIENT_COORDCTL_COORDCTL_H

#include "client/base/error.h"
#include "client/session/session.h"
#include "client/worker/spec.h"

#include <sys/types.h>

enum {
    COMMAND_OPTIONS = 8,        /* more than any command has of its own */
    CTL_ANSWER_MS = 10000,      /* a daemon that takes longer over one request is in trouble */
    CTL_PLAN_MS = 300000,       /* unless it makes a plan: the largest take tens of seconds, and may wait for others */
    CTL_DAEMON_AWAY_MS = 60000, /* a command that has only the daemon to wait for outlasts an outage this long */
};

struct command_option {
    const char *name;     /* without the dashes */
    const char *argument; /* as the help shows it; NULL if the option takes none */
    const char *help;
    char letter; /* its short form, or 0 */
};

/* One command line, parsed. main.c frees what it holds. */
struct invocation {
    const struct command *command;
    const char *values[COMMAND_OPTIONS]; /* by place in command->options: NULL if absent, "" if it takes no argument */
    char **operands;                     /* ends in NULL */
    Wire__JobSpec *spec;                 /* of a command that takes JOB OPTIONS; its size is 0 */
    bool has_job_options;                /* some were given */
    const char *address;                 /* --address, else COORD_ADDRESS, else NULL; ctl_connect fills it in */
    const char *key_file;                /* --key-file, else COORD_KEY_FILE, else NULL */
    int64_t daemon_wait_ms;              /* for each answer, outages included; 0: CTL_ANSWER_MS */
    struct session *session;             /* after ctl_connect */
    struct private_daemon *daemon;       /* after ctl_start_daemon */
    char *scratch;                       /* after ctl_make_scratch */
    int exit_status;                     /* if not 0, replaces the status that the result would give */
};

struct command {
    const char *name;
    const char *usage;       /* what follows the name, as in "[JOB] [--json]" */
    const char *summary;     /* a line for the list of commands, in lower case */
    const char *description; /* for --help: lines of at most 80 columns, each with its newline */
    struct command_option options[COMMAND_OPTIONS];
    int min_operands, max_operands;
    bool job_options;      /* takes JOB OPTIONS */
    bool lists_or_cancels; /* so it works for a user who is at their share */
    bool offline;          /* takes no --address or --key-file */
    bool runs_words;       /* its operands are a command line, so options end at the first of them */
    /* coordctl exits with 0 after COORD_OK, 2 after COORD_ERR_ARGUMENT and 1 after any other failure. */
    coord_status (*run)(struct invocation *invocation);
    void (*after_misuse)(void); /* in place of run, if the arguments cannot be parsed; may be NULL */
};

/* A request with one body, as in: Wire__Request request = CTL_REQUEST(CANCEL, cancel, &cancel); */
#define CTL_REQUEST(KIND, field, body) \
    { \
        PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor), .body_case = WIRE__REQUEST__BODY_##KIND, .field = (body) \
    }

/* Makes the command wait for a daemon that is away as long as coord_join would. Call it before connecting. */
coord_status ctl_act_as_worker(struct invocation *invocation);

/* An environment variable; NULL if it is unset or empty. */
const char *ctl_variable(const char *name);

/* Opens invocation->session, to the system socket unless there is an address. `hooks` may be NULL. */
coord_status ctl_connect(struct invocation *invocation, const struct session_hooks *hooks);

/* session_call with the usual deadline; connects first if need be. A reply whose body is not `expected` is an error,
 * unless that is WIRE__REPLY__BODY__NOT_SET. `reply` may be NULL. */
coord_status ctl_call(struct invocation *invocation, const Wire__Request *request, Wire__Reply__BodyCase expected,
                      Wire__Reply **reply);

/* Starts a daemon that lasts until the command ends, and makes its socket the invocation's address. */
coord_status ctl_start_daemon(struct invocation *invocation);

/* Makes invocation->scratch, a directory for this user alone, unless it is there already. */
coord_status ctl_make_scratch(struct invocation *invocation);

/* Closes the session, stops the private daemon and removes the scratch directory. main.c calls it in the end. */
void ctl_release(struct invocation *invocation);

/* Reads a JOB argument, an id or a name, which `job` borrows. NULL stands for COORD_JOB. */
coord_status ctl_parse_job(const char *text, Wire__JobRef *job);

/* Reads the value of --`option`, from `low` up to the limit `high`. A NULL `text` is an error: the option is needed. */
coord_status ctl_parse_number(const char *option, const char *text, uint64_t low, uint64_t high, uint64_t *number);

/* Reads the value of --timeout as a deadline. A NULL `text` gives NO_DEADLINE. */
coord_status ctl_parse_timeout(const char *text, int64_t *deadline);

/* Returns `status`, and makes the exit status 124 if it comes of waiting past `deadline`. */
coord_status ctl_note_timeout(struct invocation *invocation, int64_t deadline, coord_status status);

/* All pages of the status as one: of `job` with its workers or, if that is NULL, of all jobs. Free with frame_free.
 * It fills in the job's id and time of creation, so that asking again finds that very job or fails. */
coord_status ctl_status(struct invocation *invocation, Wire__JobRef *job, Wire__Status **status);

/* Likewise, the list of the jobs that match. */
coord_status ctl_search(struct invocation *invocation, Wire__JobSearch *search, Wire__Status **status);

/* Lists the input of invocation->spec, whose size the caller has set, creates the job and sends the list. */
coord_status ctl_create(struct invocation *invocation, bool launched, Wire__JobRef *job);

/* Prints a message as JSON. */
coord_status ctl_print_json(const void *message);

/* The directory that holds this program. */
coord_status ctl_own_directory(char *directory, size_t size);

#endif
