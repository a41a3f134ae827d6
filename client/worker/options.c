#include "client/worker/options.h"

#include "client/base/error.h"
#include "client/worker/environment.h"
#include "client/worker/launchers.h"
#include "client/worker/spec.h"
#include "proto/base/address.h"
#include "proto/base/text.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    DEFAULT_JOIN_TIMEOUT_MS = 600 * 1000,
    DEFAULT_TIMEOUT_MS = 1800 * 1000
};

/* An empty value counts as unset. */
static const char *choose(const char *option, const char *variable, const char *fallback)
{
    return option && *option ? option : environment_text(variable, fallback);
}

static coord_status read_seconds(double option, const char *variable, int64_t *ms)
{
    const double longest = 1e10; /* three centuries: as good as for ever */
    const char *text = environment_text(variable, NULL);
    if (!(option >= 0))
        return fail(COORD_ERR_ARGUMENT, "the option for %s must be a positive number of seconds", variable);
    if (option > 0)
        *ms = option < 0.001 ? 1 : (int64_t)((option < longest ? option : longest) * 1000);
    else if (text && !text_to_ms(text, ms))
        return fail(COORD_ERR_ARGUMENT, "%s must be a positive number of seconds, not \"%s\"", variable, text);
    return COORD_OK;
}

coord_status settings_join_timeout(double option, int64_t *ms)
{
    *ms = DEFAULT_JOIN_TIMEOUT_MS;
    return read_seconds(option, "COORD_JOIN_TIMEOUT", ms);
}

static coord_status read_job(const char *job, struct settings *settings)
{
    if (!job[strspn(job, "0123456789")]) {
        if (!text_to_number(job, INT64_MAX, &settings->job_id) || !settings->job_id)
            return fail(COORD_ERR_NO_JOB, "there is no job %s: ids start at 1, and a name is never all digits", job);
        return COORD_OK;
    }
    const char *fault = text_name_fault(job);
    if (fault)
        return fail(strlen(job) > LIMIT_NAME ? COORD_ERR_LIMIT : COORD_ERR_ARGUMENT, "the job name \"%.40s\" %s", job,
                    fault);
    snprintf(settings->job_name, sizeof settings->job_name, "%s", job);
    return COORD_OK;
}

static coord_status read_ports(const char *ports, struct settings *settings)
{
    if (!ports)
        return COORD_OK;
    char low_text[16];
    const char *dash = strchr(ports, '-');
    uint64_t low, high;
    snprintf(low_text, sizeof low_text, "%.*s", (int)strcspn(ports, "-"), ports);
    if (!text_to_number(low_text, UINT16_MAX, &low) || !text_to_number(dash ? dash + 1 : ports, UINT16_MAX, &high) ||
        !low || low > high)
        return fail(COORD_ERR_ARGUMENT, "COORD_PORTS must be a range such as 30000-30099, not \"%s\"", ports);
    settings->low_port = (uint16_t)low;
    settings->high_port = (uint16_t)high;
    return COORD_OK;
}

coord_status settings_network(const coord_options *options, struct settings *settings)
{
    const char *transport = choose(options->transport, "COORD_TRANSPORT", "auto");
    settings->tcp_only = !strcmp(transport, "tcp");
    if (!settings->tcp_only && strcmp(transport, "auto") != 0)
        return fail(COORD_ERR_ARGUMENT, "COORD_TRANSPORT must be auto or tcp, not \"%s\"", transport);

    char system_name[LIMIT_HOST + 1] = "";
    gethostname(system_name, LIMIT_HOST);
    const char *host = choose(options->host, "COORD_HOST", system_name);
    text_printable(settings->host, sizeof settings->host, host, strlen(host));

    const char *advertise = choose(options->advertise, "COORD_ADVERTISE", NULL);
    int family = advertise && strchr(advertise, ':') ? AF_INET6 : AF_INET;
    struct in6_addr binary;
    if (advertise && (inet_pton(family, advertise, &binary) != 1 ||
                      !inet_ntop(family, &binary, settings->advertise, sizeof settings->advertise)))
        return fail(COORD_ERR_ARGUMENT, "COORD_ADVERTISE must be an IP address, not \"%s\"", advertise);
    if (!strcmp(settings->advertise, "0.0.0.0") || !strcmp(settings->advertise, "::"))
        return fail(COORD_ERR_ARGUMENT, "COORD_ADVERTISE must be an address that peers can dial, not \"%s\"",
                    advertise);
    return read_ports(choose(options->ports, "COORD_PORTS", NULL), settings);
}

static coord_status read_source(const coord_options *options, struct settings *settings)
{
    const coord_source *source = options->struct_size > offsetof(coord_options, source) ? options->source : NULL;
    if (source && (source->struct_size < offsetof(coord_source, close) + sizeof source->close || !source->list ||
                   !source->open || !source->read || !source->close))
        return fail(COORD_ERR_ARGUMENT, "a coord_source needs its struct_size, and list, open, read and close");
    settings->source = source;
    return COORD_OK;
}

static coord_status read_wire_format(const coord_options *options, struct settings *settings)
{
    const char *option = options->struct_size > offsetof(coord_options, wire_format) ? options->wire_format : NULL;
    const char *format = choose(option, "COORD_WIRE_FORMAT", "float32");
    settings->narrows = !strcmp(format, "bfloat16");
    if (!settings->narrows && strcmp(format, "float32") != 0)
        return fail(COORD_ERR_ARGUMENT, "wire_format or COORD_WIRE_FORMAT must be float32 or bfloat16, not \"%s\"",
                    format);
    return COORD_OK;
}

coord_status settings_read(const coord_options *options, struct settings *settings)
{
    static const coord_options unset = COORD_OPTIONS_INIT;
    *settings = (struct settings){.timeout_ms = DEFAULT_TIMEOUT_MS};
    options = options ? options : &unset;
    /* A field added after job_options may be read only if struct_size covers it. */
    if (options->struct_size < offsetof(coord_options, job_options) + sizeof options->job_options)
        return fail(COORD_ERR_ARGUMENT, "coord_options must start from COORD_OPTIONS_INIT");
    settings->address = choose(options->address, "COORD_ADDRESS", DEFAULT_ADDRESS);
    settings->key_file = choose(options->key_file, "COORD_KEY_FILE", NULL);
    settings->interrupt_fd = options->interrupt_fd;
    snprintf(settings->launcher, sizeof settings->launcher, "%s", environment_text("COORD_LAUNCHER", ""));
    const char *job = choose(options->job, "COORD_JOB", NULL);
    coord_status status;
    if ((status = job ? read_job(job, settings) : COORD_OK) ||
        (status = environment_count(options->rank, -1, "COORD_RANK", &settings->rank)) ||
        (status = environment_count(options->size, 0, "COORD_SIZE", &settings->size)) ||
        (status = launchers_complete(settings)) ||
        (status = settings_join_timeout(options->join_timeout, &settings->join_timeout_ms)) ||
        (status = read_seconds(options->timeout, "COORD_TIMEOUT", &settings->timeout_ms)) ||
        (status = settings_network(options, settings)) || (status = read_source(options, settings)) ||
        (status = read_wire_format(options, settings)))
        return status;
    if (settings->size && settings->rank >= settings->size)
        return fail(COORD_ERR_ARGUMENT, "there is no rank %d in a job of size %d: ranks start at 0", settings->rank,
                    settings->size);
    return options->job_options ? spec_parse(options->job_options, &settings->spec) : COORD_OK;
}
