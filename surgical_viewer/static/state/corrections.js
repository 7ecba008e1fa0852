/**
 * One case's corrections: their history, and saving each change at once.
 *
 * @typedef {import("../editing/segments.js").Segment} Segment
 * @typedef {import("./api.js").Stored} Stored
 * @typedef {{from: Labels, to: Labels, renames: number}} Edit It was made after so many renames.
 *
 * @typedef {object} Labels
 * @property {Segment[] | null} segments Null if none were made.
 * @property {Record<string, Segment[]>} tracks The further tracks that were edited, by lane.
 * @property {boolean} reviewed
 * @property {number | null} guided How many answers a guided review made them from, if one did.
 * @property {boolean} [replaces] They are no edit of the earlier ones, which the server is to keep.
 */

import { History } from "../editing/history.js";
import { covering, coveringEach, renamed, replay, sameSegments } from "../editing/segments.js";
import { caseAddress, explain, Refusal, request } from "./api.js";
import { keptOverReload } from "./kept.js";

const STALE_WRITE = 409;
const STEPS_KEPT_OVER_RELOAD = 50;

/** The server keeps only what has a label. @param {Segment[]} a @param {Segment[]} b */
function sameStretches(a = [], b = []) {
  const [x, y] = [a, b].map((all) => all.filter((each) => each.label !== null));
  return sameSegments(x, y);
}

/** @param {Labels} a @param {Labels} b */
const differingLanes = (a, b) =>
  Object.keys({ ...a.tracks, ...b.tracks }).filter(
    (lane) => !sameStretches(a.tracks[lane], b.tracks[lane]),
  );

/** @param {Labels} a @param {Labels} b */
function sameLabels(a, b) {
  if (a.reviewed !== b.reviewed || a.guided !== b.guided) return false;
  if (!a.segments || !b.segments) return a.segments === b.segments;
  return sameStretches(a.segments, b.segments) && !differingLanes(a, b).length;
}

/** @param {Labels} labels @returns {Labels} */
function withoutEmptyReview({ segments, reviewed, ...rest }) {
  const labelled = segments?.some((each) => each.label !== null) ?? false;
  return { segments, reviewed: reviewed && labelled, ...rest };
}

export class Corrections {
  /** Why the last attempt to save failed. */
  problem = "";
  /** Whether another tab's version has taken the place of an edit made here. */
  overtaken = false;
  /** Counts the starts and ends of saves. */
  traffic = 0;
  /** @type {Promise<void> | null} */
  saving = null;
  /** @type {Labels} What the server holds. */
  #saved;

  /**
   * @param {import("./api.js").Detail & {seconds: number}} detail
   * @param {import("./archive.js").Archive} archive
   * @param {() => void} onChange
   */
  constructor({ id, name, seconds, corrections }, archive, onChange) {
    this.id = id;
    this.name = name;
    this.seconds = seconds;
    this.archive = archive;
    this.onChange = onChange;
    this.revision = corrections.revision;
    this.present = this.#saved = this.#labelsOf(corrections);
    const steps = keptOverReload(`edits ${archive.session.labels_folder} ${id} ${seconds}`, () =>
      [this.history.past, this.history.future].map((all) => all.slice(-STEPS_KEPT_OVER_RELOAD)),
    );
    /** @type {History<Edit>} */
    this.history = new History(...(steps ?? []));
  }

  get unsaved() {
    return this.saving !== null || !this.#isSaved;
  }

  get #isSaved() {
    return this.present === this.#saved || sameLabels(this.present, this.#saved);
  }

  /** Further tracks stay, unless they are given. @param {Omit<Labels, "tracks"> | Labels} labels */
  set(labels) {
    this.#record(withoutEmptyReview({ tracks: this.present.tracks, ...labels }));
    this.#edited();
  }

  /**
   * Takes back this tab's last edit, or makes it again. What others have done since stays.
   * @param {-1 | 1} direction
   * @param {Segment[]} predicted What shows where there are no corrections.
   * @returns {boolean} False if they have changed the same stretch, and so nothing was done.
   */
  step(direction, predicted) {
    const edit = this.history.step(direction);
    if (!edit) return true;
    const renames = this.archive.session.renames.slice(edit.renames);
    const [from, to] = (direction < 0 ? [edit.to, edit.from] : [edit.from, edit.to]).map(
      ({ segments, ...rest }) => ({
        segments: segments && renamed(segments, renames),
        tracks: {},
        ...rest,
      }),
    );
    if (sameLabels(from, this.present)) this.present = to;
    else {
      const [now, old, wanted] = [this.present, from, to].map((each) => each.segments ?? predicted);
      const segments = replay(now, old, wanted);
      if (!segments) return false;
      const tracks = { ...this.present.tracks };
      for (const lane of differingLanes(from, to)) {
        if (!sameStretches(tracks[lane], from.tracks[lane])) return false;
        if (to.tracks[lane]) tracks[lane] = to.tracks[lane];
        else delete tracks[lane];
      }
      const { reviewed } = from.reviewed === to.reviewed ? this.present : to;
      const { guided } = from.guided === to.guided ? this.present : to;
      this.present = withoutEmptyReview({ segments, tracks, reviewed, guided });
    }
    this.#edited();
    return true;
  }

  /**
   * Takes what another tab has saved, unless there is work here that it would replace.
   * @param {Stored} stored
   */
  receive(stored) {
    if (!this.unsaved && stored.revision !== this.revision) this.#adopt(stored, false);
  }

  /** Sends whatever is unsaved, one request at a time. */
  save() {
    if (this.saving || !this.unsaved) return;
    this.traffic++;
    this.saving = this.#send().then((problem) => {
      this.traffic++;
      this.saving = null;
      this.problem = problem;
      if (!problem) this.save();
      this.onChange();
    });
  }

  /** @param {Labels} to */
  #record(to) {
    this.history.push({ from: this.present, to, renames: this.archive.session.renames.length });
    this.present = to;
  }

  #edited() {
    this.overtaken = false;
    this.save();
    if (!this.unsaved) this.problem = ""; // The edit that failed has been undone.
    this.onChange();
  }

  /** @returns {Promise<string>} Why it failed, or "". */
  async #send() {
    const sent = this.present;
    const body = { ...sent, revision: this.revision };
    try {
      this.revision = (await request("PUT", `${caseAddress(this.id)}/corrections`, body)).revision;
      this.#saved = sent;
    } catch (error) {
      if (!(error instanceof Refusal && error.status === STALE_WRITE)) return explain(error);
      this.overtaken = this.#adopt(error.reply.corrections, true);
    }
    return "";
  }

  /**
   * @param {Stored} stored
   * @param {boolean} overtakes Whether it replaces unsaved work, which then stays one undo away.
   * @returns {boolean} Whether it differs from what was shown.
   */
  #adopt(stored, overtakes) {
    const theirs = this.#labelsOf(stored);
    const differs = !sameLabels(theirs, this.present);
    if (differs && overtakes) this.#record(theirs);
    else if (differs) this.present = theirs;
    this.revision = stored.revision;
    this.#saved = this.present;
    return differs;
  }

  /** @param {Stored} stored @returns {Labels} */
  #labelsOf({ segments, tracks, reviewed, guided }) {
    const whole = segments && covering(segments, this.seconds);
    return { segments: whole, tracks: coveringEach(tracks, this.seconds), reviewed, guided };
  }
}
