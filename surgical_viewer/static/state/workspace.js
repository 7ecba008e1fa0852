/** What this tab is looking at: the archive, one open case, and the player. */

import { Loop } from "../player/loop.js";
import { NONE } from "../wording.js";
import { caseAddress } from "./api.js";
import { keepIfEqual } from "./archive.js";
import { OpenCase } from "./open-case.js";

/** Fires "open" when another case is chosen, and "change" when anything may need drawing. */
export class Workspace extends EventTarget {
  /** @type {OpenCase | null} */
  current = null;
  /** @type {Map<string, import("./corrections.js").Corrections>} By case. */
  edits = new Map();
  /** @type {Map<string, import("./guide.js").Guide>} Likewise. */
  guides = new Map();
  /** @type {string[]} The phases on offer. A phase's place here gives its number and its look. */
  phases = [];
  /** @type {string[]} The same, or those of the further track that is being edited. */
  labels = [];
  /** @type {Map<string, string[]>} Tracks and labels that were named here, and may be unused. */
  added = new Map();
  /** A remark on what the user has just tried. It goes at the next move or edit. */
  remark = "";

  /** That of the open case when the player opened it. */
  #footage = "";

  /**
   * @param {import("./archive.js").Archive} archive
   * @param {import("../player.js").Player} player
   */
  constructor(archive, player) {
    super();
    this.archive = archive;
    this.player = player;
    this.loop = new Loop(player);
    archive.addEventListener("change", () => this.#afterPoll());
    archive.addEventListener("restart", () => {
      this.current?.forgetVersion();
      if (player.problem) player.reopen();
    });
  }

  get row() {
    return this.current && (this.archive.cases.get(this.current.id) ?? null);
  }

  /** The playhead, to the millisecond as boundaries are, so that it can lie exactly on one. */
  get time() {
    return Math.round(1000 * this.player.time) / 1000;
  }

  /**
   * @param {string} id
   * @param {number} [time] Without it, choosing the case that is already open does nothing.
   */
  open(id, time) {
    const row = this.archive.cases.get(id);
    if (!row) return;
    if (id === this.current?.id) {
      if (time !== undefined) this.seek(time);
      return;
    }
    if (this.current?.corrections) this.current.corrections.overtaken = false; // It has been seen.
    const chosenLane = this.current?.chosenLane ?? "";
    this.current = new OpenCase(id, this.archive, this.edits, () => this.changed());
    this.current.chosenLane = chosenLane;
    this.remark = "";
    this.#footage = row.footage;
    this.loop.stop();
    this.player.open(id, { time: time ?? 0 });
    this.current.follow(row);
    this.command("POST", `${caseAddress(id)}/read`);
    this.dispatchEvent(new Event("open"));
    this.changed();
  }

  /** @param {number} time */
  seek(time) {
    this.loop.stop();
    this.player.seek(time);
    this.say("");
  }

  /** An edit of the open case. @param {import("../editing/segments.js").Segment[]} segments */
  correct(segments) {
    const isTaken = this.current?.correct(segments) ?? true;
    this.say(isTaken ? "" : "A guided review takes only answers, and boundaries between two phases.");
  }

  /** All that the tab saves. */
  get work() {
    return [...this.edits.values(), ...this.guides.values()];
  }

  /** @param {string} remark */
  say(remark) {
    this.remark = remark;
    this.changed();
  }

  /** A command with no place of its own for a refusal. @type {import("./archive.js").Archive["command"]} */
  async command(...asked) {
    const problem = await this.archive.command(...asked);
    if (problem) this.say(problem);
    return problem;
  }

  /** Resolves when no save is under way. */
  async savesEnded() {
    for (const corrections of this.edits.values()) {
      while (corrections.saving) await corrections.saving;
    }
  }

  /** The further tracks. One whose labels overlap has a lane for each, such as "events: smoke". */
  get lanes() {
    const { current, archive, added } = this;
    const known = [current?.prediction, archive.session, current?.corrections?.present];
    const names = known.flatMap((each) => Object.keys(each?.tracks ?? {}));
    const all = [...new Set([...names, ...added.keys(), current?.chosenLane ?? ""])].filter(Boolean);
    return all.toSorted((a, b) => Number(a.includes(": ")) - Number(b.includes(": ")));
  }

  /** @param {string} lane "" for the phases. @returns {string[]} */
  labelsOf(lane) {
    const { current, archive, added } = this;
    if (lane.includes(": ")) return [lane.slice(lane.indexOf(": ") + 2), NONE];
    const named = lane
      ? [current?.prediction?.track_labels[lane], archive.session.tracks[lane], added.get(lane)]
      : [archive.session.phases];
    const inUse = (current?.segmentsOf(lane) ?? []).map(({ label }) => label);
    return [...new Set([...named.flat(), ...inUse])].filter(Boolean);
  }

  changed() {
    this.phases = keepIfEqual(this.phases, this.labelsOf(""));
    this.labels = keepIfEqual(this.labels, this.labelsOf(this.current?.lane ?? ""));
    this.dispatchEvent(new Event("change"));
  }

  #afterPoll() {
    if (!this.archive.problem) {
      for (const each of this.work) each.save(); // Those that failed.
      if (this.row) this.#follow(this.row);
    }
    this.changed();
  }

  /** @param {import("./api.js").Row} row */
  #follow(row) {
    this.current?.follow(row);
    this.current?.guide?.follow();
    // A file that is still being written must not stop the play at every poll.
    if (row.footage === this.#footage || this.player.playing) return;
    this.#footage = row.footage;
    this.player.reopen();
  }
}
