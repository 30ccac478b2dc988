import { alertButton, nameOf, obstacle, offerRisks, placeOf, range } from "./bedside.js";
import { bar, chart, percentTicks, swatch } from "./charts.js";
import { banner, byId, h, note, percent, plainUnit, show, table, when, whole, words } from "./dom.js";
import { call, keepCurrent, patient } from "./live.js";
import { startWhatIf } from "./what_if.js";

const PATH = `/patients/${encodeURIComponent(patient)}`, MOST_SLICES = 168, MOST_CURVES = 9;
let model, suppose;

async function load() {
  model ??= await call("/model");
  const column = offerRisks(byId("risk"), model), asked = model.horizons[column];
  suppose ??= startWhatIf(PATH, model);
  const survives = model.survival.includes(asked.outcome);
  const [who, course, why, facts, curves, { alerts }] = await Promise.all([
    call(PATH), call(`${PATH}/trajectory`), call(`${PATH}/explanation`, asked), call(`${PATH}/facts`), survives && call(`${PATH}/curves`, asked), call("/model"),
  ]);
  const threshold = alerts.find((one) => one.outcome === asked.outcome && one.horizon === asked.horizon)?.threshold;
  return { who, course, why, facts, curves, column, threshold };
}

function timeTicks(times) {
  const [first, last] = [times[0], times.at(-1)], year = last - first > 90 * 86_400_000;
  return [...new Set([first, (first + last) / 2, last])].map((time) => [time, when(time, year)]);
}

function now(who, why, lost) {
  const tile = (risk, column) => {
    const blocked = obstacle(why, column, lost), title = h("div", { class: "quiet" }, `${words(risk.outcome)} within ${risk.horizon}`);
    return h("div", null, title, blocked ? [h("span", { class: "status" }, blocked[0]), " ", blocked[1]] : [h("span", { class: "figure" }, percent(risk.probability)), h("small", null, ` 90% interval ${range(risk.interval)}`)]);
  };
  const dated = why.as_of && `as of ${when(why.as_of, model.step.endsWith("y"))}`;
  return [
    note([who.number && `Record ${who.number}`, placeOf(who), dated, `model version ${why.model_version}`].filter(Boolean).join(" · ")),
    who.alerts.map((one) => h("p", { class: `banner ${one.state === "open" ? "urgent" : ""}` }, `${when(one.raised)}: ${one.text}`, alertButton(one, nameOf(who), refresh))),
    !lost && why.caution && banner(`⚠ ${why.caution}`),
    h("div", { class: "card tiles" }, why.risks.map(tile)),
  ];
}

function riskOverTime(course, column, threshold, blocked) {
  const point = (time, risk) => [Date.parse(time), risk?.probability, ...(risk?.interval ?? [])];
  const points = [...course.slices.slice(-MOST_SLICES).map((one) => point(one.time, one.risks[column])), ...(blocked ? [] : [point(course.as_of, course.risks[column])])];
  const shown = points.filter((one) => one[1] != null);
  if (!shown.length) return note("No risk has been recorded in this episode.");
  const up = percentTicks(Math.max(0.01, threshold ?? 0, Math.min(Math.max(...shown.map((one) => one[3])), 2.5 * Math.max(...shown.map((one) => one[1])))));
  const label = `The risk went from ${percent(shown[0][1])} to ${percent(shown.at(-1)[1])}.`;
  const marks = threshold ? [{ y: threshold, label: "alert threshold" }] : [];
  return [chart(label, { across: timeTicks(points.map(([time]) => time)), up, series: [{ points }], marks }), note("Each risk as it was served, in its 90% interval. A gap had none.")];
}

function explanation({ explanation: { summary, contributions }, since }) {
  const top = contributions.slice(0, 7), largest = Math.max(0.1, ...top.map((one) => Math.abs(one.log_odds)));
  const odds = (shift) => `${shift > 0 ? "↑" : "↓"} ×${Math.exp(shift).toFixed(2)}`;
  const moved = since?.changes.filter((one) => Math.abs(one.log_odds) >= 0.05).slice(0, 3) ?? [];
  return [
    h("p", null, summary),
    table("Contributions", ["Finding", "Lowers or raises", "Odds"], top.map((one) => [one.text, bar(one.log_odds, largest), whole(odds(one.log_odds))])),
    moved.length > 0 && note(`Since ${when(since.time)}: ${moved.map((one) => `${words(one.name)} ${odds(one.log_odds)}`).join(", ")}.`),
  ];
}

