// Where the reader is. The address says what is shown: "#7" is a job, by id or name, "#" is the list, and either may go
// on as in "?name=train&from=100". The browser's history keeps how far each was scrolled, and what was unfolded.

const SCROLL_REST_MS = 200;  // browsers refuse to change the history as often as they scroll

let isPlaced = false;  // until the content is there, the scroll position is not the reader's
let scrollTimer;

export function address() {
    const [, job, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
    // Unlike decodeURIComponent, this takes a stray "%" as it is.
    const decoded = new URLSearchParams("job=" + job.replace(/[+&]/g, encodeURIComponent)).get("job");
    return {job: decoded, query: Object.fromEntries(new URLSearchParams(query))};
}

function hashWith(changes) {
    const {job, query} = address();
    const text = new URLSearchParams(Object.entries({...query, ...changes}).filter(([, value]) => value)).toString();
    return "#" + encodeURIComponent(job) + (text && "?" + text);
}

// Changes fields of the query without adding to the history. An empty value removes its field.
export const changeQuery = changes => history.replaceState(history.state, "", hashWith(changes));

// How many rows of a long table come before those shown.
export const firstRow = () => Math.max(0, Number.parseInt(address().query.from, 10) || 0);

const remember = changes => history.replaceState({...history.state, ...changes}, "");

export const isUnfolded = key => history.state?.unfolded?.includes(key);
export const unfold = key => remember({unfolded: [...history.state?.unfolded ?? [], key]});

function rememberScroll() {
    clearTimeout(scrollTimer);
    if (isPlaced) remember({scroll: scrollY});
}

// Call it before the content of the last address goes.
export function arrive() {
    isPlaced = false;
}

// Call it when the content is there. It acts once for each arrival.
export function restoreScroll() {
    if (!isPlaced) scrollTo(0, history.state?.scroll ?? 0);
    isPlaced = true;
}

history.scrollRestoration = "manual";  // the browser would restore it before the content has come
addEventListener("scroll", () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(rememberScroll, SCROLL_REST_MS);
});
addEventListener("click", rememberScroll);
addEventListener("beforeunload", rememberScroll);
