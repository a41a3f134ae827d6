#include "client/input/format.h"

#include "client/base/error.h"
#include "proto/base/text.h"

#include <inttypes.h>
#include <string.h>

enum {
    DEFAULT_MAX_RECORD = 256 << 20, /* any real record fits, and a file without line ends cannot exhaust memory */
    BUFFER_SIZE = 128 << 10,        /* few system calls, and the bytes are still in the cache when they are cut */
};

static const struct format *const formats[] = {
    &format_lines, &format_csv, &format_paragraphs, &format_fixed, &format_whole, &format_parquet, NULL,
};

static coord_status parse_format(const char *text, struct dialect *dialect)
{
    char known[128] = "";
    for (const struct format *const *at = formats; *at; at++) {
        size_t length = strlen((*at)->name);
        bool sized = (*at)->entry == ENTER_AT_MULTIPLE;
        dialect->format = *at;
        if (!sized && !strcmp(text, (*at)->name))
            return COORD_OK;
        if (sized && !strncmp(text, (*at)->name, length) && text[length] == ':')
            return text_to_number(text + length + 1, UINT64_MAX, &dialect->record_size) && dialect->record_size
                       ? COORD_OK
                       : fail(COORD_ERR_ARGUMENT, "--format '%s': the size must be a whole number from 1", text);
        text_append(known, sizeof known, "%s%s%s", at == formats ? "" : ", ", (*at)->name, sized ? ":BYTES" : "");
    }
    return fail(COORD_ERR_ARGUMENT, "--format '%s' is not one of: %s", text, known);
}

coord_status dialect_parse(const Wire__InputSpec *spec, struct dialect *dialect)
{
    *dialect = (struct dialect){
        .max_record = spec->max_record ? spec->max_record : DEFAULT_MAX_RECORD,
        .skip_lines = spec->skip_lines,
        .delimiter = spec->delimiter[0] ? spec->delimiter[0] : ',',
        .escape = spec->escape[0],
        .has_header = spec->header,
        .trusts_header = spec->trust_header,
        .buffer_size = BUFFER_SIZE,
    };
    coord_status status = parse_format(spec->format[0] ? spec->format : format_lines.name, dialect);
    if (status)
        return status;
    const struct format *format = dialect->format;
    const char *unsuited = spec->header && !format->same_header              ? "--header"
                           : spec->skip_lines && !format->text               ? "--skip-lines"
                           : dialect->delimiter != ',' && !format->delimited ? "--delimiter"
                           : dialect->escape && !format->delimited           ? "--escape"
                                                                             : NULL;
    if (dialect_has_rows(dialect) && spec->manifest.len)
        return fail(COORD_ERR_ARGUMENT, "--manifest does not apply to --format parquet; name the files with --input");
    if (unsuited)
        return fail(COORD_ERR_ARGUMENT, "%s does not apply to --format %s; choose another, such as csv", unsuited,
                    format->name);
    if (spec->trust_header && !spec->header)
        return fail(COORD_ERR_ARGUMENT, "--trust-header needs --header");
    if (strlen(spec->delimiter) > 1 || strchr("\"\r\n", dialect->delimiter))
        return fail(COORD_ERR_ARGUMENT, "--delimiter must be one byte, and not a quote or a line end");
    if (strlen(spec->escape) > 1 || strpbrk(spec->escape, "\r\n") || dialect->escape == dialect->delimiter)
        return fail(COORD_ERR_ARGUMENT, "--escape must be one byte, and not the delimiter or a line end");
    if (dialect->record_size > dialect->max_record)
        return fail(COORD_ERR_ARGUMENT,
                    "--format %s is past the limit of %" PRIu64 " bytes a record; raise --max-record", spec->format,
                    dialect->max_record);
    return COORD_OK;
}
