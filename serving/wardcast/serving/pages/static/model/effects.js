/** @file Shows what the model has learned here: each variable's effect curve, beside the one that it started with. */

import { roundTickValues, seriesSwatch } from "../shared/charts.js";
import { fold, html, note, paragraph, small, table } from "../shared/dom.js";
import { formatAmount } from "../shared/format.js";
import { plot, ratioTicks } from "./plots.js";

const CURVES_ON_SHOW = 4;
const NOTABLE_MOVE = Math.log(1.05);

/** Return the curves of `GET /model/learned`. Of an outcome's networks, those after the first are folded away. */
export function renderEffects({ start, networks }) {
  if (networks.length === 0) return note("The model has seen no case yet, so it has no effects to show.");
  const [first, ...others] = networks;
  const legend = html(
    "ul",
    { class: "legend" },
    html("li", null, seriesSwatch(0), "Now"),
    html("li", null, seriesSwatch(1), `As installed (version ${start})`),
    first.effects.some((curve) => curve.normal) && html("li", null, html("span", { class: "normal-swatch" }), "Normal range"),
  );
  return [
    renderNetwork(first, legend),
    others.map((network) => fold(null, `For ${network.title}`, renderNetwork(network))),
  ];
}

function renderNetwork({ title, effects }, legend) {
  if (effects.length === 0) return note(`No value of the patient's own bears on ${title}.`);
  const moved = effects.filter((curve) => measureMove(curve) >= NOTABLE_MOVE);
  moved.sort((first, second) => measureMove(second) - measureMove(first));
  const curves = [...moved, ...effects.filter((curve) => !moved.includes(curve))].map(renderCurve);
  const summary =
    moved.length > 0
      ? `${moved.length} of ${effects.length} have moved by 5% or more, and come first.`
      : "None has moved by as much as 5% since the model was installed.";
  const folded = curves.slice(CURVES_ON_SHOW);
  return [
    paragraph(`How each value multiplies the odds of ${title}, against a usual value. ${summary}`),
    legend,
    html("div", { class: "curves" }, curves.slice(0, CURVES_ON_SHOW)),
    folded.length > 0 && fold(null, `${folded.length} more`, html("div", { class: "curves" }, folded)),
  ];
}

/** Return the furthest that a curve has moved at any point, in log odds. A new curve has moved from no effect. */
function measureMove({ points, odds_ratios_before: before }) {
  return Math.max(...points.map((point, index) => Math.abs(Math.log(point.odds_ratio / (before?.[index] ?? 1)))));
}

function renderCurve(curve) {
  const { name, display, unit, points, odds_ratios_before: before } = curve;
  const isPartlyStated = points.some((point) => point.stated_odds_ratio !== 1);
  return html(
    "div",
    { "data-key": name, "data-curve": name },
    html("h3", null, display[0].toUpperCase() + display.slice(1), unit && small(` ${unit}`)),
    curve.is_number && points.length > 1 ? plotCurve(curve) : tabulateCurve(curve),
    !before && small("It had no such effect when installed. "),
    isPartlyStated && small("Part of this is set by the model file, not learned."),
  );
}

function plotCurve({ text, unit, normal, points, odds_ratios_before: before }) {
  const now = points.map((point) => [point.value, point.odds_ratio]);
  const installed = before?.map((ratio, index) => [points[index].value, ratio]) ?? [];
  const yTicks = ratioTicks([...now, ...installed].map(([, ratio]) => ratio), formatOddsRatio);
  const values = [...points.map((point) => point.value), ...(normal ?? [])];
  const xRange = [Math.min(...values), Math.max(...values)];
  const normalText = normal ? ` Normal is ${normal[0]} to ${formatAmount(normal[1], unit ?? "")}.` : "";
  return plot(text + normalText, { xRange, xTicks: valueTicks(xRange), yTicks, isLogarithmic: true }, (pen) => [
    normal && pen.box("band", [normal[0], yTicks[0].value], [normal[1], yTicks.at(-1).value]),
    pen.level("guide", 1),
    pen.curve("line", now),
    pen.curve("line series-1", installed),
    now.map((point) => pen.dot("dot", point)),
  ]);
}

/** Return round values within a range. */
function valueTicks([low, high]) {
  const [, step] = roundTickValues(high - low);
  const ticks = [];
  for (let multiple = Math.ceil(low / step); multiple * step <= high; multiple += 1) {
    const value = Number((multiple * step).toPrecision(6));
    ticks.push({ value, label: `${value}` });
  }
  return ticks;
}

function tabulateCurve({ display, points, odds_ratios_before: before }) {
  const rows = points.map(({ text, odds_ratio: ratio }, index) => [
    text,
    before ? formatOddsRatio(before[index]) : "–",
    formatOddsRatio(ratio),
  ]);
  return table(`The effect of ${display}`, ["Value", "Installed", "Now"], rows);
}

function formatOddsRatio(ratio) {
  return ratio < 0.1 ? `÷${Number((1 / ratio).toPrecision(2))}` : `×${Number(ratio.toPrecision(2))}`;
}
