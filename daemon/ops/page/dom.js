// Makes elements, and brings the document up to date with them. Users' text enters only as text nodes and attributes.

const SVG_TAGS = new Set(["svg", "polyline", "polygon"]);

// Children may come in nested arrays. Those that are absent, false or "" are left out.
export const present = children => children.flat(Infinity).filter(child => child || child === 0);

function setAttribute(node, name, value) {
    if (name === "style") node.style.cssText = value;  // the content security policy forbids it as an attribute
    else node.setAttribute(name, value);
}

// An attribute that is absent or false is left out. "data-key" tells an element from its siblings; see `update`.
export function element(tag, attributes, ...children) {
    const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag)
                                   : document.createElement(tag);
    for (const [name, value] of Object.entries(attributes))
        if (value !== undefined && value !== false) setAttribute(node, name, value);
    for (const child of present(children)) node.append(child);
    return node;
}

// Replaces only the characters that differ, so that a selection among the others lasts.
function updateText(node, text) {
    const old = node.data, shorter = Math.min(old.length, text.length);
    let head = 0, tail = 0;
    while (head < shorter && old[head] === text[head]) head++;
    while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
    node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

function updateNode(node, wanted) {
    if (node.isEqualNode(wanted)) return node;
    if (node instanceof Text) {
        updateText(node, wanted.data);
        return node;
    }
    for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
    for (const {name, value} of wanted.attributes)
        if (node.getAttribute(name) !== value) setAttribute(node, name, value);
    update(node, [...wanted.childNodes]);
    return node;
}

// Gives `parent` children like those `wanted`. It keeps each present child for the next wanted one of the same tag and
// key, and with it the focus, the selection, what was typed and how far it was scrolled.
export function update(parent, wanted) {
    const kind = node => `${node.nodeName} ${node.dataset?.key}`;
    const unused = new Map();
    for (const child of [...parent.childNodes].reverse()) {
        if (!unused.has(kind(child))) unused.set(kind(child), []);
        unused.get(kind(child)).push(child);
    }
    const children = wanted.map(node => {
        const kept = unused.get(kind(node))?.pop();
        return kept ? updateNode(kept, node) : node;
    });
    for (const child of [...unused.values()].flat()) child.remove();

    let next = parent.firstChild;
    for (const child of children) {
        // Moving an element would take the focus from it, so the others move around it.
        if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
        else parent.insertBefore(child, next);
    }
}
