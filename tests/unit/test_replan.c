/* Each record once a pass, however often the splits change. The real listing, core, schedules and walks run in one
 * process; the roster shrinks and grows at random moments, with its splits in different passes. */
#include "client/reader/balance.h"
#include "client/reader/handover.h"
#include "client/reader/schedule.h"
#include "client/reader/walk.h"
#include "daemon/core/core.h"
#include "proto/frame.h"
#include "proto/limits.h"
#include "tests/support/check_main.h"
#include "tests/support/serial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SEEDS = 20,
    FILES = 5,
    LONGEST = 120,
    PASSES = 4,
    MOST_SPLITS = 15,
    FORMATS = 5,
    MODES = 4, /* with and without --shuffle and --balance */
};

static char *const formats[FORMATS] = {"lines", "csv", "paragraphs", "fixed:3", "whole"};

struct file {
    char path[64], data[LONGEST];
    struct serial serial;
    int reads[PASSES][LONGEST]; /* by offset */
};

struct world {
    uint64_t seed, random;
    char directory[32], manifest[64];
    struct file files[FILES];
    Wire__InputSpec spec;
    struct core *core;
    struct core_client *client;
    Wire__Reply *reply;
    struct input_query query;
    Wire__Schedule *schedule;
    struct cursor cursors[MOST_SPLITS];
    size_t moves;
};

#define require(world, condition) \
    do { \
        if (!(condition)) \
            ck_abort_msg("seed %d: not %s; %s", (int)(world)->seed, #condition, coord_last_error()); \
    } while (0)

/* Windows here are tiny, and a thread for each is slow under a sanitizer. So most seeds run as if none could be had. */
static bool has_threads;

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
    return has_threads ? __real_pthread_create(thread, attributes, run, argument) : EAGAIN;
}

static bool load_nothing(void *context, uint64_t job, uint32_t kind, core_visitor *visit, void *argument)
{
    (void)context, (void)job, (void)kind, (void)visit, (void)argument;
    return true;
}

static void keep_reply(void *context, const Wire__Reply *reply)
{
    ((struct world *)context)->reply = frame_copy(reply);
}

static coord_status call_core(void *context, const Wire__Request *request, Wire__Reply **reply)
{
    struct world *world = context;
    Wire__Request numbered = *request;
    numbered.id = 1;
    core_request(world->core, world->client, &numbered, 0);
    *reply = world->reply;
    if ((*reply)->error)
        ck_abort_msg("seed %d: %s", (int)world->seed, (*reply)->error->message);
    return COORD_OK;
}

static void connect_core(struct world *world)
{
    world->core = core_new(&(struct core_settings){.small_plan = UINT32_MAX, .network = ""},
                           &(struct core_io){.load = load_nothing}, 0);
    world->client = core_connect(world->core, CORE_NATIVE, &(struct core_caller){.is_admin = true}, keep_reply, world);
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.version = PROTOCOL_VERSION;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_HELLO;
    request.hello = &hello;
    Wire__Reply *reply;
    require(world, !call_core(world, &request, &reply));
    frame_free(reply);
    world->query = (struct input_query){call_core, world, WIRE__INPUT_REQUEST__INIT, NULL};
    world->query.subject.dry_spec = &world->spec;
}

/* The manifest gives each file as two blocks on different hosts. A text file may be compressed without saying so in
 * its name, and then the planner cuts it. */
static void write_files(struct world *world)
{
    struct dialect dialect;
    require(world, !dialect_parse(&world->spec, &dialect));
    FILE *manifest = fopen(world->manifest, "w");
    for (struct file *file = world->files; file < world->files + FILES; file++) {
        enum packer packer = serial_random(&world->random, 2) ? PACK_NONE : 1 + serial_random(&world->random, 2);
        bool named = !dialect.format->text || serial_random(&world->random, 2);
        snprintf(file->path, sizeof file->path, "%s/%d%s", world->directory, (int)(file - world->files),
                 (const char *[]){"", ".gz", ".zst"}[named ? packer : PACK_NONE]);
        size_t size = serial_invent(&dialect, &world->random, file->data, LONGEST);
        file->serial = serial_read(&dialect, file->data, size);
        int fd = open(file->path, O_WRONLY | O_CREAT, 0600);
        size_t stored = serial_write(fd, packer, file->data, size, size / 2);
        close(fd);
        size_t seam = serial_random(&world->random, stored + 1);
        fprintf(manifest, "%s 0+%zu a\n", file->path, seam ? seam : stored);
        if (seam)
            fprintf(manifest, "%s %zu+%zu b,c\n", file->path, seam, stored - seam);
    }
    fclose(manifest);
}

