/* Text that came from users or from the wire, made safe for logs, terminals and JSON. */
#ifndef PROTO_BASE_TEXT_H
#define PROTO_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Copies `length` bytes as one line of valid UTF-8: control characters and stray bytes become \xNN. Text that does not
 * fit is cut and ends in "...". Applying it twice changes nothing more. Returns `out`; `size` is at least 8. */
char *text_printable(char *out, size_t size, const void *text, size_t length);

/* Why `name` cannot name a job, a value or the like, as in "is empty"; NULL if it can. */
const char *text_name_fault(const char *name);

/* Parses decimal digits, and nothing else, up to `max`. */
bool text_to_number(const char *text, uint64_t max, uint64_t *number);

/* Parses a positive number of seconds, such as "0.5", whatever the locale. */
bool text_to_ms(const char *text, int64_t *ms);

/* Appends to the string in `out`, cutting what does not fit. */
void text_append(char *out, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Writes the ranks r below `count` with chosen[r] set: "rank 2", "ranks 4, 23, 25-35", or "" if there are none. A list
 * that does not fit ends in "and 12 more". `noun` is "rank" or the like. Returns `out`; `size` is at least 64. */
char *text_ranks(char *out, size_t size, const char *noun, const bool *chosen, size_t count);

enum {
    TEXT_LABEL = 320 /* holds the longest name of a host */
};

/* Names a worker: "rank 3 (host b, pid 12)". `noun` is "rank" or the like. A negative rank gives "a worker", and pid 0
 * is left out. Returns `out`. */
char *text_label(char out[TEXT_LABEL], const char *noun, int rank, const char *host, uint32_t pid);

/* FNV-1a, for digests that guard against accidents. Start from TEXT_HASH_START. */
#define TEXT_HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t text_hash(uint64_t hash, const void *data, size_t size);

bool text_is_among(const char *text, char *const *texts, size_t count);

#endif
