/* Of VW's base learners, only gradient descent (gd.cc) and BFGS (bfgs.cc) combine the nodes' weights. A reduction on
 * top of them is sound if all that it learns is in those weights. */
#include "client/coordctl/vw_options.h"

#include "client/base/error.h"

#include <stdlib.h>
#include <string.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *short_form(const char *name)
{
    static const char *const FORMS[][2] = {
        {"--data", "-d"},     {"--cache", "-c"},           {"--kill_cache", "-k"},
        {"--testonly", "-t"}, {"--final_regressor", "-f"}, {"--initial_regressor", "-i"},
    };
    for (size_t i = 0; i < sizeof FORMS / sizeof *FORMS; i++)
        if (!strcmp(name, FORMS[i][0]))
            return FORMS[i][1];
    return NULL;
}

const char *vw_option(char *const *words, const char *name)
{
    const char *letter = short_form(name);
    size_t length = strlen(name);
    for (; *words; words++) {
        if (!strcmp(*words, name) || (letter && !strcmp(*words, letter)))
            return words[1] ? words[1] : "";
        if (!strncmp(*words, name, length) && (*words)[length] == '=')
            return *words + length + 1;
        if (letter && !strncmp(*words, letter, strlen(letter)))
            return *words + strlen(letter);
    }
    return NULL;
}

char *const *vw_own_words(char *const *words)
{
    for (char *const *word = words; *word && !strstr(*word, "--unique_id"); word++) {
        const char *slash = strrchr(*word, '/'), *name = slash ? slash + 1 : *word;
        if (!strcmp(name, "vw") || !strcmp(name, "vowpalwabbit"))
            return word;
    }
    return words;
}

/* The first of these options that is there, or NULL. */
static const char *any_option(char *const *words, const char *const *names)
{
    while (*names && !vw_option(words, *names))
        names++;
    return *names;
}

static bool has_value_among(char *const *words, const char *name, const char *const *values)
{
    const char *value = vw_option(words, name);
    while (value && *values && strcmp(value, *values) != 0)
        values++;
    return value && *values;
}

static double number_of(char *const *words, const char *name)
{
    const char *value = vw_option(words, name);
    return value ? strtod(value, NULL) : 0;
}

static bool sums_gradients(char *const *words)
{
    return any_option(words, NAMES("--bfgs", "--conjugate_gradient"));
}

/* By default the rule has all its parts. Naming any turns off the others. */
static bool update_rule_has(char *const *words, const char *part)
{
    return vw_option(words, part) || !any_option(words, NAMES("--sgd", "--adaptive", "--normalized", "--invariant"));
}

bool vw_trains(char *const *words)
{
    return !vw_option(words, "--testonly");
}

bool vw_reads_stdin(char *const *words)
{
    if (!vw_option(words, "--data"))
        return !vw_option(words, "--no_stdin");
    return has_value_among(words, "--data", NAMES("/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"));
}

bool vw_has_multiline_examples(char *const *words)
{
    return !any_option(words, NAMES("--json", "--dsjson")) &&
           any_option(words, NAMES("--cb_adf", "--cb_explore_adf", "--ccb_explore_adf", "--slates", "--csoaa_ldf",
                                   "--wap_ldf", "--cbify_ldf", "--explore_eval", "--experimental_igl", "--search"));
}

coord_status vw_check_learner(char *const *words)
{
    if (!vw_trains(words))
        return COORD_OK;
    const char *name = any_option(words, NAMES("--ftrl", "--coin", "--pistol", "--freegrad", "--OjaNewton", "--svrg",
                                               "--rank", "--lda", "--ksvm", "--cbzo", "--sparse_weights"));
    if (name)
        return fail(COORD_ERR_ARGUMENT,
                    "Vowpal Wabbit does not average under %s, so each node would learn from its own share alone; use "
                    "the default learner or --bfgs, or one node",
                    name);
    name = any_option(words, NAMES("--log_multi", "--recall_tree", "--memory_tree", "--emt", "--stage_poly",
                                   "--marginal", "--automl", "--epsilon_decay", "--baseline_challenger_cb"));
    if (!name && vw_option(words, "--boosting") && has_value_among(words, "--alg", NAMES("logistic", "adaptive")))
        name = "--boosting with this --alg";
    if (name)
        return fail(COORD_ERR_ARGUMENT,
                    "Vowpal Wabbit does not average all that it learns under %s, so the nodes' models would differ; "
                    "leave it out, or use one node",
                    name);
    if (vw_option(words, "--nn") && number_of(words, "--passes") < 2 && !vw_option(words, "--initial_regressor"))
        return fail(COORD_ERR_ARGUMENT, "Vowpal Wabbit does not average until a pass ends, and under --nn the mean of "
                                        "networks that were trained apart is poor; add --passes, or use one node");
    return COORD_OK;
}

bool vw_clips_to_own_labels(char *const *words)
{
    /* These losses have a range of their own, from -50 to 50. */
    return vw_trains(words) && !any_option(words, NAMES("--min_prediction", "--max_prediction")) &&
           !has_value_among(words, "--loss_function", NAMES("logistic", "poisson"));
}

const char *vw_prediction_bound(char *const *words)
{
    /* A classifier's labels are -1 and 1, and it learns much worse unless it is clipped to them. */
    if (any_option(words, NAMES("--binary", "--oaa", "--ect", "--multilabel_oaa", "--boosting")) ||
        has_value_among(words, "--loss_function", NAMES("hinge")))
        return "1";
    /* Any other update can overshoot the label, and only clipping to the labels' range keeps it from diverging. */
    return sums_gradients(words) || update_rule_has(words, "--invariant") ? "1e30" : NULL;
}

/* --l1 and --l2 can stay a factor beside the weights, which nodes do not average. */
static bool keeps_regularization_apart(char *const *words)
{
    return vw_trains(words) && !sums_gradients(words) && !vw_option(words, "--predict_only_model") &&
           (number_of(words, "--l1") > 0 || number_of(words, "--l2") > 0);
}

bool vw_needs_predict_only_model(char *const *words)
{
    /* BFGS trains, and then fails to save any other kind of model. */
    return keeps_regularization_apart(words) || (vw_trains(words) && sums_gradients(words));
}

bool vw_needs_even_shares(char *const *words)
{
    bool is_adaptive = update_rule_has(words, "--adaptive"); /* only that weights the average */
    return keeps_regularization_apart(words) || (vw_trains(words) && !sums_gradients(words) && !is_adaptive);
}

bool vw_averages_many_passes(char *const *words)
{
    return vw_trains(words) && !sums_gradients(words) && number_of(words, "--passes") > 1;
}

bool vw_wants_cache(char *const *words)
{
    return any_option(words, NAMES("--cache", "--cache_file")) || number_of(words, "--passes") > 1;
}
