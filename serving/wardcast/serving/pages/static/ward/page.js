/** @file The ward page: who needs someone now. It lists every running model's patients as `GET /ward` orders them. */

import { alertButton } from "../shared/alerts.js";
import { buildUrl, getJson } from "../shared/api.js";
import { displayLocation } from "../shared/bedside.js";
import { actionButton, byId, html, note, setOptions, show } from "../shared/dom.js";
import { countOf, formatCount } from "../shared/format.js";
import { recall, remember, setTitle } from "../shared/frame.js";
import { startPolling } from "../shared/polling.js";
import { RowHold } from "./holding.js";
import { renderRow } from "./rows.js";
import { CONCERN_LABELS, NO_UNIT_LABEL, renderCounts, renderKey, renderNotices } from "./summary.js";

const ROWS_AT_A_TIME = 100;
const MAX_ROWS = 500;
const MAX_NAMED_ALERTS = 2;
const TYPING_PAUSE_MS = 200;
/** Scrolled further than this, in pixels, the top of the list may be out of sight. */
const NEAR_TOP = 150;
// A unit's option is this prefix and its name, so that no name can be mistaken for the option "all".
const UNIT_OPTION_PREFIX = "=";
const ALL_UNITS_OPTION = "all";

/** What the reader has asked for. A `unit` of null is all units, and "" is the patients who have none. */
let choices = {
  unit: new URLSearchParams(location.search).get("unit") ?? recall("unit"),
  horizon: recall("horizon"),
  concern: null,
  search: "",
  limit: ROWS_AT_A_TIME,
};
let loaded; // the latest answer, with the choices that it is for
let view; // what was last drawn
let announcedAlertIds = new Set();
let seenAlertIds = new Set(); // the open alerts that have been at the top of the list while that was in sight
let typingTimer;

async function load() {
  const asked = choices;
  const { search, ...parameters } = asked;
  const query = Object.fromEntries(Object.entries(parameters).filter(([, value]) => value != null));
  const ward = await getJson("/ward", query, { "x-search": encodeURIComponent(search) });
  if (ward !== loaded?.ward || asked !== loaded.asked) loaded = { ward, asked };
  return loaded;
}

function draw({ ward, asked }, isOffline) {
  const isAnotherList = ["unit", "concern", "search"].some((choice) => asked[choice] !== view?.asked[choice]);
  if (isAnotherList || isOffline !== view?.isOffline) hold.forget();
  view = { ward, asked, isOffline, refresh };
  const rows = hold.arrange(ward.patients);
  const isOutOfOrder = rows.some((row, index) => row.patient !== ward.patients[index]?.patient);

  drawSelectors(ward);
  const chooseConcern = (concern) => choose({ concern, search: "" });
  show("summary", renderCounts(ward, isOffline, asked.search ? undefined : asked.concern, chooseConcern));
  show("notices", renderNotices(ward, asked.unit, refresh));
  show("list-caption", describeList(ward, asked));
  show("patients", rows.map((row) => renderRow(row, view)));
  show("list-end", renderRemainder(ward, asked), renderKey(ward));
  show("waiting", !isOffline && renderWaiting(findUnseenAlerts(isOutOfOrder), isOutOfOrder));
  announceNewAlerts(ward);
  drawTitle(ward, asked.unit, isOffline);
}

/** Put the number of open alerts in the tab's title. */
function drawTitle(ward, unit, isOffline) {
  const count = ward.open_alerts.length + ward.unit_alerts.filter(({ state }) => state === "open").length;
  const alerts = count > 0 && `${count} open ${count === 1 ? "alert" : "alerts"}`;
  setTitle(isOffline ? "Not live" : alerts, unit === "" ? NO_UNIT_LABEL : unit, "Ward");
}

function redraw() {
  if (view) draw(view, view.isOffline);
}

/** Ask for another list. It starts short again, unless a longer one is what is asked for. */
function choose(changes) {
  choices = { ...choices, limit: ROWS_AT_A_TIME, ...changes };
  if (choices.search === "" && byId("search").value.trim() !== "") byId("search").value = "";
  return refresh();
}

function drawSelectors(ward) {
  const { unit, horizon } = choices;
  const unitNames = unit == null || ward.units.includes(unit) ? ward.units : [...ward.units, unit];
  const unitOptions = unitNames.map((name) => [UNIT_OPTION_PREFIX + name, name || NO_UNIT_LABEL]);
  const selectedUnit = unit == null ? ALL_UNITS_OPTION : UNIT_OPTION_PREFIX + unit;
  setOptions(byId("unit"), [[ALL_UNITS_OPTION, "All units"], ...unitOptions], selectedUnit);

  const varying = ward.outcomes.filter((outcome) => outcome.horizons.length > 1);
  const horizons = [...new Set(varying.flatMap((outcome) => outcome.horizons))];
  const scope = varying.length === 1 && ward.outcomes.length > 1 ? ` (${varying[0].display})` : "";
  const horizonOptions = horizons.map((name) => [name, name === "discharge" ? "To discharge" : `${name} ahead${scope}`]);
  setOptions(byId("horizon"), horizonOptions, horizons.includes(horizon) ? horizon : varying[0]?.horizon);
  byId("horizon").hidden = horizons.length === 0;
}

