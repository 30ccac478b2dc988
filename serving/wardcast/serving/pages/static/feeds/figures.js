/** @file The small pieces that the feeds page's cards share. */

import { svg } from "../shared/dom.js";
import { formatTime } from "../shared/format.js";

const BARS_HEIGHT = 100;
const MIN_BAR_HEIGHT = 6;

/** Write the time from `first` to `last`, or one time if they read the same. */
export function formatSpan(first, last) {
  return [...new Set([formatTime(first), formatTime(last)])].join(" to ");
}

/** Draw a bar for each count, stretched to the size that CSS gives. It is decoration: say the figures beside it. */
export function renderBars(counts, className) {
  const highest = Math.max(1, ...counts);
  const strokes = counts.map((count, index) => {
    const height = count && Math.max(MIN_BAR_HEIGHT, Math.round((BARS_HEIGHT * count) / highest));
    return `M${index} ${BARS_HEIGHT}v-${height}h.75v${height}z`;
  });
  const frame = { viewBox: `0 0 ${counts.length} ${BARS_HEIGHT}`, preserveAspectRatio: "none" };
  return svg(
    "svg",
    { ...frame, class: `bars ${className}`, "aria-hidden": "true" },
    svg("path", { d: strokes.join("") }),
  );
}
