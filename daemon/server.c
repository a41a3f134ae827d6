/* Each turn of the loop feeds the core all that has arrived, commits what it stored, and only then sends what it said.
 * So one sync serves any number of requests, and nothing is acknowledged before it is on disk. */
#include "daemon/server.h"

#include "daemon/base/log.h"
#include "daemon/base/system.h"
#include "daemon/net/admin.h"
#include "daemon/net/frames.h"
#include "daemon/net/listener.h"
#include "daemon/net/old_keys.h"
#include "daemon/ops/http.h"
#include "daemon/signals.h"
#include "daemon/store/store.h"
#include "daemon/tasks.h"
#include "daemon/vw/vw.h"
#include "proto/base/memory.h"
#include "proto/base/text.h"
#include "proto/base/tls.h"
#include "proto/limits.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum {
    REBUILD_MS = 250,  /* the pause after a failure to store, so that a full disk causes no spinning */
    CATCH_UP_MS = 500, /* for a rebuilt core to answer those who waited, before it acts on deadlines */
    PROBE_MS = 1000,   /* between tries of a disk that has failed */
    TRIM_MS = 1000,    /* after connections have closed, so that a whole job's are dealt with at once */
    SMALL_PLAN = 4096, /* takes a few milliseconds at most */
    LONGEST_SLEEP_MS = 3600000,
};

struct server {
    const struct flags *flags;
    struct config config;
    struct store *store;
    struct net net;
    struct tasks tasks;
    struct admin admin;
    struct listener listeners[LISTENERS];
    struct evhttp *http;
    Wire__DaemonStatus status;
    char network[ADDRESS_TEXT];
    struct signals signals;
    struct event *alarm;
    core_time deadline;     /* the core's next */
    core_time paused_until; /* before then the core is neither rebuilt nor ticked; 0 when there is no pause */
    core_time next_watchdog, next_probe, next_trim;
    struct log_limit complaints;
    int64_t watchdog_ms;
};

/* A private daemon may have inherited the variables of a service that it is no part of. */
static void notify(const struct server *server, const char *state)
{
    if (!server->flags->ephemeral)
        sd_notify(0, state);
}

/* The quarter that is left is for the kernel's socket buffers and cache, and for gaps in the heap. */
static uint64_t default_memory_budget(void)
{
    uint64_t capacity = (uint64_t)memory_capacity();
    return MAX(capacity / 4 * 3, LEAST_MEMORY_BUDGET);
}

/* A third, since a change takes room in the log as well as in the file, and others use the disk too. */
static uint64_t default_disk_budget(const struct server *server)
{
    uint64_t capacity = server->flags->ephemeral ? default_memory_budget() : store_capacity(server->store);
    return capacity / 3 + 1;
}

static void choose_budgets(struct server *server)
{
    if (!server->config.memory_budget)
        server->config.memory_budget = default_memory_budget();
    if (!server->config.disk_budget)
        server->config.disk_budget = default_disk_budget(server);
}

static struct core_settings settings_of(const struct server *server)
{
    return (struct core_settings){
        .heartbeat_ms = server->config.heartbeat_ms,
        .unresponsive_ms = server->config.unresponsive_ms,
        .dead_ms = server->config.dead_ms,
        .max_open_jobs = server->config.max_open_jobs,
        .max_ended_jobs = server->config.max_ended_jobs,
        .memory_budget = server->config.memory_budget,
        .disk_budget = server->config.disk_budget,
        .descriptors = (uint64_t)sysconf(_SC_OPEN_MAX),
        .user_share = server->config.user_share,
        .small_plan = SMALL_PLAN,
        .has_key = server->net.tls != NULL,
        .revoked_users = server->config.revoked_users,
        .network = server->network,
        .daemon = &server->status,
    };
}

static bool build_core(struct server *server)
{
    struct core_settings settings = settings_of(server);
    struct core_io io = store_io(server->store);
    server->net.core = core_new(&settings, &io, daemon_now());
    server->deadline = CORE_NEVER;
    if (!server->net.core)
        log_say(LOG_ERR, "%s", store_fault(server->store));
    return server->net.core;
}

