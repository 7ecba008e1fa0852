/**
 * Where the model is least sure.
 *
 * @typedef {{start: number, end: number, time: number}} Doubt `time` is its least sure moment.
 */

// A step is doubtful if it is under this confidence, and also among the case's least sure.
// Without the second rule, the low scores of phase descriptions would mark a whole case.
const SURE = 0.8;
const LEAST_SURE_SHARE = 0.2;
// Doubts that are closer than this share of the case, and these seconds, count as one.
const JOINED_SHARE = 0.01;
const JOINED_SECONDS = 10;

/**
 * @param {number[]} edges
 * @param {(number | null)[]} confidence From each edge to the next.
 * @returns {Doubt[]}
 */
export function findDoubts(edges, confidence) {
  const known = confidence.filter((value) => value !== null).sort((a, b) => a - b);
  const limit = known[Math.floor(LEAST_SURE_SHARE * known.length)];
  const near = Math.min(JOINED_SHARE * edges[edges.length - 1], JOINED_SECONDS);
  /** @type {(Doubt & {lowest: number})[]} */
  const doubts = [];
  confidence.forEach((value, step) => {
    if (value === null || value >= SURE || value > limit) return;
    const [start, end, last] = [edges[step], edges[step + 1], doubts.at(-1)];
    const moment = { time: (start + end) / 2, lowest: value };
    if (!last || start - last.end > near) doubts.push({ start, end, ...moment });
    else Object.assign(last, { end }, value < last.lowest && moment);
  });
  return doubts.map(({ start, end, time }) => ({ start, end, time }));
}
