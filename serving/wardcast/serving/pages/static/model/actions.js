/**
 * @file The model page's cards on which an administrator acts: challengers, held lessons and bedside alerts.
 *
 * A *challenger* is a retrained version that may replace the one in service, and a *lesson* is a labelled training
 * example. The server words each choice and gives its request, which it refuses if someone else has acted first.
 * Throughout, `refresh` polls the page at once.
 */

import { hasScope, isCandidate, postJson } from "../shared/api.js";
import { openDialog } from "../shared/dialog.js";
import { fold, html, note, paragraph, small, table } from "../shared/dom.js";
import { formatCount, formatDecimal, formatPercent, formatRiskName, localizeTimes } from "../shared/format.js";

/** Return a button that asks `question` and then posts `body` to `path`, or null if the user is no administrator. */
function adminButton({ label, question, consequences, path, body, query }, refresh) {
  if (!hasScope("admin")) return null;
  const action = { label, run: () => postJson(path, body, query).finally(refresh) };
  const attributes = {
    type: "button",
    class: label === "Approve" && "primary",
    "data-key": `${label} ${JSON.stringify(body ?? query)}`,
    click: () => openDialog(question, consequences.map((text) => paragraph(text)), [action]),
  };
  return html("button", attributes, label);
}

/** Show the relearning in hand, if any, and what an administrator may decide. `trust` is from `GET /model/trust`. */
export function renderChallengers({ relearning, choices, alarms }, model, refresh) {
  const buttons = html("div", { class: "heading" }, choices.map((choice) => adminButton(choice, refresh)));
  if (!relearning) {
    return [note(alarms.length > 0 ? "No relearning has started yet." : "No replacement is being prepared."), buttons];
  }
  const render = (challenger) => renderChallenger(challenger, model);
  const winner = relearning.challengers.find((challenger) => challenger.has_passed);
  const others = relearning.challengers.filter((challenger) => challenger !== winner);
  const summary = winner ? "The other challengers" : "The challengers so far";
  return [
    paragraph(relearning.text),
    winner && render(winner),
    buttons,
    others.length > 0 && fold(null, summary, others.map(render)),
  ];
}

function renderChallenger({ name, title, changes, benefits, z }, model) {
  return html(
    "div",
    { "data-key": name },
    html("h3", null, title),
    paragraph(changes),
    benefits.map((benefit) => renderBenefit(title, benefit, model)),
    z != null && paragraph(small(`Evidence that it predicts better: z = ${formatDecimal(z, 1)}. Higher is surer.`)),
  );
}

function renderBenefit(title, { outcome, counts }, model) {
  const outcomeName = model.outcome_labels[outcome];
  const rows = [
    [`Cases of ${outcomeName} caught, of ${formatCount(counts.cases)}`, counts.champion_caught, counts.challenger_caught],
    [`Stays with an alert, of ${formatCount(counts.episodes)}`, counts.champion_alerted, counts.challenger_alerted],
  ];
  if (counts.champion_alerted > 0) {
    rows.push(["Cases caught with no more alerts than now", counts.champion_caught, counts.caught_at_equal_alerts]);
  }
  const level = `${counts.is_alert_threshold ? "the alert threshold" : "a risk"} of ${formatPercent(counts.threshold)}`;
  const cells = rows.map(([heading, ...numbers]) => [heading, ...numbers.map(formatCount)]);
  return table(`${title}: ${outcomeName}`, [`At ${level}`, "Now", "Challenger"], cells);
}

/** Show why an outcome's lessons are held, with the two ways in which an administrator may end that. */
export function renderHold({ outcome, reason }, model, refresh) {
  const name = model.outcome_labels[outcome];
  const release = {
    label: "Release",
    question: `Learn the held lessons of ${name}?`,
    consequences: ["The next update will learn them. Do this if their labels and measurements are right."],
    path: "/lessons/release",
    query: { outcome },
  };
  const discard = {
    label: "Discard",
    question: `Discard the held lessons of ${name}?`,
    consequences: ["They will never be learned, and learning will go on from new ones."],
    path: "/lessons/discard",
    query: { outcome },
  };
  return html(
    "section",
    { class: "card", "data-key": outcome },
    html("h2", null, `Why learning about ${name} is held`),
    paragraph(localizeTimes(reason)),
    note("New records wait as “lessons”. Check them at their source: release them if right, or discard them if wrong."),
    html("div", { class: "heading" }, adminButton(release, refresh), adminButton(discard, refresh)),
  );
}

/** Show whether alerts are on, where, and at what risk. */
export function renderAlertRules(model, refresh) {
  const { alerting, alerting_units: units, alerts: rules } = model;
  if (isCandidate) return note("A candidate raises no alerts.");
  if (rules.length === 0) return note("The model file sets no alert.");
  const rows = rules.map((rule) => [
    formatRiskName(rule, model),
    rule.threshold ? formatPercent(rule.threshold) : "⚠ none yet",
    rule.budget ? `${rule.budget} in 100 patient-days` : "none",
  ]);
  const where = units?.rollout ? ", in the units that have started" : "";
  const choice = {
    label: alerting ? "Turn off" : "Turn on",
    question: alerting ? "Turn alerts off?" : "Turn alerts on?",
    consequences: [alerting ? "Those that stand will be cleared." : `Everyone who is above the threshold now will get one${where}.`],
    path: "/model/alerts",
    body: { on: !alerting },
  };
  return [
    paragraph("Alerts are ", html("strong", null, alerting ? (units ? "set unit by unit" : "on") : "off"), "."),
    alerting && units && renderUnitSwitches(units),
    table("Alert rules", ["Risk", "Threshold", "Budget"], rows),
    html("div", { class: "heading" }, adminButton(choice, refresh)),
  ];
}

function renderUnitSwitches({ named, elsewhere, rollout }) {
  const switches = [...Object.entries(named), ["Any other", elsewhere]];
  const rows = switches.map(([unit, isOn]) => [unit || "No unit given", isOn ? "on" : "off"]);
  return [rollout && note("A rollout is running."), table("Alerts by unit", ["Unit", "Alerts"], rows)];
}
