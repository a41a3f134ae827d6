#include "client/worker/environment.h"

#include "client/base/error.h"
#include "proto/base/text.h"
#include "proto/limits.h"

#include <stdio.h>
#include <stdlib.h>

const char *environment_text(const char *variable, const char *fallback)
{
    const char *value = getenv(variable);
    return value && *value ? value : fallback;
}

coord_status environment_count(int option, int unset, const char *variable, int *count)
{
    const char *text = environment_text(variable, NULL);
    char given[16];
    *count = unset;
    if (option != unset) {
        snprintf(given, sizeof given, "%d", option);
        text = given;
    }
    if (!text)
        return COORD_OK;
    uint64_t value;
    int least = unset + 1, most = LIMIT_WORKERS + unset;
    if (!text_to_number(text, UINT64_MAX, &value) || value < (uint64_t)least)
        return fail(COORD_ERR_ARGUMENT, "%s must be a whole number from %d, not \"%s\"", variable, least, text);
    if (value > (uint64_t)most)
        return fail(COORD_ERR_LIMIT, "%s is %s, past the limit of 65,536 workers in a job", variable, text);
    *count = (int)value;
    return COORD_OK;
}
