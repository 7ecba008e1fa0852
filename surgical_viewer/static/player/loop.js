/** Plays a few seconds over and over, until it is stopped. */

const LONGEST_SECONDS = 3;
// A short recording has short phases, and a loop should seldom hold two.
const SHORTEST_SECONDS = 1;
const SHARE_OF_RECORDING = 0.01;
// The player would take a start at the very end for the end.
const BEFORE_END = 0.1;

export class Loop {
  /** @type {number | null} */
  start = null;

  /** @param {import("../player.js").Player} player */
  constructor(player) {
    this.player = player;
    player.addEventListener("ended", () => this.start !== null && this.play(this.start));
    player.addEventListener("time", () => {
      if (this.start === null || !player.playing) return;
      const wanted = SHARE_OF_RECORDING * player.duration;
      const seconds = Math.min(Math.max(wanted, SHORTEST_SECONDS), LONGEST_SECONDS);
      if (player.time >= this.start + seconds) player.seek(this.start);
    });
  }

  /** @param {number} start */
  play(start) {
    const { player } = this;
    this.start = start;
    player.seek(Math.min(start, (player.duration || Infinity) - BEFORE_END));
    player.play();
  }

  stop() {
    this.start = null;
  }
}
