#include "tests/sim/daemon.h"

#include "proto/frame.h"
#include "tests/sim/checks.h"
#include "tests/sim/disk.h"
#include "tests/sim/world.h"

#include <stdlib.h>
#include <utlist.h>

enum {
    REBUILD_MS = 100, /* after a store failure */
    MOST_JOBS = 100,
    LONGEST_TASK_MS = 100,
};

static void write_log(void *context, int priority, uint64_t job, const char *name, int rank, const char *text)
{
    (void)context, (void)priority, (void)name, (void)rank;
    say("daemon, job %d: %s", (int)job, text);
}

static void fill_random(void *context, void *bytes, size_t size)
{
    (void)context;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = draw(256);
}

void daemon_start(void)
{
    static const Wire__DaemonStatus status = WIRE__DAEMON_STATUS__INIT;
    struct core_settings settings = {
        .heartbeat_ms = HEARTBEAT_MS,
        .unresponsive_ms = DEAD_MS / 2,
        .dead_ms = DEAD_MS,
        .max_open_jobs = MOST_JOBS,
        .max_ended_jobs = MOST_JOBS,
        .small_plan = world.seed % 2 ? UINT32_MAX : 0,
        .network = "network",
        .daemon = &status,
    };
    struct core_io io = disk_io(world.disk);
    io.log = write_log;
    io.random = fill_random;
    say("the daemon starts");
    world.core = core_new(&settings, &io, world.now);
    world.next_tick = world.now;
    REQUIRE(world.core);
}

static void finish_task(void)
{
    if (!world.task)
        return;
    core_task_run(world.task);
    core_task_give_back(world.task);
    world.task = NULL;
    world.next_tick = world.now;
}

static void start_task(void)
{
    if (world.task || !(world.task = core_task_take(world.core)))
        return;
    world.task_ends = world.now + draw(LONGEST_TASK_MS);
    count(SEEN_PLANNED_BY_TASK);
}

void daemon_crash(core_time until)
{
    say("the daemon stops");
    finish_task();
    core_free(world.core);
    world.core = NULL;
    world.daemon_returns = MAX(world.daemon_returns, until);
    disk_crash(world.disk);
    struct connection *connection;
    DL_FOREACH (world.connections, connection) {
        connection->client = NULL;
        letters_drop(&connection->unflushed);
    }
}

static void hold_reply(void *context, const Wire__Reply *reply)
{
    struct connection *connection = context;
    REQUIRE(connection->client);
    letter_post(&connection->unflushed, reply);
}

struct connection *daemon_accept(int host, struct sim_worker *worker)
{
    struct connection *connection = calloc(1, sizeof *connection);
    connection->host = host;
    connection->worker = worker;
    connection->client =
        core_connect(world.core, CORE_NATIVE, &(struct core_caller){.is_admin = true}, hold_reply, connection);
    DL_APPEND(world.connections, connection);
    return connection;
}

static void keep_reply(void *context, const Wire__Reply *reply)
{
    Wire__Reply **kept = context;
    if (reply->id > POST_ID)
        *kept = frame_copy(reply);
}

Wire__Reply *daemon_ask(const Wire__Request *request)
{
    Wire__Reply *reply = NULL;
    struct core_client *client =
        core_connect(world.core, CORE_NATIVE, &(struct core_caller){.is_admin = true}, keep_reply, &reply);
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.version = 1;
    Wire__Request numbered = *request;
    numbered.id = POST_ID + 1;
    core_request(world.core, client, REQUEST(HELLO, hello, &hello), world.now);
    core_request(world.core, client, &numbered, world.now);
    core_disconnect(world.core, client, world.now);
    if (request->body_case != WIRE__REQUEST__BODY_STATUS)
        world.next_tick = world.now;
    REQUIRE(reply);
    return reply;
}

/* Returns whether anything arrived. */
static bool serve(struct connection *connection)
{
    bool arrived = false;
    if (!connection->client || !path_is_open(connection->host, DAEMON_HOST))
        return false;
    for (Wire__Request *request; (request = letter_take(&connection->requests)); arrived = true) {
        REQUIRE(core_request(world.core, connection->client, request, world.now));
        connection->has_joined |= request->body_case == WIRE__REQUEST__BODY_JOIN;
        frame_free(request);
    }
    if (!connection->client_closed || connection->requests)
        return arrived;
    core_disconnect(world.core, connection->client, world.now);
    connection->client = NULL;
    return true;
}

static void flush(void)
{
    bool changed = disk_has_changes(world.disk);
    if (changed && world.now < world.store_fails_until) {
        count(SEEN_STORE_FAILURE);
        daemon_crash(world.now + REBUILD_MS);
        return;
    }
    disk_flush(world.disk);
    if (changed || one_in(16))
        check_status();
    struct connection *connection;
    DL_FOREACH (world.connections, connection) {
        for (struct letter *letter = connection->unflushed; letter && connection->worker; letter = letter->next)
            check_reply(connection->worker, letter->message);
        DL_CONCAT(connection->replies, connection->unflushed);
        connection->unflushed = NULL;
    }
    check_deadlines();
}

/* Like the real shell, it sleeps until something arrives or the time that the core asked for. */
void daemon_step(void)
{
    if (!world.core && world.now >= world.daemon_returns)
        daemon_start();
    if (!world.core)
        return;
    if (world.now >= world.task_ends)
        finish_task();
    bool woken = world.now >= world.next_tick;
    struct connection *connection;
    DL_FOREACH (world.connections, connection)
        woken |= serve(connection);
    if (woken)
        world.next_tick = core_tick(world.core, world.now);
    start_task();
    if (world.crash_in_turn) {
        daemon_crash(world.now + world.crash_in_turn);
        world.crash_in_turn = 0;
    } else if (woken) {
        flush();
    }
}
