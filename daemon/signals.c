/* A SIGHUP that was sent with sigqueue is answered in the same way, with the outcome as the answer's value. */
#include "daemon/signals.h"

#include "daemon/base/log.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
    ANSWER_SIGNAL = SIGURG, /* ignored by default, so it harms no process that has taken over the asker's id */
    ASK_AGAIN_S = 5,        /* the kernel drops a SIGHUP while another is pending */
    ASK_TIMES = 12,         /* longer than the unit's watchdog, shorter than systemd waits for a reload */
};

static void on_arrival(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct signals *signals = argument;
    struct signalfd_siginfo signal;
    if (read(fd, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo != SIGHUP) {
        signals->told_to_stop = true;
        return;
    }
    bool reloaded = signals->reload(signals->context);
    if (signal.ssi_code == SI_QUEUE)
        sigqueue((pid_t)signal.ssi_pid, ANSWER_SIGNAL, (union sigval){.sival_int = reloaded});
}

bool signals_open(struct signals *signals, struct event_base *base)
{
    sigset_t taken;
    sigemptyset(&taken);
    sigaddset(&taken, SIGTERM);
    sigaddset(&taken, SIGINT);
    sigaddset(&taken, SIGHUP);
    sigprocmask(SIG_BLOCK, &taken, NULL);
    int fd = signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        return false;
    signals->arrival = event_new(base, fd, EV_READ | EV_PERSIST, on_arrival, signals);
    if (!signals->arrival)
        close(fd);
    return signals->arrival && event_add(signals->arrival, NULL) == 0;
}

void signals_close(struct signals *signals)
{
    if (!signals->arrival)
        return;
    int fd = event_get_fd(signals->arrival);
    event_free(signals->arrival);
    close(fd);
}

bool signals_ask_for_reload(pid_t daemon)
{
    sigset_t answers;
    sigemptyset(&answers);
    sigaddset(&answers, ANSWER_SIGNAL);
    sigprocmask(SIG_BLOCK, &answers, NULL);
    for (int asked = 0; asked < ASK_TIMES; asked++) {
        if (sigqueue(daemon, SIGHUP, (union sigval){0})) {
            log_say(LOG_ERR, "cannot signal process %d: %s", daemon, strerror(errno));
            return false;
        }
        siginfo_t answer;
        if (sigtimedwait(&answers, &answer, &(struct timespec){.tv_sec = ASK_AGAIN_S}) < 0 || answer.si_pid != daemon)
            continue;
        if (!answer.si_value.sival_int)
            log_say(LOG_ERR, "the daemon has refused the new settings, and its log says why");
        return answer.si_value.sival_int;
    }
    log_say(LOG_ERR,
            "process %d has not answered in %d s; it must be a daemon of release 0.3.0 or later, under our account",
            daemon, ASK_TIMES * ASK_AGAIN_S);
    return false;
}
