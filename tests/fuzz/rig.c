#include "tests/fuzz/rig.h"

#include "daemon/base/system.h"
#include "daemon/net/admin.h"
#include "proto/limits.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    CLIENTS = 8,
    LONGEST_STEP = 64,     /* so that one step seldom swallows the rest of a script */
    LONG_WAIT_MS = 700000, /* past every default deadline */
};

enum action {
    SEND_RAW,
    CLOSE,
    WAIT,
    WAIT_LONG,
    RESTART,
    /* Every other number sends through the dresser. */
};

struct rig {
    struct net net;
    struct admin admin;
    struct store *store;
    int fds[CLIENTS];
};

static core_time clock_now;
static uint8_t chance;

/* These three take the place of daemon/base/system.c. */
core_time daemon_now(void)
{
    return clock_now;
}

void daemon_timer(struct event *timer, int64_t ms)
{
    (void)timer, (void)ms;
}

void daemon_random(void *context, void *bytes, size_t size)
{
    (void)context;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = i ? 0x5a : ++chance;
}

static void require(bool condition)
{
    if (!condition)
        abort();
}

void rig_send(int fd, const void *bytes, size_t size)
{
    send(fd, bytes, size, 0); /* the daemon may have closed it */
}

static bool reload(void *context, char message[LIMIT_MESSAGE])
{
    (void)context;
    *message = '\0';
    return true;
}

static void start_core(struct rig *rig)
{
    static const Wire__DaemonStatus status = WIRE__DAEMON_STATUS__INIT;
    const struct config *config = rig->net.config;
    struct core_settings settings = {
        .heartbeat_ms = config->heartbeat_ms,
        .unresponsive_ms = config->unresponsive_ms,
        .dead_ms = config->dead_ms,
        .max_open_jobs = 4,
        .max_ended_jobs = 2,
        .small_plan = 8,
        .network = "",
        .daemon = &status,
    };
    struct core_io io = store_io(rig->store);
    rig->net.core = core_new(&settings, &io, clock_now);
    require(rig->net.core);
    rig->admin = (struct admin){.store = rig->store, .reload = reload};
    rig->net.admin = &rig->admin;
}

static void turn(struct rig *rig)
{
    event_base_loop(rig->net.base, EVLOOP_NONBLOCK);
    do {
        core_tick(rig->net.core, clock_now);
        require(store_commit(rig->store));
        for (struct core_task *task; (task = core_task_take(rig->net.core));) {
            core_task_run(task);
            core_task_give_back(task);
        }
        admin_send_backup(&rig->admin);
    } while (net_flush(&rig->net));
}

static void hang_up(struct rig *rig, int client)
{
    if (rig->fds[client])
        close(rig->fds[client]);
    rig->fds[client] = 0;
}

static void restart(struct rig *rig)
{
    net_drop(&rig->net, "the rig says so");
    core_free(rig->net.core);
    for (int client = 0; client < CLIENTS; client++)
        hang_up(rig, client);
    start_core(rig);
}

/* The clients come from two hosts, one of them the daemon's. */
static void dial(struct rig *rig, const struct protocol *protocol, int client)
{
    int pair[2];
    struct address peer[ADDRESS_CHOICES];
    char why[LIMIT_MESSAGE];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    require(address_resolve(client % 2 ? "192.0.2.1:1" : "127.0.0.1:1", peer, why, sizeof why) > 0);
    net_adopt(&rig->net, protocol, pair[0], peer);
    rig->fds[client] = pair[1];
}

void rig_run(const struct protocol *protocol, rig_dresser *dress, const uint8_t *script, size_t size)
{
    static struct config config;
    char why[LIMIT_MESSAGE];
    signal(SIGPIPE, SIG_IGN);
    log_open(LOG_EMERG);
    config_defaults(&config);
    clock_now = 1;
    chance = 0;
    struct rig rig = {{.base = event_base_new(), .config = &config}, .store = store_open(NULL, why, sizeof why)};
    start_core(&rig);

    for (const uint8_t *end = script + size; script < end; turn(&rig)) {
        int client = *script % CLIENTS;
        int action = *script++ / CLIENTS;
        if (action == CLOSE) {
            hang_up(&rig, client);
        } else if (action == WAIT || action == WAIT_LONG) {
            clock_now += action == WAIT ? (client + 1) * config.heartbeat_ms : LONG_WAIT_MS;
        } else if (action == RESTART) {
            restart(&rig);
        } else if (script < end) {
            size_t length = MIN(*script % LONGEST_STEP, end - script - 1);
            bool first = !rig.fds[client];
            if (first)
                dial(&rig, protocol, client);
            if (action == SEND_RAW)
                rig_send(rig.fds[client], script + 1, length);
            else
                dress(rig.fds[client], first, script + 1, length);
            script += 1 + length;
        }
    }
    restart(&rig);
    require(!rig.net.connections && !rig.net.port_exchanges);
    core_free(rig.net.core);
    store_close(rig.store);
    event_base_free(rig.net.base);
}
