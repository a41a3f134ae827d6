/* Ranks are compared by the shares of their own time, since their reports are of different moments.
 *
 * On a host with more work than cores, any activity is drawn out by the time in which the rank has no core. So each
 * claim must also hold with all of that time taken out of the activity that it blames. */
#include "daemon/core/timing/finding.h"

#include "daemon/core/job/output.h"
#include "daemon/core/timing/times.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MOST_RECOVERING 0.2 /* of the time; above it the ranks have not been at work side by side for long enough */
#define NOTABLE_RATIO 1.5   /* between one rank and the median; healthy ranks differ by a few percent */
#define NOTABLE_SHARE 0.2   /* of the time, that one rank costs the others */
#define MAIN_SHARE 0.5      /* of the time, that an activity of all ranks takes */
#define LEAST_MOVING 0.25   /* see find_slow_network */
#define LARGEST_RATIO 100.0 /* beyond it the median is too small to divide by */

typedef double measure(const Wire__Times *times);

static double share(const Wire__Times *times, double seconds)
{
    return seconds / times_seconds(times);
}

static double computing(const Wire__Times *times)
{
    return share(times, times->computing);
}

static double reading(const Wire__Times *times)
{
    return share(times, times->reading);
}

static double waiting(const Wire__Times *times)
{
    return share(times, times->waiting);
}

static double moving(const Wire__Times *times)
{
    return share(times, times->moving);
}

static double committing(const Wire__Times *times)
{
    return share(times, times->committing);
}

static double recovering(const Wire__Times *times)
{
    return share(times, times->recovering);
}

/* It comes from another clock than the six activities, and so may exceed their sum. */
static double without_core(const Wire__Times *times)
{
    return MIN(share(times, times->without_core), 1);
}

static double busy_with_core(const Wire__Times *times)
{
    return MAX(times_busy_share(times) - without_core(times), 0);
}

static double reading_with_core(const Wire__Times *times)
{
    return reading(times) - without_core(times);
}

static double moving_with_core(const Wire__Times *times)
{
    return moving(times) - without_core(times);
}

static double seconds_waited(const Wire__Times *times)
{
    return times->waiting;
}

static double bytes_read(const Wire__Times *times)
{
    return (double)times->bytes_read;
}

/* ---- Over all ranks ---- */

/* What values[place] would be after sorting, found in linear time. It reorders the values. */
static double select_value(double *values, int count, int place)
{
    for (int low = 0, high = count - 1; low < high;) {
        double pivot = values[low + random() % (high - low + 1)]; /* so that no order of values is slow */
        int left = low, right = high;
        while (left <= right) {
            while (values[left] < pivot)
                left++;
            while (values[right] > pivot)
                right--;
            if (left <= right) {
                double swapped = values[left];
                values[left++] = values[right];
                values[right--] = swapped;
            }
        }
        if (right < place)
            low = left;
        if (place < left)
            high = right;
    }
    return values[place];
}

/* The lower median of all ranks but `except`, which may be -1. There must be one. */
static double median(const struct finding_facts *facts, measure *of, int except)
{
    double *values = must(calloc(facts->size, sizeof *values));
    int count = 0;
    for (int rank = 0; rank < (int)facts->size; rank++)
        if (rank != except)
            values[count++] = of(&facts->ranks[rank].times);
    double middle = select_value(values, count, (count - 1) / 2);
    free(values);
    return middle;
}

static int rank_with_most(const struct finding_facts *facts, measure *of)
{
    int most = 0;
    for (int rank = 1; rank < (int)facts->size; rank++)
        if (of(&facts->ranks[rank].times) > of(&facts->ranks[most].times))
            most = rank;
    return most;
}

static bool spans_hosts(const struct finding_facts *facts)
{
    for (uint32_t rank = 1; rank < facts->size; rank++)
        if (strcmp(facts->ranks[rank].host, facts->ranks[0].host) != 0)
            return true;
    return false;
}

static bool stands_out(const struct finding_facts *facts, measure *of, int rank)
{
    double own = of(&facts->ranks[rank].times), usual = median(facts, of, rank);
    return own >= NOTABLE_RATIO * usual && own - usual >= NOTABLE_SHARE;
}

/* It is counted in seconds, so that a rank which works on alone after the others have left is not blamed. */
static bool is_waited_for(const struct finding_facts *facts, int rank)
{
    double waited_longer = median(facts, seconds_waited, rank) - facts->ranks[rank].times.waiting;
    return waited_longer >= NOTABLE_SHARE * median(facts, times_seconds, rank);
}

