/**
 * One case's guided review: its answers, saving each at once, and what the server makes of them.
 *
 * @typedef {import("../editing/segments.js").Segment} Segment
 * @typedef {import("./api.js").Answer} Answer
 * @typedef {{add: Answer[], remove: Answer[]}} Change
 */

import { History } from "../editing/history.js";
import { covering, indexAt } from "../editing/segments.js";
import { caseAddress, explain, Refusal, request } from "./api.js";
import { keepIfEqual } from "./archive.js";
import { keptOverReload } from "./kept.js";

const OTHER_FOOTAGE = 409;
const MILLISECOND = 0.001;

/** Fires "question" when it has started, or has taken in all that was done to it. */
export class Guide extends EventTarget {
  /** @type {Answer[]} */
  answers = [];
  /** @type {import("./api.js").Outcome | null} Null until the review can start. */
  outcome = null;
  /** Why it cannot start, or was not loaded. */
  obstacle = "";
  /** Why the last attempt to save failed. */
  problem = "";

  /** @type {(Change & {content: string})[]} Oldest first. */
  #unsent = [];
  /** The hash of the video that is being asked about. */
  #content = "";
  /** @type {string | undefined} The `#latest` when it was last loaded. */
  #version;
  #busy = false;
  #owesQuestion = false;

  /**
   * @param {import("./api.js").Row} row
   * @param {import("./archive.js").Archive} archive
   * @param {() => void} onChange
   */
  constructor({ id, name }, archive, onChange) {
    super();
    this.id = id;
    this.name = name;
    this.archive = archive;
    this.onChange = onChange;
    archive.addEventListener("restart", () => (this.#version = undefined));
    const steps = keptOverReload(`answers ${archive.session.labels_folder} ${id}`, () => [
      this.history.past,
      this.history.future,
    ]);
    /** @type {History<Change & {content: string, renames: number}>} */
    this.history = new History(...(steps ?? []));
  }

  get unsaved() {
    return this.#unsent.length > 0;
  }

  /** What was last shown may be out of date, and must not be answered. */
  start() {
    this.outcome = null;
    this.obstacle = "";
    this.#version = undefined;
    this.#owesQuestion = true;
    this.follow();
  }

  get #latest() {
    return JSON.stringify([this.archive.cases.get(this.id)?.version, this.archive.session.phases]);
  }

  /** Loads it again if its case or the phases have changed. */
  follow() {
    if (this.unsaved || this.#latest !== this.#version) this.#send();
  }

  /** Sends again what could not be saved. */
  save() {
    if (this.unsaved) this.#send();
  }

  /** The answers in the same step as a moment. @param {number} time */
  answersAt(time) {
    const stepOf = (/** @type {number} */ at) =>
      Math.floor((at + MILLISECOND / 2) / (this.outcome?.step ?? MILLISECOND));
    return this.answers.filter((each) => stepOf(each.time) === stepOf(time));
  }

  /** Whether the question is about an answer that the others contradict. @param {number} time */
  doubts(time) {
    const question = this.outcome?.question ?? null;
    const asked = question === null ? [] : this.answersAt(question);
    return this.answersAt(time).some((each) => asked.includes(each));
  }

  /** @param {number} time @param {string | null} label Null for "cannot tell". */
  answer(time, label) {
    const answer = { time, label, before: null, confirmed: label !== null && this.doubts(time) };
    this.#change({ add: [answer], remove: this.answersAt(time) });
  }

  /** @param {Answer[]} answers */
  takeBack(answers) {
    this.#change({ add: [], remove: answers });
  }

  /**
   * Takes each new boundary of an edited timeline for an answer, in place of those that it overrules.
   * @param {Segment[]} edited
   * @returns {boolean} Whether there was any between two phases.
   */
  edit(edited) {
    const shown = this.outcome?.segments;
    if (!shown) return false;
    const starts = new Set(shown.map(({ start }) => start));
    const add = edited.flatMap(({ start, label }, index) => {
      const before = edited[index - 1]?.label;
      const isPlaced = label && before && label !== before && !starts.has(start);
      return isPlaced ? [{ time: start, label, before, confirmed: true }] : [];
    });
    const differs = (/** @type {number} */ time) =>
      shown[indexAt(shown, time)].label !== edited[indexAt(edited, time)].label;
    const remove = this.answers.filter(
      ({ time, before }) =>
        differs(time) ||
        (before && differs(time - MILLISECOND)) ||
        add.some((each) => each.time === time),
    );
    if (add.length) this.#change({ add, remove });
    return add.length > 0;
  }

  /** Takes back this tab's last change, or makes it again. @param {-1 | 1} direction */
  step(direction) {
    const change = this.outcome && this.history.step(direction);
    if (!change) return;
    const renames = this.archive.session.renames.slice(change.renames);
    const today = (/** @type {string | null} */ label) =>
      renames.reduce((name, [old, fresh]) => (name === old ? fresh : name), label);
    const [add, remove] = (
      direction < 0 ? [change.remove, change.add] : [change.add, change.remove]
    ).map((all) => all.map((x) => ({ ...x, label: today(x.label), before: today(x.before) })));
    this.#queue({ add, remove, content: change.content });
  }

  /** @param {Change} change */
  #change(change) {
    if (!this.outcome) return;
    const made = { ...change, content: this.#content };
    this.history.push({ ...made, renames: this.archive.session.renames.length });
    this.#queue(made);
  }

  /** @param {Change & {content: string}} change */
  #queue(change) {
    const moments = new Set([...change.add, ...change.remove].map(({ time }) => time));
    this.answers = [...this.answers.filter(({ time }) => !moments.has(time)), ...change.add];
    this.#unsent.push(change);
    this.#owesQuestion = true;
    this.#send();
    this.onChange();
  }

  /** One request at a time, so that an older reply never follows a newer one. */
  async #send() {
    if (this.#busy) return;
    this.#busy = true;
    const [change] = this.#unsent;
    const version = this.#latest;
    try {
      const reply = await request(change ? "PATCH" : "GET", `${caseAddress(this.id)}/review`, change);
      if (change) this.#unsent.shift();
      this.problem = "";
      this.#version = version;
      if (!this.unsaved) this.#take(reply);
    } catch (error) {
      const isForGood = error instanceof Refusal && error.status === OTHER_FOOTAGE;
      if (isForGood) this.#unsent.shift();
      this.problem = change && !isForGood ? explain(error) : "";
      if (!this.problem) this.obstacle = explain(error);
      this.#version = undefined;
    }
    this.#busy = false;
    if (!this.problem) this.save();
    this.onChange();
  }

  /** @param {import("./api.js").Guided} reply */
  #take({ content, seconds, answers, outcome, obstacle }) {
    this.#content = content;
    this.answers = keepIfEqual(this.answers, answers);
    this.obstacle = obstacle;
    const fresh = outcome && { ...outcome, segments: covering(outcome.segments, seconds) };
    this.outcome = keepIfEqual(this.outcome, fresh);
    const asks = this.#owesQuestion && fresh;
    this.#owesQuestion = !fresh;
    if (asks) this.dispatchEvent(new Event("question"));
  }
}
