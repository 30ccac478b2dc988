/** @file Lists each variable's results in the last 24 hours against a usual day's, with the troubled ones first. */

import { fold, html, note, small, statusLabel, tableHead } from "../shared/dom.js";
import { countOf, formatCount, formatTime } from "../shared/format.js";
import { renderBars } from "./figures.js";

const MIN_ROWS_SHOWN = 8;
const NEVER_ADVICE = "Few sites send them all. If yours sends one, look for it among the codes that are not mapped.";

/** What is said of a variable in each troubled state. */
const TROUBLES = {
  silent: (rate) => `Stopped since ${formatTime(rate.since)}`,
  shifted: (rate) => `Unusual values since ${formatTime(rate.since)}`,
  refused: () => "Sent, but none taken",
  missing: () => "Needed, but never received",
  overdue: (rate) => `Overdue: last came about ${formatTime(rate.latest)}`,
  low: () => "Under half the usual",
};

/** Return the card's content. `causes` are the groups of refused events, some of which name a variable. */
export function renderVariables(rates, causes) {
  const refusedCounts = new Map();
  for (const { variable, count } of causes) refusedCounts.set(variable, (refusedCounts.get(variable) ?? 0) + count);
  const toRow = (rate) => renderRow(rate, refusedCounts.get(rate.variable));

  const troubled = rates.filter((rate) => rate.state in TROUBLES);
  const untroubled = rates.filter((rate) => !(rate.state in TROUBLES));
  const partlyRefused = untroubled.filter((rate) => refusedCounts.has(rate.variable));
  partlyRefused.sort((first, second) => refusedCounts.get(second.variable) - refusedCounts.get(first.variable));
  const inState = (state) => untroubled.filter((rate) => rate.state === state && !partlyRefused.includes(rate));
  const listed = [...troubled, ...partlyRefused, ...inState("arriving")];
  const shownCount = Math.max(MIN_ROWS_SHOWN, troubled.length + partlyRefused.length);
  const more = listed.slice(shownCount);
  const quiet = inState("quiet");
  const never = inState("never");
  const neverNames = never.map((rate) => rate.display).join(" · ");
  const neverLabel = `${countOf(never.length, "measurement")} never received`;
  return [
    listed.length > 0 ? renderTable(listed.slice(0, shownCount).map(toRow)) : note("None."),
    more.length > 0 && fold("more", `${more.length} more that are arriving`, renderTable(more.map(toRow))),
    quiet.length > 0 && fold("quiet", `${quiet.length} with none in 24 hours`, renderTable(quiet.map(toRow))),
    never.length > 0 && fold("never", neverLabel, note(NEVER_ADVICE), note(neverNames)),
  ];
}

function renderTable(rows) {
  const head = tableHead(["Measurement", "By hour", "Count", "Usual day"]);
  return html("table", { class: "rates" }, head, html("tbody", null, rows));
}

function renderRow(rate, refusedCount) {
  const trouble = TROUBLES[rate.state]?.(rate);
  const remarks = [
    trouble && small(statusLabel(`⚠ ${trouble}`)),
    rate.state === "quiet" && small(`Last came about ${formatTime(rate.latest)}`),
    refusedCount && small(statusLabel(`Refused in ${countOf(refusedCount, "event")}`)),
  ];
  return html(
    "tr",
    { "data-key": rate.variable, "data-state": rate.state },
    html("th", { scope: "row" }, rate.display, remarks.filter(Boolean)),
    html("td", null, renderBars(rate.hours, "hours")),
    html("td", null, formatCount(rate.last_day)),
    html("td", { class: "quiet" }, rate.usual_day == null ? "–" : formatCount(rate.usual_day)),
  );
}
