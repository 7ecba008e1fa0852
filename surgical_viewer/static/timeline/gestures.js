/** The mouse on the timeline: seeking, dragging a boundary, zooming and panning. */

import { byId, place, setText } from "../dom.js";
import { moveBoundary, nearestBoundary, replay } from "../editing/segments.js";
import { clock } from "../wording.js";

const GRAB_PIXELS = 6;
// A hand that moves less than this meant a click, and has corrected nothing.
const DRAG_PIXELS = 3;
const WHEEL_PIXELS_TO_DOUBLE = 250;
const PIXELS_PER_WHEEL_LINE = 30;

/**
 * Follows the pointer until it is released. Escape, or another case being opened, abandons it.
 * @param {PointerEvent} down
 * @param {EventTarget} workspace
 * @param {(event: PointerEvent) => void} move
 * @param {(completed: boolean) => void} [end]
 */
function drag(down, workspace, move, end) {
  const listening = new AbortController();
  const options = { signal: listening.signal };
  const finish = (/** @type {boolean} */ completed) => {
    listening.abort();
    end?.(completed);
  };
  /** @type {HTMLElement} */ (down.currentTarget).setPointerCapture(down.pointerId);
  addEventListener("pointermove", move, options);
  addEventListener("pointerup", () => finish(true), options);
  addEventListener("pointercancel", () => finish(false), options);
  addEventListener("keydown", ({ key }) => key === "Escape" && finish(false), options);
  workspace.addEventListener("open", () => finish(false), options);
}

/**
 * @param {import("./timeline.js").Timeline} timeline
 * @param {import("../state/workspace.js").Workspace} workspace
 */
export function bindGestures(timeline, workspace) {
  /** @type {HTMLElement[]} */
  const [lanes, ribbon, pointer, overview] = ["lanes", "ribbon", "pointer", "overview"].map(byId);

  /** @param {MouseEvent} event */
  const onLane = ({ target }) => timeline.ready && /** @type {Element} */ (target).closest(".lane");

  /** It stops at the edges, so a drag changes nothing unseen. @param {MouseEvent} event */
  function timeUnder({ clientX }) {
    const { left, width } = ribbon.getBoundingClientRect();
    return timeline.view.timeAt(Math.min(Math.max((clientX - left) / width, 0), 1));
  }

  /** @param {MouseEvent} event @returns {number} The segment that starts there, or -1. */
  function boundaryUnder(event) {
    if (!workspace.current || onLane(event) !== ribbon) return -1;
    const [{ segments }, time] = [workspace.current, timeUnder(event)];
    const index = nearestBoundary(segments, time);
    const reach = (GRAB_PIXELS * timeline.view.span) / ribbon.clientWidth;
    return index > 0 && Math.abs(segments[index].start - time) <= reach ? index : -1;
  }

  /**
   * @param {PointerEvent} down
   * @param {import("../state/open-case.js").OpenCase} current
   * @param {number} index
   */
  function dragBoundary(down, current, index) {
    const { segments } = current;
    workspace.player.pause();
    workspace.seek(segments[index].start);
    /** @param {PointerEvent} event */
    const move = (event) => {
      if (!timeline.preview && Math.abs(event.clientX - down.clientX) < DRAG_PIXELS) return;
      timeline.preview = moveBoundary(segments, index, timeUnder(event));
      workspace.seek(timeUnder(event)); // The video shows the frame at the boundary.
    };
    drag(down, workspace, move, (completed) => {
      const { preview } = timeline;
      timeline.preview = null;
      timeline.held = false;
      // The model or another tab may have changed other stretches during the drag.
      const moved = preview && (replay(current.segments, segments, preview) ?? preview);
      if (completed && moved) workspace.correct(moved);
      workspace.changed();
    });
  }

  lanes.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !workspace.current || !onLane(event)) return;
    const index = boundaryUnder(event);
    timeline.held = true;
    if (index > 0) return dragBoundary(event, workspace.current, index);
    workspace.seek(timeUnder(event));
    const release = () => (timeline.held = false);
    drag(event, workspace, (moved) => workspace.seek(timeUnder(moved)), release);
  });

  lanes.addEventListener("pointermove", (event) => {
    lanes.classList.toggle("on-boundary", Boolean(timeline.preview) || boundaryUnder(event) > 0);
    pointer.hidden =
      !timeline.ready || !(onLane(event) || lanes.hasPointerCapture(event.pointerId));
    if (pointer.hidden) return;
    place(pointer, Math.min(Math.max(timeline.view.shareOf(timeUnder(event)), 0.025), 0.975));
    setText(/** @type {HTMLElement} */ (pointer.firstElementChild), clock(timeUnder(event)));
  });
  lanes.addEventListener("pointerleave", () => (pointer.hidden = true));

  /** @param {WheelEvent} event */
  function turnWheel(event) {
    if (!onLane(event)) return;
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_WHEEL_LINE;
    const [across, down] = [unit * event.deltaX, unit * event.deltaY];
    if (Math.abs(across) > Math.abs(down)) timeline.pan(across / ribbon.clientWidth);
    else if (event.shiftKey) timeline.pan(down / ribbon.clientWidth);
    else timeline.zoom(2 ** (-down / WHEEL_PIXELS_TO_DOUBLE), timeUnder(event));
  }
  lanes.addEventListener("wheel", turnWheel, { passive: false });

  overview.addEventListener("pointerdown", (down) => {
    const { view } = timeline;
    const { left, width } = overview.getBoundingClientRect();
    const timeAt = (/** @type {MouseEvent} */ event) =>
      (view.seconds * (event.clientX - left)) / width;
    const held = view.shows(timeAt(down)) ? timeAt(down) - view.start : view.span / 2;
    /** @param {PointerEvent} event */
    const move = (event) => {
      view.panTo(timeAt(event) - held);
      workspace.changed();
    };
    move(down);
    drag(down, workspace, move);
  });
}