/* ---- Sentences ---- */

#define SAY(finding, ...) text_append((finding)->message, sizeof(finding)->message, __VA_ARGS__)

static void begin(struct finding *finding, const struct finding_facts *facts, enum finding_kind kind, int rank)
{
    *finding = (struct finding){.kind = kind, .rank = rank};
    if (rank >= 0)
        SAY(finding, "rank %d on %s ", rank, facts->ranks[rank].host);
}

static void say_ratio(struct finding *finding, const struct finding_facts *facts, measure *of)
{
    double own = of(&facts->ranks[finding->rank].times), usual = median(facts, of, finding->rank);
    if (own > LARGEST_RATIO * usual)
        SAY(finding, "over %.0f times", LARGEST_RATIO);
    else
        SAY(finding, "%.1f times", own / usual);
}

static void say_who_waited(struct finding *finding, const struct finding_facts *facts)
{
    double slowest = times_busy_share(&facts->ranks[finding->rank].times);
    double halfway = (slowest + median(facts, times_busy_share, finding->rank)) / 2;
    uint32_t alike = 0;
    for (int rank = 0; rank < (int)facts->size; rank++)
        alike += rank != finding->rank && times_busy_share(&facts->ranks[rank].times) > halfway;
    if (alike)
        SAY(finding, ", and %u more %s nearly as slow", alike, alike == 1 ? "rank is" : "ranks are");
    SAY(finding, "; the others spent %.0f%% of their time waiting for %s", 100 * median(facts, waiting, finding->rank),
        alike ? "them" : "it");
}

static void advise_balance(struct finding *finding, const struct finding_facts *facts)
{
    if (!facts->ranks[finding->rank].times.bytes_read || facts->has_uneven_plan || facts->has_moved_input)
        return;
    SAY(finding, facts->balances ? "; --balance has moved nothing: it needs" : "; try --balance, with");
    SAY(finding, " syncs and commits by time (every_seconds)");
}

/* ---- One rank holds up the others ---- */

/* Its time for each byte is usual, but it has more of them. */
static bool has_more_input(const struct finding_facts *facts, int rank)
{
    const Wire__Times *times = &facts->ranks[rank].times;
    double usual_bytes = median(facts, bytes_read, rank), usual_busy = median(facts, times_busy_share, rank);
    return bytes_read(times) > NOTABLE_RATIO * usual_bytes &&
           times_busy_share(times) * usual_bytes <= NOTABLE_RATIO * usual_busy * bytes_read(times);
}

static void explain_slow_rank(const struct finding_facts *facts, int rank, struct finding *finding)
{
    const Wire__Times *times = &facts->ranks[rank].times;
    bool reads_longer =
        reading(times) - median(facts, reading, rank) > computing(times) - median(facts, computing, rank);
    if (has_more_input(facts, rank)) {
        begin(finding, facts, FINDING_UNEVEN_INPUT, rank);
        SAY(finding, "has read ");
        say_ratio(finding, facts, bytes_read);
        SAY(finding, " as much as the median");
        say_who_waited(finding, facts);
        if (facts->has_uneven_plan)
            SAY(finding, "; the input's warning says how to even the shares out");
        return;
    }
    begin(finding, facts, reads_longer ? FINDING_SLOW_INPUT : FINDING_SLOW_RANK, rank);
    /* Against the little that the others may do of the one activity, any ratio would be huge. */
    bool others_mostly_compute = median(facts, computing, rank) >= median(facts, reading, rank);
    if (!reads_longer && others_mostly_compute) {
        SAY(finding, "computes ");
        say_ratio(finding, facts, computing);
    } else {
        SAY(finding, "%s slowly, and is busy ", reads_longer ? "reads" : "computes");
        say_ratio(finding, facts, times_busy_share);
    }
    SAY(finding, " longer than the median");
    say_who_waited(finding, facts);
    if (rank == 0 && !reads_longer)
        SAY(finding, "; if it alone logs, evaluates or saves, do that less often");
    advise_balance(finding, facts);
}

