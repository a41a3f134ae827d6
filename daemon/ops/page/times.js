// Where the time went: a bar for each rank or, in a large job, a column for each band of ranks.
import {element} from "./dom.js";
import {hint, section} from "./widgets.js";
import {number, percent} from "./words.js";

const ROWS_SHOWN = 16;  // more bands than this are drawn as columns
const BUSIEST_SHOWN = 3;
const ACTIVITIES = new Map([
    ["computing", "computing"], ["reading", "reading input"], ["waiting", "waiting for peers"],
    ["moving", "moving data"], ["committing", "committing"], ["recovering", "recovering"],
]);

// Each activity's part of the time, in their fixed order.
function parts(times) {
    const whole = [...ACTIVITIES.keys()].reduce((sum, field) => sum + times[field], 0);
    return [...ACTIVITIES].map(([field, label]) => ({field, label, fraction: whole ? times[field] / whole : 0}));
}

const busyFraction = times => parts(times)[0].fraction + parts(times)[1].fraction;

// The largest parts, up to `most` of them.
function describe(times, most) {
    if (!times) return "no times reported";
    return parts(times).filter(part => part.fraction >= 0.005).sort((a, b) => b.fraction - a.fraction).slice(0, most)
        .map(part => `${percent(part.fraction)} ${part.label}`).join(", ");
}

function bar(label, times) {
    const title = `${label}: ${describe(times)}`;
    const pieces = times && parts(times).map(({field, fraction}) =>
        element("span", {"data-activity": field, style: `flex-basis: ${(100 * fraction).toFixed(1)}%`}));
    return element("div", {class: "bar", role: "img", title}, pieces);
}

function legend(total) {
    const entries = parts(total).map(({field, label, fraction}) =>
        element("span", {}, element("i", {"data-activity": field}), `${label} ${percent(fraction)}`));
    return element("p", {class: "legend"}, "All ranks:", entries);
}

function row(label, times, isNamedByFinding) {
    return element("div", {class: isNamedByFinding ? "row found" : "row"}, element("span", {class: "name"}, label),
                   bar(label, times), element("span", {class: "dim"}, describe(times, 2)));
}

const slowestName = band => band.slowest ? `rank ${band.slowest_rank} on ${band.slowest_host}` : bandName(band);
const bandName = ({first_rank, last_rank}) =>
    first_rank === last_rank ? "rank " + first_rank : `ranks ${first_rank}–${last_rank}`;

function columns(caption, bands, draw) {
    const ticks = [0, 1, 2, 3].map(quarter => bands[Math.floor(bands.length * quarter / 4)].first_rank);
    return element("figure", {}, element("figcaption", {}, caption),
                   element("div", {class: "columns"}, bands.map(draw)),
                   element("div", {class: "axis"}, ["rank 0", ...ticks.slice(1), bands.at(-1).last_rank]
                       .map(tick => element("span", {}, tick))));
}

// One slow rank among thousands vanishes in its band's mean, so each band's busiest rank is drawn as well.
function drawBands(bands, total, rankRow) {
    const width = Math.round((bands.at(-1).last_rank + 1) / bands.length);
    const isBanded = bands.some(band => band.first_rank < band.last_rank);
    const busiest = bands.filter(band => band.slowest)
        .sort((a, b) => busyFraction(b.slowest) - busyFraction(a.slowest)).slice(0, BUSIEST_SHOWN);
    return [
        element("div", {class: "figures"},
                isBanded && columns(`The mean of each band of about ${number(width)} ranks`, bands,
                                    band => bar(bandName(band), band.mean)),
                columns(isBanded ? "The busiest rank of each band" : "Each rank", bands,
                        band => bar(slowestName(band), band.slowest))),
        hint("The ranks that spend the most on computing and reading, against all:"),
        element("div", {class: "rows"}, busiest.map(rankRow), row("all ranks", total)),
    ];
}

export function drawTimes({timing}) {
    if (!timing?.total || !timing.bands.some(band => band.mean)) return null;
    const {bands, total, finding} = timing;
    const rankRow = band => row(slowestName(band), band.slowest, band.slowest && band.slowest_rank === finding?.rank);
    return section("times", "Where the time went", legend(total),
                   bands.length > ROWS_SHOWN ? drawBands(bands, total, rankRow)
                                             : element("div", {class: "rows"}, bands.map(rankRow)));
}