/* After a failed commit the core knows things that the disk does not. So it is freed and later rebuilt from the disk,
 * and clients see what they would see in a restart. */
static void discard_core(struct server *server)
{
    char text[LIMIT_MESSAGE];
    char why[LIMIT_MESSAGE];
    snprintf(text, sizeof text, "the daemon cannot store its state: %s", store_fault(server->store));
    text_printable(why, sizeof why, text, strlen(text));
    log_seldom(&server->complaints, LOG_ERR, "%s; it refuses changes until it can", why);
    server->net.cannot_store = true;
    server->next_probe = daemon_now() + PROBE_MS;
    net_drop(&server->net, why);
    core_totals(server->net.core, &server->net.last_totals);
    tasks_abandon(&server->tasks);
    core_free(server->net.core);
    server->net.core = NULL;
    for (int i = 0; i < LISTENERS; i++)
        listener_pause(&server->listeners[i], REBUILD_MS);
    server->paused_until = daemon_now() + REBUILD_MS;
}

static void tick(struct server *server)
{
    core_time now = daemon_now();
    if (now >= server->paused_until) {
        server->paused_until = 0;
        server->deadline = core_tick(server->net.core, now);
    }
}

/* A daemon that reports bad health may be sent no more changes, so it must find out by itself that it has recovered. */
static void probe_store(struct server *server)
{
    if (!server->net.cannot_store || daemon_now() < server->next_probe)
        return;
    server->next_probe = daemon_now() + PROBE_MS;
    server->net.cannot_store = !store_probe(server->store);
    if (!server->net.cannot_store)
        log_say(LOG_NOTICE, "the daemon can store its state again");
}

/* False if the state can no longer be read. */
static bool end_turn(struct server *server)
{
    if (!server->net.core && daemon_now() >= server->paused_until) {
        if (!build_core(server))
            return false;
        /* If the first tick made a change that cannot be stored, this core too would go before it had answered anyone.
         */
        server->paused_until = daemon_now() + CATCH_UP_MS;
    }
    while (server->net.core) {
        tick(server);
        if (!store_commit(server->store)) {
            discard_core(server);
            break;
        }
        tasks_start(&server->tasks, server->net.core);
        probe_store(server);
        admin_send_backup(&server->admin);
        if (!net_flush(&server->net))
            break;
        server->next_trim = MIN(server->next_trim, daemon_now() + TRIM_MS);
    }
    if (daemon_now() >= server->next_trim) {
        server->next_trim = CORE_NEVER;
        malloc_trim(0); /* free() returns nothing to the system that lies below a block still in use */
    }
    return true;
}

static void set_alarm(struct server *server)
{
    core_time now = daemon_now();
    if (server->watchdog_ms && now >= server->next_watchdog) {
        notify(server, "WATCHDOG=1");
        server->next_watchdog = now + server->watchdog_ms / 3;
    }
    core_time next = MIN(server->paused_until ? server->paused_until : server->deadline, server->next_trim);
    if (server->watchdog_ms)
        next = MIN(next, server->next_watchdog);
    if (server->net.cannot_store && server->net.core)
        next = MIN(next, server->next_probe);
    daemon_timer(server->alarm, MIN(next - now, LONGEST_SLEEP_MS));
}

static void on_alarm(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what, (void)argument; /* ending the turn is all that it is for */
}

/* Why the settings about users and keys cannot be used together; NULL if they can. */
static const char *key_settings_fault(const struct config *config)
{
    if (*config->fixed.key_file)
        return NULL;
    if (*config->previous_key_file)
        return "there is a previous key (previous_key_file), but no present one (key_file)";
    if (*config->revoked_users && !config->fixed.local_users)
        return "revoked_users has no effect without key_file or local_users, since there are no users";
    return NULL;
}

/* Leaves *tls NULL if no file is named. */
static bool load_key(const char *path, SSL_CTX **tls, char why[LIMIT_MESSAGE])
{
    return !*path || (*tls = tls_context(path, true, why, LIMIT_MESSAGE));
}

