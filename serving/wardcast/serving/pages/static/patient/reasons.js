/** @file The "Why" card of a patient's page. A reason that rests on measurements leads to their lanes. */

import { divergingBar } from "../shared/charts.js";
import { fold, html, note, paragraph, small } from "../shared/dom.js";
import { formatPercent, formatTime } from "../shared/format.js";
import { pointToLanes } from "./timeline.js";

/** Bars are scaled to at least this, so that small reasons look small. */
const MIN_BAR_SCALE_LOG_ODDS = 0.7;

/** Return an overview's `reasons`: the patient's own state, what has changed lately, and then their care, folded. */
export function renderReasons({ summary, baseline, patient, care, hidden_states, since, changes }) {
  const sizes = [...patient, ...care, ...changes].map(({ log_odds }) => Math.abs(log_odds));
  const barScale = Math.max(MIN_BAR_SCALE_LOG_ODDS, ...sizes);
  const renderList = (reasons) =>
    html(
      "ul",
      { class: "reasons" },
      reasons.map((reason) => renderReason(reason, barScale)),
    );
  const careLogOdds = care.reduce((sum, { log_odds }) => sum + log_odds, 0);
  return [
    patient.length > 0 ? renderList(patient) : note("Nothing that was measured moves this risk much."),
    hidden_states.map((sentence) => note(sentence)),
    care.length > 0 &&
      fold(
        "care",
        ["Pattern of care ", small(describeEffect(careLogOdds))],
        note(small("Treatments, time in care, and which tests were done.")),
        renderList(care),
      ),
    changes.length > 0 && fold("changes", `What has changed since ${formatTime(since)}`, renderList(changes)),
    fold("summary", "In words", paragraph(summary)),
    note(small(`These are signs, and not causes. They lead from a starting risk of ${formatPercent(baseline)}.`)),
  ];
}

function renderReason({ text, quote, log_odds, variables }, barScale) {
  const attributes = { type: "button", title: "Show on the timeline", click: () => pointToLanes(variables) };
  const [finding, ...range] = text.split(/(?= \(normal )/);
  const label = [html("span", null, finding), range.length > 0 && small(range)];
  return html(
    "li",
    null,
    html(
      "div",
      null,
      variables.length > 0 ? html("button", attributes, label) : label,
      quote && html("q", null, quote),
    ),
    html("div", { class: "effect" }, divergingBar(log_odds, barScale), small(describeEffect(log_odds))),
  );
}

/** Say what a reason does to the risk. An arrow would be read as the way in which the value has moved. */
function describeEffect(logOdds) {
  const factor = Math.exp(logOdds);
  return `${logOdds > 0 ? "raises" : "lowers"} odds ×${factor < 10 ? factor.toFixed(factor < 2 ? 2 : 1) : Math.round(factor)}`;
}
