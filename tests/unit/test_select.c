/* coord-select's cells, models and searches. The tests of the genetic search are named for what it must not get wrong.
 */
#include "client/select/cells.h"
#include "client/select/conductors.h"
#include "client/select/model.h"
#include "client/select/util.h"
#include "tests/support/check_main.h"

#include <math.h>
#include <stdlib.h>

static const struct {
    const char *text;
    double point, comma;
} NUMBERS[] = {
    {"-12", -12, -12},
    {"0.125", 0.125, NAN},
    {"-0,125", NAN, -0.125},
    {"1,234", 1234, 1.234},
    {"1.234.567,5", NAN, 1234567.5},
    {"1 234,5", NAN, 1234.5},
    {"1'234.5", 1234.5, NAN},
    {"+1.5E-3", 0.0015, NAN},
    {".5", 0.5, NAN},
    {"0.12345678901234567", 0.12345678901234567, NAN},
    {"12,5 %", NAN, 0.125},
    {"-$1,200.50", -1200.5, NAN},
    {"(3.5)", -3.5, NAN},
    {"−7 €", -7, -7},
    {"3.5-", -3.5, NAN},
    {"TRUE", 1, 1},
    {"1,23,4", NAN, NAN},
    {"2024-01-02", NAN, NAN},
    {"01.02.2024", NAN, NAN},
    {"0x10", NAN, NAN},
    {"inf", NAN, NAN},
    {"1e999", NAN, NAN},
    {"-", NAN, NAN},
};

START_TEST(numbers_as_people_write_them)
{
    for (size_t i = 0; i < 2 * LENGTH(NUMBERS); i++) {
        struct cell cell = {NUMBERS[i / 2].text, strlen(NUMBERS[i / 2].text), false};
        double value = cell_number(cell, ".,"[i % 2]), wanted = i % 2 ? NUMBERS[i / 2].comma : NUMBERS[i / 2].point;
        ck_assert_msg(value == wanted || (isnan(value) && isnan(wanted)), "%s gave %g", cell.text, value);
    }
}
END_TEST

static double uniform(uint64_t *random)
{
    return (double)draw(random, 1 << 30) / (1 << 30);
}

/* Labels are drawn from a model of columns 0 and 1, whose loss on the same rows a fit should all but reach. Column 2
 * is noise, 3 repeats 0, and 4 is constant. */
START_TEST(a_fit_reaches_the_loss_of_the_true_model)
{
    enum {
        N = 3001
    };
    static float values[5 * N], labels[N];
    struct rows rows = {N, (size_t[]){0, 2, 5}[_i], values, labels};
    uint64_t random = _i;
    double truth = 0;
    for (size_t i = 0; i < N; i++) {
        for (size_t j = 0; j < 3; j++)
            values[j * N + i] = (float)(uniform(&random) * 3.4 - 1.7);
        double a = values[3 * N + i] = values[i], b = values[N + i], odds[5] = {0}, sum = 0, pick = uniform(&random);
        for (size_t c = 0; c < rows.classes; c++)
            sum += odds[c] = exp(a * cos(2.5 * (double)c) + b * sin(2.5 * (double)c) + 0.3 * (double)c);
        size_t class = 0;
        while (class + 1 < rows.classes && (pick -= odds[class] / sum) > 0)
            class ++;
        labels[i] = rows.classes ? (float)class : (float)(a - b / 2 + pick - 0.5);
        truth += (rows.classes ? -log(odds[class] / sum) : (pick - 0.5) * (pick - 0.5)) / N;
    }
    float worth[5] = {0}, ignored[5] = {0};
    const int32_t columns[] = {0, 1, 2, 3, 4};
    ck_assert_double_eq_tol(model_loss(&rows, (struct trial){columns, 3, N, MODEL_FOLDS}, worth) / truth, 1, 0.01);
    ck_assert(worth[2] * 10 < worth[0] && worth[2] * 10 < worth[1]);
    ck_assert_double_eq_tol(model_loss(&rows, (struct trial){columns, 5, N, MODEL_FOLDS}, ignored) / truth, 1, 0.01);
    ck_assert_double_gt(model_loss(&rows, (struct trial){columns + 1, 2, N, MODEL_FOLDS}, ignored), 1.1 * truth);
}
END_TEST

