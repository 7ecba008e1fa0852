/** The keyboard. One table both binds the keys and lists them on the page. */

import { byId, element } from "./dom.js";
import { digitOf } from "./number-keys.js";

/**
 * @typedef {object} Binding
 * @property {string} does
 * @property {string[]} shown
 * @property {Record<string, () => void>} keys By one of `keyNames`.
 * @property {boolean} [repeats] Whether holding the key does it again.
 */

const NOT_TYPED_IN = new Set(["checkbox", "file"]);

/**
 * @param {import("./state/workspace.js").Workspace} workspace
 * @param {import("./actions.js").Actions} actions
 * @param {import("./timeline/timeline.js").Timeline} timeline
 * @param {(direction: -1 | 1) => void} stepCase
 * @param {import("./number-keys.js").NumberKeys} numbers
 * @returns {Record<string, Binding[]>}
 */
export function bindings(workspace, actions, timeline, stepCase, numbers) {
  /** @param {string} prefix @param {(label: string, time: number) => void} act */
  function numbered(prefix, act) {
    const begin = (/** @type {string} */ digit) => () => {
      const { time } = workspace; // The video may play on until the next digit.
      numbers.type(digit, (label) => act(label, time));
    };
    return Object.fromEntries([..."0123456789"].map((digit) => [prefix + digit, begin(digit)]));
  }
  const { player } = workspace;
  const toggle = () => player.toggle();
  const skip = (/** @type {number} */ seconds) => () => actions.skip(seconds);
  const zoomIn = () => timeline.zoom(2);
  return {
    Correct: [
      {
        does: "Give this stretch that phase. For 12, type 1 and then 2.",
        shown: ["A number"],
        keys: numbered("", actions.relabel),
      },
      {
        does: "Start that phase here",
        shown: ["Shift+number"],
        keys: numbered("shift+", actions.startPhase),
      },
      { does: "Take away its label", shown: ["U"], keys: { u: () => actions.relabel(null) } },
      { does: "Split here", shown: ["S"], keys: { s: actions.split } },
      { does: "Bring the nearest boundary here", shown: ["B"], keys: { b: actions.pullBoundary } },
      {
        does: "Merge into the stretch before, or after",
        shown: ["Backspace", "Delete"],
        keys: { backspace: () => actions.merge(-1), delete: () => actions.merge(1) },
      },
      {
        does: "Undo, redo",
        shown: ["Ctrl+Z", "Ctrl+Y"],
        keys: { "ctrl+z": actions.undo, "ctrl+y": actions.redo, "ctrl+shift+z": actions.redo },
        repeats: true,
      },
      { does: "Mark as reviewed, or not", shown: ["R"], keys: { r: actions.toggleReviewed } },
    ],
    // Its other keys are those above, which `actions` gives another meaning during a review.
    "Guided review": [
      { does: "Start, resume or leave it", shown: ["G"], keys: { g: actions.guiding.toggle } },
      { does: "Answer with that phase", shown: ["A number"], keys: {} },
      { does: "Cannot tell", shown: ["U"], keys: {} },
      { does: "Take back the last answer", shown: ["Ctrl+Z"], keys: {} },
      { does: "Go back to the question", shown: ["N"], keys: {} },
      { does: "Finish, and open the next case", shown: ["R"], keys: {} },
    ],
    Move: [
      {
        does: "Next, or previous, doubtful moment",
        shown: ["N", "Shift+N"],
        keys: { n: () => actions.goToDoubt(1), "shift+n": () => actions.goToDoubt(-1) },
      },
      {
        does: "Previous, or next, boundary",
        shown: ["↑", "↓"],
        keys: { arrowup: () => actions.goToBoundary(-1), arrowdown: () => actions.goToBoundary(1) },
        repeats: true,
      },
      {
        does: "Previous, or next, case",
        shown: ["Page Up", "Page Down"],
        keys: { pageup: () => stepCase(-1), pagedown: () => stepCase(1) },
      },
      {
        does: "Zoom in, out, or to the whole case",
        shown: ["+", "-", "W"],
        keys: {
          "+": zoomIn,
          "=": zoomIn,
          "-": () => timeline.zoom(0.5),
          w: () => timeline.zoom(0),
        },
        repeats: true,
      },
      {
        does: "Pan the timeline",
        shown: ["Shift+←", "Shift+→"],
        keys: {
          "shift+arrowleft": () => timeline.pan(-0.25),
          "shift+arrowright": () => timeline.pan(0.25),
        },
        repeats: true,
      },
    ],
    Play: [
      { does: "Play or pause", shown: ["Space", "K"], keys: { " ": toggle, k: toggle } },
      {
        does: "5 s back, or on",
        shown: ["←", "→"],
        keys: { arrowleft: skip(-5), arrowright: skip(5) },
        repeats: true,
      },
      {
        does: "10 s back, or on",
        shown: ["J", "L"],
        keys: { j: skip(-10), l: skip(10) },
        repeats: true,
      },
      {
        does: "One frame back, or on",
        shown: [",", "."],
        keys: { ",": () => actions.stepFrame(-1), ".": () => actions.stepFrame(1) },
        repeats: true,
      },
      {
        does: "Start, end",
        shown: ["Home", "End"],
        keys: { home: () => workspace.seek(0), end: () => workspace.seek(player.duration) },
      },
      {
        does: "Slower, faster",
        shown: ["<", ">"],
        keys: { "<": () => actions.changeSpeed(-1), ">": () => actions.changeSpeed(1) },
      },
      { does: "Sound off or on", shown: ["M"], keys: { m: actions.toggleSound } },
      { does: "Full screen", shown: ["F"], keys: { f: actions.toggleFullScreen } },
    ],
  };
}

