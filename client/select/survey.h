/* What is known of each column of the file while the table is loaded. */
#ifndef CLIENT_SELECT_SURVEY_H
#define CLIENT_SELECT_SURVEY_H

#include "client/select/options.h"
#include "client/select/sheet.h"

#define MARKS ".,"
#define IDENTIFIER_REMEDY "to use amounts or times, write them as plain numbers, with no unit, and not as --categorical"

/* The arrays have an entry for each of MARKS. */
struct counts {
    int64_t filled, numbers[2], fractions[2];
    int64_t ambiguous; /* other numbers by the one mark than by the other, as 1,234 */
};

struct bounds {
    double above[2], below[2]; /* the greatest value, and the greatest negated value */
};

enum role {
    FREE,
    FORCED,
    LABEL,
    EXCLUDED,
    IDENTIFIER,
    NUMBERING,
    CONSTANT,
    UNNAMED,
    UNUSED
};

enum {
    SAMPLE_SIZE = 32 /* a timestamp fits */
};

/* The cell whose category has the greatest hash: a typical one, and the same however the rows are shared. */
struct sample {
    uint32_t category;
    char text[SAMPLE_SIZE]; /* printable */
};

struct column {
    enum role role;
    int mark;
    bool words, unsure; /* it holds mostly text; its mark is a guess that matters */
    bool declared;      /* by --categorical */
    bool doubtful;      /* it is usable, but may be an identifier */
    double low, high;
    struct sample sample; /* of this worker's rows; for an identifier, in the end, of all */
};

struct survey {
    struct sheet sheet;
    const struct options *options;
    struct counts *counts;
    struct bounds *bounds;
    struct column *columns;
    size_t label, own_rows;
    int64_t rows[2]; /* with and without a label */
};

#endif
