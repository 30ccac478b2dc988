/** @file Shows the dead letters (refused events that are kept) by cause, lists them, and has them sent again. */

import { describeError, getJson, postJson } from "../shared/api.js";
import { banner, byId, fold, html, note, paragraph, show, small } from "../shared/dom.js";
import { countOf, formatCount, formatTime } from "../shared/format.js";
import { formatSpan } from "./figures.js";

const CAUSES_SHOWN = 4;
const PAGE_SIZE = 20;
const EVERY_CAUSE = "all";

/** The page of events that the reader has asked for, or the `error` that came instead, by the id of their cause. */
const listings = new Map();
let overview;
let refreshPage;
let isSending = false;

/** Draw the card from the answer of `GET /feeds/overview`. `refresh` fetches that again. */
export function drawLetters(latestOverview, refresh) {
  overview = latestOverview;
  refreshPage = refresh;
  redraw();
}

function redraw() {
  const { total, causes, cause_count: causeCount } = overview.dead_letters;
  if (total === 0) return show("letters", note("None."));
  const rarer = causes.slice(CAUSES_SHOWN);
  show(
    "letters",
    html(
      "div",
      { class: "summary-row" },
      paragraph(`${countOf(total, "event")} kept, with ${countOf(causeCount, "cause")}.`),
      causeCount > 1 && renderResendButton("Send all again"),
    ),
    overview.is_resending && !isSending && note("Some are waiting to be read again."),
    renderCauses(causes.slice(0, CAUSES_SHOWN)),
    rarer.length > 0 && fold("rarer", countOf(rarer.length, "rarer cause"), renderCauses(rarer)),
    causeCount > causes.length && renderListing(EVERY_CAUSE, "Every event, of any cause"),
  );
}

function renderCauses(causes) {
  return html("ul", { class: "entries" }, causes.map(renderCause));
}

function renderCause(cause) {
  return html(
    "li",
    { "data-key": cause.id },
    html(
      "div",
      { class: "summary-row" },
      paragraph(html("strong", null, countOf(cause.count, "event")), " ", small(formatSpan(cause.first, cause.last))),
      renderResendButton("Send again", cause),
    ),
    paragraph(cause.fault),
    paragraph(html("strong", null, "Cure: "), cause.cure),
    cause.example.reason !== cause.fault && note(small(`Example: ${cause.example.reason}`)),
    renderListing(cause.id, "List the events"),
  );
}

// Sending again.

function renderResendButton(label, cause) {
  const attributes = {
    type: "button",
    disabled: isSending,
    "aria-label": cause && `${label}: ${cause.fault}`,
    click: () => resend(cause),
  };
  return html("button", attributes, label);
}

async function resend(cause) {
  isSending = true;
  show(
    "resend-result",
    renderResult(`Sending ${countOf(cause?.count ?? overview.dead_letters.total, "event")} again…`),
  );
  byId("resend-result").focus(); // it may be out of view, and the button may soon be gone
  redraw();
  let result;
  try {
    result = describeResend(await postJson("/dead-letters/resend", { cause: cause?.id }));
  } catch (error) {
    const noAnswer = "No answer came, so they may not have been sent.";
    result = banner(`⚠ Sending again failed. ${describeError(error, noAnswer)}`);
  }
  isSending = false;
  await Promise.all([refreshPage(), ...[...listings.keys()].map((causeId) => loadListing(causeId, 0))]);
  show("resend-result", result);
  redraw();
}

function describeResend({ read, refused, waiting }) {
  const counts = `Sent again at ${formatTime(Date.now())}: ${formatCount(read)} taken, ${formatCount(refused)} refused again`;
  if (waiting > 0) {
    const advice = read + refused > 0 ? "Reading goes on." : "If they stay, check that ingest is running.";
    return banner(`⚠ ${counts}, ${formatCount(waiting)} still waiting. ${advice}`);
  }
  return refused > 0 ? banner(`⚠ ${counts}. Their causes are below.`) : renderResult(`✓ ${counts}.`);
}

function renderResult(text) {
  return html("p", { class: "result" }, text);
}

// Listing the events of one cause.

function renderListing(causeId, label) {
  function toggle(event) {
    if (event.target.open) loadListing(causeId, 0);
    else listings.delete(causeId);
  }
  const content = listings.has(causeId) ? renderListingPage(causeId, listings.get(causeId)) : note("Loading…");
  return html("details", { "data-key": `listing ${causeId}`, toggle }, html("summary", null, label), content);
}

async function loadListing(causeId, offset) {
  const query = { offset, limit: PAGE_SIZE, ...(causeId !== EVERY_CAUSE && { cause: causeId }) };
  try {
    listings.set(causeId, { offset, ...(await getJson("/dead-letters", query)) });
  } catch (error) {
    listings.set(causeId, { error });
  }
  redraw();
}

function renderListingPage(causeId, { error, offset, total, dead_letters: letters }) {
  if (error) return banner(`⚠ They could not be listed. ${describeError(error)}`);
  if (letters.length === 0) return note("No more.");
  const end = offset + letters.length;
  const turnTo = (label, newOffset, disabled) =>
    html("button", { type: "button", disabled, click: () => loadListing(causeId, newOffset) }, label);
  return [
    html("ol", { class: "listing" }, letters.map(renderLetter)),
    total > PAGE_SIZE &&
      html(
        "div",
        { class: "summary-row" },
        paragraph(`${formatCount(offset + 1)} to ${formatCount(end)} of ${formatCount(total)}`),
        turnTo("Newer", offset - PAGE_SIZE, offset === 0),
        turnTo("Older", end, end >= total),
      ),
    note(small("To see one as it came, run ", html("code", null, "wardcast dead-letters show ID"), ".")),
  ];
}

function renderLetter({ id, received, where, reason }) {
  return html("li", { "data-key": id }, reason, small(`${formatTime(received)} · ${where} · ID ${id}`));
}
