// The parts that the views share. Their controls have no handlers: main.js acts on "data-unfold", "data-from" and the
// names of fields.
import {address, firstRow} from "./address.js";
import {element, present} from "./dom.js";
import {fractionRead, number, progressText} from "./words.js";

export const state = name => element("span", {class: "state", "data-state": name}, name);
export const hint = (...text) => element("p", {class: "dim"}, text);
export const unfoldButton = (label, key) => element("button", {"data-unfold": key}, label);

export const section = (key, title, ...content) =>
    element("section", {"data-key": key, id: "section-" + key}, element("h2", {}, title), content);

// Nothing if there is no text. It has the colour of the state `like`.
export const note = (like, label, text) =>
    text && element("p", {class: "note", "data-state": like, "data-key": label}, element("b", {}, label + ": "), text);

export const meter = (fraction, text) => element(
    "span", {class: "meter", style: `--full: ${Math.min(100, 100 * fraction).toFixed(1)}%`}, text);

export const progressMeter = progress => progress && meter(fractionRead(progress), progressText(progress));

// A column has a `heading`, a function `cell` from an item to its content, and maybe a `kind`, which is its cells'
// class. One with nothing to say is left out, as in coordctl.
export function table(columns, items, keyOf) {
    const filled = columns.map(column => ({...column, cells: items.map(item => present([column.cell(item)]))}))
        .filter(column => column.cells.some(cell => cell.length));
    const headings = filled.map(({heading}) => element("th", {"data-key": heading}, heading));
    const rows = items.map((item, row) => element("tr", {"data-key": keyOf(item)}, filled.map(
        ({heading, kind, cells}) => element("td", {"data-key": heading, class: kind}, cells[row]))));
    return items.length > 0 &&
        element("table", {}, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, rows));
}

// Buttons for a table of `total` rows that shows `step` at a time.
export function pager(total, step) {
    const first = firstRow(), end = Math.min(first + step, total);
    if (!first && end === total) return null;
    const button = (label, from, isEnabled) =>
        element("button", {"data-from": from, disabled: !isEnabled && ""}, label);
    return element("p", {class: "pager", "data-key": "pager"},
                   button("Previous", Math.max(0, Math.min(first, total) - step), first > 0),
                   first < end && element("span", {}, `${number(first + 1)}–${number(end)} of ${number(total)}`),
                   button("Next", end, end < total));
}

export const searchForm = (...fields) => element("div", {role: "search", "data-key": "search"}, fields);

export const textField = (label, name) => element(
    "label", {}, label,
    element("input", {type: "search", name, value: address().query[name] ?? "", autocomplete: "off", maxlength: 255}));

export const choiceField = (label, name, choices) => element(
    "label", {}, label,
    element("select", {name, autocomplete: "off"}, element("option", {value: ""}, "any"),
            choices.map(choice => element("option", {selected: choice === address().query[name] && ""}, choice))));
