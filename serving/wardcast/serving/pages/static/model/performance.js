/** @file Shows how good each outcome's risks have been: recently in each group, and over time. */

import { lineChart, percentTicks } from "../shared/charts.js";
import { fold, html, note, noWrap, small, statusLabel, table } from "../shared/dom.js";
import { countOf, formatCount, formatDecimal, formatName, formatTime } from "../shared/format.js";
import { plot, ratioTicks } from "./plots.js";

const TOLERATED_RATIO = 1.2;
const MIN_RELIABILITY_AXIS_TOP = 0.01;
const CALM_STANDINGS = {
  calibrated: "✓ Within tolerance",
  unclear: "Too few cases to say",
  "may be too low": "May be too low",
  "may be too high": "May be too high",
};

/** Return the evidence on one outcome. `alarms` are the open ones of every outcome. */
export function renderOutcome(evidence, alarms) {
  const { outcome, label, groups, periods, reliability } = evidence;
  const outcomeAlarms = alarms.filter((alarm) => alarm.outcome === outcome);
  const judgedPeriods = periods.filter((period) => period.ratio && period.auroc);
  const hasRecentRisks = groups[0].risks > 0 || outcomeAlarms.length > 0;
  return html(
    "section",
    { class: "card", "data-key": outcome },
    html("h2", null, `Risks of ${label}, against what happened`),
    judgedPeriods.length > 0 && renderPeriods(judgedPeriods, periods),
    hasRecentRisks ? renderGroups(label, groups, outcomeAlarms) : note("No recent risk has a known outcome yet."),
    (judgedPeriods.length > 0 || reliability.length > 0) && renderDetail(evidence, judgedPeriods),
  );
}

function renderPeriods(judged, periods) {
  const start = Date.parse(judged[0].since);
  const end = Date.parse(periods.at(-1).until);
  const formatDay = (time) => new Date(time).toLocaleDateString(undefined, dayFormat(end - start, end));
  const axis = {
    xRange: [start, end],
    xTicks: [start, (start + end) / 2, end].map((value) => ({ value, label: formatDay(value) })),
  };
  const switches = periods.filter((period, index) => index > 0 && period.line !== periods[index - 1].line);
  const drawSwitches = (pen) =>
    switches.map(({ since, line }, index) =>
      pen.marker(Date.parse(since), index === switches.length - 1 ? `version ${line}` : ""),
    );

  const ratioAxis = ratioTicks(judged.flatMap(({ ratio }) => ratio), (ratio) => formatCount(100 * ratio));
  const calibration = plot(
    `Cases for every 100 expected, by period. In the latest: ${formatRatio(judged.at(-1).ratio)}.`,
    { ...axis, yTicks: ratioAxis, isLogarithmic: true },
    (pen) => [
      pen.box("band", [start, 1 / TOLERATED_RATIO], [end, TOLERATED_RATIO]),
      pen.level("guide", 1),
      drawSwitches(pen),
      drawEstimates(pen, judged, "ratio"),
    ],
  );
  const lowestAuroc = Math.min(...judged.map(({ auroc: [, low] }) => low));
  const aurocAxis = (lowestAuroc < 0.5 ? [0, 0.5, 1] : [0.5, 0.75, 1]).map((value) => ({ value, label: `${value}` }));
  const discrimination = plot(
    `AUROC by period. In the latest: ${formatAuroc(judged.at(-1).auroc)}.`,
    { ...axis, yTicks: aurocAxis },
    (pen) => [drawSwitches(pen), drawEstimates(pen, judged, "auroc")],
  );
  return html(
    "div",
    { class: "columns" },
    figure("Cases for every 100 expected", calibration, "Above the band, risks were too low. Below it, too high."),
    figure("How well it tells cases from others", discrimination, "AUROC: 1 is perfect, 0.5 is chance. Bars are 95% intervals."),
  );
}

