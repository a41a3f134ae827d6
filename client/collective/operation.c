/* Checks a call, describes it to peers and to people, and paces its waits. */
#include "client/collective/operation.h"

#include "client/base/clock.h"
#include "client/base/error.h"
#include "proto/base/text.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    CALL_TEXT = 160
};

static const char *const TYPE_NAMES[] = {
    [COORD_INT32] = "int32",     [COORD_INT64] = "int64",      [COORD_FLOAT32] = "float32", [COORD_FLOAT64] = "float64",
    [COORD_INT8] = "int8",       [COORD_UINT8] = "uint8",      [COORD_UINT32] = "uint32",   [COORD_UINT64] = "uint64",
    [COORD_FLOAT16] = "float16", [COORD_BFLOAT16] = "bfloat16"};
static const char *const OP_NAMES[] = {[COORD_SUM] = "sum",
                                       [COORD_MIN] = "min",
                                       [COORD_MAX] = "max",
                                       [COORD_PRODUCT] = "product",
                                       [COORD_CUSTOM] = "custom",
                                       [COORD_BIT_AND] = "bit and",
                                       [COORD_BIT_OR] = "bit or",
                                       [COORD_BIT_XOR] = "bit xor",
                                       [COORD_LOGICAL_AND] = "logical and",
                                       [COORD_LOGICAL_OR] = "logical or",
                                       [COORD_LOGICAL_XOR] = "logical xor"};
static const char *const KIND_NAMES[] = {[COLLECTIVE_BARRIER] = "barrier",
                                         [COLLECTIVE_ALLREDUCE] = "allreduce",
                                         [COLLECTIVE_BROADCAST] = "broadcast",
                                         [COLLECTIVE_ALLGATHER] = "allgather",
                                         [COLLECTIVE_REDUCE_SCATTER] = "reduce_scatter",
                                         [COLLECTIVE_REDUCE] = "reduce",
                                         [COLLECTIVE_GATHER] = "gather",
                                         [COLLECTIVE_SCATTER] = "scatter",
                                         [COLLECTIVE_ALL_TO_ALL] = "all_to_all"};
static const char *const UNEVEN_NAMES[] = {[COLLECTIVE_ALLGATHER] = "allgatherv",
                                           [COLLECTIVE_REDUCE_SCATTER] = "reduce_scatterv",
                                           [COLLECTIVE_GATHER] = "gatherv",
                                           [COLLECTIVE_SCATTER] = "scatterv"};
#define NAME_OF(names, value) ((value) < sizeof(names) / sizeof *(names) && (names)[value] ? (names)[value] : "unknown")

static bool has_root(enum collective_kind kind)
{
    return kind == COLLECTIVE_BROADCAST || kind == COLLECTIVE_REDUCE || kind == COLLECTIVE_GATHER ||
           kind == COLLECTIVE_SCATTER;
}

const char *team_type_name(coord_type type)
{
    return NAME_OF(TYPE_NAMES, (unsigned)type);
}

const char *signature_name(const struct signature *signature)
{
    return signature->uneven ? NAME_OF(UNEVEN_NAMES, signature->kind) : NAME_OF(KIND_NAMES, signature->kind);
}

static char *describe(const struct signature *signature, char out[CALL_TEXT])
{
    snprintf(out, CALL_TEXT, "%.15s", signature->purpose[0] ? signature->purpose : signature_name(signature));
    if (signature->kind == COLLECTIVE_BARRIER || signature->kind == COLLECTIVE_ALL_TO_ALL)
        return out;
    text_append(out, CALL_TEXT, signature->uneven ? "(counts with digest %016" PRIx64 " x %s" : "(%" PRIu64 " x %s",
                signature->count, team_type_name(signature->type));
    if (collective_reduces(signature->kind))
        text_append(out, CALL_TEXT, ", %s", NAME_OF(OP_NAMES, signature->op));
    if (signature->unit)
        text_append(out, CALL_TEXT, " in units of %u", signature->unit);
    if (has_root(signature->kind))
        text_append(out, CALL_TEXT, ", root %u", signature->root);
    text_append(out, CALL_TEXT, ")");
    return out;
}

/* The checks below return what is wrong, or NULL. */
static const char *sign_reduction(const struct collective *call, size_t element, struct signature *signature)
{
    if ((unsigned)call->op >= REDUCE_OPS)
        return "the operation is not a coord_op";
    signature->op = call->op;
    if (call->op != COORD_CUSTOM)
        return kernels_plain.reduce[call->type][call->op] ? NULL
                                                          : "a bitwise or logical operation needs an integer type";
    if (!call->reducer)
        return "COORD_CUSTOM needs a function from coord_set_reducer";
    if (call->unit == 0 || call->unit > REDUCE_LARGEST_UNIT / element)
        return "the reducer's unit must be from one element to 4 KiB";
    signature->unit = call->unit;
    return NULL;
}

