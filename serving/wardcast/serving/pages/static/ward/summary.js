/** @file Draws what surrounds the ward's list: the counts, the warnings, and what "high" means. */

import { alertButton } from "../shared/alerts.js";
import { banner, fold, html, paragraph } from "../shared/dom.js";
import { describeHorizon, formatCount, formatPercent, localizeTimes } from "../shared/format.js";

export const NO_UNIT_LABEL = "No unit given";
/** The words that follow a number of patients with each concern. */
export const CONCERN_LABELS = {
  alert: "with an open alert",
  high: "at high risk",
  recorded: "with a condition recorded",
  unknown: "with a risk unknown",
};

/**
 * Return a button for each count. Pressing one calls `choose` with its concern, or with null for all patients.
 * A count that cannot be known is a question mark, and never a reassuring zero.
 */
export function renderCounts(ward, isOffline, chosenConcern, choose) {
  const isAllUnknown = ward.in_care > 0 && ward.counts.unknown === ward.in_care;
  const isBlind = isAllUnknown || ward.models.some((model) => model.behind);
  const tile = (concern, figure, label) => {
    const attributes = {
      type: "button",
      class: concern && figure !== "0" && figure !== "Off" && `has-${concern}`,
      "aria-pressed": `${concern === chosenConcern}`,
      click: () => choose(concern === chosenConcern ? null : concern),
    };
    return html("button", attributes, html("strong", null, figure), " ", label);
  };
  const tiles = Object.entries(CONCERN_LABELS).map(([concern, label]) => {
    const count = ward.counts[concern];
    if (isOffline || (isBlind && count === 0)) return tile(concern, "?", label);
    if (concern === "alert" && !ward.models.some((model) => model.alerting)) return tile(concern, "Off", "alerts");
    return tile(concern, formatCount(count), label);
  });
  return [tiles, tile(null, isOffline ? "?" : formatCount(ward.in_care), "in care")];
}

/** Return the banners above the list: whatever makes it incomplete, or keeps alerts from being raised. */
export function renderNotices(ward, unit, refresh) {
  const warnings = [];
  if (unit != null && !ward.units.includes(unit)) {
    warnings.push(`No patient is in a unit named “${unit}”. If that is wrong, choose the unit from the list.`);
  }
  if (ward.models.some((model) => model.behind)) {
    warnings.push("Wardcast is behind with the hospital's data. Risks are withheld, and new patients may be missing.");
  }
  for (const outage of new Set(ward.models.map((model) => model.outage).filter(Boolean))) {
    warnings.push(`${localizeTimes(outage)} What a broken feed would have sent counts as unknown.`);
  }
  const unitAlerts = ward.unit_alerts.map((alert) => {
    const button = alertButton(alert, alert.unit ?? NO_UNIT_LABEL, refresh);
    return html("p", { class: alert.state === "open" ? "banner urgent" : "banner" }, alert.text, button);
  });
  const gaps = describeAlertGaps(ward, unit);
  return [
    warnings.map((warning) => banner(`⚠ ${warning}`)),
    unitAlerts,
    gaps.length > 0 && html("p", { id: "alerting", class: "status" }, gaps.join(" ")),
  ];
}

/** Return a sentence for each outcome that could have alerts here, and does not. */
function describeAlertGaps(ward, unit) {
  if (!ward.models.some((model) => model.alerting)) return [];
  return ward.outcomes.flatMap((outcome) => {
    if (!outcome.has_alert) return [];
    const model = ward.models.find(({ name }) => name === outcome.model);
    const silentUnits = model.silent_units.filter((name) => unit == null || name === unit);
    if (!model.alerting) return `${outcome.display}: alerts are off.`;
    if (outcome.threshold == null) return `${outcome.display}: alerts wait for a threshold.`;
    if (silentUnits.length === 0) return [];
    return `${outcome.display}: alerts are off in ${silentUnits.map((name) => name || NO_UNIT_LABEL).join(", ")}.`;
  });
}

/** Return a folded note of each outcome's high line. */
export function renderKey(ward) {
  const lines = ward.outcomes.map((outcome) => {
    const source = outcome.threshold == null ? "four times the usual odds" : "its alert threshold";
    const name = `${outcome.display} ${describeHorizon(outcome.high_horizon)}`;
    return html("li", null, `${name} is high from ${formatPercent(outcome.high_from)}, ${source}.`);
  });
  return fold(
    "key",
    "What counts as high?",
    html("ul", null, lines),
    paragraph("Patients are compared by how far above or below these lines they are, and not by the percentages."),
    paragraph("Only patients whom a running model follows are listed. A low risk does not mean that a patient is well."),
  );
}
