// What the ward's and the patient's pages share: a risk or the want of one, and an alert's button.

import { h, offer, percent, when, words } from "./dom.js";
import { ask, call, may } from "./live.js";

const STATES = { open: "▲ Alert", acknowledged: "✓ Acknowledged", snoozed: "◷ Snoozed", dismissed: "✕ Dismissed" };
const STATUSES = { stale: "⚠ Stale", insufficient: "⚠ Too little data", not_at_risk: "■ Not scored" };

export const nameOf = (one) => one.name ?? one.patient;
export const placeOf = (one) => [one.unit, one.bed].filter(Boolean).join(", ");
export const range = ([low, high]) => `${percent(low)} to ${percent(high)}`;
export const withLocalTimes = (text) => text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (time) => when(time));

/** Return a label and a reason if there is no number to show. */
export function obstacle(one, column, lost) {
  if (lost) return ["⚠ Not live", "The risk is unknown until the connection is back."];
  if (one.risks[column].probability != null) return null;
  const reason = one.reason ? withLocalTimes(one.reason) : "The outcome has happened.";
  return [reason.startsWith("The outcome has happened") ? "◆ Onset recorded" : STATUSES[one.status], reason];
}

export function offerRisks(select, model) {
  const [first] = model.alerts, usual = model.horizons.findIndex((one) => one.outcome === first?.outcome && one.horizon === first.horizon);
  offer(select, model.horizons.map((one, i) => [`${i}`, `${words(one.outcome)} within ${one.horizon}`]), `${Math.max(usual, 0)}`);
  return +select.value;
}

export function alertButton(alert, about, refresh) {
  function respond() {
    const reason = h("input", { maxlength: 1000 });
    const answer = (kind) => () => call(`/alerts/${alert.id}/${kind}`, {}, { reason: reason.value }).then(refresh);
    const snoozed = alert.snoozed_until && ` Snoozed until ${when(alert.snoozed_until)}.`;
    ask(about, [h("p", null, `${when(alert.raised)}: ${alert.text}`, snoozed), h("label", null, "Reason, which is needed to dismiss it", reason)], [
      ["Acknowledge", answer("acknowledge")], ["Snooze for an hour", answer("snooze")], ["Dismiss", answer("dismiss")],
    ]);
  }
  const attributes = { type: "button", class: alert.state === "open" && "alert", "data-key": alert.id, disabled: !may("read"), click: respond };
  return h("button", { ...attributes, "aria-label": `${STATES[alert.state].slice(2)}: ${about}` }, STATES[alert.state]);
}
