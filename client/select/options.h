/* The command line. */
#ifndef CLIENT_SELECT_OPTIONS_H
#define CLIENT_SELECT_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LIMIT_KEEP = 1000,      /* a fit takes the square of it for each row */
    LIMIT_COLUMNS = 100000, /* also stops a file that is one long line */
    LIMIT_CLASSES = 256,    /* more means that the label is a name or free text */
    LIMIT_CANDIDATES = 10000
};

/* Ends in NULL. */
struct words {
    const char **at;
    size_t count;
};

struct options {
    const char *label, *output, *conductor;
    const char *model, *delimiter, *decimal; /* NULL: as the table suggests */
    struct words force, exclude, categorical, job;
    uint64_t keep, seed, population, generations, patience, rows;
    double cross, mutate, sample, quorum, round_timeout;
    bool quiet;
};

/* Exits after --help, --version or a mistake. */
void options_parse(int argc, char **argv, struct options *options);
/* Says the complaint, which is about an option, and exits. */
_Noreturn void options_refuse(void);

void options_free(struct options *options);

#endif
