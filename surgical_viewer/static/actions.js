/**
 * What the user can do to the open case. Buttons and keys both come here.
 *
 * @typedef {import("./editing/segments.js").Segment} Segment
 * @typedef {ReturnType<typeof makeActions>} Actions
 * @typedef {-1 | 1} Direction Earlier or later.
 */

import { byId } from "./dom.js";
import * as edit from "./editing/segments.js";
import { SPEEDS } from "./player.js";

/** @param {import("./state/workspace.js").Workspace} workspace */
export function makeActions(workspace) {
  const { player } = workspace;

  /** @param {(segments: Segment[], time: number) => Segment[]} change */
  function atPlayhead(change) {
    const { current, time } = workspace;
    if (!current?.corrections) return;
    workspace.remark = "";
    current.correct(change(current.segments, time));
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
    split: () => atPlayhead(edit.split),
    merge: (/** @type {Direction} */ side) =>
      atPlayhead((segments, time) => edit.merge(segments, time, side)),
    relabel: (/** @type {string | null} */ label) =>
      atPlayhead((segments, time) => edit.relabel(segments, time, label)),
    startPhase: (/** @type {string} */ label) =>
      atPlayhead((segments, time) => edit.startPhase(segments, time, label)),
    pullBoundary: () =>
      atPlayhead((segments, time) =>
        edit.moveBoundary(segments, edit.nearestBoundary(segments, time), time),
      ),
    fillGaps: () =>
      atPlayhead((segments) => edit.fillGaps(segments, workspace.current?.predicted ?? [])),
    undo: () => workspace.current?.corrections?.undo(),
    redo: () => workspace.current?.corrections?.redo(),

    skip: (/** @type {number} */ seconds) => workspace.seek(player.time + seconds),
    toggleSound: () => (player.muted = !player.muted),
    toggleFullScreen: () =>
      document.fullscreenElement ? document.exitFullscreen() : byId("stage").requestFullscreen(),

    /** @param {-1 | 1} step */
    changeSpeed(step) {
      player.speed = SPEEDS[SPEEDS.indexOf(player.speed) + step] ?? player.speed;
    },

    toggleReviewed() {
      const { current } = workspace;
      if (current?.labelled) current.review(!current.reviewed);
      else workspace.say("Label some of this case before you mark it as reviewed.");
    },

    /** @param {Direction} direction */
    goToBoundary(direction) {
      jump(workspace.current?.segments.map(({ start }) => start) ?? [], direction, "boundary");
    },

    /** @param {Direction} direction */
    goToDoubt(direction) {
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
