/**
 * The case on the screen. Choosing a case makes a new one of these, and a late reply can only
 * reach the one that asked for it. So one patient's results never appear under another's video.
 *
 * @typedef {import("../editing/segments.js").Segment} Segment
 */

import { findDoubts } from "../editing/doubts.js";
import { covering, coveringEach, fillGaps, unlabelledSeconds } from "../editing/segments.js";
import { caseAddress, explain, request } from "./api.js";
import { keepIfEqual } from "./archive.js";
import { Corrections } from "./corrections.js";

export class OpenCase {
  /** 0 until it is known. */
  seconds = 0;
  /** @type {import("./api.js").Prediction | null} */
  prediction = null;
  /** @type {Segment[]} The model's timeline, with no label where it has said nothing. */
  predictedPhases = [];
  /** The further track that is being edited, or "" for the phases. */
  chosenLane = "";
  /** @type {import("../editing/doubts.js").Doubt[]} */
  doubts = [];
  /** @type {import("./api.js").Stretch[] | null} */
  outside = null;
  /** @type {Corrections | null} Null until the case has loaded. */
  corrections = null;
  /** @type {import("./guide.js").Guide | null} While a guided review is on the screen. */
  guide = null;
  /** How many answers the server holds. */
  answered = 0;
  problem = "";

  /** @type {unknown} */
  #version;
  #loading = false;
  /** @type {Record<string, Segment[]>} */
  #predictedLanes = {};
  /** @type {Segment[]} */
  #blank = [];

  /**
   * @param {string} id
   * @param {import("./archive.js").Archive} archive
   * @param {Map<string, Corrections>} edits Every case's, so that a save outlives a change of case.
   * @param {() => void} onChange
   */
  constructor(id, archive, edits, onChange) {
    this.id = id;
    this.archive = archive;
    this.edits = edits;
    this.onChange = onChange;
  }

  /** A guided review's timeline, or else the user's, or else the model's. */
  get phases() {
    const { guide, corrections, predictedPhases } = this;
    return guide?.outcome?.segments ?? corrections?.present.segments ?? predictedPhases;
  }

  /** A guided review is of the phases. */
  get lane() {
    return this.guide ? "" : this.chosenLane;
  }

  /** @param {string} lane */
  segmentsOf(lane) {
    if (!lane) return this.phases;
    return this.corrections?.present.tracks[lane] ?? this.#predictedLanes[lane] ?? this.#blank;
  }

  /** What is being edited. */
  get segments() {
    return this.segmentsOf(this.lane);
  }

  /** What the model says of that. */
  get predicted() {
    return this.lane ? (this.#predictedLanes[this.lane] ?? this.#blank) : this.predictedPhases;
  }

  get corrected() {
    return Boolean(this.corrections?.present.segments);
  }

  get reviewed() {
    return this.corrections?.present.reviewed ?? false;
  }

  get labelled() {
    return this.phases.some((segment) => segment.label !== null);
  }

  /** The share that has no label, apart from where a model that has finished gives none either. */
  get missingShare() {
    const { phases: segments, prediction, predictedPhases: predicted, seconds } = this;
    const finished = prediction && !prediction.partial;
    const excused = finished ? unlabelledSeconds(fillGaps(segments, predicted)) : 0;
    return (unlabelledSeconds(segments) - excused) / seconds;
  }

  get guided() {
    return this.corrections?.present.guided ?? null;
  }

  /** @param {Segment[]} segments @returns {boolean} False if a guided review cannot take the edit. */
  correct(segments) {
    if (segments === this.segments) return true;
    if (this.guide) return this.guide.edit(segments);
    const { corrections, lane, phases, reviewed, guided } = this;
    const tracks = { ...corrections?.present.tracks, [lane]: segments };
    corrections?.set({ ...(lane ? { segments: phases, tracks } : { segments }), reviewed, guided });
    return true;
  }

  /** Marking it accepts the timeline as it stands. @param {boolean} reviewed */
  review(reviewed) {
    if (this.labelled) this.corrections?.set({ segments: this.phases, reviewed, guided: this.guided });
  }

  dropCorrections() {
    if (!this.corrected) return;
    this.corrections?.set({ segments: null, tracks: {}, reviewed: false, guided: null });
  }

  /** A new server counts its versions from the start, so an equal one proves nothing. */
  forgetVersion() {
    this.#version = undefined;
  }

  /** Loads the case again if its row shows that it has changed. @param {import("./api.js").Row} row */
  async follow(row) {
    if (this.#loading || row.version === this.#version) return;
    this.#loading = true;
    const traffic = this.edits.get(this.id)?.traffic;
    try {
      const detail = await request("GET", caseAddress(this.id));
      this.#take(detail);
      // A reply that crossed with a save may hold older corrections. The next poll asks again.
      if (!this.corrections?.unsaved && this.corrections?.traffic === (traffic ?? 0)) {
        this.corrections.receive(detail.corrections);
        this.#version = detail.version;
      }
      if (!this.corrections) this.#version = detail.version;
      this.problem = "";
    } catch (error) {
      this.problem = explain(error);
    }
    this.#loading = false;
    this.onChange();
  }

  /** @param {import("./api.js").Detail} detail */
  #take(detail) {
    const { seconds } = detail;
    if (!seconds) return;
    const prediction = keepIfEqual(this.prediction, detail.prediction);
    if (prediction !== this.prediction || seconds !== this.seconds) {
      this.predictedPhases = covering(prediction?.segments ?? [], seconds);
      this.#predictedLanes = coveringEach(prediction?.tracks ?? {}, seconds);
      this.#blank = covering([], seconds);
      this.doubts = prediction ? findDoubts(prediction.edges, prediction.confidence) : [];
    }
    this.seconds = seconds;
    this.answered = detail.answered;
    this.prediction = prediction;
    this.outside = keepIfEqual(this.outside, detail.outside);
    const known = this.edits.get(this.id); // If the length differs, it was for other footage.
    this.corrections =
      known && (known.seconds === seconds || known.unsaved)
        ? known
        : new Corrections({ ...detail, seconds }, this.archive, this.onChange);
    this.edits.set(this.id, this.corrections);
  }
}
