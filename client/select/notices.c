#include "client/select/notices.h"

#include "client/select/util.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Numbers that rise, such as years, may well be names. */
static bool header_is_data(const struct survey *survey, const struct table *table)
{
    bool numbers = survey->sheet.has_header, rising = true;
    double before = -1;
    for (size_t j = 0; numbers && j < table->width - table->forced; j++) {
        const struct usable_column *column = &table->columns[j];
        if (column->categorical)
            continue;
        struct cell name = {column->name, strlen(column->name), false};
        double value = cell_number(name, MARKS[survey->columns[column->place].mark]);
        numbers = !isnan(value);
        rising &= value > before;
        before = value;
    }
    return numbers && !rising;
}

enum {
    MOST_SAMPLES = 5 /* with ten long names, more would not fit in a message */
};

enum notice {
    NOTICE_IDENTIFIER,
    NOTICE_NUMBERING,
    NOTICE_CONSTANT,
    NOTICE_UNNAMED,
    NOTICE_TEXT,
    NOTICE_MIXED,
    NOTICE_DOUBTFUL,
    NOTICE_NONE
};

static enum notice notice_of(const struct survey *survey, size_t i)
{
    const struct column *column = &survey->columns[i];
    switch (column->role) {
    case IDENTIFIER:
        return NOTICE_IDENTIFIER;
    case NUMBERING:
        return NOTICE_NUMBERING;
    case CONSTANT:
        return NOTICE_CONSTANT;
    case UNNAMED:
        return NOTICE_UNNAMED;
    case FREE:
    case FORCED:
        if (column->doubtful)
            return NOTICE_DOUBTFUL;
        if (!column->words || column->declared)
            return NOTICE_NONE;
        return survey->counts[i].numbers[column->mark] ? NOTICE_MIXED : NOTICE_TEXT;
    default:
        return NOTICE_NONE;
    }
}

static void give_column_notices(const struct survey *survey)
{
    static const struct {
        const char *verb, *kind, *rest;
    } texts[] = {
        [NOTICE_IDENTIFIER] = {"left out", "identifier ", ", whose values hardly repeat"},
        [NOTICE_NUMBERING] = {"left out", "", " numbering the rows by label, which --force would keep"},
        [NOTICE_CONSTANT] = {"left out", "constant ", ""},
        [NOTICE_UNNAMED] = {"left out", "unnamed ", ""},
        [NOTICE_TEXT] = {"took", "text ", " as categories"},
        [NOTICE_MIXED] = {"took", "", " of both text and numbers as categories"},
        [NOTICE_DOUBTFUL] = {"kept", "",
                             " whose values seldom repeat; an identifier may give the label away, so --exclude any"},
    };
    for (enum notice notice = 0; notice < NOTICE_NONE; notice++) {
        char list[MESSAGE_SIZE] = "";
        size_t count = 0, used = 0;
        for (size_t i = 0; i < survey->sheet.width; i++) {
            const char *name = survey->sheet.names[i];
            if (notice_of(survey, i) != notice || count++ >= 10)
                continue;
            used += !*name ? sprintf(list + used, ", number %zu", i + 1)
                           : sprintf(list + used, ", %.*s", clip(name, 60), name);
            if (notice == NOTICE_IDENTIFIER && count <= MOST_SAMPLES)
                used += sprintf(list + used, " (as '%s')", survey->columns[i].sample.text);
        }
        if (count)
            say("%s %zu %scolumn%s%s:%s%s", texts[notice].verb, count, texts[notice].kind, count > 1 ? "s" : "",
                texts[notice].rest, list + 1, count > 10 ? ", ..." : "");
        if (count && notice == NOTICE_IDENTIFIER)
            say("%s", IDENTIFIER_REMEDY);
    }
}

void notices_give(const struct survey *survey, const struct table *table)
{
    give_column_notices(survey);
    int64_t empty = 0, unlabelled = survey->rows[0] + survey->rows[1] - (int64_t)table->total;
    for (size_t j = 0; j < table->width; j++)
        if (!table->columns[j].categorical)
            empty += survey->rows[0] - survey->counts[table->columns[j].place].filled;
    if (unlabelled)
        say("rows left out for want of a label: %jd", (intmax_t)unlabelled);
    if (empty)
        say("empty cells that count as their column's mean: %jd", (intmax_t)empty);
    if (header_is_data(survey, table))
        say("the columns' names are numbers; if the first line is data, leave out --header");
    if (table->case_clash && survey->columns[survey->label].words)
        say("some labels differ only in upper and lower case, and count as different classes");
    if (table->rows.classes && table->rarest == 1)
        say("a class has only one row, so it cannot be learnt; it may be a misspelling%s",
            survey->sheet.has_header ? "" : ", or a header that needs --header");
    const struct column *label = &survey->columns[survey->label];
    if (table->outlier)
        say("one row's label, %.15g, outweighs all others in the loss; remove the row if it is a total or a mistake",
            table->outlier > 0 ? label->high : label->low);
}
