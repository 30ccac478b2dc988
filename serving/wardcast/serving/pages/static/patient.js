/**
 * @file A patient's page: their current risks, the reasons for the selected one, and their latest measurements.
 *
 * `patient_charts.js` draws the page's charts, and `what_if.js` runs its what-if form.
 *
 * A `column` is the position of one outcome and horizon in the model's `horizons`. A *finding* is one of the model's
 * inputs, such as "lactate above 2". `facts` has each variable's latest measurement, and `entry` the patient's name,
 * bed and alerts.
 */

import { getJson, patientId } from "./api.js";
import {
  alertButton,
  displayLocation,
  displayName,
  explainMissingRisk,
  isSameRisk,
  syncRiskSelector,
} from "./bedside.js";
import { divergingBar } from "./charts.js";
import { banner, byId, html, largeFigure, note, noWrap, paragraph, show, small, statusLabel, table } from "./dom.js";
import { formatInterval, formatName, formatPercent, formatRiskName, formatTime, formatUnit } from "./format.js";
import { renderHiddenStates, renderRiskHistory, renderTherapyCurves } from "./patient_charts.js";
import { startPolling } from "./polling.js";
import { NO_RISK_MESSAGE, startWhatIf } from "./what_if.js";

const PATIENT_PATH = `/patients/${encodeURIComponent(patientId)}`;
const MAX_CONTRIBUTIONS = 7;
const MAX_RECENT_CHANGES = 3;
const MIN_CHANGE_LOG_ODDS = 0.05;
/** Bars are scaled to at least this, so that small contributions look small. */
const MIN_BAR_SCALE_LOG_ODDS = 0.1;

let model;
let updateWhatIf;

async function load() {
  model ??= await getJson("/model");
  const column = syncRiskSelector(byId("risk"), model);
  const selectedRisk = model.horizons[column];
  updateWhatIf ??= startWhatIf(PATIENT_PATH, model);
  const hasCurves = model.survival.includes(selectedRisk.outcome); // it has a risk for each time step ahead
  const [entry, trajectory, explainedRisk, facts, therapyCurves, latestModel] = await Promise.all([
    getJson(PATIENT_PATH),
    getJson(`${PATIENT_PATH}/trajectory`),
    getJson(`${PATIENT_PATH}/explanation`, selectedRisk),
    getJson(`${PATIENT_PATH}/facts`),
    hasCurves && getJson(`${PATIENT_PATH}/curves`, selectedRisk),
    getJson("/model"), // again, because an alert's threshold can move
  ]);
  const threshold = latestModel.alerts.find((rule) => isSameRisk(rule, selectedRisk))?.threshold;
  return { entry, trajectory, explainedRisk, facts, therapyCurves, column, threshold };
}

function draw({ entry, trajectory, explainedRisk, facts, therapyCurves, column, threshold }, isOffline) {
  const hasRisk = !explainMissingRisk(explainedRisk, column, isOffline);
  show("name", displayName(entry));
  // The figures come from the same answer as their explanation, so that the two always agree.
  show("now", renderSummary(entry, explainedRisk, isOffline));
  show("course", renderRiskHistory(trajectory, column, threshold, isOffline));
  show("why", hasRisk ? renderExplanation(explainedRisk) : note(NO_RISK_MESSAGE));

  const hasHiddenNodes = model.hidden.length > 0;
  byId("organs-card").hidden = !hasHiddenNodes;
  show("organs", hasHiddenNodes && renderHiddenStates(trajectory, model.hidden, hasRisk));

  byId("curves-card").hidden = !therapyCurves;
  show("curves", hasRisk && therapyCurves.curves ? renderTherapyCurves(therapyCurves) : note(NO_RISK_MESSAGE));

  show("facts", renderMeasurements(facts));
  updateWhatIf(model.horizons[column], hasRisk);
}

/** Write a time with its year if the model steps in years, and otherwise with its time of day. */
function formatModelTime(time) {
  return formatTime(time, { withYear: model.step.endsWith("y") });
}

function renderSummary(entry, patientRisk, isOffline) {
  const details = [
    entry.number && `Record ${entry.number}`,
    displayLocation(entry),
    patientRisk.as_of && `as of ${formatModelTime(patientRisk.as_of)}`,
    `model version ${patientRisk.model_version}`,
  ];
  const tiles = patientRisk.risks.map((risk, column) =>
    renderRiskTile(risk, explainMissingRisk(patientRisk, column, isOffline)),
  );
  return [
    note(details.filter(Boolean).join(" · ")),
    entry.alerts.map((alert) => renderAlert(alert, displayName(entry))),
    !isOffline && patientRisk.caution && banner(`⚠ ${patientRisk.caution}`),
    html("div", { class: "card tiles" }, tiles),
  ];
}

function renderAlert(alert, patientName) {
  return html(
    "p",
    { class: `banner ${alert.state === "open" ? "urgent" : ""}` },
    `${formatTime(alert.raised)}: ${alert.text}`,
    alertButton(alert, patientName, refresh),
  );
}

function renderRiskTile(risk, missingRisk) {
  const title = html("div", { class: "quiet" }, formatRiskName(risk));
  if (missingRisk) return html("div", null, title, statusLabel(missingRisk.label), " ", missingRisk.reason);
  const interval = small(` 90% interval ${formatInterval(risk.interval)}`);
  return html("div", null, title, largeFigure(formatPercent(risk.probability)), interval);
}

/** Show the findings that move the risk most, and which of them have changed since an earlier time step. */
function renderExplanation({ explanation, since }) {
  const contributions = explanation.contributions.slice(0, MAX_CONTRIBUTIONS);
  const barScale = Math.max(MIN_BAR_SCALE_LOG_ODDS, ...contributions.map(({ log_odds }) => Math.abs(log_odds)));
  const rows = contributions.map(({ text, log_odds }) => [
    text,
    divergingBar(log_odds, barScale),
    noWrap(formatOddsRatio(log_odds)),
  ]);
  const changes = (since?.changes ?? [])
    .filter(({ log_odds }) => Math.abs(log_odds) >= MIN_CHANGE_LOG_ODDS)
    .slice(0, MAX_RECENT_CHANGES)
    .map(({ name, log_odds }) => `${formatName(name)} ${formatOddsRatio(log_odds)}`);
  return [
    paragraph(explanation.summary),
    table("Contributions", ["Finding", "Lowers or raises", "Odds"], rows),
    changes.length > 0 && note(`Since ${formatTime(since.time)}: ${changes.join(", ")}.`),
  ];
}

function formatOddsRatio(logOdds) {
  const arrow = logOdds > 0 ? "↑" : "↓";
  return `${arrow} ×${Math.exp(logOdds).toFixed(2)}`;
}

function renderMeasurements(facts) {
  const rows = Object.entries(facts)
    .sort()
    .map(([variable, fact]) => [formatName(variable), formatMeasurement(fact), formatModelTime(fact.effective)]);
  if (rows.length === 0) return note("None has come.");
  return table("Measurements", ["Variable", "Value", "Taken"], rows, "short");
}

/** A value is a number, a category, or the probability that a classifier gave to each category. */
function formatMeasurement({ value, unit }) {
  if (typeof value === "object") {
    const states = Object.entries(value).map(([state, probability]) => `${state} ${formatPercent(probability)}`);
    return states.join(", ");
  }
  const rounded = typeof value === "number" ? Number(value.toPrecision(4)) : value;
  return `${rounded} ${formatUnit(unit)}`;
}

const refresh = startPolling(load, draw);
byId("risk").addEventListener("change", refresh);
