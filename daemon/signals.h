/* The signals that stop the daemon or reload its settings, and the other end of a reload: coordinatord --reload. */
#ifndef DAEMON_SIGNALS_H
#define DAEMON_SIGNALS_H

#include <event2/event.h>
#include <stdbool.h>
#include <sys/types.h>

struct signals {
    bool (*reload)(void *context); /* false if the settings were refused */
    void *context;
    bool told_to_stop;
    struct event *arrival; /* private */
};

/* Blocks the signals and has the loop read them, so call it before any thread starts. False with errno. */
bool signals_open(struct signals *signals, struct event_base *base);
void signals_close(struct signals *signals);

/* Has the daemon with this process id reload, and waits for the outcome. It needs no socket and no key, but the daemon
 * can answer only its own account. Logs why it failed. */
bool signals_ask_for_reload(pid_t daemon);

#endif
