/**
 * @file Draws the timeline: lanes on one time axis, and a cursor that reads all of them at once.
 *
 * The cursor shows only while a pointer is on the timeline or the axis has the focus, so that an old value is never
 * left standing in the place of the latest.
 */

import { byId, fold, html, note, show, small, svg } from "../shared/dom.js";
import { formatTime } from "../shared/format.js";
import { buildAlertLane, buildHiddenLane, buildRiskLane, buildVariableLane } from "./lanes.js";
import { createAxis, drawTickLabels, drawTickLines } from "./time_axis.js";

const MIN_PLOT_PX = 100;
const MAX_UNFOLDED_MEASUREMENTS = 7;
const KEY_STEPS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -100,
  End: 100,
};

const container = byId("timeline");
const slider = byId("axis");
let axis;
let lanes = [];
let cursorPercent = null;
let highlighted = [];

/** Draw an overview's timeline. While `isOffline`, what the model says of the patient is left out. */
export function drawTimeline(overview, riskName, isOffline) {
  const { timeline } = overview;
  const width = Math.max(slider.clientWidth, MIN_PLOT_PX);
  axis = createAxis(timeline, width);
  const build = (lane) => buildVariableLane(lane, axis, width);
  const [measurements, folded] = foldMeasurements(overview);
  const risk = [!isOffline && buildRiskLane(overview, riskName, axis), buildAlertLane(overview, axis)].filter(Boolean);
  const groups = {
    Measurements: measurements.map(build),
    Treatments: timeline.lanes.filter((lane) => lane.is_treatment).map(build),
    "States that the model infers": isOffline ? [] : timeline.hidden.map((lane) => buildHiddenLane(lane, axis, width)),
  };
  const foldedLanes = folded.map(build);
  lanes = [...risk, ...Object.values(groups).flat(), ...foldedLanes];

  const summary = `${folded.length} more, none now outside a normal range`;
  const more = folded.length > 0 && fold("more", summary, foldedLanes.map(renderLane));
  const renderGroup = ([title, members]) =>
    members.length > 0 &&
    html(
      "div",
      { "data-key": title },
      html("h3", null, title),
      members.map(renderLane),
      title === "Measurements" && more,
    );
  show("ticks", svg("svg", { "aria-hidden": "true" }, drawTickLabels(axis)));
  show(
    "lanes",
    risk.map(renderLane),
    Object.entries(groups).map(renderGroup),
    timeline.lanes.length === 0 && note("No measurement has come."),
    renderFootnote(timeline),
  );
  moveCursor(cursorPercent);
}

/** Mark the lanes of some variables, and bring the first into view. */
export function pointToLanes(variables) {
  highlighted = variables;
  const elements = [...container.querySelectorAll(".lane")];
  for (const element of elements) element.classList.toggle("highlighted", variables.includes(element.dataset.key));
  const marked = elements.filter((element) => variables.includes(element.dataset.key));
  for (const element of marked) element.closest("details")?.setAttribute("open", "");
  marked[0]?.focus({ preventScroll: true });
  marked[0]?.scrollIntoView({ block: "center" });
}

/** Return the measurements to show, and those to fold away: never one that is abnormal or behind a reason. */
function foldMeasurements({ timeline, reasons }) {
  const measurements = timeline.lanes.filter((lane) => !lane.is_treatment);
  const explained = new Set(reasons?.patient.flatMap((reason) => reason.variables));
  const shown = new Set(measurements.filter((lane) => lane.latest?.flag || explained.has(lane.variable)));
  for (const lane of measurements) if (shown.size < MAX_UNFOLDED_MEASUREMENTS) shown.add(lane);
  const folded = measurements.filter((lane) => !shown.has(lane));
  return folded.length > 1 ? [measurements.filter((lane) => shown.has(lane)), folded] : [measurements, []];
}

function renderLane({ key, title, value, detail, size, drawing }) {
  const className = `lane ${size}${highlighted.includes(key) ? " highlighted" : ""}`;
  return html(
    "div",
    { class: className, "data-key": key, role: "group", "aria-label": title, tabindex: -1 },
    html(
      "div",
      { class: "lane-label" },
      html("span", { class: "lane-title" }, title),
      html("div", { class: "latest" }, html("strong", null, value), html("div", null, detail)),
      html("div", { class: "at-cursor" }),
    ),
    html("div", { class: "plot" }, svg("svg", { "aria-hidden": "true" }, drawTickLines(axis), drawing)),
  );
}

function renderFootnote({ lanes: variables, hidden }) {
  const stateLists = new Set(hidden.map(({ states }) => states.join(", ")));
  const remarks = [
    variables.some((lane) => lane.kind === "number" && lane.normal) && "A green band is the normal range.",
    variables.some((lane) => lane.is_thinned) && "Dense readings show each short period’s lowest and highest.",
    stateLists.size > 0 && `States, from light to dark: ${[...stateLists].join("; ")}.`,
    "Only what this model reads is shown.",
  ];
  return note(small(remarks.filter(Boolean).join(" ")));
}

/** Put the cursor at a percentage of the axis, or hide it with null. It bypasses `show`, which waits for a finger. */
function moveCursor(percent) {
  if (!axis) return;
  cursorPercent = percent == null ? null : Math.max(0, Math.min(100, percent));
  const isReading = cursorPercent != null;
  const time = axis.start + ((axis.end - axis.start) * (cursorPercent ?? 100)) / 100;
  container.classList.toggle("reading", isReading);
  container.style.setProperty("--cursor", `${cursorPercent}%`);
  byId("cursor-time").textContent = `${isReading ? "At" : "Up to"} ${formatTime(time)}`;
  const spoken = [formatTime(time)];
  for (const element of isReading ? container.querySelectorAll(".lane") : []) {
    const lane = lanes.find(({ key }) => key === element.dataset.key);
    const reading = lane?.readAt(time);
    const taken = reading?.time != null && small(formatTime(reading.time));
    element
      .querySelector(".at-cursor")
      .replaceChildren(html("span", null, html("strong", null, reading?.text ?? "–"), taken));
    if (reading) spoken.push(`${lane.title} ${reading.text}`);
  }
  slider.setAttribute("aria-valuenow", Math.round(cursorPercent ?? 100));
  slider.setAttribute("aria-valuetext", spoken.join(". "));
}

function followPointer(event) {
  const { left, width } = slider.getBoundingClientRect();
  const isOnPlot = event.target.closest(".plot, #axis");
  moveCursor(isOnPlot ? (100 * (event.clientX - left)) / width : null);
}

container.addEventListener("pointermove", followPointer);
container.addEventListener("pointerdown", followPointer);
container.addEventListener("pointerleave", () => moveCursor(null));
slider.addEventListener("blur", () => moveCursor(null));
slider.addEventListener("keydown", (event) => {
  if (event.key === "Escape") moveCursor(null);
  if (!(event.key in KEY_STEPS)) return;
  event.preventDefault();
  moveCursor((cursorPercent ?? 100) + KEY_STEPS[event.key]);
});
