// A job's past: its progress over time, and its generations with who was lost.
import {isUnfolded} from "./address.js";
import {element} from "./dom.js";
import {hint, note, section, table, unfoldButton} from "./widgets.js";
import {count, date, duration, number, phrase} from "./words.js";

const GENERATIONS_SHOWN = 5;

// Those that have ended, and then the present one, which has no `ended_ms`.
function allGenerations(job) {
    if (!job.generation || job.generations.at(-1)?.generation === job.generation) return job.generations;
    return [...job.generations, {generation: job.generation, size: job.size,
                                 started_ms: job.timing?.generation_started_ms}];
}

const departures = ({lost, retired}) => phrase([lost && "lost " + lost, retired && retired + " retired"], "; ");

// Explains the last change of workers that the job has outlived.
export function recoveryNote(job) {
    const generations = allGenerations(job);
    const at = generations.slice(0, -1).findLastIndex(each => each.lost || each.retired || each.renumbered);
    if (at < 0) return null;
    const before = generations[at], after = generations[at + 1];
    return note(before.lost ? "recovering" : "waiting", before.lost ? "Recovered" : "Regrouped", phrase([
        before.lost && `Generation ${before.generation} lost ${before.lost}.`,
        before.retired && `In generation ${before.generation}, ${before.retired} retired.`,
        `Generation ${after.generation} went on with ${count(after.size, "worker")}.`,
        before.renumbered && `Ranks have no gaps, so ${before.renumbered}.`,
        `The workers below have their ranks of generation ${job.generation}` +
            (job.input && before.size !== after.size ? ", and new shares of what was left to read." : ".")], " "));
}

// The lowest of 1, 2, 4, 6, 8, 10, 20, 40 and so on that is not below `value`. Its half is round too.
function roundUp(value) {
    const power = 10 ** Math.floor(Math.log10(Math.max(1, value)));
    return [1, 2, 4, 6, 8, 10].map(step => step * power).find(top => top >= value);
}

// `x` takes a time to a percentage of the width, here and below.
function curve(history, x, generations) {
    const hasInput = history.some(moment => moment.passes);
    const value = moment => hasInput ? moment.passes : moment.operations;
    const label = amount => hasInput ? count(amount, "pass", "passes") : count(amount, "operation");
    const highest = Math.max(...history.map(value)), top = roundUp(highest);
    if (!highest) return null;
    const point = (moment, amount) => `${x(moment.at_ms).toFixed(2)},${(100 - 100 * amount / top).toFixed(2)}`;
    const points = history.map(moment => point(moment, value(moment)));
    const floor = [point(history.at(-1), 0), point(history[0], 0)];
    return element(
        "div", {class: "curve", role: "img", "data-key": "curve", "aria-label": label(highest) + " so far"},
        element("svg", {viewBox: "0 0 100 100", preserveAspectRatio: "none"},
                element("polygon", {points: [...points, ...floor].join(" ")}),
                element("polyline", {points: points.join(" ")})),
        [0, 50].map(drop => element("span", {class: "level", style: `top: ${drop}%`}, label(top * (1 - drop / 100)))),
        generations.filter(each => each.lost).map(each => element(
            "span", {class: "loss", style: `left: ${x(each.ended_ms).toFixed(2)}%`, title: departures(each)})));
}

function generationStrip(generations, x) {
    const timed = generations.filter(each => each.started_ms);
    return element("div", {class: "strip", "data-key": "strip"}, timed.map(each => {
        const left = x(each.started_ms), right = each.ended_ms ? x(each.ended_ms) : 100;
        const label = phrase([`Generation ${each.generation}: ${count(each.size, "worker")}`, departures(each)]);
        return element("div", {class: each.lost ? "lost" : undefined, title: label,
                               style: `left: ${left.toFixed(2)}%; width: ${(right - left).toFixed(2)}%`},
                       element("span", {class: "long"}, label), element("span", {class: "short"}, each.generation));
    }));
}

export function drawProgress(job) {
    const {timing} = job;
    if (!timing?.seconds || timing.history.length < 2) return null;
    const length = 1000 * timing.seconds, generations = allGenerations(job);
    const x = ms => Math.min(100, Math.max(0, 100 * (ms - timing.started_ms) / length));
    const drawn = curve(timing.history, x, generations);
    return (drawn || job.generation > 1) && section(
        "progress", "Progress over time", drawn, job.generation > 1 && generationStrip(generations, x),
        element("div", {class: "axis", "data-key": "axis"},
                ["start", duration(length / 2), duration(length)].map(tick => element("span", {}, tick))),
        generations.some(each => each.lost) && hint("Red marks the loss of workers."));
}

const COLUMNS = [
    {heading: "Generation", cell: each => each.generation},
    {heading: "Workers", cell: each => number(each.size)},
    {heading: "Ended", cell: each => each.ended_ms ? date(each.ended_ms) : "not yet"},
    {heading: "Lasted", cell: each => each.ended_ms > 0 && each.started_ms > 0 &&
                                      duration(each.ended_ms - each.started_ms)},
    {heading: "Lost", kind: "name",
     cell: each => each.lost && element("b", {class: "state", "data-state": "lost"}, each.lost)},
    {heading: "Retired", kind: "name", cell: each => each.retired},
    {heading: "Then", kind: "name", cell: each => each.renumbered},
    {heading: "Cause", kind: "prose", cell: each => each.cause?.message},
];

export function drawGenerations(job) {
    if (job.generation < 2 && !job.generations.some(departures)) return null;
    const all = allGenerations(job), shown = isUnfolded("generations") ? all : all.slice(-GENERATIONS_SHOWN);
    return section(
        "generations", "Generations",
        hint("A generation is one set of workers. It ends when a worker is lost, retires or is added."),
        shown.length < all.length && unfoldButton(`Show ${all.length - shown.length} earlier`, "generations"),
        table(COLUMNS, shown, each => each.generation));
}