/**
 * What the key types comes before where it lies: a French keyboard has "-" in the place of 6.
 * @param {KeyboardEvent} event
 * @returns {string[]} Such as "ctrl+shift+z", best first.
 */
function keyNames(event) {
  const typed = event.key.toLowerCase();
  const letter = /^\P{ASCII}$/u.test(typed) && /^Key(.)$/.exec(event.code)?.[1].toLowerCase();
  return [typed, digitOf(event) || letter || typed].map((key) => {
    const shift = event.shiftKey && /^[a-z0-9]/.test(key); // A sign such as + may need it.
    return `${event.ctrlKey || event.metaKey ? "ctrl+" : ""}${shift ? "shift+" : ""}${key}`;
  });
}

/** Whether the focused control has its own use for a key. @param {KeyboardEvent} event */
function belongsToControl({ target, key }) {
  if (!(target instanceof HTMLElement)) return false;
  if (target instanceof HTMLInputElement && !NOT_TYPED_IN.has(target.type)) return true;
  if (target.matches("textarea, select")) return true;
  return key === " " && target.matches("button, input, summary");
}

/** After a click, Space should play the video and not press that button again. */
function releaseFocusAfterClicks() {
  let byPointer = false;
  addEventListener("pointerdown", () => (byPointer = true), true);
  addEventListener("keydown", () => (byPointer = false), true);
  /** @param {string} controls */
  const release = (controls) => () => {
    const focused = document.activeElement;
    if (byPointer && focused instanceof HTMLElement && focused.matches(controls)) focused.blur();
  };
  addEventListener(
    "click",
    release("button, a, summary, [type=checkbox], [type=radio], [role=listbox]"),
  );
  addEventListener("change", release("select, [type=range]"));
}

/**
 * @param {Record<string, Binding[]>} groups
 * @param {import("./number-keys.js").NumberKeys} numbers
 */
export function bindKeys(groups, numbers) {
  const all = Object.values(groups).flat();
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && event.target instanceof HTMLElement) event.target.blur();
    const digit = digitOf(event);
    if (numbers.waiting && digit) return event.repeat || numbers.type(digit);
    if (event.key !== "Shift") numbers.finish();
    if (event.defaultPrevented || event.altKey || belongsToControl(event)) return;
    for (const name of keyNames(event)) {
      const binding = all.find(({ keys }) => Object.hasOwn(keys, name));
      if (!binding) continue;
      event.preventDefault();
      if (binding.repeats || !event.repeat) binding.keys[name]();
      return;
    }
  });
  releaseFocusAfterClicks();

  for (const [heading, group] of Object.entries(groups)) {
    const rows = group.flatMap(({ does, shown }) => [
      element("dt", {}, ...shown.map((key) => element("kbd", {}, key))),
      element("dd", {}, does),
    ]);
    byId("key-list").append(element("h3", {}, heading), element("dl", {}, ...rows));
  }
}
