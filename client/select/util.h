/* What every part of coord-select needs: memory, messages and random numbers. */
#ifndef CLIENT_SELECT_UTIL_H
#define CLIENT_SELECT_UTIL_H

#include <coordclient.h>
#include <stdbool.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum {
    MESSAGE_SIZE = 1024
};

/* Zeroed, aligned for vectors, and never NULL: without memory the program ends. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

/* A copy that is safe in a terminal and in JSON: control characters and stray bytes become \xNN. */
char *printable(const char *text, size_t length);

/* For "%.*s": the text's length, or if that is above `most`, that of the whole characters that fit. */
int clip(const char *text, int most);

/* Why the run cannot go on, if the cause is the user's table, options or conductor; else empty. */
extern char complaint[MESSAGE_SIZE];

/* Sets the complaint, and returns COORD_ERR_INPUT. */
coord_status complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Writes a line to standard error. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* SplitMix64's finaliser: every bit of the result depends on every bit of `bits`. */
static inline uint64_t scramble(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* From 0 to `bound` - 1, which fits in 32 bits. */
static inline size_t draw(uint64_t *state, size_t bound)
{
    return (scramble(*state += UINT64_C(0x9e3779b97f4a7c15)) >> 32) * bound >> 32;
}

#endif
