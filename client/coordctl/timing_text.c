#include "client/coordctl/timing_text.h"

#include "proto/base/text.h"

#include <inttypes.h>
#include <sys/param.h>

#define LARGEST 1e18             /* fits 64 bits */
#define NOTABLE_WITHOUT_CORE 0.2 /* of the time */

enum {
    NOTABLE_MS = 1000 /* before or after the work */
};

struct short_text progress_text(const Wire__InputProgress *input)
{
    struct short_text out = {""};
    if (input && input->bytes_read >= input->bytes_total)
        text_append(out.text, sizeof out.text, "pass %" PRIu64 " all read", input->pass);
    else if (input)
        text_append(out.text, sizeof out.text, "%d%% of pass %" PRIu64,
                    (int)(100 * (long double)input->bytes_read / input->bytes_total), input->pass);
    return out;
}

static const char *comma(const struct phrase *phrase)
{
    return *phrase->text ? ", " : "";
}

static uint64_t whole(double value)
{
    return value > 0 ? (uint64_t)(value < LARGEST ? value : LARGEST) : 0;
}

static void add_rate(struct phrase *out, double rate, const char *unit)
{
    int decimals = rate < 1 ? 3 : rate < 100;
    if (rate > 0)
        text_append(out->text, sizeof out->text, "%s%.*f %s/s", comma(out), decimals, rate, unit);
}

struct phrase rate_text(const Wire__Timing *timing)
{
    struct phrase out = {""};
    if (!timing)
        return out;
    if (whole(timing->bytes_per_second))
        text_append(out.text, sizeof out.text, "%s/s", short_size(whole(timing->bytes_per_second)).text);
    add_rate(&out, timing->records_per_second, "records");
    add_rate(&out, timing->operations_per_second, "collectives");
    return out;
}

struct phrase duration_text(const Wire__JobStatus *job)
{
    struct phrase out = {""};
    uint64_t work_ms = whole(1000 * job->timing->seconds), started_ms = job->timing->started_ms;
    text_append(out.text, sizeof out.text, "%s", short_time(work_ms).text);
    if (started_ms >= job->created_ms + NOTABLE_MS)
        text_append(out.text, sizeof out.text, ", after %s of start-up", short_time(started_ms - job->created_ms).text);
    if (job->ended_ms >= started_ms + work_ms + NOTABLE_MS)
        text_append(out.text, sizeof out.text, ", then %s for its processes to exit",
                    short_time(job->ended_ms - started_ms - work_ms).text);
    return out;
}

struct short_text time_left_text(const Wire__Timing *timing)
{
    bool is_known = timing && timing->seconds_left > 0;
    return is_known ? short_time(whole(1000 * timing->seconds_left)) : (struct short_text){""};
}

struct phrase shares_text(const Wire__Times *times)
{
    struct phrase out = {""};
    if (!times)
        return out;
    const struct {
        const char *name;
        double seconds;
    } activities[] = {{"computing", times->computing},   {"reading", times->reading},
                      {"waiting", times->waiting},       {"moving", times->moving},
                      {"committing", times->committing}, {"recovering", times->recovering}};
    enum {
        COUNT = sizeof activities / sizeof *activities
    };
    double all = 0;
    for (int i = 0; i < COUNT; i++)
        all += activities[i].seconds;
    for (int i = 0; all > 0 && i < COUNT; i++) {
        double percent = 100 * activities[i].seconds / all;
        if (percent > 0.5)
            text_append(out.text, sizeof out.text, "%s%s %.0f%%", comma(&out), activities[i].name, percent);
    }
    if (all > 0 && times->without_core >= NOTABLE_WITHOUT_CORE * all)
        text_append(out.text, sizeof out.text, "; no core for %.0f%%", 100 * MIN(times->without_core / all, 1));
    return out;
}
