#include "daemon/ops/metrics.h"

#include "daemon/net/old_keys.h"

#include <inttypes.h>
#include <string.h>

struct series {
    const char *name; /* a counter's ends in _total */
    const char *help; /* NULL for a further series of the metric above */
    const char *labels;
    uint64_t value;
};

void metrics_write(const struct net *net, struct evbuffer *out)
{
    struct core_totals totals = net->last_totals;
    if (net->core)
        core_totals(net->core, &totals);
    const struct series all[] = {
        {"build_info", "The daemon's release.", "{version=\"" COORD_VERSION "\"}", 1},
        {"store_failing", "1 while the daemon cannot store its state.", "", net->cannot_store},
        {"connections", "Open connections, without HTTP.", "", net->connections},
        {"connections_with_previous_key", "Open connections that were made with an earlier cluster's key.", "",
         old_keys_count(net)},
        {"connections_turned_away_total", "Connections closed for a wrong key, bad input or a missed deadline.", "",
         net->turned_away},
        {"requests_total", "Requests served, heartbeats included.", "", totals.requests},
        {"jobs_open", "Jobs that have not ended.", "{state=\"forming\"}", totals.jobs_forming},
        {"jobs_open", NULL, "{state=\"running\"}", totals.jobs_running},
        {"jobs_open", NULL, "{state=\"recovering\"}", totals.jobs_recovering},
        {"jobs_created_total", "Jobs created.", "", totals.jobs_created},
        {"jobs_ended_total", "Jobs that have ended.", "{state=\"succeeded\"}", totals.jobs_succeeded},
        {"jobs_ended_total", NULL, "{state=\"failed\"}", totals.jobs_failed},
        {"jobs_ended_total", NULL, "{state=\"cancelled\"}", totals.jobs_cancelled},
        {"jobs_ended_total", NULL, "{state=\"unknown\"}", totals.jobs_unknown},
        {"jobs_ended_total", NULL, "{state=\"released\"}", totals.jobs_released},
        {"generations_total", "Generations formed.", "", totals.generations},
        {"workers", "Workers in open jobs.", "", totals.workers},
        {"workers_late", "Workers that are holding up a collective.", "", totals.workers_late},
        {"workers_unresponsive", "Workers silent for longer than unresponsive_after.", "", totals.workers_unresponsive},
        {"workers_lost_total", "Workers that died or were cut off.", "", totals.workers_lost},
        {"workers_retired_total", "Workers that left at a commit, on request.", "", totals.workers_retired},
        {"joins_refused_total", "Workers that were refused a place in a job.", "", totals.joins_refused},
        {"worker_seconds_total", "Where the time of all workers went.", "{activity=\"computing\"}",
         (uint64_t)totals.worker_seconds.computing},
        {"worker_seconds_total", NULL, "{activity=\"reading\"}", (uint64_t)totals.worker_seconds.reading},
        {"worker_seconds_total", NULL, "{activity=\"waiting\"}", (uint64_t)totals.worker_seconds.waiting},
        {"worker_seconds_total", NULL, "{activity=\"moving\"}", (uint64_t)totals.worker_seconds.moving},
        {"worker_seconds_total", NULL, "{activity=\"committing\"}", (uint64_t)totals.worker_seconds.committing},
        {"worker_seconds_total", NULL, "{activity=\"recovering\"}", (uint64_t)totals.worker_seconds.recovering},
        {"input_bytes_total", "Input that workers have read, as stored.", "", totals.bytes_read},
        {"input_records_total", "Records that workers have read.", "", totals.records_read},
        {"moved_bytes_total", "The data of workers' collectives and sends.", "", totals.bytes_moved},
        {"jobs_held_back", "Open jobs whose status has a finding.", "{finding=\"slow_rank\"}",
         totals.jobs_with_finding[FINDING_SLOW_RANK]},
        {"jobs_held_back", NULL, "{finding=\"uneven_input\"}", totals.jobs_with_finding[FINDING_UNEVEN_INPUT]},
        {"jobs_held_back", NULL, "{finding=\"slow_input\"}", totals.jobs_with_finding[FINDING_SLOW_INPUT]},
        {"jobs_held_back", NULL, "{finding=\"slow_network\"}", totals.jobs_with_finding[FINDING_SLOW_NETWORK]},
        {"jobs_held_back", NULL, "{finding=\"slow_commits\"}", totals.jobs_with_finding[FINDING_SLOW_COMMITS]},
        {"memory_used_bytes", "Memory that counts towards memory_budget.", "", totals.memory_used},
        {"memory_budget_bytes", "The memory budget.", "", net->config->memory_budget},
        {"disk_used_bytes", "Disk that counts towards disk_budget.", "", totals.disk_used},
        {"disk_budget_bytes", "The disk budget.", "", net->config->disk_budget},
        {"disk_full", "1 while the state's file system has no room for new jobs or data.", "", totals.disk_full},
        {"budget_refusals_total", "Requests refused for a budget, a user's share or a full disk.", "",
         totals.budget_refusals},
    };
    for (const struct series *series = all; series < all + sizeof all / sizeof *all; series++) {
        if (series->help)
            evbuffer_add_printf(out, "# HELP coordinatord_%s %s\n# TYPE coordinatord_%s %s\n", series->name,
                                series->help, series->name, strstr(series->name, "_total") ? "counter" : "gauge");
        evbuffer_add_printf(out, "coordinatord_%s%s %" PRIu64 "\n", series->name, series->labels, series->value);
    }
}
