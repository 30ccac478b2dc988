/** @file Shows whether the site file is in force, and the codes and units that arrive and that no model knows. */

import { banner, fold, html, note, paragraph, small, table } from "../shared/dom.js";
import { countOf, formatCount, formatTime } from "../shared/format.js";

const CODES_SHOWN = 4;

/** Return the state of the site file, given that in each process which reads it. Alike ones are told once. */
export function renderSiteFiles(processes) {
  if (processes.length === 0) return note("No running service has reported on it.");
  const groups = Map.groupBy(processes, ({ state, version, problem }) => JSON.stringify([state, version, problem]));
  return [...groups.values()].map((group) => {
    const names = new Set(group.map(({ service, host }) => `${service} on ${host}`));
    return [renderSiteFile(group[0]), groups.size > 1 && note(small(`In ${[...names].join(", ")}.`))];
  });
}

function renderSiteFile({ state, path, loaded, problem, problem_since: since }) {
  if (state === "none") {
    return note("None. To bind your own codes and units, restart with ", code("--site FILE"), ".");
  }
  if (!problem) {
    return [paragraph("✓ ", code(path), ` is in force, since ${formatTime(loaded)}.`), note("Edits need no restart.")];
  }
  const fate = state === "needs_restart" ? "needs a restart" : "was refused";
  return [
    banner(`⚠ The edit of ${formatTime(since)} ${fate}. The version from ${formatTime(loaded)} is still in force.`),
    html("pre", null, problem),
  ];
}

/** Return the unmapped codes, with what is kept and recovered of their events, from `GET /feeds/overview`. */
export function renderCodes({ unmapped_codes: codes, unknown_units: units, kept_events: kept, variable_names: names }) {
  const rarer = codes.slice(CODES_SHOWN);
  const limitWarning = `⚠ The space for keeping them ran out, and ${countOf(kept.dropped, "event")} went early.`;
  return [
    codes.length > 0 ? renderAdvice(kept) : note("None."),
    kept.dropped > 0 && banner(limitWarning, " Raise ", code("WARDCAST_KEEP_UNMAPPED_MB"), "."),
    kept.is_recovering && paragraph("Kept events are being read again…"),
    renderCodeList(codes.slice(0, CODES_SHOWN)),
    rarer.length > 0 && fold("rarer", countOf(rarer.length, "rarer code"), renderCodeList(rarer)),
    codes.length > 0 && fold("names", "Names to put for VARIABLE", renderNames(names)),
    kept.recovered.length > 0 && renderRecovered(kept.recovered),
    units.length > 0 && fold("units", "Unknown units in the last 24 hours", renderUnits(units, names)),
  ];
}

function renderAdvice({ keep_for: keepFor }) {
  const fate = keepFor === "off" ? "Their events are not kept." : "Its kept events are then read again.";
  return note("If a model needs one, add its line under ", code("codes:"), ` in the site file. ${fate}`);
}

function renderCodeList(codes) {
  return codes.length > 0 && html("ul", { class: "entries" }, codes.map(renderCode));
}

function renderCode(entry) {
  const until = entry.until ? `, the oldest until ${formatTime(entry.until)}` : "";
  const kept = entry.kept > 0 ? `${countOf(entry.kept, "event")} kept${until}` : "None kept";
  return html(
    "li",
    null,
    paragraph(
      html("strong", null, entry.display ?? entry.code),
      " ",
      small([entry.kind, entry.unit].filter(Boolean).join(", ")),
    ),
    paragraph(`Sent ${countOf(entry.last_day, "time")} in 24 hours. ${kept}.`),
    html("pre", null, entry.line),
  );
}

function renderNames(displayByName) {
  const rows = Object.entries(displayByName).map(([name, display]) => [display, code(name)]);
  rows.sort(([first], [second]) => first.localeCompare(second));
  return table("Variables' names", ["For", "Put"], rows, "short wrap");
}

function renderRecovered(recovered) {
  const rows = recovered.map((entry) => [entry.display || entry.code, formatCount(entry.events), formatTime(entry.at)]);
  const label = `✓ ${countOf(recovered.length, "code")} bound and recovered this week`;
  return fold("recovered", label, table("Recovered codes", ["Code", "Events", "About"], rows, "short wrap"));
}

function renderUnits(units, displayByName) {
  const rows = units.map(({ variable, unit, count }) => [
    displayByName[variable] ?? variable,
    unit ?? "none",
    formatCount(count),
  ]);
  return table("Unknown units", ["Measurement", "Unit sent", "Times"], rows, "short wrap");
}

function code(text) {
  return html("code", null, text);
}
