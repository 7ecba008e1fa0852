/**
 * A timeline as a list of segments, and the edits that can be made to it.
 *
 * The list covers the recording from 0 to its end, in order and without overlap. No function
 * changes its argument, and an edit that would change nothing returns the same list.
 *
 * @typedef {{start: number, end: number, label: string | null}} Segment  Times are in seconds.
 */

const toMilliseconds = (/** @type {number} */ time) => Math.round(1000 * time) / 1000;

/**
 * Spans that may leave gaps, as a whole timeline in which the gaps have no label.
 * @param {Segment[]} spans In order.
 * @param {number} seconds
 * @returns {Segment[]}
 */
export function covering(spans, seconds) {
  const segments = [];
  let reached = 0;
  for (const span of spans) {
    const start = Math.max(span.start, reached);
    const end = Math.min(span.end, seconds);
    if (end <= start) continue;
    if (start > reached) segments.push({ start: reached, end: start, label: null });
    segments.push({ start, end, label: span.label });
    reached = end;
  }
  if (reached < seconds) segments.push({ start: reached, end: seconds, label: null });
  return segments;
}

/** @param {Record<string, Segment[]>} lanes @param {number} seconds */
export const coveringEach = (lanes, seconds) =>
  Object.fromEntries(Object.entries(lanes).map(([name, spans]) => [name, covering(spans, seconds)]));

/**
 * Which segment holds at a time. The last one also holds at the very end.
 * @param {Segment[]} segments
 * @param {number} time
 */
export function indexAt(segments, time) {
  const index = segments.findIndex((segment) => time < segment.end);
  return index < 0 ? segments.length - 1 : index;
}

/**
 * The index of the segment whose start is the boundary nearest to a time, or -1 without boundaries.
 * @param {Segment[]} segments
 * @param {number} time
 */
export function nearestBoundary(segments, time) {
  if (segments.length < 2) return -1;
  const index = indexAt(segments, time);
  const { start, end } = segments[index];
  return Math.min(Math.max(time - start <= end - time ? index : index + 1, 1), segments.length - 1);
}

/**
 * @param {Segment[]} a
 * @param {Segment[]} b
 */
export function sameSegments(a, b) {
  const same = (/** @type {Segment} */ x, /** @type {number} */ i) =>
    x.start === b[i].start && x.end === b[i].end && x.label === b[i].label;
  return a.length === b.length && a.every(same);
}

/**
 * Gives a stretch one label, and joins it to neighbours that have the same.
 * @param {Segment[]} segments
 * @param {Segment} stretch
 * @returns {Segment[]}
 */
export function paint(segments, { start, end, label }) {
  if (end <= start) return segments;
  const before = segments
    .filter((each) => each.start < start)
    .map((each) => ({ ...each, end: Math.min(each.end, start) }));
  const after = segments
    .filter((each) => each.end > end)
    .map((each) => ({ ...each, start: Math.max(each.start, end) }));
  const painted = { start, end, label };
  if (before.at(-1)?.label === label) painted.start = before.splice(-1)[0].start;
  if (after.at(0)?.label === label) painted.end = after.splice(0, 1)[0].end;
  const result = [...before, painted, ...after];
  return sameSegments(result, segments) ? segments : result;
}

/**
 * Moves the start of a segment. The segments that it passes over are swallowed.
 * @param {Segment[]} segments
 * @param {number} index
 * @param {number} time
 */
export function moveBoundary(segments, index, time) {
  if (index < 1 || index >= segments.length) return segments;
  const from = segments[index].start;
  const to = Math.min(Math.max(toMilliseconds(time), 0), segments[segments.length - 1].end);
  if (to === from) return segments;
  const grown = to > from ? { ...segments[index - 1], end: to } : { ...segments[index], start: to };
  if (segments[index - 1].label !== segments[index].label) return paint(segments, grown);
  // Painting would join the two halves of a split, whose boundary is still wanted.
  return split(paint(segments, grown), to);
}

