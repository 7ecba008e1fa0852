/**
 * A value from 0 to 1 at each step of a recording, drawn on a canvas.
 *
 * @typedef {import("./viewport.js").Viewport} Viewport
 * @typedef {(number | null)[]} Values Value i holds from edge i to edge i + 1. Null is unknown.
 */

/**
 * The mean of the known values under each column of pixels.
 * @param {number[]} edges
 * @param {Values} values
 * @param {Viewport} view
 * @param {number} columns
 * @returns {number[]} NaN where none is known.
 */
function columnMeans(edges, values, view, columns) {
  const [sums, weights] = [new Float64Array(columns), new Float64Array(columns)];
  values.forEach((value, step) => {
    if (value === null) return;
    const left = Math.max(view.shareOf(edges[step]) * columns, 0);
    const right = Math.min(view.shareOf(edges[step + 1]) * columns, columns);
    for (let column = Math.floor(left); column < right; column++) {
      const overlap = Math.min(right, column + 1) - Math.max(left, column);
      sums[column] += overlap * value;
      weights[column] += overlap;
    }
  });
  return Array.from(sums, (sum, column) => sum / weights[column]);
}

/**
 * Draws in the canvas's CSS colour.
 * @param {HTMLCanvasElement} canvas
 * @param {number[]} edges
 * @param {Values} values
 * @param {Viewport} view
 * @param {"height" | "shade"} showAs
 */
export function drawCurve(canvas, edges, values, view, showAs) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const { width, height } = canvas;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.fillStyle = getComputedStyle(canvas).color;
  columnMeans(edges, values, view, width).forEach((value, column) => {
    if (Number.isNaN(value)) return;
    const top = showAs === "height" ? height * (1 - value) : 0;
    pen.globalAlpha = showAs === "shade" ? value : 1;
    pen.fillRect(column, top, 1, height - top);
  });
}
