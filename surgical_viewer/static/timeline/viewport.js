/** The part of a recording that the timeline shows. */

const SHORTEST_SECONDS = 4;

export class Viewport {
  /** @param {number} seconds The length of the recording. */
  constructor(seconds) {
    this.seconds = seconds;
    this.start = 0;
    this.span = seconds;
  }

  get end() {
    return this.start + this.span;
  }

  /** @param {number} time @returns {number} 0 at the left edge, and 1 at the right. */
  shareOf(time) {
    return (time - this.start) / this.span;
  }

  /** @param {number} share @returns {number} A time within the recording. */
  timeAt(share) {
    return Math.min(Math.max(this.start + share * this.span, 0), this.seconds);
  }

  /** @param {number} time */
  shows(time) {
    return this.start <= time && time <= this.end;
  }

  /** @param {number} start */
  panTo(start) {
    this.start = Math.min(Math.max(start, 0), this.seconds - this.span);
  }

  /**
   * @param {number} factor Over 1 zooms in.
   * @param {number} anchor The time that stays where it is on the screen.
   */
  zoom(factor, anchor) {
    const share = this.shareOf(anchor);
    this.span = Math.min(Math.max(this.span / factor, SHORTEST_SECONDS), this.seconds);
    this.panTo(anchor - share * this.span);
  }
}