/**
 * Cuts the segment at a time into two with the same label.
 * @param {Segment[]} segments
 * @param {number} time
 */
export function split(segments, time) {
  const at = toMilliseconds(time);
  const index = indexAt(segments, at);
  const whole = segments[index];
  if (at <= whole.start || at >= whole.end) return segments;
  const halves = [
    { ...whole, end: at },
    { ...whole, start: at },
  ];
  return [...segments.slice(0, index), ...halves, ...segments.slice(index + 1)];
}

/**
 * Gives the segment at a time to its neighbour.
 * @param {Segment[]} segments
 * @param {number} time
 * @param {-1 | 1} side The neighbour before, or the one after.
 */
export function merge(segments, time, side) {
  const index = indexAt(segments, time);
  const neighbour = segments[index + side];
  return neighbour ? paint(segments, { ...segments[index], label: neighbour.label }) : segments;
}

/**
 * @param {Segment[]} segments
 * @param {number} time
 * @param {string | null} label For the whole segment at that time.
 */
export function relabel(segments, time, label) {
  const segment = segments[indexAt(segments, time)];
  return segment.label === label ? segments : paint(segments, { ...segment, label });
}

/**
 * @param {Segment[]} segments
 * @param {number} time
 * @param {string | null} label From that time to the next boundary.
 */
export function startPhase(segments, time, label) {
  const { end } = segments[indexAt(segments, time)];
  return paint(segments, { start: toMilliseconds(time), end, label });
}

/**
 * Takes from another timeline whatever this one leaves without a label.
 * @param {Segment[]} segments
 * @param {Segment[]} other
 */
export function fillGaps(segments, other) {
  let filled = segments;
  for (const gap of segments.filter((each) => each.label === null)) {
    for (const { start, end, label } of other.filter((each) => each.label !== null)) {
      const overlap = { start: Math.max(start, gap.start), end: Math.min(end, gap.end), label };
      filled = paint(filled, overlap);
    }
  }
  return filled;
}

/**
 * Makes an edit of one timeline in another, which has had other edits since.
 * @param {Segment[]} segments
 * @param {Segment[]} from What the edit was made on.
 * @param {Segment[]} to What it gave.
 * @returns {Segment[] | null} Null if the other edits overlap or touch it.
 */
export function replay(segments, from, to) {
  if (sameSegments(segments, from)) return to;
  if (sameSegments(from, to)) return segments;
  const all = [segments, from, to];
  const starts = all.map((each) => new Set(each.map(({ start }) => start)));
  const times = [...new Set(starts.flatMap((each) => [...each]))].sort((a, b) => a - b);
  /** @type {Segment[]} */
  const result = [];
  let before = { ours: false, theirs: false };
  for (const [index, start] of times.entries()) {
    const [now, old, wanted] = all.map((each) => each[indexAt(each, start)].label);
    const here = { ours: wanted !== old, theirs: now !== old };
    if ((here.ours || before.ours) && (here.theirs || before.theirs)) return null;
    before = here;
    const [isCut, wasCut, wantedCut] = starts.map((each) => each.has(start));
    const [last, label] = [result.at(-1), here.ours ? wanted : now];
    const end = times[index + 1] ?? segments[segments.length - 1].end;
    if (last?.label === label && !(wasCut === wantedCut ? isCut : wantedCut)) last.end = end;
    else result.push({ start, end, label });
  }
  return result;
}

/**
 * @param {Segment[]} segments
 * @param {[old: string, fresh: string][]} renames Oldest first.
 * @returns {Segment[]} Neighbours that thereby get one name are joined.
 */
export function renamed(segments, renames) {
  let result = segments;
  for (const [old, label] of renames.filter(([old, fresh]) => old !== fresh)) {
    for (const each of result.filter((one) => one.label === old)) {
      result = paint(result, { ...each, label });
    }
  }
  return result;
}

/** @param {Segment[]} segments */
export const unlabelledSeconds = (segments) =>
  segments.reduce((sum, { start, end, label }) => sum + (label === null ? end - start : 0), 0);
