#include "client/select/util.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char complaint[MESSAGE_SIZE];

void *allocate(size_t count, size_t size)
{
    void *memory;
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || posix_memalign(&memory, 64, bytes ? bytes : 1)) {
        say("out of memory; give fewer rows, --exclude columns, or use more hosts");
        exit(EXIT_FAILURE);
    }
    return memset(memory, 0, bytes);
}

char *printable(const char *text, size_t length)
{
    json_t *utf8 = json_stringn(text, length);
    char *copy = allocate(length + 1, 4), *end = copy;
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = text[i];
        if (utf8 && byte == 0xc2 && (unsigned char)text[i + 1] < 0xa0) /* the controls from U+0080 */
            end += sprintf(end, "\\xc2\\x%02x", (unsigned char)text[++i]);
        else
            end += sprintf(end, byte < ' ' || byte == 0x7f || (byte > 0x7f && !utf8) ? "\\x%02x" : "%c", byte);
    }
    json_decref(utf8);
    return copy;
}

int clip(const char *text, int most)
{
    int length = (int)strnlen(text, most);
    while (length && (text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

coord_status complain(const char *format, ...)
{
    char text[MESSAGE_SIZE + 1]; /* with the first byte that does not fit, for clip */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *safe = printable(text, clip(text, MESSAGE_SIZE - 1));
    snprintf(complaint, sizeof complaint, "%.*s", clip(safe, MESSAGE_SIZE - 1), safe);
    free(safe);
    return COORD_ERR_INPUT;
}

void say(const char *format, ...)
{
    char text[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "coord-select: %s\n", text);
}
