#include "proto/base/text.h"

#include "proto/base/lengths.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The length of the printable character at `text`, or 0. The C library's decoders depend on the caller's locale. */
static size_t printable_length(const unsigned char *text, size_t length)
{
    static const uint32_t smallest[] = {0, 0, 0xa0, 0x800, 0x10000}; /* below: overlong, or a C1 control */
    if (text[0] < 0x80)
        return text[0] >= 0x20 && text[0] != 0x7f;
    size_t bytes = text[0] >= 0xf8 ? 0 : text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : text[0] >= 0xc0 ? 2 : 0;
    if (!bytes || bytes > length)
        return 0;
    uint32_t code = text[0] & (0x7fU >> bytes);
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[bytes] || code > 0x10ffff || surrogate ? 0 : bytes;
}

char *text_printable(char *out, size_t size, const void *text, size_t length)
{
    const unsigned char *in = text;
    size_t used = 0;
    size_t cut = 0; /* the last character boundary that leaves room for the dots */
    for (size_t at = 0; at < length;) {
        size_t bytes = printable_length(in + at, length - at);
        if (used + (bytes ? bytes : 4) >= size) {
            memcpy(out + cut, "...", 4);
            return out;
        }
        if (bytes)
            memcpy(out + used, in + at, bytes);
        else
            snprintf(out + used, 5, "\\x%02x", in[at]);
        used += bytes ? bytes : 4;
        at += bytes ? bytes : 1;
        if (used + 4 <= size)
            cut = used;
    }
    out[used] = '\0';
    return out;
}

const char *text_name_fault(const char *name)
{
    size_t length = strlen(name);
    if (!length)
        return "is empty";
    if (length > LIMIT_NAME)
        return "is longer than the limit of 128 bytes";
    for (size_t at = 0, bytes; at < length; at += bytes) {
        bytes = printable_length((const unsigned char *)name + at, length - at);
        if (!bytes)
            return "must be UTF-8 without control characters";
    }
    return NULL;
}

bool text_to_number(const char *text, uint64_t max, uint64_t *number)
{
    uint64_t value = 0;
    for (const char *at = text; *at; at++)
        if (*at < '0' || *at > '9' || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, (uint64_t)(*at - '0'), &value))
            return false;
    if (!*text || value > max)
        return false;
    *number = value;
    return true;
}

bool text_to_ms(const char *text, int64_t *ms)
{
    static const char digits[] = "0123456789";
    size_t whole = strspn(text, digits);
    const char *fraction = text + whole + (text[whole] == '.');
    size_t places = strspn(fraction, digits);
    if (fraction[places] || whole > 10) /* three centuries */
        return false;
    int64_t value = 0;
    for (size_t i = 0; i < whole + 3; i++)
        value = value * 10 + (i < whole ? text[i] - '0' : i - whole < places ? fraction[i - whole] - '0' : 0);
    if (value)
        *ms = value;
    return value > 0;
}

void text_append(char *out, size_t size, const char *format, ...)
{
    size_t used = strlen(out);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out + used, size - used, format, arguments);
    va_end(arguments);
}

char *text_ranks(char *out, size_t size, const char *noun, const bool *chosen, size_t count)
{
    enum {
        ROOM = 32
    }; /* for one more run and the closing words */
    size_t left = 0;
    for (size_t rank = 0; rank < count; rank++)
        left += chosen[rank];
    out[0] = '\0';
    if (left)
        text_append(out, size, "%s%s", noun, left > 1 ? "s" : "");
    const char *separator = " ";
    for (size_t rank = 0; left; rank++) {
        if (!chosen[rank])
            continue;
        if (strlen(out) + ROOM > size) {
            text_append(out, size, " and %zu more", left);
            break;
        }
        size_t run = 1;
        while (rank + run < count && chosen[rank + run])
            run++;
        text_append(out, size, "%s%zu", separator, rank);
        separator = ", ";
        left--;
        if (run >= 3) {
            rank += run - 1;
            left -= run - 1;
            text_append(out, size, "-%zu", rank);
        }
    }
    return out;
}

char *text_label(char out[TEXT_LABEL], const char *noun, int rank, const char *host, uint32_t pid)
{
    if (rank >= 0)
        snprintf(out, TEXT_LABEL, "%s %d (host %s", noun, rank, host);
    else
        snprintf(out, TEXT_LABEL, "a worker (host %s", host);
    if (pid)
        text_append(out, TEXT_LABEL, ", pid %u", pid);
    text_append(out, TEXT_LABEL, ")");
    return out;
}

uint64_t text_hash(uint64_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

bool text_is_among(const char *text, char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!strcmp(texts[i], text))
            return true;
    return false;
}