static void send_list(struct world *world)
{
    static char *hosts[] = {"a", "b", "d"};
    ProtobufCBinaryData path = {strlen(world->directory), (uint8_t *)world->directory};
    Wire__InputSpec spec = world->spec;
    if (world->seed % 2) {
        spec.manifest = (ProtobufCBinaryData){strlen(world->manifest), (uint8_t *)world->manifest};
    } else {
        spec.paths = &path;
        spec.n_paths = 1;
    }
    world->spec.hosts = hosts;
    world->spec.n_hosts = 3;
    struct listing *listing;
    require(world, !listing_make(&spec, NULL, NULL, NULL, &listing));
    require(world, !listing_send(listing, 0, call_core, world));
    listing_free(listing);
}

static coord_status ask_planner(void *context, struct spans unread, struct spans *plan)
{
    Wire__PlanRequest ask = WIRE__PLAN_REQUEST__INIT;
    ask.rank = -1;
    ask.unread = (uint64_t *)unread.at;
    ask.n_unread = unread.count * SPAN_NUMBERS;
    return query_plan(context, ask, plan);
}

static void regroup(struct world *world)
{
    char cursors[MOST_SPLITS * CURSOR_SIZE];
    for (size_t split = 0; split < MOST_SPLITS; split++)
        cursor_save(world->cursors[split], cursors, split);
    memset(world->cursors, 0, sizeof world->cursors);
    uint32_t size = world->query.subject.dry_size = 1 + serial_random(&world->random, 5);
    world->spec.tasks = 1 + serial_random(&world->random, 3);
    struct catalog all = {0};
    require(world, !catalog_open(&all, &world->query));
    require(world, !catalog_cover(&all, &world->query, (struct spans){&(struct span){.end = all.summary->bytes}, 1}));
    struct schedule_request request = {world->schedule,          cursors,     &all,
                                       size * world->spec.tasks, ask_planner, &world->query};
    ProtobufCBinaryData packed;
    require(world, !schedule_next(&request, &packed));
    catalog_clear(&all);
    frame_free(world->schedule);
    require(world, !schedule_unpack(packed, &world->schedule));
    free(packed.data);
    /* The files are small, so blocks, windows and rounds must be too. */
    Wire__Shuffle *shuffle = world->schedule->stages[world->schedule->n_stages - 1]->shuffle;
    if (shuffle) {
        shuffle->block_size = 1 + serial_random(&world->random, 20);
        shuffle->window_blocks = 1 + serial_random(&world->random, world->seed % 4 ? 6 : 1);
        shuffle->window_size = 8 + serial_random(&world->random, 100);
    }
}

/* A split's route, made by a worker that knows no other file. */
static void load_route(struct world *world, uint32_t split, struct catalog *catalog, struct route *route)
{
    const Wire__Schedule *schedule = world->schedule;
    uint64_t pass = world->cursors[split].pass;
    const Wire__Stage *stage = schedule_stage(schedule, pass);
    require(world, !catalog_open(catalog, &world->query));
    require(world,
            !catalog_cover(catalog, &world->query, spans_of(spans_view(stage->spans, stage->n_spans), split, 1)));
    for (Wire__Move **move = schedule->moves; move < schedule->moves + schedule->n_moves; move++)
        if ((*move)->to == split)
            require(world, !catalog_cover(catalog, &world->query, spans_view((*move)->spans, (*move)->n_spans)));
    require(world, !schedule_route(schedule, catalog, pass, split, route));
    route_claim_behind(route, world->cursors[split]);
}

