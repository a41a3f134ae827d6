/* LightGBM's two network hooks. They get no context and can return no error, so the group and the first failure are
 * kept for the thread, as LightGBM keeps its own network. All sizes are in bytes. */
#include "client/base/error.h"
#include "client/collective/reduce.h"
#include "client/group/group.h"
#include "proto/limits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void lightgbm_reducer(const char *in, char *accumulator, int type_size, int32_t size);

struct binding {
    coord_group *group;
    coord_lightgbm_free *release;
    bool reduced; /* every distributed learner does, for each leaf */
    coord_status failure;
    char message[LIMIT_MESSAGE];
    size_t counts[]; /* of the current call, by rank */
};

struct folding {
    lightgbm_reducer *reducer;
    int type_size;
};

static _Thread_local struct binding *binding;

static void fold(void *accumulator, const void *in, size_t size, void *context)
{
    const struct folding *folding = context;
    folding->reducer(in, accumulator, folding->type_size, (int32_t)size);
}

static coord_status take_blocks(const int32_t *starts, const int32_t *lengths, int blocks)
{
    if (blocks != binding->group->size)
        return fail(COORD_ERR_ARGUMENT, "LightGBM has %d machines, but its group %d", blocks, binding->group->size);
    int64_t end = 0;
    for (int rank = 0; rank < blocks; end += lengths[rank++]) {
        if (lengths[rank] < 0 || (lengths[rank] && starts[rank] != end))
            return fail(COORD_ERR_ARGUMENT, "LightGBM's blocks do not follow one another; is a buffer past 2 GiB?");
        binding->counts[rank] = (size_t)lengths[rank];
    }
    return COORD_OK;
}

static const char *likely_mistake(coord_status status)
{
    if (status == COORD_ERR_LEFT)
        return "; if LightGBM stopped early there, stop all ranks in one round, by a metric over all their rows";
    if (status == COORD_ERR_MISMATCH)
        return "; LightGBM needs the same parameters, seeds, columns and number of rounds on all ranks";
    return "";
}

static void note_failure(coord_status status)
{
    if (binding->failure)
        return;
    binding->failure = group_fail(binding->group, status);
    snprintf(binding->message, sizeof binding->message, "%s%s", coord_last_error(), likely_mistake(binding->failure));
}

/* LightGBM goes on after a failure, but without its network its next collective is an error. Until then it uses the
 * output, which must hold something that cannot crash it. */
static void stop_lightgbm(char *output, int32_t size, int filling)
{
    if (size > 0)
        memset(output, filling, (size_t)size);
    binding->release();
}

static coord_status run(struct collective call)
{
    call.purpose = "LightGBM";
    call.type = COORD_UINT8;
    return group_run(binding->group, &call);
}

static void allgather(char *input, int32_t input_size, const int32_t *starts, const int32_t *lengths, int blocks,
                      char *output, int32_t output_size)
{
    coord_status status = take_blocks(starts, lengths, blocks);
    if (!status)
        status = run(
            (struct collective){.kind = COLLECTIVE_ALLGATHER, .in = input, .out = output, .counts = binding->counts});
    if (!status)
        return;
    note_failure(status);
    if (input_size > (int32_t)sizeof(double) || input_size * blocks != output_size) {
        stop_lightgbm(output, output_size, -1); /* bins and splits carry lengths, and it refuses one of -1 */
        return;
    }
    /* It trusts a single number, such as the count of features, so every rank seems to have sent ours. It keeps its
     * network for the moment: one that lost it this early would train alone to the last round. */
    for (int rank = 0; rank < blocks; rank++)
        memmove(output + (size_t)rank * input_size, input, (size_t)input_size);
}

/* With quantized gradients, the reducer takes a gradient and a hessian of `type_size` each as one integer. */
static size_t choose_unit(size_t type_size)
{
    bool pairs = type_size <= sizeof(int32_t);
    for (int rank = 0; rank < binding->group->size; rank++)
        pairs &= binding->counts[rank] % (2 * type_size) == 0;
    return pairs ? 2 * type_size : type_size;
}

/* For elements that are larger than a reducer's unit may be: two splits, with a max_cat_threshold of thousands. */
static coord_status gather_and_fold(const char *input, size_t size, size_t start, char *output, struct folding *folding)
{
    coord_group *group = binding->group;
    char *all = calloc(group->size, size);
    if (!all)
        return fail_memory();
    coord_status status =
        run((struct collective){.kind = COLLECTIVE_ALLGATHER, .in = input, .out = all, .count = size});
    size_t length = status ? 0 : binding->counts[group->rank];
    for (int rank = 1; length && rank < group->size; rank++)
        fold(all + start, all + rank * size + start, length, folding);
    if (length)
        memcpy(output, all + start, length);
    free(all);
    return status;
}

/* The reducer is a C++ reference to a function pointer. */
static void reduce_scatter(char *input, int32_t input_size, int type_size, const int32_t *starts,
                           const int32_t *lengths, int blocks, char *output, int32_t output_size,
                           lightgbm_reducer *const *reducer)
{
    struct folding folding = {*reducer, type_size};
    binding->reduced = true;
    coord_status status = take_blocks(starts, lengths, blocks);
    if (!status && type_size > REDUCE_LARGEST_UNIT)
        status = gather_and_fold(input, (size_t)input_size, (size_t)starts[binding->group->rank], output, &folding);
    else if (!status)
        status = run((struct collective){.kind = COLLECTIVE_REDUCE_SCATTER,
                                         .in = input,
                                         .out = output,
                                         .counts = binding->counts,
                                         .op = COORD_CUSTOM,
                                         .reducer = fold,
                                         .unit = choose_unit((size_t)type_size),
                                         .context = &folding});
    if (!status)
        return;
    note_failure(status);
    stop_lightgbm(output, output_size, 0); /* empty histograms */
}

coord_status coord_lightgbm_attach(coord_group *group, coord_lightgbm_init *init, coord_lightgbm_free *release)
{
    if (!group || !init || !release)
        return fail(COORD_ERR_ARGUMENT,
                    "coord_lightgbm_attach needs a group, LGBM_NetworkInitWithFunctions and LGBM_NetworkFree");
    if (binding)
        return fail(COORD_ERR_ARGUMENT, "LightGBM is attached in this thread already");
    coord_status status = group_check(group);
    if (status)
        return status;
    if (!(binding = calloc(1, sizeof *binding + group->size * sizeof *binding->counts)))
        return fail_memory();
    binding->group = group;
    binding->release = release;
    if (!init(group->size, group->rank, (void *)reduce_scatter, (void *)allgather))
        return COORD_OK;
    coord_lightgbm_detach();
    return fail(COORD_ERR_SYSTEM, "LightGBM refused the network hooks; LGBM_GetLastError says why");
}

coord_status coord_lightgbm_detach(void)
{
    if (!binding)
        return fail(COORD_ERR_ARGUMENT, "LightGBM is not attached in this thread");
    binding->release();
    coord_status status = binding->failure;
    if (status)
        error_set("%s", binding->message);
    else if (!binding->reduced && binding->group->size > 1)
        status = fail(COORD_ERR_ARGUMENT,
                      "LightGBM trained nothing together with the other ranks: train in the thread that attached it, "
                      "with num_machines=%d and tree_learner=data or voting, on enough rows to split a feature, with "
                      "labels of more than one class (for binary, both 0 and 1), and without linear_tree, which only "
                      "its serial learner has",
                      binding->group->size);
    free(binding);
    binding = NULL;
    return status;
}
