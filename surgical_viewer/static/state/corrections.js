/**
 * One case's corrections: their history, and saving each change at once.
 *
 * @typedef {import("../editing/segments.js").Segment} Segment
 * @typedef {import("./api.js").Stored} Stored
 * @typedef {{segments: Segment[] | null, reviewed: boolean}} Labels Null segments: none were made.
 */

import { History } from "../editing/history.js";
import { covering, sameSegments } from "../editing/segments.js";
import { caseAddress, explain, Refusal, request } from "./api.js";

const STALE_WRITE = 409;

/** @param {Labels} a @param {Labels} b */
function sameLabels(a, b) {
  if (a.reviewed !== b.reviewed) return false;
  if (!a.segments || !b.segments) return a.segments === b.segments;
  // The server keeps only what has a label.
  const [x, y] = [a.segments, b.segments].map((all) => all.filter((each) => each.label !== null));
  return sameSegments(x, y);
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
   * @param {() => void} onChange
   */
  constructor({ id, name, seconds, corrections }, onChange) {
    this.id = id;
    this.name = name;
    this.seconds = seconds;
    this.onChange = onChange;
    this.revision = corrections.revision;
    this.#saved = this.#labelsOf(corrections);
    this.history = new History(this.#saved);
  }

  get present() {
    return this.history.present;
  }

  get unsaved() {
    return this.saving !== null || this.present !== this.#saved;
  }

  /** @param {Labels} labels */
  set({ segments, reviewed }) {
    const labelled = segments?.some((each) => each.label !== null) ?? false;
    this.history.push({ segments, reviewed: reviewed && labelled });
    this.#edited();
  }

  undo() {
    this.history.undo();
    this.#edited();
  }

  redo() {
    this.history.redo();
    this.#edited();
  }

  /**
   * Takes what another tab has saved, unless there is work here that it would replace.
   * @param {Stored} stored
   */
  receive(stored) {
    if (!this.unsaved && stored.revision !== this.revision) this.#adopt(stored);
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
      this.overtaken = this.#adopt(error.reply.corrections);
    }
    return "";
  }

  /**
   * The version that it replaces stays one undo away.
   * @param {Stored} stored
   * @returns {boolean} Whether it differs from what was shown.
   */
  #adopt(stored) {
    const theirs = this.#labelsOf(stored);
    const differs = !sameLabels(theirs, this.present);
    if (differs) this.history.push(theirs);
    this.revision = stored.revision;
    this.#saved = this.present;
    return differs;
  }

  /** @param {Stored} stored @returns {Labels} */
  #labelsOf({ segments, reviewed }) {
    return { segments: segments && covering(segments, this.seconds), reviewed };
  }
}
