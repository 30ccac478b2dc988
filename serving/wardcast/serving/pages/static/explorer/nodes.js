/**
 * @file Draws one node of a network: its name, a control that gives it a value, and what is likely without one.
 *
 * A `view` holds the `network`, the `evidence` that was given, the `answer` to it, and the functions `give(name, value)`
 * and `centreOn(name)`.
 */

import { actionButton, html, note } from "../shared/dom.js";
import { formatAmount, formatPercent } from "../shared/format.js";

const MAX_STATES_LISTED = 6;

/** Return whether a node has a value other than the one that it starts with. */
export function isChanged({ network, evidence }, name) {
  return evidence[name] !== network.start[name];
}

/** Return the value that a node was given, in words. */
export function describeEvidence({ network, evidence }, name) {
  const { continuous, unit, states, state_labels: labels } = network.nodes[name];
  return continuous ? formatAmount(evidence[name], unit) : labels[states.indexOf(evidence[name])];
}

/** Return a node's card. */
export function renderNode(view, name) {
  const node = view.network.nodes[name];
  const isOutcome = name === view.network.outcome;
  const attributes = {
    class: isChanged(view, name) ? "node given" : "node",
    role: "group",
    "aria-label": node.title,
    "data-node": name,
    "data-key": name,
  };
  return html(
    "div",
    attributes,
    html("h3", null, actionButton(node.title, () => view.centreOn(name))),
    !isOutcome && (node.continuous ? renderValueField(view, name) : renderStateChoice(view, name)),
    !(name in view.evidence) && renderLikelyValues(view, name),
  );
}

/** The key makes a control afresh after a reset, since it would otherwise keep what was chosen in it. */
function controlAttributes(view, name) {
  return {
    "aria-label": `Value of ${view.network.nodes[name].title}`,
    "data-key": view.resetCount,
    change: ({ target }) => view.give(name, target.value || undefined),
  };
}

function renderValueField(view, name) {
  const { unit } = view.network.nodes[name];
  const attributes = { type: "number", step: "any", placeholder: unit || "Unknown", value: view.evidence[name] };
  return html("input", { ...attributes, ...controlAttributes(view, name) });
}

function renderStateChoice(view, name) {
  const { states, state_labels: labels } = view.network.nodes[name];
  const options = states.map((state, index) =>
    html("option", { value: state, selected: state === view.evidence[name] }, labels[index]),
  );
  const unknown = !view.network.weighted && html("option", { value: "" }, "Unknown");
  return html("select", controlAttributes(view, name), unknown, options);
}

/** Return a continuous node's median and range, or the likeliest states of any other. */
function renderLikelyValues({ network, answer }, name) {
  const { unit, states, state_labels: labels } = network.nodes[name];
  const quantiles = answer?.quantiles?.[name];
  if (quantiles) {
    const [low, median, high] = ["5%", "50%", "95%"].map((share) => Number(quantiles[share].toPrecision(3)));
    return note(`Median ${formatAmount(median, unit)}, and 90% from ${low} to ${high}`);
  }
  const posterior = answer?.posteriors?.[name];
  if (!posterior) return null;
  const likeliest = states.toSorted((first, second) => posterior[second] - posterior[first]).slice(0, MAX_STATES_LISTED);
  const rows = states.map((state, index) => likeliest.includes(state) && renderState(labels[index], posterior[state]));
  return [rows, states.length > MAX_STATES_LISTED && note(`The ${MAX_STATES_LISTED} likeliest of ${states.length}`)];
}

function renderState(label, probability) {
  const row = html("p", { class: "state" }, html("span", null, label), html("span", null, formatPercent(probability)));
  row.style.setProperty("--share", `${100 * probability}%`);
  return row;
}
