// The model page's network. A click on a state gives it as evidence, and a second click takes it back.

import { byId, h, offer, percent, s, show, words } from "./dom.js";
import { call } from "./live.js";

const MOST_ARCS = 60;
let networks = [], network, evidence = {}, turn = 0;

export async function loadNetworks() {
  networks = await call("/model/networks");
  offer(byId("network"), networks.map(({ name }) => [name, name]));
  restart();
}

function restart() {
  network = networks.find(({ name }) => name === byId("network").value);
  evidence = { ...network.start };
  show("guide", network.weighted
    ? "This read-out needs every finding, so each starts in its commonest state. Choose another to see the risk move."
    : "Choose a state to give it as evidence, and again to take it back. Time in care is at the start until you set it.");
  answer();
}

async function answer() {
  const own = ++turn, { name, outcome, between, weighted, nodes } = network;
  let posteriors = {}, told;
  try {
    ({ posteriors } = await call("/query", {}, { network: name, targets: weighted ? [outcome] : Object.keys(nodes), evidence }));
    const stretch = between && (between[0] === "0s" ? `within ${between[1]}` : `from ${between[0]} to ${between[1]}, if none came before`);
    told = outcome && `Risk of ${words(outcome)} ${stretch}: ${percent(posteriors[outcome].yes)}`;
  } catch (error) {
    told = `⚠ ${error.status ? error.message : "No answer came."}`;
  }
  if (own !== turn) return;
  show("answer", told);
  show("graph", s("svg", { "aria-hidden": "true" }), network.layers.map((row) => h("div", { class: "layer" }, row.map((one) => node(one, posteriors[one])))));
  setTimeout(drawArcs, 20);
}

function node(name, posterior) {
  const { states, parents } = network.nodes[name];
  const choice = (state) => {
    const given = evidence[name] === state;
    const content = [h("span", null, given && "✓ ", state), posterior && !(name in evidence) && h("span", null, percent(posterior[state]))];
    const click = () => {
      if (given && !network.weighted) delete evidence[name];
      else evidence[name] = state;
      answer();
    };
    const element = name === network.outcome ? h("div", { class: "state" }, content) : h("button", { type: "button", "aria-pressed": `${given}`, "data-key": `${name} ${state}`, click }, content);
    element.style.setProperty("--share", `${100 * (posterior?.[state] ?? 0)}%`);
    return element;
  };
  const isSet = name in evidence && evidence[name] !== network.start[name];
  return h("div", { class: `node ${isSet ? "given" : ""}`, role: "group", "aria-label": words(name), "data-node": name },
    h("h3", null, words(name)), parents.length > 0 && h("small", null, `parents: ${parents.map(words).join(", ")}`), states.map(choice));
}

/** A large network's arcs would hide it, so each node names its parents too. */
function drawArcs() {
  const graph = byId("graph"), frame = graph.getBoundingClientRect();
  const boxes = new Map([...graph.querySelectorAll("[data-node]")].map((one) => [one.dataset.node, one.getBoundingClientRect()]));
  const arcs = Object.entries(network?.nodes ?? {}).flatMap(([child, { parents }]) => parents.map((parent, i) => [boxes.get(parent), boxes.get(child), (i + 1) / (parents.length + 1)]));
  const arc = ([from, to, along]) => {
    const [x0, y0, x1, y1] = [from.x + from.width / 2 - frame.x, from.bottom - frame.y, to.x + to.width * along - frame.x, to.y - frame.y];
    return s("path", { class: "arc", d: `M${x0} ${y0}C${x0} ${y0 + 24} ${x1} ${y1 - 30} ${x1} ${y1}m-4 -7l4 7l4 -7` });
  };
  graph.querySelector("svg")?.replaceChildren(...(arcs.length > MOST_ARCS ? [] : arcs.filter(([from, to]) => from && to).map(arc)));
}

byId("network").addEventListener("change", restart);
byId("clear").addEventListener("click", restart);
addEventListener("resize", drawArcs);