/* Reads the settings and the keys that they name. The caller frees the keys, also after a failure. */
static bool load(const struct flags *flags, struct config *config, SSL_CTX **tls, SSL_CTX **previous_tls,
                 char why[LIMIT_MESSAGE])
{
    *tls = *previous_tls = NULL;
    bool loaded = config_load(config, flags, why, LIMIT_MESSAGE) && load_key(config->fixed.key_file, tls, why) &&
                  load_key(config->previous_key_file, previous_tls, why);
    const char *fault = loaded ? key_settings_fault(config) : NULL;
    if (fault)
        snprintf(why, LIMIT_MESSAGE, "%s", fault);
    return loaded && !fault;
}

/* Why a listener may not have this address; NULL if it may. */
static const char *address_fault(const struct config *config, enum listener_kind kind, const struct address *address)
{
    if (kind == LISTEN_TCP && !address_is_local(address) && !*config->fixed.key_file && !config->fixed.trust_network)
        return "beyond loopback it needs a key. Make one with 'coordctl keygen' and set key_file, or set "
               "trust_everyone_on_the_network = yes";
    if (kind == LISTEN_TCP && config->fixed.local_users && !*config->fixed.key_file)
        return "with local_users it needs a key, or any user could use every job there. Set key_file, or listen = off";
    if (kind == LISTEN_VW && address->storage.ss_family != AF_INET)
        return "Vowpal Wabbit speaks only IPv4";
    return NULL;
}

static bool cannot_listen(enum listener_kind kind, const char *address, const char *fault, char why[LIMIT_MESSAGE])
{
    *why = '\0';
    text_append(why, LIMIT_MESSAGE, "cannot listen on %s (the setting '%s'): %s", address, config_listener_name(kind),
                fault);
    return false;
}

static bool cannot_bind(enum listener_kind kind, const char *address, int error, char why[LIMIT_MESSAGE])
{
    char fault[LIMIT_MESSAGE];
    snprintf(fault, sizeof fault, "%s; give it another address, or 'off'", strerror(error));
    return cannot_listen(kind, address, fault, why);
}

/* The first of the configured addresses that the listener may have. */
static bool choose_address(const struct config *config, enum listener_kind kind, struct address *address,
                           char why[LIMIT_MESSAGE])
{
    struct address found[ADDRESS_CHOICES];
    char not_found[LIMIT_MESSAGE];
    const char *fault = not_found;
    int count = address_resolve(config->fixed.listen[kind], found, not_found, sizeof not_found);
    for (int i = 0; i < count && fault; i++) {
        *address = found[i];
        fault = address_fault(config, kind, address);
    }
    return !fault || cannot_listen(kind, config->fixed.listen[kind], fault, why);
}

static bool check_addresses(const struct config *config, char why[LIMIT_MESSAGE])
{
    struct address address;
    for (int kind = 0; kind < LISTENERS; kind++)
        if (*config->fixed.listen[kind] && !choose_address(config, kind, &address, why))
            return false;
    return true;
}

static void swap_keys(SSL_CTX **one, SSL_CTX **other)
{
    SSL_CTX *first = *one;
    *one = *other;
    *other = first;
}

/* Logs each name of `users` that `before` lacks. Both have a space on either side of each name. */
static void log_users_added(const char *users, const char *before, const char *news)
{
    while (*users) {
        int length = (int)strcspn(users + 1, " ");
        if (!memmem(before, strlen(before), users, (size_t)length + 2))
            log_say(LOG_NOTICE, "user %.*s %s", length, users + 1, news);
        users += length + 2;
    }
}

