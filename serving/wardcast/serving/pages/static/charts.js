// Charts as SVG. Series differ in dash as well as colour, and a gap in the data stays a gap.

import { h, s } from "./dom.js";

export function roundTicks(top) {
  const unit = 10 ** Math.floor(Math.log10(top / 4));
  const step = unit * [1, 2, 5, 10].find((size) => top / (unit * size) <= 5);
  return Array.from({ length: Math.ceil(top / step - 1e-9) + 1 }, (_, i) => i * step);
}

export const percentTicks = (top) => roundTicks(Math.min(top, 1)).map((one) => [one, `${+(100 * one).toPrecision(3)}%`]);

function stretches(points) {
  const found = [[]];
  for (const point of points) point[1] == null ? found.push([]) : found.at(-1).push(point);
  return found.filter((one) => one.length);
}

/** Each series has a `name` and `points` of `[x, y, low, high]`. Ticks are `[value, label]`; `marks` are `{x | y, label}`. */
export function chart(label, { across, up, series, marks = [], width = 560, height = 250, legend = true }) {
  const [x0, x1] = [across[0][0], across.at(-1)[0]], top = up.at(-1)[0];
  const x = (value) => (50 + ((width - 62) * (value - x0)) / (x1 - x0 || 1)).toFixed(1);
  const y = (value) => (12 + (height - 38) * (1 - Math.min(value / top, 1))).toFixed(1);
  const path = (points, i) => points.map((one) => `${x(one[0])},${y(one[i])}`).join(" ");
  const drawn = series.map(({ points, dots }, i) => stretches(points).map((own) => [
    own[0][2] != null && s("polygon", { class: "band", points: `${path(own, 2)} ${path(own.toReversed(), 3)}` }),
    s("polyline", { class: `line s${i % 9}`, points: path(own, 1) }),
    (dots || own.length === 1) && own.map((one) => s("circle", { class: "dot", cx: x(one[0]), cy: y(one[1]), r: 3 })),
  ]));
  const anchor = (i) => (i === across.length - 1 && i ? "end" : i ? "middle" : "start");
  const guide = (mark) => [
    s("polyline", { class: "guide", points: path(mark.points ?? (mark.x == null ? [[x0, mark.y], [x1, mark.y]] : [[mark.x, 0], [mark.x, top]]), 1) }),
    mark.label && s("text", { x: +x(mark.x ?? x0) + 4, y: +y(mark.y ?? top) + (mark.x == null ? -4 : 12) }, mark.label),
  ];
  return [
    s("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
      up.map(([value, text]) => [s("path", { class: "grid", d: `M${x(x0)} ${y(value)}H${width - 12}` }), s("text", { x: 44, y: +y(value) + 4, "text-anchor": "end" }, text)]),
      across.map(([value, text], i) => s("text", { x: x(value), y: height - 6, "text-anchor": anchor(i) }, text)),
      drawn, marks.map(guide)),
    legend && series.length > 1 && h("ul", { class: "legend" }, series.map(({ name }, i) => h("li", null, swatch(i), name))),
  ];
}

export const swatch = (i) => s("svg", { width: 34, height: 10, "aria-hidden": "true" }, s("path", { class: `line s${i % 9}`, d: "M0 5H34" }));

/** From zero, and never less than `least` high, so that noise does not look like a change. */
export function sparkline(values, least) {
  const top = Math.max(least, ...values), x = (i) => 82 - (values.length - 1 - i) * 6.5, y = (value) => (25 - (22 * value) / top).toFixed(1);
  return s("svg", { width: 86, height: 28, viewBox: "0 0 86 28", "aria-hidden": "true" },
    s("path", { class: "grid", d: "M2 26H84" }),
    stretches(values.map((value, i) => [i, value])).map((own) => s("polyline", { class: "line", points: own.map(([i, value]) => `${x(i)},${y(value)}`).join(" ") })),
    s("circle", { class: "dot", cx: 82, cy: y(values.at(-1)), r: 2.6 }));
}

export function bar(value, largest) {
  const length = (50 * Math.abs(value)) / largest;
  return s("svg", { width: 104, height: 16, viewBox: "0 0 104 16", "aria-hidden": "true" },
    s("rect", { class: value > 0 ? "up" : "down", x: value > 0 ? 52 : 52 - length, y: 2, width: length, height: 12 }),
    s("path", { class: "guide", d: "M52 0V16" }));
}
