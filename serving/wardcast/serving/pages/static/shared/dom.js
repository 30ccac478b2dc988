/**
 * @file Builds and updates elements. Every page makes its elements here.
 *
 * Strings only ever become text nodes, so nothing that a feed sends can become markup.
 *
 * Wherever a function takes children or content, that may be elements, strings, or nested arrays of them.
 * `null`, `undefined` and `false` are skipped, so `condition && element` works.
 */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/**
 * Create an HTML element.
 * @param {string} tag
 * @param {?Object} attributes A function is a listener for the event of that name. `true` sets an empty attribute,
 *   and `false` or `null` none.
 * @param {...*} children
 */
export function html(tag, attributes, ...children) {
  return populate(document.createElement(tag), attributes, children);
}

/** Create an SVG element, with the same arguments as `html`. */
export function svg(tag, attributes, ...children) {
  return populate(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/** Return the element with this id. */
export function byId(id) {
  return document.getElementById(id);
}

function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") {
      setListener(element, name, value);
    } else if (isPresent(value)) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

/** Each element's listeners by event name, so that an update can hand them on. */
const listenersByElement = new WeakMap();

function setListener(element, eventName, listener) {
  element[`on${eventName}`] = listener;
  listenersByElement.set(element, { ...listenersByElement.get(element), [eventName]: listener });
}

function isPresent(value) {
  return value != null && value !== false;
}

// Nothing may move under a finger, so updates wait while a pointer is down.
const deferredUpdates = new Map();
let isPointerDown = false;

function applyDeferredUpdates() {
  isPointerDown = false;
  for (const [id, children] of deferredUpdates) show(id, children);
  deferredUpdates.clear();
}

addEventListener("pointerdown", () => {
  isPointerDown = true;
});
for (const eventName of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(eventName, () => setTimeout(applyDeferredUpdates)); // after the click has been handled
}

/**
 * Make the element with this id hold these children, changing only what differs.
 *
 * Elements that stay keep their focus, scroll position, selected text and what was typed into them, and a `details`
 * stays open or shut. An element with a `data-key` is matched by that among its siblings, and any other by its place.
 */
export function show(id, ...children) {
  if (isPointerDown) {
    deferredUpdates.set(id, children);
    return;
  }
  const focused = document.activeElement;
  updateChildren(byId(id), populate(document.createElement("div"), null, children));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true }); // it was moved
}

function updateChildren(parent, wanted) {
  const wantedNodes = [...wanted.childNodes];
  const keyed = new Map();
  const unkeyed = [];
  for (const node of parent.childNodes) {
    if (node.dataset?.key == null) unkeyed.push(node);
    else keyed.set(node.dataset.key, node);
  }
  unkeyed.reverse();
  const nodes = wantedNodes.map((wantedNode) => {
    const key = wantedNode.dataset?.key;
    const old = key == null ? unkeyed.pop() : keyed.get(key);
    keyed.delete(key);
    return old?.nodeName === wantedNode.nodeName ? updateNode(old, wantedNode) : wantedNode;
  });

  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function updateNode(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  const readersChoice = node.nodeName === "DETAILS" ? "open" : null;
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === readersChoice || value === node.getAttribute(name)) continue;
    if (name === "style") node.style.cssText = wanted.style.cssText; // the content security policy allows only this way
    else if (value == null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const listeners = listenersByElement.get(wanted) ?? {};
  for (const eventName of Object.keys({ ...listenersByElement.get(node), ...listeners })) {
    setListener(node, eventName, listeners[eventName] ?? null);
  }
  updateChildren(node, wanted);
  return node;
}

/** Wrap content in an area that scrolls, also by keyboard. `label` names it for screen readers. */
export function scrollArea(label, content, extraClasses = "") {
  const attributes = {
    class: `scroll ${extraClasses}`,
    tabindex: 0,
    role: "group",
    "aria-label": label,
    "data-key": `scroll ${label}`,
  };
  return html("div", attributes, content);
}

/** Return a table's `thead`, with these column headings. */
export function tableHead(headings) {
  const cells = headings.map((heading) => html("th", { scope: "col" }, heading));
  return html("thead", null, html("tr", null, cells));
}

/** Return a table in a scroll area. Each row is an array of its cells' content, and the first cell heads the row. */
export function table(label, headings, rows, extraClasses = "") {
  const body = html("tbody", null, rows.map(tableRow));
  return scrollArea(label, html("table", null, tableHead(headings), body), extraClasses);
}

function tableRow([heading, ...values]) {
  const cells = values.map((value) => html("td", null, value));
  return html("tr", null, html("th", { scope: "row" }, heading), cells);
}

/** Give a `select` these `[value, label]` options. If it has them already, it is left alone, with the user's choice. */
export function setOptions(select, options, selectedValue = select.value) {
  const currentOptions = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(currentOptions) === JSON.stringify(options)) return;
  const elements = options.map(([value, label]) => html("option", { value, selected: value === selectedValue }, label));
  select.replaceChildren(...elements);
}

/** Return content that is folded away under a label. Any `key` keeps it open or shut as the page changes. */
export function fold(key, label, ...content) {
  return html("details", { "data-key": key }, html("summary", null, label), content);
}

/** Return a plain button that calls `click`. */
export function actionButton(label, click) {
  return html("button", { type: "button", click }, label);
}

/** Return a paragraph. */
export function paragraph(...content) {
  return html("p", null, content);
}

/** Return a paragraph of muted text. */
export function note(...content) {
  return html("p", { class: "quiet" }, content);
}

/** Return a paragraph that stands out as a warning. */
export function banner(...content) {
  return html("p", { class: "banner" }, content);
}

/** Return small print. In a table's cell it takes a line of its own. */
export function small(...content) {
  return html("small", null, content);
}

/** Return a bold label for a state that needs attention, such as "Stale". */
export function statusLabel(text) {
  return html("span", { class: "status" }, text);
}

/** Return a number in large type. */
export function largeFigure(text) {
  return html("span", { class: "figure" }, text);
}

/** Return text that stays on one line. */
export function noWrap(text) {
  return html("span", { class: "no-wrap" }, text);
}
