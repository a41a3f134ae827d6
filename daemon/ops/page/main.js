// Asks the daemon for what the address names, again and again, and keeps the document up to date with the answers.
import {address, arrive, changeQuery, firstRow, restoreScroll, unfold} from "./address.js";
import {element, present, update} from "./dom.js";
import {drawJob, drawNoJob, jobTitle} from "./job.js";
import {drawList, JOBS_SHOWN} from "./list.js";
import {hint} from "./widgets.js";
import {date, phrase} from "./words.js";

const REFRESH_MS = 1000;  // workers report no more often
const HIDDEN_REFRESH_MS = 15000;  // a hidden tab still shows the job's state in its title
const REST_FACTOR = 4;  // a large job's status takes the daemon time, so we rest this many times as long as it took
const LONGEST_REST_MS = 5000;  // a frozen daemon must still be noticed soon
const SILENCE_MS = 3000;  // without an answer, before the reader is warned
const GIVE_UP_MS = 30000;  // a connection may have died without a word

const main = document.querySelector("main"), warning = document.getElementById("warning");
let view;  // its `title`, and a function `draw` that gives its content
let answeredAt;  // when the view's facts came
let asking = new AbortController();
let refreshTimer;

function showTitle() {
    document.title = phrase([!warning.hidden && "Not up to date", view.title, "coordinatord"], " · ");
}

function warn(why) {
    const age = answeredAt ? ` This is how things stood at ${date(answeredAt)}.` : "";
    update(warning, [new Text(`Not up to date: ${why}.${age}`)]);
    warning.hidden = false;
    showTitle();
}

function show() {
    update(main, present(view.draw()));
    showTitle();
}

class Refusal extends Error {
    constructor(status, message) {
        super(message.trim());
        this.status = status;
    }
}

async function ask(query, signal) {
    const silence = setTimeout(warn, SILENCE_MS, "the daemon does not answer");
    try {
        const response = await fetch("status.json?" + new URLSearchParams(query),
                                     {signal: AbortSignal.any([signal, AbortSignal.timeout(GIVE_UP_MS)])});
        if (!response.ok) throw new Refusal(response.status, await response.text());
        const status = await response.json();
        const daemon = `${status.daemon.version}, up since ${date(status.daemon.started_ms)}`;
        update(document.getElementById("daemon"), [new Text(daemon)]);
        return status;
    } finally {
        clearTimeout(silence);
    }
}

async function fetchJobView(name, signal) {
    let status = await ask({job: name, brief: 1}, signal);
    const [job] = status.jobs;
    while (status.next_page) {  // one at a time, so that the daemon serves others in between
        status = await ask({job: job.id, brief: 1, page: status.next_page}, signal);
        job.workers.push(...status.jobs[0].workers);
    }
    return {title: `${jobTitle(job)} (${job.state})`, draw: () => drawJob(job)};
}

async function fetchListView({name = "", owner = "", state = ""}, signal) {
    const search = {name: name.trim(), owner: owner.trim(), state};
    const status = await ask({...search, newest: JOBS_SHOWN, page: firstRow()}, signal);
    return {title: "Jobs", draw: () => drawList(status)};
}

const drawBadAddress = why => [element("h1", {}, "Bad address"), hint(why),
                               element("p", {}, element("a", {href: "#"}, "Show all jobs"))];

// A refusal of the address is an answer, and not a sign that the daemon is away.
async function fetchView(signal) {
    const {job, query} = address();
    try {
        return await (job ? fetchJobView(job, signal) : fetchListView(query, signal));
    } catch (error) {
        if (job && error.status === 404) return {title: "No such job", draw: () => drawNoJob(job)};
        if (error.status === 400) return {title: "Bad address", draw: () => drawBadAddress(error.message)};
        throw error;
    }
}

async function refresh() {
    clearTimeout(refreshTimer);
    asking.abort();
    asking = new AbortController();
    const {signal} = asking, started = performance.now();
    const answer = await fetchView(signal).catch(error => error);
    if (signal.aborted) return;
    const rest = Math.min(LONGEST_REST_MS, REST_FACTOR * (performance.now() - started));
    refreshTimer = setTimeout(refresh, document.hidden ? HIDDEN_REFRESH_MS : Math.max(REFRESH_MS, rest));
    if (answer instanceof Error) {
        warn(answer instanceof Refusal ? answer.message : "the daemon cannot be reached");
        return;
    }
    view = answer;
    answeredAt = Date.now();
    warning.hidden = true;
    // A new row would move a pressed link from under the pointer, and the click would be lost.
    if (!main.querySelector(":is(a, button):active")) show();
    restoreScroll();
}

function openAddress() {
    arrive();
    view = {draw: () => [hint("Loading…")]};
    answeredAt = undefined;
    main.replaceChildren();
    show();
    refresh();
}

// A job's workers are all here, while the list of jobs is searched and cut into pages by the daemon.
function applyQuery(changes) {
    changeQuery(changes);
    if (address().job) show();
    else refresh();
}

main.addEventListener("input", ({target}) => applyQuery({[target.name]: target.value, from: 0}));
main.addEventListener("click", ({target: {dataset}}) => {
    if (dataset.from) {
        main.querySelector(".pager").scrollIntoView({block: "nearest"});  // a long table has another below it
        applyQuery({from: Number(dataset.from)});
    }
    if (dataset.unfold) {
        unfold(dataset.unfold);
        show();
    }
});
addEventListener("hashchange", openAddress);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
openAddress();
