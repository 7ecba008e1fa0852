/**
 * Phases as bars. Each phase has a colour, a pattern and a number, so colour is never the only cue.
 *
 * @typedef {import("../editing/segments.js").Segment} Segment
 * @typedef {import("./viewport.js").Viewport} Viewport
 */

import { element, place } from "../dom.js";
import { fitted } from "../names.js";
import { clock, UNLABELLED } from "../wording.js";

// How many styles/phases.css defines. They share no factor, so 56 phases all look different.
const COLOURS = 7;
const PATTERNS = 8;
const PIXELS_FOR_A_NUMBER = 18;
const PIXELS_FOR_A_NAME = 56;

/**
 * @param {string[]} labels
 * @param {string | null} label
 * @returns {string} The classes that give an element the look of that phase.
 */
export function phaseLook(labels, label) {
  const index = label === null ? -1 : labels.indexOf(label);
  if (index < 0) return "phase unlabelled";
  return `phase colour-${index % COLOURS} pattern-${index % PATTERNS}`;
}

/**
 * The segments in view, cut at its edges. One that is under a pixel wide goes to the one before,
 * so the number of bars never exceeds the number of pixels.
 * @param {Segment[]} segments
 * @param {Viewport} view
 * @param {number} pixels
 */
function visibleBars(segments, view, pixels) {
  /** @type {{segment: Segment, left: number, right: number}[]} */
  const bars = [];
  for (const segment of segments) {
    const left = Math.max(view.shareOf(segment.start), 0);
    const right = Math.min(view.shareOf(segment.end), 1);
    if (right <= left) continue;
    const last = bars.at(-1);
    if (last && (right - last.left) * pixels < 1) last.right = right;
    else bars.push({ segment, left, right });
  }
  return bars;
}

/**
 * @param {HTMLElement} lane
 * @param {Segment[]} segments
 * @param {string[]} labels
 * @param {Viewport} view
 * @param {{pixels: number, named?: boolean}} options
 */
export function drawRibbon(lane, segments, labels, view, { pixels, named = false }) {
  const bars = visibleBars(segments, view, pixels).map(({ segment, left, right }) => {
    const { start, end, label } = segment;
    const title = `${label ?? UNLABELLED}, ${clock(start)} to ${clock(end)}`;
    const bar = element("div", { className: phaseLook(labels, label), title });
    const width = (right - left) * pixels;
    if (!named) return place(bar, left, right);
    const name = width >= PIXELS_FOR_A_NAME && fitted(label ?? UNLABELLED, labels);
    const numbered = label !== null && width >= PIXELS_FOR_A_NUMBER;
    const number = numbered && `${labels.indexOf(label) + 1}${name ? " " : ""}`;
    bar.append(element("span", {}, number, name));
    return place(bar, left, right);
  });
  lane.replaceChildren(...bars);
}