/* Among the ranks of one host, who lacks a core is chance. */
static bool is_on_crowded_host(const struct finding_facts *facts, int rank)
{
    const char *host = facts->ranks[rank].host;
    double most_elsewhere = -1, own = without_core(&facts->ranks[rank].times);
    for (const struct rank_times *other = facts->ranks; other < facts->ranks + facts->size; other++)
        if (strcmp(other->host, host) != 0)
            most_elsewhere = MAX(most_elsewhere, without_core(&other->times));
    return most_elsewhere >= 0 && own - most_elsewhere >= NOTABLE_SHARE && own >= 2 * most_elsewhere;
}

static bool find_slow_rank(const struct finding_facts *facts, struct finding *finding)
{
    int rank = rank_with_most(facts, times_busy_share);
    if (facts->size < 2 || !stands_out(facts, times_busy_share, rank) || !is_waited_for(facts, rank))
        return false;
    if (stands_out(facts, busy_with_core, rank)) {
        explain_slow_rank(facts, rank, finding);
        return true;
    }
    if (!is_on_crowded_host(facts, rank))
        return false;
    begin(finding, facts, FINDING_SLOW_RANK, rank);
    SAY(finding, "had no core for %.0f%% of its time", 100 * without_core(&facts->ranks[rank].times));
    say_who_waited(finding, facts);
    SAY(finding, "; run fewer workers, threads or other programs on that host");
    return true;
}

/* ---- One activity holds up all ---- */

static bool find_slow_input(const struct finding_facts *facts, struct finding *finding)
{
    if (median(facts, reading_with_core, -1) < MAIN_SHARE)
        return false;
    begin(finding, facts, FINDING_SLOW_INPUT, -1);
    SAY(finding, "the input is slow: the workers spent %.0f%% of their time reading or decoding it",
        100 * median(facts, reading, -1));
    return true;
}

/* The ranks beside a slow link see data trickle. The others see only that their peers are late. So do the
 * two ends for about half the time, as each waits for the other to take in what it has sent; if the ranks do little
 * else, a smaller share of moving therefore suffices. */
static bool find_slow_network(const struct finding_facts *facts, struct finding *finding)
{
    const Wire__Times *times = &facts->ranks[rank_with_most(facts, moving_with_core)].times;
    const Wire__Times *busiest = &facts->ranks[rank_with_most(facts, times_busy_share)].times;
    double enough = MIN(MAX(2 * times_busy_share(busiest), LEAST_MOVING), MAIN_SHARE);
    if (!spans_hosts(facts) || moving_with_core(times) < enough || times_busy_share(busiest) > MAIN_SHARE)
        return false;
    begin(finding, facts, FINDING_SLOW_NETWORK, -1);
    SAY(finding,
        "the network is the limit: workers spent up to %.0f%% of their time moving data, at %.1f MiB/s; "
        "sync less often, or send less",
        100 * moving(times), (double)times->bytes_moved / (times->moving + times->waiting) / (1 << 20));
    return true;
}

static bool find_slow_commits(const struct finding_facts *facts, struct finding *finding)
{
    int rank = rank_with_most(facts, committing);
    const Wire__Times *times = &facts->ranks[rank].times;
    if (committing(times) - without_core(times) < MAIN_SHARE)
        return false;
    begin(finding, facts, FINDING_SLOW_COMMITS, rank);
    SAY(finding, "spent %.0f%% of its time committing; commit less often", 100 * committing(times));
    if (rank == 0 && facts->writes_checkpoints)
        SAY(finding, ", or raise --checkpoint-interval");
    return true;
}

bool finding_make(const struct finding_facts *facts, struct finding *finding)
{
    for (uint32_t rank = 0; rank < facts->size; rank++)
        if (!(times_seconds(&facts->ranks[rank].times) > 0))
            return false;
    if (!facts->size || median(facts, times_seconds, -1) < FINDING_LEAST_SECONDS)
        return false;
    if (recovering(&facts->ranks[rank_with_most(facts, recovering)].times) > MOST_RECOVERING)
        return false;
    return find_slow_rank(facts, finding) || find_slow_input(facts, finding) || find_slow_network(facts, finding) ||
           find_slow_commits(facts, finding);
}

const char *finding_kind_name(enum finding_kind kind)
{
    static const char *const names[FINDING_KINDS] = {[FINDING_SLOW_RANK] = "slow_rank",
                                                     [FINDING_UNEVEN_INPUT] = "uneven_input",
                                                     [FINDING_SLOW_INPUT] = "slow_input",
                                                     [FINDING_SLOW_NETWORK] = "slow_network",
                                                     [FINDING_SLOW_COMMITS] = "slow_commits"};
    return names[kind];
}