START_TEST(the_loss_is_held_out)
{
    enum {
        N = 40,
        WIDTH = 25
    };
    float values[WIDTH * N], labels[N], worth[WIDTH] = {0};
    int32_t columns[WIDTH];
    uint64_t random = 1;
    for (size_t i = 0; i < LENGTH(values); i++) {
        values[i] = (float)(uniform(&random) * 3.4 - 1.7);
        labels[i % N] = (float)(i % 2);
        columns[i % WIDTH] = (int32_t)(i % WIDTH);
    }
    struct rows rows = {N, 2, values, labels};
    ck_assert_double_eq_tol(model_loss(&rows, (struct trial){columns, 0, N, MODEL_FOLDS}, worth), M_LN2, 1e-5);
    ck_assert_double_gt(model_loss(&rows, (struct trial){columns, WIDTH, N, MODEL_FOLDS}, worth), M_LN2);
}
END_TEST

enum {
    KEEP = 4,
    POPULATION = 40,
    MOST = 256
};

static const struct options DEFAULTS = {.population = POPULATION, .cross = 0.3, .mutate = 0.55};

/* Drives a conductor. The higher its columns, the better a candidate. */
struct play {
    coord_conductor conductor;
    uint64_t round;
    size_t count;
    int32_t sets[MOST][KEEP];
    double losses[MOST * (1 + KEEP)];
};

static void publish(struct play *play)
{
    coord_bytes sets;
    if (!play->round && play->conductor.init)
        ck_assert_ptr_null(play->conductor.init(play->conductor.context));
    ck_assert_ptr_null(play->conductor.next(play->conductor.context, ++play->round, &sets));
    play->count = sets.size / sizeof *play->sets;
    memcpy(play->sets, sets.data, sets.size);
    memset(play->losses, 0, sizeof play->losses);
    for (size_t i = 0; i < play->count; i++)
        for (size_t j = 0; j < KEEP; j++)
            play->losses[i] -= play->losses[play->count + i * KEEP + j] = play->sets[i][j];
}

static bool consume(struct play *play)
{
    coord_bytes result = {play->losses, play->count * (1 + KEEP) * sizeof(double)};
    ck_assert_ptr_null(play->conductor.consume(play->conductor.context, play->round, &result, 1));
    return play->conductor.stop(play->conductor.context);
}

static const int32_t *vote(struct play *play)
{
    coord_bytes finalists;
    ck_assert_ptr_null(play->conductor.vote(play->conductor.context, &finalists));
    ck_assert(finalists.size && finalists.size % sizeof *play->sets == 0);
    return finalists.data;
}

/* The most columns that `set` has in common with one of the candidates. */
static size_t likeness(const struct play *play, const int32_t *set)
{
    size_t most = 0;
    for (size_t i = 0; i < play->count; i++) {
        size_t common = 0;
        for (size_t j = 0; j < (size_t)KEEP * KEEP; j++)
            common += play->sets[i][j / KEEP] == set[j % KEEP];
        most = common > most ? common : most;
    }
    return most;
}

/* With KEEP + 1 columns there are fewer sets than candidates. */
START_TEST(the_vote_gives_the_best_even_if_it_has_the_last_column)
{
    int32_t columns = (int32_t[]){KEEP + 1, 30, 300}[_i / 2];
    struct play play = {.conductor =
                            _i % 2 ? greedy_conductor(columns, KEEP) : genetic_conductor(columns, KEEP, &DEFAULTS)};
    do
        publish(&play);
    while (!consume(&play));
    memcpy(play.sets, vote(&play), sizeof *play.sets);
    play.count = 1;
    ck_assert_int_eq(likeness(&play, (int32_t[]){columns - 4, columns - 3, columns - 2, columns - 1}), KEEP);
    free(play.conductor.context);
}
END_TEST

