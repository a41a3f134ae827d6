#include "client/select/cells.h"

#include "client/select/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

/* Takes one of `words`, which end in NULL, off the start or the end of the cell. */
static bool take(struct cell *cell, const char *const *words, bool from_end)
{
    for (; cell->length && *words; words++) {
        size_t length = strlen(*words);
        if (length <= cell->length && !memcmp(cell->text + (from_end ? cell->length - length : 0), *words, length)) {
            cell->text += from_end ? 0 : length;
            cell->length -= length;
            return true;
        }
    }
    return false;
}

static struct cell trim(struct cell cell)
{
    static const char *const spaces[] = {" ", "\t", NO_BREAK_SPACE, NULL};
    while (cell.length && (signed char)cell.text[0] <= ' ' && take(&cell, spaces, false))
        ;
    while (cell.length && (signed char)cell.text[cell.length - 1] <= ' ' && take(&cell, spaces, true))
        ;
    return cell;
}

/* Cuts the cell that starts at `at`, and returns where it ends. */
static const char *cut(const char *at, const char *end, char delimiter, struct cell *cell, struct row *row)
{
    while (at < end && *at == ' ')
        at++;
    bool quoted = at < end && *at == '"';
    const char *start = at += quoted;
    if (quoted) {
        while (at < end && (*at != '"' || (at + 1 < end && at[1] == '"')))
            at += 1 + (*at == '"');
        row->fault = at == end ? ROW_OPEN_QUOTE : ROW_SOUND;
    } else {
        for (; at < end && *at != delimiter; at++)
            if (*at == '\n' || *at == '\r')
                row->fault = ROW_LINE_END;
    }
    *cell = trim((struct cell){start, at - start, quoted});
    if (quoted && !row->fault)
        for (at++; at < end && *at != delimiter; at++)
            if (*at != ' ')
                row->fault = *at == '\n' || *at == '\r' ? ROW_LINE_END : row->fault ? row->fault : ROW_AFTER_QUOTE;
    return at;
}

struct row cells_split(const char *text, size_t length, char delimiter, struct cell *cells, size_t room)
{
    struct row row = {0};
    /* Spaces in a run are one delimiter, so an empty cell at the end would hide one that is missing further left. */
    while (delimiter == ' ' && length && text[length - 1] == ' ')
        length--;
    for (const char *at = text, *end = text + length;; at++) {
        struct cell cell;
        at = cut(at, end, delimiter, &cell, &row);
        if (row.count < room)
            cells[row.count] = cell;
        row.count++;
        row.filled = cell.length ? row.count : row.filled;
        if (at == end || row.fault)
            return row;
    }
}

static bool spells(struct cell cell, const char *word)
{
    return cell.length == strlen(word) && !strncasecmp(cell.text, word, cell.length);
}

bool cell_is_missing(struct cell cell, bool among_words)
{
    static const char *const always[] = {"", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "\\N"};
    static const char *const among_numbers[] = {"None", "-NaN", "?", ".", "-", "--", "–", "—"};
    _Static_assert(LENGTH(always) == LENGTH(among_numbers), "one loop reads both");
    for (size_t i = 0; i < LENGTH(always); i++)
        if (spells(cell, always[i]) || (!among_words && spells(cell, among_numbers[i])))
            return true;
    return false;
}

/* Most cells are a sign, a few digits and a mark. Up to 15 digits, one division gives what strtod would. */
static double plain_number(struct cell cell, char mark)
{
    bool negative = cell.text[0] == '-', marked = false;
    int64_t digits = 0, divisor = 1;
    size_t count = 0;
    for (size_t i = negative; i < cell.length; i++) {
        if (cell.text[i] == mark && !marked) {
            marked = true;
            continue;
        }
        if (!is_digit(cell.text[i]) || ++count > 15)
            return NAN;
        digits = digits * 10 + (cell.text[i] - '0');
        divisor *= marked ? 10 : 1;
    }
    return count ? (double)(negative ? -digits : digits) / (double)divisor : NAN;
}

/* Digits, perhaps in groups of three, then whatever strtod takes as a fraction and an exponent. */
static double unsigned_number(struct cell cell, char mark)
{
    const char *const separators[] = {mark == '.' ? "," : ".", " ", "'", "’", NO_BREAK_SPACE, "\xe2\x80\xaf", NULL};
    char text[400], *end; /* room for any double that printf writes with %f */
    size_t used = 0, run = 0, groups = 0;
    if (!cell.length || cell.length >= sizeof text || (!is_digit(cell.text[0]) && cell.text[0] != mark))
        return NAN;
    for (;; groups++) {
        for (run = 0; cell.length && is_digit(*cell.text); run++, cell.length--)
            text[used++] = *cell.text++;
        if (groups && run != 3)
            return NAN;
        if (!run || run > 3 || text[0] == '0' || !take(&cell, separators, false))
            break;
    }
    for (size_t i = 0; i < cell.length; i++) {
        if (cell.text[i] != mark && !is_digit(cell.text[i]) && !strchr("eE+-", cell.text[i]))
            return NAN;
        text[used++] = cell.text[i] == mark ? '.' : cell.text[i];
    }
    text[used] = '\0';
    double value = strtod(text, &end);
    return end == text + used && isfinite(value) ? value : NAN;
}

double cell_number(struct cell cell, char mark)
{
    static const char *const units[] = {"$", "€", "£", "¥", NULL}, *const percent[] = {"%", NULL};
    static const char *const minus[] = {"-", "−", NULL}, *const plus[] = {"+", NULL};
    double value = cell.length ? plain_number(cell, mark) : NAN;
    if (!isnan(value) || !cell.length)
        return value;
    if (spells(cell, "true") || spells(cell, "false"))
        return spells(cell, "true");
    bool negative = cell.length > 2 && cell.text[0] == '(' && cell.text[cell.length - 1] == ')'; /* as in accounts */
    if (negative)
        cell = (struct cell){cell.text + 1, cell.length - 2, false};
    negative = negative || (!take(&cell, plus, false) && (take(&cell, minus, false) || take(&cell, minus, true)));
    double divisor = take(&cell, percent, true) ? 100 : 1;
    if (take(&cell, units, false) || take(&cell, units, true)) {
        cell = trim(cell);
        negative = negative || take(&cell, minus, false);
    }
    value = unsigned_number(trim(cell), mark) / divisor;
    return negative ? 0 - value : value;
}

char *cell_name(struct cell cell)
{
    char *name = printable(cell.text, cell.length), *end = name;
    for (const char *at = name; *at; at += 1 + (cell.quoted && at[0] == '"' && at[1] == '"'), end++)
        *end = *at;
    *end = '\0';
    return name;
}
