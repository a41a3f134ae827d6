// The list of jobs, and the daemon's use of its budgets.
import {address} from "./address.js";
import {element} from "./dom.js";
import {choiceField, hint, meter, note, pager, progressMeter, searchForm, section, state, table, textField}
    from "./widgets.js";
import {count, date, duration, number, size} from "./words.js";

export const JOBS_SHOWN = 100;
const STATES = ["open", "forming", "running", "recovering", "ended", "succeeded", "failed", "cancelled", "unknown",
                "released"];

const link = (job, text) => text && element("a", {href: "#" + job.id}, text);

function detail(job) {
    if (job.outline) return element("span", {class: "dim"}, "details are private");
    return job.cause?.message || job.late || (job.missing && "waiting for " + job.missing) ||
        job.timing?.finding?.message;
}

const JOB_COLUMNS = [
    {heading: "Id", cell: job => link(job, job.id)},
    {heading: "Name", kind: "name", cell: job => link(job, job.name)},
    {heading: "Owner", kind: "name", cell: job => job.owner},
    {heading: "State", cell: job => state(job.state)},
    {heading: "Workers", kind: "wraps", cell: job => [
        `${number(job.joined)}/${number(job.size)}`,
        job.workers_lost > 0 && [", ", element("b", {class: "state", "data-state": "lost"},
                                               number(job.workers_lost) + " lost")]]},
    {heading: "Progress", cell: job => progressMeter(job.progress)},
    {heading: "Operations", cell: job => job.operations > 0 && number(job.operations)},
    {heading: "Created", cell: job => date(job.created_ms)},
    {heading: "Lasted", kind: "wraps", cell: job => job.ended && duration(job.ended_ms - job.created_ms)},
    {heading: "Detail", kind: "prose", cell: detail},
];

const budgetColumn = (heading, field, format) => ({heading, cell: usage => {
    const used = usage[field], limit = usage[field + "_limit"];
    return limit ? meter(used / limit, `${format(used)} of ${format(limit)}`) : format(used);
}});

const BUDGET_COLUMNS = [
    {heading: "Used by", kind: "name", cell: usage => usage.user ? "user " + usage.user : "all jobs"},
    budgetColumn("Memory", "memory", size),
    budgetColumn("Disk", "disk", size),
    budgetColumn("Open jobs", "open_jobs", number),
    budgetColumn("Connections", "connections", number),
];

function summary({open, ended}) {
    const {name, owner, state} = address().query;
    const split = `${number(open)} open, ${number(ended)} ended`;
    if (!name && !owner && !state)
        return hint(open + ended ? split : ["No jobs yet. Start one with ", element("code", {}, "coordctl run"), "."]);
    return hint(open + ended ? `${count(open + ended, "job matches", "jobs match")}: ${split}. ` : "No job matches. ",
                element("a", {href: "#"}, "Show all"));
}

export function drawList({jobs, found, daemon, drained_hosts, total, shares, disk_full}) {
    return [
        element("h1", {}, "Jobs"),
        searchForm(textField("Name", "name"), textField("Owner", "owner"), choiceField("State", "state", STATES)),
        summary(found),
        note("waiting", "The daemon's disk is full", disk_full ? "it refuses new jobs, workers and shared state" : ""),
        note("waiting", "Drained hosts", drained_hosts.join(", ")),
        note("waiting", "Last refused Vowpal Wabbit node", daemon.vw_refusal),
        pager(found.open + found.ended, JOBS_SHOWN),
        element("div", {id: "jobs"}, table(JOB_COLUMNS, jobs, job => job.id)),
        pager(found.open + found.ended, JOBS_SHOWN),
        section("budgets", "The daemon's budgets", table(BUDGET_COLUMNS, [total, ...shares], usage => usage.user)),
    ];
}
