/** The times along the top of the timeline. */

import { element, place } from "../dom.js";
import { clock } from "../wording.js";

const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const LABEL_PIXELS = 70;

/**
 * @param {HTMLElement} lane
 * @param {import("./viewport.js").Viewport} view
 * @param {number} pixels
 */
export function drawRuler(lane, view, pixels) {
  const labelSeconds = (LABEL_PIXELS * view.span) / pixels;
  const step = STEPS.find((seconds) => seconds >= labelSeconds) ?? labelSeconds;
  const ticks = [];
  const last = view.end - 0.7 * labelSeconds; // A later label would be cut off.
  for (let time = Math.ceil(view.start / step) * step; time < last; time += step) {
    ticks.push(place(element("span", {}, clock(time)), view.shareOf(time)));
  }
  lane.replaceChildren(...ticks);
}
