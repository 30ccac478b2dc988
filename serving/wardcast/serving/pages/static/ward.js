import { alertButton, nameOf, obstacle, offerRisks, placeOf, range, withLocalTimes } from "./bedside.js";
import { sparkline } from "./charts.js";
import { banner, byId, h, note, offer, percent, scrolling, show, words } from "./dom.js";
import { address, call, keepCurrent } from "./live.js";

const ALL = "all", MOST = 500;
const asked = new URLSearchParams(location.search).get("unit");
let unit = asked == null ? ALL : `=${asked}`, model, announced = new Set();

async function load() {
  model ??= await call("/model");
  const column = offerRisks(byId("risk"), model);
  const query = { ...model.horizons[column], detail: true, limit: MOST, ...(unit === ALL ? {} : { unit: unit.slice(1) }) };
  return { ...(await call("/worklist", query)), column };
}

function direction(trend, now) {
  const before = trend.slice(-4).find((one) => one != null);
  if (before == null) return "new";
  return now > 1.3 * before ? "↑ rising" : now < before / 1.3 ? "↓ falling" : "→ steady";
}

const linkTo = (one, where) => h("a", { href: address(`/pages/patient/${encodeURIComponent(one.patient)}`), "data-key": `${where} ${one.patient}` }, nameOf(one));

const unknownInputs = (names) => (names.length > 2 ? `${names.length} inputs` : names.map(words).join(" and "));

function row(one, { column, thresholds, alerting }, lost) {
  const risk = one.risks[column], blocked = obstacle(one, column, lost);
  const isHeld = alerting && !blocked && risk.probability >= (thresholds[risk.outcome] ?? Infinity) && model.alerts.some((own) => own.outcome === risk.outcome && own.horizon === risk.horizon);
  const about = [nameOf(one), placeOf(one)].filter(Boolean).join(", ");
  const middle = blocked ? h("td", { colspan: 3 }, h("span", { class: "status" }, blocked[0]), h("small", null, blocked[1])) : [
    h("td", null, h("span", { class: "figure" }, percent(risk.probability)), h("small", null, range(risk.interval)), one.unknown_inputs.length > 0 && h("small", { title: one.caution }, `⚠ ${unknownInputs(one.unknown_inputs)} unknown`)),
    h("td", null, one.trend && [sparkline([...one.trend, risk.probability], thresholds[risk.outcome] ?? 0.02), h("small", null, direction(one.trend, risk.probability))]),
    h("td", null, h("ul", null, one.reasons?.map((text) => h("li", null, text)))),
  ];
  return h("tr", { class: one.alerts.some((own) => own.state === "open") ? "alerted" : blocked && "blind", "data-patient": one.patient },
    h("td", null, one.bed ?? "–"),
    h("th", { scope: "row" }, linkTo(one, "row"), h("small", null, one.number ?? (one.name && `id ${one.patient}`))),
    middle,
    h("td", null, one.alerts.map((own) => alertButton(own, about, refresh)),
      isHeld && !one.alerts.length && [h("span", { class: "status" }, "△ High"), h("small", null, "Its alert is held back.")]));
}

function section([name, patients], list, lost) {
  const title = name || "No unit given", blind = patients.filter((one) => obstacle(one, list.column, lost)).length;
  const head = h("tr", null, ["Bed", "Patient", "Risk", "Trend", "Main reasons", "Alert"].map((text) => h("th", { scope: "col" }, text)));
  return h("section", { class: "card" },
    h("h2", null, title, " ", h("small", null, `${patients.length} in care`, blind ? `, ${blind} with no risk shown` : "")),
    scrolling(title, h("table", { class: "ward" }, h("thead", null, head), h("tbody", null, patients.map((one) => row(one, list, lost))))));
}

function draw(list, lost) {
  const names = [...new Set([...Object.keys(list.units), ...(unit === ALL ? [] : [unit.slice(1)])])];
  offer(byId("unit"), [[ALL, "All units"], ...names.map((name) => [`=${name}`, name || "No unit given"])], unit);
  const open = list.patients.flatMap((one) => one.alerts.filter((own) => own.state === "open").map((own) => [own.id, nameOf(one)]));
  const waiting = Object.values(list.thresholds).includes(null) ? " Some wait for a threshold, and raise nothing yet." : "";
  show("alerting", list.alerting ? `Alerts are on: ${open.length} open.${waiting}` : "Alerts are off.");
  if (open.some(([id]) => !announced.has(id))) show("announcement", `New alert: ${open.filter(([id]) => !announced.has(id)).map(([, name]) => name).join(", ")}`);
  announced = new Set(open.map(([id]) => id));
  const alerted = list.patients.filter((one) => one.alerts.some((own) => own.state === "open"));
  const named = (one, i) => [i ? "; " : " ", linkTo(one, "alerted"), placeOf(one) && ` (${placeOf(one)})`];
  show("notices",
    alerted.length > 0 && h("p", { class: "banner urgent" }, "▲ Open alerts:", alerted.slice(0, 8).map(named), alerted.length > 8 && `; and ${alerted.length - 8} more`),
    unit !== ALL && !(unit.slice(1) in list.units) && banner(`⚠ No patient is in a unit named “${unit.slice(1)}”. If that is wrong, choose the unit from the list.`),
    list.behind && banner("⚠ The pipeline is behind. No risk can be shown, and new patients may be missing."),
    list.outage && banner(`⚠ ${words(withLocalTimes(list.outage))} What a broken feed would have sent counts as unknown.`),
    list.unit_alerts.map((one) => h("p", { class: "banner urgent" }, one.text, alertButton(one, one.unit ?? "No unit given", refresh))),
    list.in_care > list.patients.length && banner(`Only ${list.patients.length} of ${list.in_care} patients are listed, and those with no risk come last. Choose a unit.`));
  const groups = names.map((name) => [name, list.patients.filter((one) => (one.unit ?? "") === name)]).filter(([, own]) => own.length);
  show("units", groups.length ? groups.map((group) => section(group, list, lost)) : unit === ALL && note("No patient is in care."));
}

const refresh = keepCurrent(load, draw);
byId("risk").addEventListener("change", refresh);
byId("unit").addEventListener("change", ({ target }) => {
  unit = target.value;
  history.replaceState(null, "", address("/", unit === ALL ? {} : { unit: unit.slice(1) }));
  refresh();
});
