/* A worker in rounds whose answer depends on every result of every round, but not on how many ranks share the items.
 * It prints "init", "consume ROUND WHO" (as in 1101 when rank 2 gave no result), "lost CODE MESSAGE" before a recovery,
 * and at the end "answer TEXT" or "error CODE MESSAGE". Its arguments:
 *
 *   hold=FUNCTION:ROUND      print "hold" there, and wait for a line      fail=FUNCTION:ROUND   return a failure there
 *   pad=FUNCTION:BYTES       make what that function gives this long      stop=ROUND   cap=N   share=S   timeout=T
 *   no=work | no=conductor   again=1 plays a second series                recover=1 */
#include <coordclient.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ITEMS = 12
};

static char **arguments;
static coord_group *group;
static struct {
    uint64_t chain, rounds;
} state;

static const char *argument(const char *prefix)
{
    for (char **word = arguments; *word; word++)
        if (!strncmp(*word, prefix, strlen(prefix)))
            return *word + strlen(prefix);
    return NULL;
}

static double number(const char *prefix)
{
    const char *text = argument(prefix);
    return text ? strtod(text, NULL) : 0;
}

static double setting(const char *name, const char *function)
{
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%s=%s:", name, function);
    return number(prefix);
}

static const char *pass(const char *function, uint64_t round)
{
    char hold[64];
    snprintf(hold, sizeof hold, "hold=%s:%" PRIu64, function, round);
    for (char **word = arguments; *word; word++) {
        if (strcmp(*word, hold) != 0)
            continue;
        **word = '\0'; /* only the first time */
        puts("hold");
        while (getchar() != '\n' && !feof(stdin))
            ;
    }
    return setting("fail", function) == (double)round ? "as \033 asked" : NULL;
}

/* All functions give from one buffer, since what they give need last only until the next is called. */
static void give(const char *function, const void *data, size_t size, coord_bytes *out)
{
    static char buffer[(8 << 20) + 1];
    size_t padded = (size_t)setting("pad", function);
    memcpy(buffer, data, size);
    *out = (coord_bytes){buffer, padded ? padded : size};
}

static uint64_t first_word(const coord_bytes *bytes)
{
    uint64_t word;
    memcpy(&word, bytes->data, sizeof word);
    return word;
}

static const char *work(void *context, uint64_t round, const coord_bytes *working_set, coord_bytes *result)
{
    uint64_t sum = 0;
    for (int item = coord_rank(context); item < ITEMS; item += coord_size(context))
        sum += (first_word(working_set) + round) * (item + 1) * (item + 1);
    give("work", &sum, sizeof sum, result);
    return pass("work", round);
}

static const char *init(void *context)
{
    (void)context;
    puts("init");
    state.chain = 1;
    state.rounds = 0;
    return pass("init", 1);
}

static const char *consume(void *context, uint64_t round, const coord_bytes *results, int ranks)
{
    (void)context;
    char who[ITEMS + 1] = "";
    state.chain *= 1000003;
    state.rounds++;
    for (int rank = 0; rank < ranks; rank++) {
        who[rank] = results[rank].data ? '1' : '0';
        state.chain += results[rank].data ? first_word(&results[rank]) : 0;
    }
    printf("consume %" PRIu64 " %s\n", round, who);
    return pass("consume", round);
}

static const char *next(void *context, uint64_t round, coord_bytes *working_set)
{
    (void)context;
    give("next", &(uint64_t){state.chain % 1009}, sizeof(uint64_t), working_set);
    return pass("next", round);
}

static int stop(void *context)
{
    (void)context;
    return (double)state.rounds == number("stop=");
}

static const char *vote(void *context, coord_bytes *answer)
{
    (void)context;
    char text[64];
    give("vote", text, snprintf(text, sizeof text, "%" PRIu64 " after %" PRIu64, state.chain, state.rounds), answer);
    return pass("vote", state.rounds);
}

static const char *save(void *context, coord_bytes *saved)
{
    (void)context;
    give("save", &state, sizeof state, saved);
    return NULL;
}

static const char *load(void *context, const coord_bytes *saved)
{
    (void)context;
    memcpy(&state, saved->data, sizeof state);
    return NULL;
}

static coord_status play(const char *name, void **answer)
{
    coord_conductor conductor = {sizeof conductor, NULL, init, consume, next, stop, vote, save, load};
    coord_rounds_options options = COORD_ROUNDS_OPTIONS_INIT;
    options.conductor = argument("no=conductor") ? NULL : &conductor;
    options.work = argument("no=work") ? NULL : work;
    options.context = group;
    options.name = name;
    options.max_rounds = (uint64_t)number("cap=");
    options.share = number("share=");
    options.timeout = number("timeout=");
    size_t size;
    free(*answer);
    coord_status status = coord_rounds(group, &options, answer, &size);
    if (!status && size != strlen(*answer))
        abort();
    return status;
}

static coord_status play_through_failures(void **answer)
{
    const void *committed = NULL;
    size_t size = 0;
    coord_status status;
    while (!(status = coord_recover_view(group, &committed, &size)) && !size) {
        if (!(status = play(NULL, answer)) && !pass("end", 1) &&
            !(status = coord_commit(group, *answer, strlen(*answer))))
            return COORD_OK;
        printf("lost %d %s\n", status, coord_last_error());
    }
    free(*answer);
    *answer = status ? NULL : strndup(committed, size);
    return status;
}

int main(int argc, char **argv)
{
    (void)argc;
    arguments = argv + 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    void *answer = NULL;
    coord_status status = coord_join(NULL, &group);
    if (!status && argument("again="))
        status = play("first", &answer);
    if (!status)
        status = argument("recover=") ? play_through_failures(&answer) : play(NULL, &answer);
    if (status)
        printf("error %d %s\n", status, coord_last_error());
    else
        printf("answer %s\n", (char *)answer);
    free(answer);
    coord_leave(group);
    return status != COORD_OK;
}
