#include "client/coordctl/vw_share.h"

#include "client/coordctl/share.h"
#include "client/coordctl/vw_options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    SAMPLE = 1000,      /* records from the start of a share */
    SHORT_FACTOR = 4,   /* a node with this many times less than the mean is far behind the others */
    FEWEST_LABELS = 20, /* fewer could lie outside a range by chance */
};

struct sample {
    size_t records, label_count;
    bool has_blank_line;
    float labels[SAMPLE];
};

/* False unless the record is an example in VW's text format whose label is one number. */
static bool read_label(const char *data, size_t length, float *label)
{
    char start[32], *end;
    snprintf(start, sizeof start, "%.*s", (int)MIN(length, sizeof start - 1), data);
    *label = strtof(start, &end);
    return end > start && (*end == ' ' || *end == '|') && memchr(data, '|', length);
}

static coord_status add_to_sample(void *context, const char *data, size_t length)
{
    struct sample *sample = context;
    size_t spaces = 0;
    while (spaces < length && isspace((unsigned char)data[spaces]))
        spaces++;
    if (spaces == length)
        sample->has_blank_line = true;
    else
        sample->label_count += read_label(data, length, &sample->labels[sample->label_count]);
    return ++sample->records < SAMPLE ? COORD_OK : COORD_END;
}

/* The range of a node's labels, which starts as 0 to 0, against a sample of another node's. */
struct coverage {
    struct sample other;
    float least, most;
};

static bool covers_half(const struct coverage *coverage)
{
    size_t covered = 0;
    for (size_t i = 0; i < coverage->other.label_count; i++)
        covered += coverage->other.labels[i] >= coverage->least && coverage->other.labels[i] <= coverage->most;
    return 2 * covered >= coverage->other.label_count;
}

/* It stops once the range is wide enough, which in unsorted input takes a few records. */
static coord_status widen_range(void *context, const char *data, size_t length)
{
    struct coverage *coverage = context;
    float label;
    if (!read_label(data, length, &label) || (label >= coverage->least && label <= coverage->most))
        return COORD_OK;
    coverage->least = MIN(coverage->least, label);
    coverage->most = MAX(coverage->most, label);
    return covers_half(coverage) ? COORD_END : COORD_OK;
}

static bool misses_labels_of(struct invocation *invocation, const char *job, const struct share *own, int other_rank)
{
    struct coverage coverage = {0};
    struct share other;
    bool has_sample = !share_open(invocation, job, other_rank, &other) &&
                      !share_visit(&other, other.spans, add_to_sample, &coverage.other) &&
                      coverage.other.label_count >= FEWEST_LABELS;
    share_close(&other);
    return has_sample && !covers_half(&coverage) && !share_visit(own, own->spans, widen_range, &coverage) &&
           !covers_half(&coverage);
}

/* Sorted input has its extremes at the first and the last rank. */
static bool misses_labels_of_others(struct invocation *invocation, const struct place *place, const struct share *own)
{
    int last = (int)own->catalog.summary->size - 1;
    return (place->rank != 0 && misses_labels_of(invocation, place->job, own, 0)) ||
           (place->rank != last && misses_labels_of(invocation, place->job, own, last));
}

static bool starts_within_a_file(const struct share *share)
{
    for (size_t i = 0; i < share->spans.count; i++)
        if (catalog_range(&share->catalog, share->spans.at[i].begin, share->spans.at[i].end).offset)
            return true;
    return false;
}

static const char *find_fault(struct invocation *invocation, const struct place *place, const struct share *share,
                              char *const *words)
{
    const Wire__InputSummary *input = share->catalog.summary;
    struct sample sample = {0};
    if (share_visit(share, share->spans, add_to_sample, &sample))
        return NULL;
    bool is_short = !sample.records || spans_bytes(share->spans) < input->bytes / input->size / SHORT_FACTOR;
    if (is_short && vw_needs_even_shares(words))
        return "it has little or none of the input, yet would count like the others in the average, as under --sgd; "
               "use `coordctl cat --interleave`";
    bool clips = vw_clips_to_own_labels(words) && !vw_option(words, "--initial_regressor");
    if (clips && !sample.records)
        return "it has none of the input, so its model would predict 0 for everything; use `coordctl cat "
               "--interleave`, or give all of VW's arguments to `coordctl vw-args --`";
    bool needs_like_labels = sample.records && (clips || vw_averages_many_passes(words));
    if (needs_like_labels && misses_labels_of_others(invocation, place, share))
        return "its labels are unlike another node's, as in sorted input, so the model would be worse than one "
               "process's; use `coordctl cat --interleave`";
    return NULL;
}

const char *vw_share_fault(struct invocation *invocation, const struct place *place, char *const *words)
{
    struct share share;
    const char *fault =
        share_open(invocation, place->job, place->rank, &share) ? NULL : find_fault(invocation, place, &share, words);
    share_close(&share);
    return fault;
}

bool vw_share_has_paragraphs_as_lines(struct invocation *invocation, const struct place *place, bool *is_cut)
{
    struct share share;
    struct sample sample = {0};
    bool has_paragraphs = !share_open(invocation, place->job, place->rank, &share) &&
                          share.catalog.dialect.format == &format_lines &&
                          !share_visit(&share, share.spans, add_to_sample, &sample) && sample.has_blank_line;
    *is_cut = has_paragraphs && (share.catalog.summary->spec->shuffle || starts_within_a_file(&share));
    share_close(&share);
    return has_paragraphs;
}
