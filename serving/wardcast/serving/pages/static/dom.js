// Builds elements. Text only ever becomes text nodes, so nothing that a feed sends can become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

const nodes = (children) => children.flat(Infinity).filter((one) => one != null && one !== false);

export const h = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
export const s = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);

const held = new Map();
let pressed = false;
addEventListener("pointerdown", () => (pressed = true));
for (const kind of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(kind, () => setTimeout(() => {
    pressed = false;
    for (const [id, children] of held) show(id, children);
    held.clear();
  }));
}

/** Replace an element's content, keeping the focus and scrolling of whatever has the same `data-key`. */
export function show(id, ...children) {
  // Nothing may move under a finger.
  if (pressed) return void held.set(id, children);
  const old = byId(id), fresh = filled(old.cloneNode(), null, children);
  if (fresh.isEqualNode(old)) return;
  const focused = old.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrolled = new Map([...old.querySelectorAll(".scroll")].map((one) => [one.dataset.key, [one.scrollLeft, one.scrollTop]]));
  old.replaceChildren(...fresh.childNodes);
  for (const one of old.querySelectorAll("[data-key]")) {
    if (scrolled.has(one.dataset.key)) one.scrollTo(...scrolled.get(one.dataset.key));
    if (one.dataset.key === focused) one.focus({ preventScroll: true });
  }
}

export function scrolling(label, content, more = "") {
  return h("div", { class: `scroll ${more}`, tabindex: 0, role: "group", "aria-label": label, "data-key": `scroll ${label}` }, content);
}

export function table(label, headings, rows, more = "") {
  const cells = ([first, ...rest]) => h("tr", null, h("th", { scope: "row" }, first), rest.map((one) => h("td", null, one)));
  const head = h("thead", null, h("tr", null, headings.map((one) => h("th", { scope: "col" }, one))));
  return scrolling(label, h("table", null, head, h("tbody", null, rows.map(cells))), more);
}

/** Offer `[value, label]` pairs, keeping what is chosen. */
export function offer(select, pairs, chosen = select.value) {
  if (JSON.stringify([...select.options].map((one) => [one.value, one.textContent])) === JSON.stringify(pairs)) return;
  select.replaceChildren(...pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
}

export const note = (...text) => h("p", { class: "quiet" }, text);
export const banner = (...text) => h("p", { class: "banner" }, text);
export const whole = (text) => h("span", { class: "whole" }, text);
export const words = (name) => name.replaceAll("_", " ");
export const plainUnit = (unit) => (unit && unit !== "1" ? unit.replace(/[{}[\]]/g, "") : "");
export const count = (number) => Math.round(number).toLocaleString("en");
export const fixed = (number, digits = 2) => (number == null ? "–" : number.toFixed(digits));

export function percent(share) {
  if (share < 0.0001) return "<0.01%";
  return share > 0.99 ? ">99%" : `${(100 * share).toPrecision(2)}%`;
}

export function when(time, year = false) {
  const style = year ? { year: "numeric" } : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(time).toLocaleString(undefined, { month: "short", day: "numeric", ...style });
}
