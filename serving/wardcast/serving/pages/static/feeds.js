import { chart, roundTicks } from "./charts.js";
import { banner, count, h, note, show, table, when, whole, words } from "./dom.js";
import { ask, call, keepCurrent } from "./live.js";

const RESULTS = ["read", "ignored", "refused"];

function rates(minutes) {
  const times = minutes.map((one) => Date.parse(one.time)), top = Math.max(4, ...minutes.flatMap((one) => RESULTS.map((own) => one[own])));
  const series = RESULTS.map((name) => ({ name, points: minutes.map((one, i) => [times[i], one[name]]) }));
  const totals = `In the last hour: ${RESULTS.map((name) => `${count(minutes.reduce((sum, one) => sum + one[name], 0))} ${name}`).join(", ")}.`;
  const up = roundTicks(top).map((one) => [one, one.toLocaleString("en", { notation: "compact" })]);
  return [chart(totals, { across: [times[0], times.at(-1)].map((time) => [time, when(time)]), up, series }), note(totals, " The last minute is not over.")];
}

function letter(one) {
  const send = () => call(`/dead-letters/${one.id}/resend`, {}, {}).then(refresh);
  const click = () => ask(`Read ${one.id} again?`, h("p", null, "It leaves this list if it can now be read."), [["Read it again", send]]);
  const reason = [one.reason, one.refusals > 1 && ` And ${count(one.refusals - 1)} more.`, h("small", null, one.where)];
  return [[when(one.received), h("small", null, one.id)], reason, h("button", { type: "button", "data-key": one.id, "aria-label": `Resend ${one.id}`, click }, "Resend")];
}

function draw(feeds) {
  const broken = feeds.variables.filter((one) => one.since);
  show("notices",
    broken.length > 0 && banner(`⚠ These feeds are broken: ${broken.map((one) => words(one.variable)).join(", ")}. They count as unknown, and a risk that requires one is stale.`),
    feeds.holds.map((one) => banner(`⚠ The lessons of ${words(one.outcome)} are held. ${one.reason}`)));
  show("rates", rates(feeds.minutes));
  const state = (one) => (one.since ? h("span", { class: "status" }, `⚠ ${one.state} since ${when(one.since)}`) : whole(one.last_day ? "✓ flowing" : "– not seen"));
  show("variables", table("Variables", ["Variable", "State", "Slices in the last day", "In a usual day"], feeds.variables.map((one) => [words(one.variable), state(one), count(one.last_day), one.usual_day == null ? "–" : count(one.usual_day)]), "short"));
  const unknown = [
    ...feeds.unknown_units.map((one) => ["unit", [one.unit ?? "none", h("small", null, `for ${words(one.variable)}`)], count(one.count)]),
    ...feeds.unmapped_codes.map((one) => [one.kind, [one.code, h("small", null, [one.display, one.unit].filter(Boolean).join(", "))], count(one.count)]),
  ];
  show("codes", unknown.length ? [table("Unmapped", ["Kind", "As sent", "Times"], unknown, "short wrap"), note("Bind those that you need in the site file.")] : note("None."));
  show("letters", feeds.dead_letters
    ? [note(`Refused events that are kept: ${count(feeds.dead_letters)}. The newest come first.`), table("Refused events", ["Received", "Why", "Action"], feeds.newest_dead_letters.map(letter))]
    : note("None."));
}

const refresh = keepCurrent(() => call("/feeds"), draw);