static bool reload(void *context, char message[LIMIT_MESSAGE])
{
    struct server *server = context;
    struct config config;
    SSL_CTX *tls, *previous_tls;
    bool loaded = load(server->flags, &config, &tls, &previous_tls, message);
    /* Refuse what would stop the next start. Only after a change, since looking a name up holds up the loop. */
    if (loaded && !config_has_same_fixed(&config, &server->config))
        loaded = check_addresses(&config, message);
    if (loaded && !strcmp(config.fixed.key_file, server->config.fixed.key_file)) {
        const SSL_CTX *present = server->net.tls;
        if (present && !tls_have_same_key(present, tls) && !tls_have_same_key(present, previous_tls))
            config_warn(&config, "the cluster's key has changed, and previous_key_file does not name the old one: that "
                                 "and its users' keys are now refused, so jobs that use them fail when they reconnect");
        swap_keys(&server->net.tls, &tls);
        swap_keys(&server->net.previous_tls, &previous_tls);
    }
    SSL_CTX_free(tls);
    SSL_CTX_free(previous_tls);
    if (!loaded) {
        text_append(message, LIMIT_MESSAGE, "; the old settings stay");
        log_say(LOG_ERR, "%s", message);
        return false;
    }
    config_keep_fixed(&config, &server->config);
    log_users_added(config.revoked_users, server->config.revoked_users, "is revoked");
    log_users_added(server->config.revoked_users, config.revoked_users, "is no longer revoked");
    snprintf(message, LIMIT_MESSAGE, "%s", config.warnings);
    server->config = config;
    choose_budgets(server);
    struct core_settings settings = settings_of(server);
    if (server->net.core)
        core_configure(server->net.core, &settings);
    old_keys_report(&server->net);
    log_say(LOG_INFO, "reloaded the settings");
    return true;
}

static bool reload_on_signal(void *server)
{
    return reload(server, (char[LIMIT_MESSAGE]){""});
}

/* Sockets from systemd take the place of the settings 'socket' and 'listen'. */
static bool adopt_sockets(struct server *server, char why[LIMIT_MESSAGE])
{
    int count = sd_listen_fds(true);
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++) {
        enum listener_kind kind = sd_is_socket(fd, AF_UNIX, 0, -1) > 0 ? LISTEN_SOCKET : LISTEN_TCP;
        struct listener *listener = &server->listeners[kind];
        if (*listener->text || sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, 1) <= 0 || !listener_adopt(listener, fd))
            return cannot_listen(kind, "a socket from systemd", "pass at most one Unix and one TCP listening socket",
                                 why);
        const char *fault = address_fault(&server->config, kind, &listener->address);
        if (fault)
            return cannot_listen(kind, listener->text, fault, why);
    }
    return true;
}

static bool open_listeners(struct server *server, char why[LIMIT_MESSAGE])
{
    static const struct protocol *const protocols[LISTENERS] = {
        [LISTEN_TCP] = &FRAMES_PROTOCOL, [LISTEN_VW] = &VW_PROTOCOL, [LISTEN_SOCKET] = &FRAMES_PROTOCOL};
    for (int kind = 0; kind < LISTENERS; kind++)
        server->listeners[kind] = (struct listener){.net = &server->net, .protocol = protocols[kind]};
    if (!adopt_sockets(server, why))
        return false;
    bool socket_is_for_our_group = server->net.tls && !server->config.fixed.local_users;
    for (int kind = 0; kind < LISTENERS; kind++) {
        const char *text = server->config.fixed.listen[kind];
        struct address address;
        if (!*text || *server->listeners[kind].text)
            continue;
        if (!choose_address(&server->config, kind, &address, why))
            return false;
        if (!listener_bind(&server->listeners[kind], &address, socket_is_for_our_group ? 0660 : 0666) ||
            (kind == LISTEN_HTTP && !(server->http = http_serve(&server->net, server->listeners[kind].fd))))
            return cannot_bind(kind, text, errno, why);
    }
    return true;
}

static bool open_loop(struct server *server)
{
    struct event_config *options = event_config_new();
    if (options) {
        /* The coarse clock would wake us before the core's deadlines, again and again. */
        event_config_set_flag(options, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME);
        server->net.base = event_base_new_with_config(options);
        event_config_free(options);
    }
    bool opened = server->net.base && (server->alarm = evtimer_new(server->net.base, on_alarm, NULL)) &&
                  signals_open(&server->signals, server->net.base) && tasks_open(&server->tasks, server->net.base);
    if (!opened)
        log_say(LOG_ERR, "cannot set up the event loop: %s", strerror(errno));
    return opened;
}