static const char *sign_counts(const struct collective *call, const struct team_shape *shape, size_t element,
                               struct signature *signature)
{
    bool blocks = collective_gathers(call->kind) || collective_scatters(call->kind);
    signature->uneven = blocks && call->counts;
    const size_t *counts = signature->uneven ? call->counts : &call->count;
    size_t listed = signature->uneven ? shape->size : 1, total = 0;
    bool overflow = false;
    for (size_t i = 0; i < listed; i++) {
        if (signature->unit && counts[i] % signature->unit)
            return "a count is not a multiple of the reducer's unit";
        overflow |= __builtin_add_overflow(total, counts[i], &total);
    }
    size_t repeats = blocks && !signature->uneven ? shape->size : 1;
    if (overflow || __builtin_mul_overflow(total, element * repeats, &total) || total > PTRDIFF_MAX)
        return "the count is larger than any buffer can be";
    signature->count = signature->uneven ? text_hash(TEXT_HASH_START, counts, listed * sizeof *counts) : call->count;

    size_t own = counts[signature->uneven ? shape->rank : 0];
    bool is_root = call->root == shape->rank;
    bool reads = call->kind == COLLECTIVE_SCATTER ? is_root : call->kind != COLLECTIVE_BROADCAST;
    bool writes = is_root || (call->kind != COLLECTIVE_REDUCE && call->kind != COLLECTIVE_GATHER);
    if (!call->in && reads && (collective_gathers(call->kind) ? own : total))
        return "the input is NULL";
    if (!call->out && writes && (collective_scatters(call->kind) ? own : total))
        return "the output is NULL";
    return NULL;
}

static const char *sign(const struct collective *call, const struct team_shape *shape, struct signature *signature)
{
    if (call->purpose)
        memcpy(signature->purpose, call->purpose, strnlen(call->purpose, sizeof signature->purpose - 1));
    if (call->kind == COLLECTIVE_BARRIER || call->kind == COLLECTIVE_ALL_TO_ALL)
        return NULL;
    size_t element = team_type_size(call->type);
    if (element == 0)
        return "the type is not a coord_type";
    signature->type = call->type;
    if (has_root(call->kind)) {
        if (call->root < 0 || call->root >= shape->size)
            return "the root is not a rank of this group";
        signature->root = call->root;
    }
    const char *fault = collective_reduces(call->kind) ? sign_reduction(call, element, signature) : NULL;
    return fault ? fault : sign_counts(call, shape, element, signature);
}

coord_status operation_begin(struct operation *operation, const struct collective *call, const struct team_shape *shape,
                             uint64_t number)
{
    struct signature signature = {.number = number, .kind = call->kind};
    const char *fault = sign(call->prepares ? call->prepares : call, shape, &signature);
    if (fault)
        return fail(COORD_ERR_ARGUMENT, "%s: %s", signature_name(&signature), fault);
    operation->signature = signature;
    operation->deadline = 0;
    operation->all_have_come = false;
    operation->awaited = call->awaited;
    operation->reduction = (struct reduction){.unit = 1};
    if (collective_reduces(call->kind))
        reduction_choose(&operation->reduction, call);
    return COORD_OK;
}

coord_status team_check(const struct collective *call, int rank, int size)
{
    struct operation unused;
    return operation_begin(&unused, call, &(struct team_shape){.rank = rank, .size = size}, 0);
}

coord_status operation_conflict(const struct operation *operation, const struct signature *theirs, int job_rank)
{
    if (theirs->kind == SIGNATURE_LEAVE)
        return fail(COORD_ERR_LEFT, "rank %d left after operation %" PRIu64, job_rank, theirs->number - 1);
    /* The lower rank comes first, so that both sides report the same sentence. */
    int we = operation->job_rank > job_rank, ranks[2];
    char calls[2][CALL_TEXT];
    ranks[we] = operation->job_rank;
    ranks[!we] = job_rank;
    describe(&operation->signature, calls[we]);
    describe(theirs, calls[!we]);
    return fail(COORD_ERR_MISMATCH, "ranks disagree in operation %" PRIu64 ": rank %d called %s but rank %d called %s",
                operation->signature.number, ranks[0], calls[0], ranks[1], calls[1]);
}

bool operation_busy_wait(struct operation *operation, struct busy_wait *busy)
{
    if (busy->spins > 0) {
        busy->spins--;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
        return true;
    }
    int64_t now = clock_ns();
    if (!busy->since)
        busy->since = now;
    int64_t after_yield = yield_try(&operation->yield_pause, operation->awaited, now, now - busy->since);
    if (!after_yield || after_yield - busy->since > STOPWATCH_LASTING_NS)
        stopwatch_note_wait(&operation->stopwatch, busy->since, !operation->awaited, busy->lacks_peer);
    return after_yield != 0;
}

coord_status operation_may_sleep(struct operation *operation)
{
    if (alarm_is_raised(operation->alarm))
        return alarm_interrupted();
    int64_t now = clock_ms();
    if (!operation->deadline) {
        operation->deadline = operation->timeout_ms < NO_DEADLINE - now ? now + operation->timeout_ms : NO_DEADLINE;
        atomic_store_explicit(&operation->waiting_since, now, memory_order_relaxed);
    }
    return now < operation->deadline ? COORD_OK : COORD_ERR_TIMEOUT;
}

coord_status operation_time_out(const struct operation *operation, const char *awaited)
{
    if (operation->signature.number == 0)
        return fail(COORD_ERR_TIMEOUT, "rank %d timed out waiting for %s to link up", operation->job_rank, awaited);
    char call[CALL_TEXT];
    return fail(COORD_ERR_TIMEOUT, "rank %d timed out after %g s waiting for %s in operation %" PRIu64 ", %s",
                operation->job_rank, (double)operation->timeout_ms / 1000, awaited, operation->signature.number,
                describe(&operation->signature, call));
}