function organs(course, blocked) {
  const present = blocked || !course.states ? [] : [{ time: course.as_of, states: course.states }, ...course.forecast];
  const steps = [...course.slices.slice(-48), ...present], times = steps.map((one) => Date.parse(one.time));
  if (!steps.length) return note("No slice has closed yet.");
  const one = (name) => {
    const states = Object.keys(steps[0].states[name]), current = present[0]?.states[name];
    const likeliest = current && states.reduce((a, b) => (current[b] > current[a] ? b : a));
    const title = `${words(name)}${current ? `: ${likeliest}, ${percent(current[likeliest])}` : ""}`;
    const series = states.map((state) => ({ name: state, points: steps.map((step, i) => [times[i], step.states[name][state]]) }));
    const marks = current ? [{ x: Date.parse(course.as_of), label: "now" }] : [];
    const across = [times[0], times.at(-1)].map((time) => [time, when(time)]);
    return h("div", null, h("h3", null, title), chart(title, { across, up: [[0, "0%"], [0.5, "50%"], [1, "100%"]], series, marks, width: 280, height: 150 }));
  };
  return [h("div", { class: "tiles" }, model.hidden.map(one)), note("The chance of each state. To the right of “now” is the forecast.")];
}

function therapies({ curves: [own, ...others], causal, assumption }) {
  const name = (curve) => Object.entries(curve.therapy).map(([what, state]) => `${words(what)}: ${state}`).join(", ") || "As recorded";
  // An order by risk would read as advice, which only a causal model can give.
  if (!causal) others.sort((first, second) => name(first).localeCompare(name(second)));
  const heading = causal ? "Therapy" : "Similar patients who had";
  const drawn = [own, ...others.filter((one) => !one.unsupported.length)].slice(0, MOST_CURVES), last = own.points.length;
  const series = drawn.map((curve, i) => ({ name: name(curve), points: [[0, 0, ...(i ? [] : [0, 0])], ...curve.points.map((one, step) => [step + 1, one.probability, ...(i ? [] : one.interval)])] }));
  const across = [[0, "now"], ...own.points.map((one, step) => [step + 1, one.after]).filter(([step]) => (last - step) % Math.ceil(last / 10) === 0)];
  const up = percentTicks(Math.max(own.points.at(-1).interval[1], ...drawn.map((one) => one.points.at(-1).probability)));
  const row = (curve) => {
    const end = curve.points.at(-1), label = [drawn.includes(curve) && swatch(drawn.indexOf(curve)), name(curve)];
    return [label, curve.unsupported.length ? [h("span", { class: "status" }, "⚠ No data"), h("small", null, curve.unsupported[0])] : `${percent(end.probability)} (${range(end.interval)})`];
  };
  return [
    others.length > 0 && (causal ? note : banner)(assumption),
    h("div", { class: "columns" }, h("div", null, chart("The risk by each time ahead, by therapy", { across, up, series, legend: false })), table("Therapies", [heading, `Risk by ${own.points.at(-1).after}`], [own, ...others].map(row))),
    others.length >= drawn.length && note("A therapy with no line beside it is not drawn."),
  ];
}

function draw({ who, course, why, facts, curves, column, threshold }, lost) {
  const blocked = obstacle(why, column, lost), none = () => note("There is no risk to reason from.");
  show("name", nameOf(who));
  show("now", now(who, why, lost));
  show("course", riskOverTime(course, column, threshold, obstacle(course, column, lost)));
  show("why", blocked ? none() : explanation(why));
  byId("organs-card").hidden = !model.hidden.length;
  show("organs", model.hidden.length > 0 && organs(course, blocked));
  byId("curves-card").hidden = !curves;
  show("curves", !blocked && curves.curves ? therapies(curves) : none());
  const value = ({ value, unit }) => (typeof value === "object" ? Object.entries(value).map(([state, share]) => `${state} ${percent(share)}`).join(", ") : `${typeof value === "number" ? +value.toPrecision(4) : value} ${plainUnit(unit)}`);
  const rows = Object.entries(facts).sort().map(([name, fact]) => [words(name), value(fact), when(fact.effective, model.step.endsWith("y"))]);
  show("facts", rows.length ? table("Measurements", ["Variable", "Value", "Taken"], rows, "short") : note("None has come."));
  suppose(model.horizons[column], blocked);
}

const refresh = keepCurrent(load, draw);
byId("risk").addEventListener("change", refresh);
