/**
 * What the user can do to the open case. Buttons and keys both come here.
 *
 * @typedef {import("./editing/segments.js").Segment} Segment
 * @typedef {ReturnType<typeof makeActions>} Actions
 * @typedef {-1 | 1} Direction Earlier or later.
 */

import { byId } from "./dom.js";
import * as edit from "./editing/segments.js";
import { makeGuiding } from "./guiding.js";
import { SPEEDS } from "./player.js";
import { percent } from "./wording.js";

// A little may be left without a label on purpose, before and after the operation.
const MOST_MISSING_SHARE = 0.1;

/** @param {import("./state/workspace.js").Workspace} workspace */
export function makeActions(workspace) {
  const { player } = workspace;
  const guiding = makeGuiding(workspace);

  /** @param {(segments: Segment[], time: number) => Segment[]} change */
  function atPlayhead(change, time = workspace.time) {
    const { current } = workspace;
    if (current?.corrections) workspace.correct(change(current.segments, time));
  }

  /** @param {Direction} direction */
  function step(direction) {
    const { current } = workspace;
    if (current?.guide) return current.guide.step(direction);
    const done = current?.corrections?.step(direction, current.predictedPhases) ?? true;
    workspace.say(done ? "" : "That stretch has since been changed elsewhere, so it stays.");
  }

  /** @param {import("./state/open-case.js").OpenCase} current */
  function isWantedAsItIs({ missingShare, prediction }) {
    if (missingShare <= (prediction?.partial ? 0 : MOST_MISSING_SHARE)) return true;
    const why = prediction?.partial ? "The model has not read it to its end. " : "";
    return confirm(
      `${percent(missingShare)} of this case has no label. ${why}A fit would take the rest for ` +
        "the whole operation. Mark it as reviewed all the same?",
    );
  }

  /**
   * @param {number[]} times In order.
   * @param {Direction} direction
   * @param {string} what
   */
  function jump(times, direction, what) {
    const ahead = times.filter((time) => direction * (time - workspace.time) > 0.001);
    const next = ahead.at(direction > 0 ? 0 : -1);
    if (next !== undefined) workspace.seek(next);
    else workspace.say(`There is no ${what} ${direction > 0 ? "after" : "before"} this point.`);
  }

  return {
    guiding,
    split: () => atPlayhead(edit.split),
    merge: (/** @type {Direction} */ side) =>
      atPlayhead((segments, time) => edit.merge(segments, time, side)),
    /** @param {string | null} label @param {number} [at] The playhead, by default. */
    relabel(label, at) {
      if (workspace.current?.guide) guiding.answer(label, at);
      else atPlayhead((segments, time) => edit.relabel(segments, time, label), at);
    },
    /** @param {string} label @param {number} [at] */
    startPhase: (label, at) =>
      atPlayhead((segments, time) => edit.startPhase(segments, time, label), at),
    pullBoundary: () =>
      atPlayhead((segments, time) =>
        edit.moveBoundary(segments, edit.nearestBoundary(segments, time), time),
      ),
    fillGaps: () =>
      atPlayhead((segments) => edit.fillGaps(segments, workspace.current?.predicted ?? [])),
    undo: () => step(-1),
    redo: () => step(1),

    skip: (/** @type {number} */ seconds) => workspace.seek(player.time + seconds),
    /** @param {Direction} direction */
    stepFrame(direction) {
      workspace.loop.stop();
      player.step(direction);
    },
    toggleSound: () => (player.muted = !player.muted),
    toggleFullScreen: () =>
      document.fullscreenElement ? document.exitFullscreen() : byId("stage").requestFullscreen(),

    /** @param {-1 | 1} step */
    changeSpeed(step) {
      player.speed = SPEEDS[SPEEDS.indexOf(player.speed) + step] ?? player.speed;
    },

    toggleReviewed() {
      const { current } = workspace;
      if (current?.guide) guiding.finish();
      else if (!current?.labelled) {
        workspace.say("Label some of this case before you mark it as reviewed.");
      } else if (current.reviewed || isWantedAsItIs(current)) current.review(!current.reviewed);
      workspace.changed(); // A click has ticked the box, whatever the answer.
    },

    dropCorrections() {
      const question = `Discard the corrections to ${workspace.row?.name}? Undo brings them back.`;
      if (confirm(question)) workspace.current?.dropCorrections();
    },

    /** @param {Direction} direction */
    goToBoundary(direction) {
      jump(workspace.current?.segments.map(({ start }) => start) ?? [], direction, "boundary");
    },

    /** @param {Direction} direction */
    goToDoubt(direction) {
      if (workspace.current?.guide) return guiding.showQuestion();
      player.pause();
      jump(workspace.current?.doubts.map(({ time }) => time) ?? [], direction, "doubtful moment");
    },

    /** Goes to where a phase next begins, or else to where it first does. @param {string} label */
    goToPhase(label) {
      const stretches = workspace.current?.segments.filter((each) => each.label === label) ?? [];
      const next = stretches.find(({ start }) => start > workspace.time) ?? stretches[0];
      if (next) workspace.seek(next.start);
    },
  };
}
