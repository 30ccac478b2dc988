/**
 * @file The explorer: give a model's inputs values, and see its answer. No patient is involved.
 *
 * It shows one node with its parents and children, those that can move the risk most coming first. A network that the
 * API marks `weighted` needs a state for every input, so each starts as a typical patient's.
 */

import { getJson, postJson } from "../shared/api.js";
import { actionButton, banner, byId, fold, html, largeFigure, note, paragraph, setOptions, show } from "../shared/dom.js";
import { formatPercent } from "../shared/format.js";
import { startPolling } from "../shared/polling.js";
import { describeEvidence, isChanged, renderNode } from "./nodes.js";

const NODES_AT_FIRST = 8;
const WEIGHTED_GUIDE =
  "Each input starts as a typical patient’s. Change one to see the risk move. Related inputs do not follow it.";
const EXACT_GUIDE = "Give an input a value to see the rest move. Any time in care is at its start until you set it.";

/** What the reader has chosen. `changes` are the values that they gave, which outlast a new version. */
const choices = { changes: {}, centre: null, showsAll: false, resetCount: 0 };
let latest; // the last view that was loaded, with the question that it answers

async function load() {
  const networks = await getJson("/model/networks");
  const options = networks.map(({ name, title }) => [name, title]);
  setOptions(byId("network"), options);
  byId("network-choice").hidden = networks.length === 1;
  const network = networks.find(({ name }) => name === byId("network").value);
  const fits = ([name, value]) => network.nodes[name]?.continuous || network.nodes[name]?.states.includes(value);
  const evidence = { ...network.start, ...Object.fromEntries(Object.entries(choices.changes).filter(fits)) };
  const targets = network.weighted ? [network.outcome] : Object.keys(network.nodes);
  const query = { network: network.name, targets, evidence };
  const question = JSON.stringify([network.version, query]);
  if (question === latest?.question) return latest;
  try {
    latest = { question, network, evidence, answer: await postJson("/query", query) };
  } catch (error) {
    if (error.status !== 400) throw error;
    latest = { question, network, evidence, refusal: error.message };
  }
  return latest;
}

function draw(loaded, isOffline) {
  const view = { ...loaded, resetCount: choices.resetCount, give, centreOn };
  if (isOffline) view.answer = null;
  show("answer", renderAnswer(view));
  show("given", renderChanges(view));
  show("guide", view.network.weighted ? WEIGHTED_GUIDE : EXACT_GUIDE);
  const wanted = byId("search").value.trim().toLowerCase();
  show("graph", wanted ? renderMatches(view, wanted) : renderNeighbourhood(view));
}

function renderAnswer({ network, answer, refusal }) {
  if (!answer) return banner(`⚠ ${refusal ?? "There is no answer until the connection is back."}`);
  const risk = network.outcome && largeFigure(formatPercent(answer.posteriors[network.outcome].yes));
  return [
    paragraph(html("strong", null, network.title, risk && ": "), risk),
    note(`By version ${answer.model_version}, for an imagined patient.`),
    answer.caution && note(`⚠ ${answer.caution}`),
  ];
}

/** Return a button for each value that was given, which takes it back. */
function renderChanges(view) {
  const names = Object.keys(view.evidence).filter((name) => isChanged(view, name));
  if (names.length === 0) return null;
  const buttons = names.map((name) => {
    const text = `${view.network.nodes[name].title}: ${describeEvidence(view, name)}`;
    return html("button", { type: "button", "aria-label": `Take back ${text}`, click: () => reset([name]) }, `${text} ✕`);
  });
  buttons.push(actionButton("Start again", () => reset(Object.keys(choices.changes))));
  return html("ul", null, buttons.map((button) => html("li", null, button)));
}

function renderMatches(view, wanted) {
  const { nodes } = view.network;
  const names = Object.keys(nodes).filter((name) => `${nodes[name].title} ${name}`.toLowerCase().includes(wanted));
  return names.length > 0 ? renderGroup(view, "matches", "Found", names) : note("This network has no such input.");
}

/** Return the node in the centre, then its parents and its children. */
function renderNeighbourhood(view) {
  const { nodes, outcome, layers } = view.network;
  const centre = choices.centre in nodes ? choices.centre : (outcome ?? (layers[1] ?? layers[0])[0]);
  const { title, parents } = nodes[centre];
  const children = Object.keys(nodes).filter((name) => nodes[name].parents.includes(centre));
  const related = new Set([centre, ...parents, ...children]);
  const others = Object.keys(nodes).filter((name) => !related.has(name));
  return [
    centre !== outcome && renderGroup(view, "centre", "Chosen", [centre]),
    renderGroup(view, "parents", `${title} depends on`, parents, "These are its parents in the network."),
    renderGroup(view, "children", `${title} shows in`, children, "These are its children in the network."),
    others.length > 0 && renderOthers(view, others),
  ];
}

function renderGroup(view, key, heading, names, meaning) {
  if (names.length === 0) return null;
  const { nodes, outcome } = view.network;
  const ranked = names.toSorted((first, second) => (nodes[second].influence ?? 0) - (nodes[first].influence ?? 0));
  const shown = choices.showsAll ? ranked : ranked.slice(0, NODES_AT_FIRST);
  const order = outcome && names.length > 1 && " Those that can move the risk most come first.";
  return html(
    "section",
    { "data-key": key },
    html("h2", null, heading),
    meaning && note(meaning, order),
    html("div", { class: "nodes" }, shown.map((name) => renderNode(view, name))),
    shown.length < names.length && actionButton(`Show all ${names.length}`, showAll),
  );
}

/** Return a folded list of the rest of the network, by which any node can be put in the centre. */
function renderOthers({ network }, names) {
  const buttons = names.map((name) => actionButton(network.nodes[name].title, () => centreOn(name)));
  return fold("others", `The rest of the network: ${names.length} more`, html("div", { class: "heading" }, buttons));
}

function give(name, value) {
  if (value === undefined) delete choices.changes[name];
  else choices.changes[name] = value;
  refresh();
}

function reset(names) {
  for (const name of names) delete choices.changes[name];
  choices.resetCount += 1;
  refresh();
}

function centreOn(name) {
  Object.assign(choices, { centre: name, showsAll: false });
  byId("search").value = "";
  refresh().then(() => scrollTo({ top: 0 }));
}

function showAll() {
  choices.showsAll = true;
  refresh();
}

const refresh = startPolling(load, draw);
byId("search").addEventListener("input", refresh);
byId("network").addEventListener("change", () => reset([]));
