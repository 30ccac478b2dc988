/**
 * @file The model page's history: the record of decisions, the list of versions, and the comparison of two.
 *
 * A version's `line` is the number of the first, promoted or restored version from which it descends by routine updates.
 */

import { describeError, getJson } from "../shared/api.js";
import { banner, byId, fold, html, note, paragraph, scrollArea, show, small, table } from "../shared/dom.js";
import { formatCount, formatDecimal, formatPercent, formatTime, localizeTimes } from "../shared/format.js";

const MAX_VERSIONS = 50;
const MAX_CHANGES = 5;

/** List every decision, newest first. The server has folded each run of alarms into one entry. */
export function renderRecord(record) {
  if (record.length === 0) return note("Nothing has been decided yet.");
  const entries = record.map(({ id, time, text }) =>
    html("p", { "data-key": `${id}` }, small(`${formatTime(time)} `), localizeTimes(text)),
  );
  return scrollArea("Entries", entries, "short");
}

/** List the newest of the `versions`, which come newest first. */
export function renderVersions(versions) {
  const first = versions.at(-1);
  function describeOrigin(summary) {
    if (summary.lessons != null) return `an update on ${formatCount(summary.lessons)} lessons`;
    if (summary.line !== summary.version) return "an erasure";
    if (summary !== first) return "a promotion or rollback";
    return first.version > 1 ? "a changed model file or fit" : "the installation";
  }

  const rows = versions
    .slice(0, MAX_VERSIONS)
    .map((summary) => [`${summary.version}`, summary.time ? formatTime(summary.time) : "–", describeOrigin(summary)]);
  const summary = versions.length > MAX_VERSIONS ? `The newest ${MAX_VERSIONS} of ${formatCount(versions.length)}` : "All";
  const list = table("Versions", ["Version", "Data up to", "Made by"], rows, "short");
  return fold(null, `${summary} versions`, list);
}

/** Compare the two versions that the form names. An empty second field means `newestNumber`. */
export async function compareVersions(newestNumber) {
  const before = byId("before").value;
  const after = byId("after").value || newestNumber;
  try {
    const differences = Object.values(await getJson("/model/diff", { before, after }));
    const modelChange = `Versions ${before} and ${after} are of different model files or fits. Only what both have is compared.`;
    show(
      "diff",
      differences.some((difference) => !difference.same_model) && note(modelChange),
      differences.map((difference) => renderDifference(difference, before, after)),
    );
  } catch (error) {
    show("diff", banner(describeError(error)));
  }
}

function renderDifference({ title, text, comparable, effects = [], interactions = [], tables }, before, after) {
  const rows = tables.slice(0, MAX_CHANGES).map(({ display, change, weight_before, weight_after }) => {
    const weights = weight_after == null ? "–" : `${formatDecimal(weight_before)} to ${formatDecimal(weight_after)}`;
    return [display, formatPercent(change), weights];
  });
  return [
    html("h3", null, `For ${title}, from version ${before} to ${after}`),
    paragraph(comparable ? text : "Their inputs or bins differ, so their links and tables cannot be compared."),
    renderSentences(effects, "effects"),
    renderSentences(interactions, "interactions"),
    rows.length > 0 && table(`Changed tables for ${title}`, ["Table", "Share of cases moved", "Weight"], rows),
    renderLeftOut(tables, "tables"),
    comparable && rows.length === 0 && note("No table has changed."),
  ];
}

function renderSentences(changes, noun) {
  const items = changes.slice(0, MAX_CHANGES).map(({ text }) => html("li", null, text));
  return [items.length > 0 && html("ul", null, items), renderLeftOut(changes, noun)];
}

function renderLeftOut(changes, noun) {
  if (changes.length <= MAX_CHANGES) return null;
  const leftOut = changes.length - MAX_CHANGES;
  return note(`These are the ${MAX_CHANGES} largest of ${changes.length} changed ${noun}, leaving out ${leftOut}.`);
}
