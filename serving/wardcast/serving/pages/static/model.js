import { chart, percentTicks } from "./charts.js";
import { banner, byId, count, fixed, h, note, percent, scrolling, show, table, when, whole, words } from "./dom.js";
import { loadNetworks } from "./explorer.js";
import { ask, call, keepCurrent, may } from "./live.js";

const MOST_VERSIONS = 50;
let line, newest;

async function load() {
  const [model, drift, record, versions] = await Promise.all(["/model", "/drift", "/decisions", "/model/versions"].map((path) => call(path)));
  if (versions[0].line !== line) await loadNetworks();
  [line, newest] = [versions[0].line, versions[0].version];
  return { model, drift, record, versions };
}

function action(label, question, explained, path, body, primary = false) {
  const click = () => ask(question, h("p", null, explained), [[label, () => call(path, {}, body).then(refresh)]]);
  return may("admin") && h("button", { type: "button", class: primary && "primary", "data-key": `${label} ${JSON.stringify(body)}`, click }, label);
}

const arcs = ({ added, removed }) => [...added.map(([a, b]) => `adds ${a} → ${b}`), ...removed.map(([a, b]) => `drops ${a} → ${b}`)].join(", ") || "the same arcs";

function challengers({ job, open_alarms: alarms, paused }, versions) {
  const before = versions.find((one) => one.version < versions[0].line);
  const undo = before && action("Roll back", `Go back to version ${before.version}?`, `It was in service before version ${versions[0].line}. It will learn the revisions since, and take over at once.`, "/model/rollback", { version: before.version });
  const notices = [paused && banner("Learning is paused."), alarms > 0 && banner(`⚠ Drift alarms that are open: ${alarms}.`)];
  if (!job) return [notices, note("No relearning is in hand."), undo];
  const rows = Object.entries(job.challengers).map(([name, own]) => [name === job.winner ? h("strong", null, `✓ ${name}`) : name, arcs(own), own.score ? `z = ${fixed(own.score.z, 1)}` : "not yet"]);
  return [
    notices,
    h("p", null, job.winner ? `“${job.winner}” has passed the gate, on ${count(job.episodes)} later episodes.` : `Job ${job.id} is ${job.stage}, with ${count(job.episodes)} later episodes so far.`),
    rows.length > 0 && table("Challengers", ["Challenger", "Changes", "Evidence"], rows),
    h("div", { class: "heading" },
      job.winner && action("Approve", `Put “${job.winner}” into service?`, "Every risk will come from it within seconds. You can roll back.", "/model/promote", { job: job.id }, true),
      action("Reject", `Reject job ${job.id}?`, "The model stays as it is, and the open alarms are closed.", "/model/reject", { job: job.id }), undo),
  ];
}

function alerts({ alerting, alerts: rules }) {
  if (!rules.length) return note("The model file sets no alert.");
  const rows = rules.map((one) => [`${words(one.outcome)} within ${one.horizon}`, one.threshold ? `${fixed(100 * one.threshold)}%` : "⚠ none yet", one.budget ? `${one.budget} in 100 patient-days` : "none"]);
  return [
    h("p", null, "Alerts are ", h("strong", null, alerting ? "on" : "off"), "."),
    table("Alert rules", ["Risk", "Threshold", "Budget"], rows),
    h("div", { class: "heading" }, alerting
      ? action("Turn off", "Turn alerts off?", "Those that stand will be cleared.", "/model/alerts", { on: false })
      : action("Turn on", "Turn alerts on?", "Everyone who is above the threshold now will get one.", "/model/alerts", { on: true })),
  ];
}

function calibration({ calibration: every, frozen_version: frozen }) {
  const scored = every.filter((one) => one.slices);
  if (!scored.length) return note("No outcome has matured yet.");
  const plots = scored.filter((one) => one.subgroup === "all" && one.reliability.length);
  const ticks = percentTicks(Math.max(0.01, ...plots.flatMap((one) => one.reliability.flat()))), top = ticks.at(-1)[0];
  const series = plots.map((one) => ({ name: `${words(one.outcome)}, ${one.copy}`, points: one.reliability, dots: one.copy === "served" }));
  const rows = scored.map((one) => [[words(one.subgroup), h("small", null, whole(`${words(one.outcome)}, ${one.copy}`))], whole(`${count(one.positives)} / ${count(one.slices)}`), fixed(one.observed_expected), fixed(one.slope), fixed(one.auroc), `${Math.round(100 * one.towards_alarm)}%`]);
  return h("div", { class: "columns" },
    h("div", null, chart("Observed rate against predicted risk", { across: ticks, up: ticks, series, marks: [{ points: [[0, 0], [top, top]] }] }),
      note(`The observed rate, up, against the predicted risk, across. O/E is onsets observed over expected. The frozen copy is version ${frozen}.`)),
    table("Calibration", ["Group", "Onsets / risks", "O/E", "Slope", "AUROC", "To an alarm"], rows, "short"));
}

function draw({ model, drift, record, versions }) {
  show("outline", note(`${model.title ? `${model.title}. ` : ""}Version ${model.version} is in service.`));
  show("challengers", challengers(drift, versions));
  show("alerts", alerts(model));
  show("calibration", calibration(drift));
  const made = (one) => (one.lessons != null ? `${count(one.lessons)} lessons` : one.line !== one.version ? "an erasure" : one === versions.at(-1) ? "the start" : "a promotion or rollback");
  show("versions", table("Versions", ["Version", "Clock", "Made by"], versions.slice(0, MOST_VERSIONS).map((one) => [`${one.version}`, one.time ? when(one.time) : "–", made(one)]), "short"));
  const entries = record.slice(-100).reverse().map((one) => h("p", null, h("small", null, `${when(one.time)} `), one.text));
  show("record", entries.length ? scrolling("Entries", entries, "short") : note("Nothing has been decided yet."));
}

byId("compare").addEventListener("submit", async (event) => {
  event.preventDefault();
  const [before, after] = [byId("before").value, byId("after").value || newest];
  const weights = (one) => (one.weight_after == null ? "–" : `${fixed(one.weight_before)} → ${fixed(one.weight_after)}`);
  try {
    show("diff", Object.entries(await call("/model/diff", { before, after })).map(([name, own]) => [
      h("h3", null, `${name}, from ${before} to ${after}: ${arcs(own)}`),
      own.tables.length > 0 && table(name, ["Table", "Share of cases moved", "Weight"], own.tables.slice(0, 5).map((one) => [words(one.node), percent(one.change), weights(one)])),
    ]));
  } catch (error) {
    show("diff", banner(error.status ? error.message : "No answer came."));
  }
});

const refresh = keepCurrent(load, draw);
