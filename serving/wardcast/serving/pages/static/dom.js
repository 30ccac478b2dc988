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
      element.addEventListener(name, value);
    } else if (isPresent(value)) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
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
 * Replace the content of the element with this id, unless it would be the same.
 * A new element takes over the focus and scroll position of the old one with the same `data-key`.
 */
export function show(id, ...children) {
  if (isPointerDown) {
    deferredUpdates.set(id, children);
    return;
  }
  const container = byId(id);
  const replacement = populate(container.cloneNode(), null, children);
  if (replacement.isEqualNode(container)) return;

  const focusedKey = container.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrollPositions = new Map();
  for (const area of container.querySelectorAll(".scroll")) {
    scrollPositions.set(area.dataset.key, { left: area.scrollLeft, top: area.scrollTop });
  }
  container.replaceChildren(...replacement.childNodes);
  for (const element of container.querySelectorAll("[data-key]")) {
    const key = element.dataset.key;
    if (scrollPositions.has(key)) element.scrollTo(scrollPositions.get(key));
    if (key === focusedKey) element.focus({ preventScroll: true });
  }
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