/** Return how to write a day on an axis: with its year if the axis is long or old. */
function dayFormat(span, end) {
  const halfYear = 183 * 86_400_000;
  const needsYear = span > halfYear || Math.abs(Date.now() - end) > halfYear;
  return { day: "numeric", month: "short", year: needsYear ? "numeric" : undefined };
}

function figure(title, content, caption) {
  return html("div", null, html("h3", null, title), content, html("p", null, small(caption)));
}

/** Draw one figure of each period, as a dot with its interval. */
function drawEstimates(pen, periods, field) {
  return periods.map((period) => {
    const middle = (Date.parse(period.since) + Date.parse(period.until)) / 2;
    const [value, low, high] = period[field];
    return [pen.line("interval", [middle, low], [middle, high]), pen.dot("dot", [middle, value])];
  });
}

function renderGroups(label, groups, alarms) {
  const rows = groups.map((group) => {
    const alarm = alarms.find(({ subgroup }) => subgroup === group.subgroup);
    return [
      [nameGroup(group), small(countOf(group.cases, "case"))],
      renderStanding(group, alarm),
      group.ratio ? [formatCount(100 * group.ratio[0]), small(noWrap(formatRatioInterval(group.ratio)))] : "–",
      formatDecimal(group.auroc),
    ];
  });
  const headings = [`Latest ${formatCount(groups[0].risks)} risks`, "Calibration", "Cases per 100 expected", "AUROC"];
  return table(`Recent risks of ${label}`, headings, rows, "groups");
}

function nameGroup({ subgroup }) {
  return subgroup === "all" ? "All patients" : `Group “${formatName(subgroup)}”`;
}

function renderStanding({ standing }, alarm) {
  const fault = !CALM_STANDINGS[standing] && `Risks ${standing}`;
  if (!alarm) return fault ? statusLabel(`⚠ ${fault}`) : CALM_STANDINGS[standing];
  const since = `since ${formatTime(alarm.since)}`;
  if (alarm.copy === "served") return [statusLabel("⚠ Drift alarm"), small(`Open ${since}`)];
  return [statusLabel(`⚠ ${fault || "Patients have changed"}`), small(`Alarm open ${since}`)];
}

function renderDetail({ label, groups, reliability }, periods) {
  const rows = periods
    .toReversed()
    .map(({ since, cases, ratio, auroc }) => [formatTime(since), formatCount(cases), formatRatio(ratio), formatAuroc(auroc)]);
  const slope = groups[0].slope == null ? "" : ` The calibration slope is ${formatDecimal(groups[0].slope)}, where 1 is right.`;
  const caption = `The observed rate, up, against the risk that was given, across.${slope}`;
  return fold(
    null,
    "Figures by period, and by level of risk",
    html(
      "div",
      { class: "columns" },
      rows.length > 0 && table(`Periods of ${label}`, ["From", "Cases", "Per 100 expected", "AUROC"], rows, "short"),
      reliability.length > 0 && figure("Recent risks, by tenths", renderReliability(reliability), caption),
    ),
  );
}

function renderReliability(reliability) {
  const ticks = percentTicks(Math.max(MIN_RELIABILITY_AXIS_TOP, ...reliability.flat()));
  const points = reliability.map(([predicted, observed]) => ({ x: predicted, y: observed }));
  const diagonal = { points: [0, ticks.at(-1).value].map((rate) => ({ x: rate, y: rate })) };
  const options = { xTicks: ticks, yTicks: ticks, series: [{ points, showDots: true }], guides: [diagonal] };
  return lineChart("Observed rate against predicted risk", options);
}

function formatRatio(ratio) {
  return `${formatCount(100 * ratio[0])} (${formatRatioInterval(ratio)})`;
}

function formatRatioInterval([, low, high]) {
  return `${formatCount(100 * low)} to ${formatCount(100 * high)}`;
}

function formatAuroc([value, low, high]) {
  return `${formatDecimal(value)} (${formatDecimal(low)} to ${formatDecimal(high)})`;
}