function describeList(ward, { concern, search }) {
  const count = countOf(ward.matching, "patient");
  if (search) return `${count} found for “${search}”, in all units.`;
  if (concern) return `Showing only the ${count} ${CONCERN_LABELS[concern]}.`;
  if (ward.matching === 0) return "No patient is listed. If you expect some, check that admissions are arriving.";
  return "In order: open alerts, high risks, recorded conditions, unknown risks, then the nearest to high.";
}

/** Say how many patients are past the end of the list, and offer more. */
function renderRemainder(ward, { limit }) {
  if (ward.matching <= ward.patients.length) return null;
  const listed = `These are the first ${ward.patients.length} of ${formatCount(ward.matching)}. `;
  if (limit >= MAX_ROWS) return note(listed, "Choose a unit, or search.");
  const showMore = () => choose({ limit: limit + ROWS_AT_A_TIME });
  return note(listed, actionButton("Show more", showMore));
}

/** Return the open alerts that a held order, a search, a filter or scrolling may have kept from the reader. */
function findUnseenAlerts(isOutOfOrder) {
  const { ward, asked } = view;
  const listsAlerts = !asked.search && [null, "alert"].includes(asked.concern);
  const isTopInSight = listsAlerts && !isOutOfOrder && scrollY < NEAR_TOP;
  const seen = ward.open_alerts.filter(({ alert }) => isTopInSight || seenAlertIds.has(alert.id));
  seenAlertIds = new Set(seen.map(({ alert }) => alert.id));
  return ward.open_alerts.filter(({ alert }) => !seenAlertIds.has(alert.id));
}

/** Return the bar at the foot of the screen, which moves no row: new alerts, and a way to sort the list again. */
function renderWaiting(unseenAlerts, isOutOfOrder) {
  if (unseenAlerts.length === 0 && !isOutOfOrder) return null;
  const alertLines = unseenAlerts.slice(0, MAX_NAMED_ALERTS).map(({ name, alert }) => {
    const subject = [name ?? alert.patient, displayLocation(alert)].filter(Boolean).join(", ");
    return html("p", { "data-key": alert.id }, `New alert: ${subject}`, alertButton(alert, subject, refresh));
  });
  const unnamedCount = unseenAlerts.length - MAX_NAMED_ALERTS;
  const action =
    unseenAlerts.length > 0
      ? [unnamedCount > 0 && `And ${unnamedCount} more.`, actionButton("Go to the alerts", goToAlerts)]
      : ["The order is paused while you read.", actionButton("Sort now", sortNow)];
  const attributes = { class: unseenAlerts.length > 0 ? "banner urgent" : "banner paused" };
  return html("div", attributes, alertLines, html("p", { "data-key": "action" }, action));
}

function sortNow() {
  hold.forget();
  redraw();
}

function goToAlerts() {
  scrollTo(0, 0);
  hold.forget();
  choose({ concern: null, search: "" });
}

/** Tell screen readers of the alerts that have opened since the last drawing. */
function announceNewAlerts(ward) {
  const newAlerts = ward.open_alerts.filter(({ alert }) => !announcedAlertIds.has(alert.id));
  const names = newAlerts.map(({ name, alert }) => name ?? alert.patient);
  if (names.length > 0) show("announcement", `New alert: ${names.join(", ")}`);
  announcedAlertIds = new Set(ward.open_alerts.map(({ alert }) => alert.id));
}

remember("unit", choices.unit); // the address may have chosen it
const hold = new RowHold(byId("patients"), byId("waiting"), redraw);
const refresh = startPolling(load, draw);
byId("horizon").addEventListener("change", (event) => {
  remember("horizon", event.target.value);
  choose({ horizon: event.target.value, limit: choices.limit });
});
byId("unit").addEventListener("change", (event) => {
  const option = event.target.value;
  const unit = option === ALL_UNITS_OPTION ? null : option.slice(UNIT_OPTION_PREFIX.length);
  history.replaceState(null, "", buildUrl("/", unit == null ? {} : { unit }));
  remember("unit", unit);
  choose({ unit, search: "" });
});
byId("search").addEventListener("input", (event) => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => choose({ search: event.target.value.trim() }), TYPING_PAUSE_MS);
});
