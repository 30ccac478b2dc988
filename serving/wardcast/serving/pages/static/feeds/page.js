/** @file The feeds page, for administrators, from `GET /feeds/overview`: whether everything is arriving. */

import { getJson } from "../shared/api.js";
import { byId, html, note, paragraph, show } from "../shared/dom.js";
import { countOf, formatCount, formatTime, localizeTimes } from "../shared/format.js";
import { startPolling } from "../shared/polling.js";
import { renderCodes, renderSiteFiles } from "./codes.js";
import { renderBars } from "./figures.js";
import { drawLetters } from "./letters.js";
import { renderVariables } from "./variables.js";

const SYMBOLS = { ok: "✓", unknown: "?", warning: "⚠", broken: "⚠" };
const OFFLINE_VERDICT = { level: "unknown", answer: "Not known: this page is not live.", details: [] };

function draw(overview, isOffline) {
  byId("feed-cards").hidden = isOffline; // old figures would say that all is arriving
  show("verdict", renderVerdict(isOffline ? OFFLINE_VERDICT : overview.verdict));
  show("variables", renderVariables(overview.variables, overview.dead_letters.causes));
  show("traffic", renderTraffic(overview.minutes));
  drawLetters(overview, refresh);
  show("site-file", renderSiteFiles(overview.site_files));
  show("codes", renderCodes(overview));
}

function renderVerdict({ level, answer, details }) {
  return html(
    "div",
    { class: `verdict ${level}` },
    html("span", { class: "symbol", "aria-hidden": "true" }, SYMBOLS[level]),
    html("p", { class: "answer" }, localizeTimes(answer)),
    details.map((detail) => paragraph(localizeTimes(detail))),
  );
}

function renderTraffic(minutes) {
  const counts = minutes.map((minute) => minute.received);
  const total = counts.reduce((sum, count) => sum + count, 0);
  if (total === 0) return note("Nothing was received.");
  const peak = formatCount(Math.max(...counts));
  const ends = [formatTime(minutes[0].time), "now"].map((label) => html("span", null, label));
  return [
    paragraph(`${countOf(total, "resource")} received, and at most ${peak} a minute.`),
    renderBars(counts, "traffic"),
    html("small", { class: "axis" }, ends),
  ];
}

const refresh = startPolling(() => getJson("/feeds/overview"), draw);