/* Hands some of a route, which is being read, to any split that is in the same pass. */
static void hand_over(struct world *world, uint32_t split, const struct catalog *catalog, struct route *route)
{
    Wire__Move move = WIRE__MOVE__INIT;
    move.pass = world->cursors[split].pass;
    move.from = split;
    move.to = serial_random(&world->random, world->schedule->splits);
    if (move.to == split || world->cursors[move.to].pass != move.pass)
        return;
    uint64_t bytes = serial_random(&world->random, route->bytes + 1);
    struct spans spans;
    require(world, !handover_take(route, catalog, balance_host("a", 1), &bytes, &spans));
    move.spans = (uint64_t *)spans.at;
    move.n_spans = spans.count * SPAN_NUMBERS;
    require(world, !spans.count || !schedule_add_move(world->schedule, &move));
    world->moves += spans.count > 0;
    free(spans.at);
}

/* Reads on from a split's cursor, as a replacement would. Returns whether any is left to do. */
static bool advance(struct world *world, uint32_t split, uint64_t steps)
{
    struct cursor *cursor = &world->cursors[split];
    uint64_t pass;
    while ((pass = world->schedule->first_pass + cursor->pass) < PASSES && steps) {
        struct catalog catalog = {0};
        struct route route = {0};
        struct anchors anchors = {0};
        struct walk walk = {0};
        load_route(world, split, &catalog, &route);
        walk_start(&walk, (struct walk_setting){&catalog, &route, cursor, &anchors, NULL, NULL});
        struct record record;
        coord_status status = COORD_OK;
        while (steps && (steps--, !(status = walk_next(&walk, &record)))) {
            struct file *file = &world->files[strrchr(catalog_piece(&catalog, record.piece)->path, '/')[1] - '0'];
            require(world, !memcmp(record.data, file->data + record.offset, record.length));
            file->reads[pass][record.offset]++;
            if (world->spec.balance && !serial_random(&world->random, 4))
                hand_over(world, split, &catalog, &route);
        }
        require(world, !status || status == COORD_END);
        walk_stop(&walk);
        anchors_clear(&anchors);
        route_clear(&route);
        catalog_clear(&catalog);
        if (status && steps)
            *cursor = (struct cursor){.pass = cursor->pass + 1};
    }
    return pass < PASSES;
}

static void check_and_clear(struct world *world)
{
    for (struct file *file = world->files; file < world->files + FILES; file++) {
        for (size_t pass = 0; pass < PASSES; pass++) {
            for (size_t i = 0; i < file->serial.count; i++)
                file->reads[pass][file->serial.records[i].offset]--;
            for (size_t offset = 0; offset < LONGEST; offset++)
                require(world, file->reads[pass][offset] == 0);
        }
        free(file->serial.records);
        unlink(file->path);
    }
    unlink(world->manifest);
    rmdir(world->directory);
    frame_free(world->schedule);
    core_free(world->core);
}

START_TEST(each_record_is_read_once_a_pass)
{
    size_t generations = 0, moves = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct world world = {seed, seed, "/tmp/coord-replan-XXXXXX", .spec = WIRE__INPUT_SPEC__INIT};
        world.spec.format = formats[_i % FORMATS];
        world.spec.skip_lines = _i % FORMATS < 3 && seed % 3 == 0;
        world.spec.shuffle = _i / FORMATS & 1;
        world.spec.balance = _i / FORMATS & 2;
        world.spec.seed = seed;
        has_threads = seed == 1;
        require(&world, mkdtemp(world.directory));
        snprintf(world.manifest, sizeof world.manifest, "%s/_manifest", world.directory);
        write_files(&world);
        connect_core(&world);
        send_list(&world);
        for (bool more = true; more; generations++) {
            regroup(&world);
            /* Two turns, so that a split also reads what was handed to it. */
            for (int turn = 0; turn < 2; turn++) {
                more = false;
                for (uint32_t split = 0; split < world.schedule->splits; split++)
                    more |= advance(&world, split, serial_random(&world.random, 3 + seed % 15));
            }
        }
        moves += world.moves;
        check_and_clear(&world);
    }
    ck_assert_uint_gt(generations, 5 * SEEDS);
    bool can_move =
        _i / FORMATS >= 2 && _i != FORMATS * MODES - 1; /* two loaded windows hold all of a few whole files */
    ck_assert(!can_move || moves > 0);
}

Suite *suite(void)
{
    TCase *cases = tcase_create("replan");
    tcase_add_loop_test(cases, each_record_is_read_once_a_pass, 0, FORMATS * MODES);
    Suite *all = suite_create("replan");
    suite_add_tcase(all, cases);
    return all;
}