static void announce(struct server *server)
{
    char line[LIMIT_MESSAGE] = "";
    for (int kind = 0; kind < LISTENERS; kind++)
        text_append(line, sizeof line, " %s=%s", config_listener_name(kind),
                    *server->listeners[kind].text ? server->listeners[kind].text : "off");
    log_say(LOG_INFO, "ready:%s key=%s version=" COORD_VERSION, line, server->net.tls ? "yes" : "no");
    notify(server, "READY=1");
    uint64_t microseconds;
    if (sd_watchdog_enabled(false, &microseconds) > 0)
        server->watchdog_ms = (int64_t)(microseconds / 1000);
}

static bool start(struct server *server)
{
    char why[LIMIT_MESSAGE];
    if (load(server->flags, &server->config, &server->net.tls, &server->net.previous_tls, why))
        server->store = store_open(server->flags->ephemeral ? NULL : server->config.fixed.state_dir, why, sizeof why);
    if (!server->store) {
        log_say(LOG_ERR, "%s", why);
        return false;
    }
    server->admin = (struct admin){.store = server->store, .reload = reload, .context = server};
    server->signals = (struct signals){.reload = reload_on_signal, .context = server};
    choose_budgets(server);
    address_network(server->network);
    server->status.version = COORD_VERSION;
    server->status.pid = getpid();
    server->status.started_ms = daemon_now();
    server->status.listen = server->listeners[LISTEN_TCP].text;
    server->status.socket = server->listeners[LISTEN_SOCKET].text;
    server->status.vw_listen = server->listeners[LISTEN_VW].text;
    server->status.vw_refusal = server->net.vw_refusal;
    server->status.http_listen = server->listeners[LISTEN_HTTP].text;
    if (!open_loop(server) || !build_core(server))
        return false;
    if (!open_listeners(server, why)) {
        log_say(LOG_ERR, "%s", why);
        return false;
    }
    announce(server);
    return true;
}

static void stop(struct server *server)
{
    if (server->http)
        evhttp_free(server->http);
    for (int kind = 0; kind < LISTENERS; kind++)
        listener_close(&server->listeners[kind]);
    net_drop(&server->net, NULL);
    tasks_abandon(&server->tasks);
    core_free(server->net.core);
    store_close(server->store);
    SSL_CTX_free(server->net.tls);
    SSL_CTX_free(server->net.previous_tls);
    old_keys_forget(&server->net);
    signals_close(&server->signals);
    tasks_close(&server->tasks);
    if (server->alarm)
        event_free(server->alarm);
    if (server->net.base)
        event_base_free(server->net.base);
}

bool server_run(const struct flags *flags)
{
    struct server server = {.flags = flags, .status = WIRE__DAEMON_STATUS__INIT, .next_trim = CORE_NEVER};
    server.net.config = &server.config;
    server.net.admin = &server.admin;
    bool healthy = start(&server);
    while (healthy && (healthy = end_turn(&server)) && !server.signals.told_to_stop) {
        set_alarm(&server);
        healthy = event_base_loop(server.net.base, EVLOOP_ONCE) == 0;
    }
    if (healthy) {
        notify(&server, "STOPPING=1");
        log_say(LOG_INFO, "stopping; running jobs go on");
    }
    stop(&server);
    return healthy;
}

bool server_check(const struct flags *flags)
{
    struct config config;
    SSL_CTX *tls, *previous_tls;
    char why[LIMIT_MESSAGE];
    bool valid = load(flags, &config, &tls, &previous_tls, why) && check_addresses(&config, why);
    if (!valid)
        log_say(LOG_ERR, "%s", why);
    SSL_CTX_free(tls);
    SSL_CTX_free(previous_tls);
    return valid;
}
