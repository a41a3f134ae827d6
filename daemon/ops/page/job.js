// One job: its facts, what is wrong with it, and then the drawings and the workers.
import {element, present} from "./dom.js";
import {drawGenerations, drawProgress, recoveryNote} from "./history.js";
import {drawTimes} from "./times.js";
import {hint, note, progressMeter, state} from "./widgets.js";
import {count, date, duration, number, phrase, size} from "./words.js";
import {countHosts, drawTree, drawTrouble, drawWorkers} from "./workers.js";

export const jobTitle = job => phrase(["Job " + job.id, job.name], ": ");

function rate(timing) {
    if (timing.records_per_second) return number(timing.records_per_second) + " records/s";
    return timing.operations_per_second > 0 && number(timing.operations_per_second) + " collectives/s";
}

function inputText({files, bytes, moved_bytes, passed_over}) {
    const passedOver = passed_over ? passed_over.hidden + passed_over.empty + passed_over.repeated : 0;
    return phrase([files && `${count(files, "file")}, ${size(bytes)}`,
                   moved_bytes && size(moved_bytes) + " moved to faster workers",
                   passedOver && count(passedOver, "name") + " passed over"], "; ");
}

function facts(job) {
    const {timing, workers} = job;
    const hosts = workers.length ? " on " + count(countHosts(workers), "host") : "";
    const all = {
        "State": state(job.state),
        "Owner": job.owner,
        "Workers": phrase([`${number(job.joined)}/${number(job.size)}${hosts}`,
                           job.workers_lost && number(job.workers_lost) + " lost"]),
        "Progress": progressMeter(job.progress),
        "Left in this pass": timing?.seconds_left > 0 && "about " + duration(1000 * timing.seconds_left),
        "Rate": timing && rate(timing),
        "Reading": timing?.bytes_per_second > 0 && size(timing.bytes_per_second) + "/s",
        "Operations": job.operations > 0 && number(job.operations),
        "Input": job.input && inputText(job.input),
        "On failure": job.on_failure !== "fail" && job.on_failure,
        "Created": date(job.created_ms),
        "Lasted": job.ended && duration(job.ended_ms - job.created_ms),
        "Running for": !job.ended && timing && duration(1000 * timing.seconds),
    };
    return element("dl", {}, Object.entries(all).filter(([, value]) => present([value]).length).map(([label, value]) =>
        element("div", {"data-key": label}, element("dt", {}, label), element("dd", {}, value))));
}

const outlineNote = job => note("waiting", "Only an outline", [
    `this job belongs to user ${job.owner}, and this page cannot tell who is reading it, so it leaves out the ` +
    "workers, progress and errors. The owner sees them with ", element("code", {}, "coordctl status " + job.id),
    ". An administrator can show them here to everyone with the setting ",
    element("code", {}, "http_shows_users_jobs = yes"), "."]);

export function drawJob(job) {
    const heading = [element("h1", {class: "name"}, jobTitle(job)), facts(job)];
    if (job.outline) return [heading, outlineNote(job)];
    // The worker that failed the job by its own word is only "stopped", like the rest.
    const culprit = job.workers.find(worker => worker.rank >= 0 && worker.rank === job.cause?.rank);
    if (culprit?.state === "stopped") culprit.state = "failed";
    return [
        heading,
        note("failed", "First cause", job.cause?.message),
        note("late", "Held up", !job.ended && job.late),
        note("late", "Finding", job.timing?.finding?.message),
        recoveryNote(job),
        note("waiting", "Waiting for", job.missing),
        note("waiting", "Last refusal", job.refusal),
        note("waiting", "Drained off", job.drained_hosts.join(", ")),
        note("late", "Warning", job.input?.warning),
        drawTrouble(job), drawTimes(job), drawProgress(job), drawGenerations(job), drawTree(job), drawWorkers(job),
    ];
}

export const drawNoJob = job => [
    element("h1", {}, "No such job"),
    element("p", {class: "name"}, `The daemon has no job with the id or name “${job}”.`),
    hint("It may have been forgotten: the daemon keeps only so many ended jobs."),
    element("p", {}, element("a", {href: "#"}, "Show all jobs")),
];