/* Among so many columns, only a mutation brings in one that the first generation lacks. */
START_TEST(the_shares_are_not_swapped)
{
    struct options options = {.population = POPULATION, .cross = _i ? 0.1 : 0.6, .mutate = _i ? 0.6 : 0.1};
    struct play play = {.conductor = genetic_conductor(1000, KEEP, &options)};
    publish(&play);
    struct play first = play;
    consume(&play);
    publish(&play);
    int survivors = 0, crosses = 0, mutations = 0;
    for (size_t i = 0; i < POPULATION; i++) {
        size_t inherited = 0;
        for (size_t j = 0; j < KEEP; j++)
            inherited += likeness(&first, (int32_t[]){play.sets[i][j], -1, -1, -1});
        ++*(likeness(&first, play.sets[i]) == KEEP ? &survivors : inherited == KEEP ? &crosses : &mutations);
    }
    ck_assert_int_eq(survivors, 12);
    ck_assert_int_eq(crosses, _i ? 4 : 24);
    ck_assert_int_eq(mutations, _i ? 24 : 4);
    free(play.conductor.context);
}
END_TEST

START_TEST(unscored_candidates_stay_and_so_does_the_best)
{
    struct play play = {.conductor = genetic_conductor(1000, KEEP, &DEFAULTS)};
    publish(&play);
    consume(&play);
    publish(&play);
    play.losses[0] = -1e9;
    consume(&play);
    publish(&play);
    struct play before = play;
    for (size_t i = 0; i < POPULATION; i += 3)
        play.losses[i] = NAN;
    consume(&play);
    ck_assert_mem_eq(vote(&play), before.sets[0], sizeof *play.sets);
    publish(&play);
    for (size_t i = 12; i < POPULATION; i += 3)
        ck_assert_int_eq(likeness(&play, before.sets[i]), KEEP);
    ck_assert_mem_eq(play.sets[0], before.sets[0], sizeof *play.sets);
    free(play.conductor.context);
}
END_TEST

START_TEST(nan_does_not_break_the_order)
{
    struct play play = {.conductor = genetic_conductor(1000, KEEP, &DEFAULTS)};
    publish(&play);
    struct play first = play;
    for (size_t i = 0; i < POPULATION; i++)
        play.losses[i] = i % 2 == 0 ? NAN : i % 4 == 1 ? INFINITY : -(double)i;
    consume(&play);
    publish(&play);
    for (size_t i = 0; i < 6; i++)
        ck_assert_mem_eq(play.sets[i], first.sets[POPULATION - 1 - 4 * i], sizeof *play.sets);
    free(play.conductor.context);
}
END_TEST

START_TEST(a_new_conductor_in_every_round_changes_nothing)
{
    struct play plays[2] = {0};
    for (bool stopped = false; !stopped;) {
        coord_conductor heir = _i ? greedy_conductor(300, KEEP) : genetic_conductor(300, KEEP, &DEFAULTS);
        for (size_t p = 0; p < 2; p++) {
            if (!plays[p].round)
                plays[p].conductor = _i ? greedy_conductor(300, KEEP) : genetic_conductor(300, KEEP, &DEFAULTS);
            publish(&plays[p]);
        }
        ck_assert_mem_eq(plays[0].sets, plays[1].sets, sizeof plays->sets);
        coord_bytes state;
        ck_assert_ptr_null(heir.save(plays[1].conductor.context, &state));
        ck_assert_ptr_null(heir.load(heir.context, &state));
        free(plays[1].conductor.context);
        plays[1].conductor = heir;
        stopped = consume(&plays[0]);
        ck_assert(consume(&plays[1]) == stopped);
    }
    ck_assert_mem_eq(vote(&plays[0]), vote(&plays[1]), sizeof *plays->sets);
    free(plays[0].conductor.context);
    free(plays[1].conductor.context);
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("select");
    TCase *cases = tcase_create("select");
    tcase_add_test(cases, numbers_as_people_write_them);
    tcase_add_loop_test(cases, a_fit_reaches_the_loss_of_the_true_model, 0, 3);
    tcase_add_test(cases, the_loss_is_held_out);
    tcase_add_loop_test(cases, the_vote_gives_the_best_even_if_it_has_the_last_column, 0, 6);
    tcase_add_loop_test(cases, the_shares_are_not_swapped, 0, 2);
    tcase_add_test(cases, unscored_candidates_stay_and_so_does_the_best);
    tcase_add_test(cases, nan_does_not_break_the_order);
    tcase_add_loop_test(cases, a_new_conductor_in_every_round_changes_nothing, 0, 2);
    suite_add_tcase(suite, cases);
    return suite;
}
