// A job's workers: those in trouble, their tree by host, and the table of all.
import {address, firstRow, isUnfolded} from "./address.js";
import {element} from "./dom.js";
import {hint, pager, progressMeter, searchForm, section, state, table, textField, unfoldButton} from "./widgets.js";
import {count, duration, fractionRead, number, percent, phrase, progressText, size} from "./words.js";

const TROUBLE_SHOWN = 10;
const WORKERS_SHOWN = 20;
const HOSTS_UNFOLDED = 16;  // larger trees fold the branches where all is well
const TROUBLE = new Set(["late", "unresponsive", "lost", "failed"]);

const isInTrouble = worker => TROUBLE.has(worker.state);

function remark(worker) {
    if (worker.state === "late") return "late by " + duration(worker.late_ms);
    if (worker.state === "unresponsive") return "silent for " + duration(worker.silent_ms);
    return worker.detail || (worker.retiring && "asked to retire: " + worker.retiring);
}

const COLUMNS = [
    {heading: "Rank", cell: worker => worker.rank >= 0 && worker.rank},
    {heading: "Host", kind: "name", cell: worker => worker.host},
    {heading: "Pid", cell: worker => worker.pid || ""},
    {heading: "State", cell: worker => state(worker.state)},
    {heading: "Operations", cell: worker => worker.operations > 0 && number(worker.operations)},
    {heading: "Last call", cell: worker => worker.call},
    {heading: "Its share", cell: worker => progressMeter(worker.progress)},
    {heading: "Gave", cell: worker => worker.bytes_given > 0 && size(worker.bytes_given)},
    {heading: "Took", cell: worker => worker.bytes_taken > 0 && size(worker.bytes_taken)},
    {heading: "Detail", kind: "prose", cell: remark},
];

const workerTable = workers => table(COLUMNS, workers, worker => `${worker.pid} ${worker.host}`);

export function drawTrouble({workers}) {
    const troubled = workers.filter(isInTrouble), unlisted = troubled.length - TROUBLE_SHOWN;
    return troubled.length > 0 && section(
        "trouble", `Workers in trouble (${number(troubled.length)})`, workerTable(troubled.slice(0, TROUBLE_SHOWN)),
        unlisted > 0 && hint(`For the other ${number(unlisted)}, search the workers below by state.`));
}

export function drawWorkers({workers}) {
    const wanted = (address().query.worker ?? "").trim().toLowerCase();
    const found = workers.filter(worker => /^\d+$/.test(wanted) ? worker.rank === Number(wanted)
                                           : worker.state === wanted || worker.host.toLowerCase().includes(wanted));
    return workers.length > 0 && section(
        "workers", "Workers",
        (workers.length > WORKERS_SHOWN || wanted) && searchForm(textField("Rank, host or state", "worker")),
        pager(found.length, WORKERS_SHOWN),
        found.length ? workerTable(found.slice(firstRow(), firstRow() + WORKERS_SHOWN)) : hint("No worker matches."));
}

// Each host has one link upward, so the workers' tree is also a tree of hosts. Returns its roots.
function hostTree(workers) {
    const hosts = new Map();
    const byRank = new Map(workers.map(worker => [worker.rank, worker]).reverse());  // not a replacement that waits
    for (const worker of workers) {
        if (!hosts.has(worker.host)) hosts.set(worker.host, {name: worker.host, workers: [], children: []});
        hosts.get(worker.host).workers.push(worker);
    }
    const roots = [];
    for (const host of hosts.values()) {
        const above = host.workers.map(worker => worker.parent >= 0 && byRank.get(worker.parent))
            .find(parent => parent && parent.host !== host.name);
        (above ? hosts.get(above.host).children : roots).push(host);
    }
    return roots;
}

const hostsUnder = host => [host, ...host.children.flatMap(hostsUnder)];

function drawHost(host) {
    const cells = host.workers.map(worker => element("span", {
        class: isInTrouble(worker) ? "rank trouble" : "rank", "data-state": worker.state,
        style: "--full: " + percent(fractionRead(worker.progress)),
        title: phrase([worker.state, count(worker.operations, "operation"), progressText(worker.progress),
                       remark(worker)]),
    }, worker.rank < 0 ? "?" : worker.rank));
    const columns = Math.min(cells.length, Math.max(4, Math.ceil(Math.sqrt(cells.length))));
    return element("div", {class: "host"}, element("div", {class: "name"}, host.name),
                   element("div", {class: "ranks", style: "--columns: " + columns}, cells));
}

// `mayFold` says whether a branch is one that the reader need not see.
function drawBranch(host, mayFold, depth) {
    const hosts = hostsUnder(host), workers = hosts.flatMap(each => each.workers);
    const attributes = {class: "branch", "data-key": host.name}, key = "host " + host.name;
    if (depth > 1 && hosts.length > 1 && mayFold(workers) && !isUnfolded(key)) {
        const label = `+ ${count(hosts.length, "host")}, ${count(workers.length, "worker")}`;
        return element("div", attributes, unfoldButton(label, key));
    }
    const twigs = host.children.map(child => drawBranch(child, mayFold, depth + 1));
    return element("div", attributes, drawHost(host), twigs.length > 0 && element("div", {class: "twigs"}, twigs));
}

export const countHosts = workers => new Set(workers.map(worker => worker.host)).size;

export function drawTree({workers, generation, input}) {
    const isLarge = countHosts(workers) > HOSTS_UNFOLDED;
    // When a whole rack is in trouble, the way to the first few is enough.
    const shown = new Set(workers.filter(isInTrouble).slice(0, TROUBLE_SHOWN));
    const mayFold = branch => isLarge && !branch.some(worker => shown.has(worker));
    return workers.length > 0 && section(
        "tree", generation ? "Tree by host" : "Joined so far",
        hint("Each cell is a rank.", input && " Its bar shows how much of its share of the input it has read."),
        element("div", {class: "tree"}, hostTree(workers).map(root => drawBranch(root, mayFold, 0))));
}
