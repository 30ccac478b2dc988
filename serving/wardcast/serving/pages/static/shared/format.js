/** @file Writes numbers, times and names as text for people to read. */

const HALF_YEAR_MS = 183 * 86_400_000;
const TIME_PARTS = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const NEAR_TIME_FORMAT = new Intl.DateTimeFormat(undefined, TIME_PARTS);
const FAR_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { ...TIME_PARTS, year: "numeric" });

/** Return text with a capital first letter. */
export function capitalise(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** Turn a name from the model file into words: "heart_rate" becomes "heart rate". */
export function formatName(name) {
  return name.replaceAll("_", " ");
}

/** Return the words for a horizon that follow an outcome's name, such as "within 6h". */
export function describeHorizon(horizon) {
  return horizon === "discharge" ? "before leaving hospital" : `within ${horizon}`;
}

/** Name a risk by its outcome and horizon, as in "sepsis within 6h". `model` is the answer to `GET /model`. */
export function formatRiskName({ outcome, horizon }, model) {
  return `${model.outcome_labels[outcome]} ${describeHorizon(horizon)}`;
}

/** Write a value with a unit from the model's `labels`, as in "52 mmHg" or "98%". The unit may be empty. */
export function formatAmount(value, unit) {
  return unit === "%" || !unit ? `${value}${unit}` : `${value} ${unit}`;
}

/** Round to a whole number, with commas between the thousands. */
export function formatCount(number) {
  return Math.round(number).toLocaleString("en");
}

/** Write a count with its noun, as in "1 event" or "1,200 events". */
export function countOf(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Write a number with a fixed number of decimals, or a dash if it is missing. */
export function formatDecimal(number, decimals = 2) {
  return number == null ? "–" : number.toFixed(decimals);
}

/** Write a probability as a percentage with two significant digits, and never as 0% or 100%. */
export function formatPercent(probability) {
  if (probability < 0.0001) return "<0.01%";
  if (probability > 0.99) return ">99%";
  return `${(100 * probability).toPrecision(2)}%`;
}

/** Write an interval of probabilities, as in "1.2% to 3.4%". */
export function formatInterval([low, high]) {
  return `${formatPercent(low)} to ${formatPercent(high)}`;
}

/** Write a difference between risks with its interval, as in "−9.9 points (90% interval −15 to −4.5)". */
export function formatDifference(difference, [low, high]) {
  return `${formatPoints(difference)} points (90% interval ${formatPoints(low)} to ${formatPoints(high)})`;
}

/** Write a difference between probabilities in percentage points, with its sign. */
function formatPoints(difference) {
  const points = Number(Math.abs(100 * difference).toPrecision(2));
  return points < 0.001 ? "0" : `${difference < 0 ? "−" : "+"}${points}`;
}

/**
 * Write an instant in the browser's time zone, with its year if that is far from today.
 * @param {string|number} time ISO 8601 text, or milliseconds since the epoch.
 */
export function formatTime(time) {
  const date = new Date(time);
  const needsYear = Math.abs(Date.now() - date) > HALF_YEAR_MS;
  return (needsYear ? FAR_TIME_FORMAT : NEAR_TIME_FORMAT).format(date);
}

/** Rewrite each UTC timestamp within a message from the server as a local time. */
export function localizeTimes(text) {
  return text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (time) => formatTime(time));
}
