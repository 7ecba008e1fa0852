/** Numbers as the page writes them. */

export const UNLABELLED = "No label";

/** @param {number} seconds @returns {string} Such as 04:09 or 1:04:09. */
export function clock(seconds) {
  // A browser may report a frame's time a little under its true value.
  const whole = Math.floor(seconds + 0.0005);
  const [minutes, rest] = [Math.floor(whole / 60) % 60, whole % 60];
  const short = [minutes, rest].map((part) => String(part).padStart(2, "0")).join(":");
  return whole < 3600 ? short : `${Math.floor(whole / 3600)}:${short}`;
}

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/** @param {number} count @param {string} noun */
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** The label of a stretch that was checked, and is empty. */
export const NONE = "none";
