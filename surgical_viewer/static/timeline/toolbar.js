/** The row of tools over the timeline. */

import { byId, element, setText, whenChanged } from "../dom.js";
import { indexAt, relabel } from "../editing/segments.js";
import { percent, UNLABELLED } from "../wording.js";

/** @typedef {import("../editing/segments.js").Segment} Segment */

/**
 * What the model says of a moment.
 * @param {import("../state/open-case.js").OpenCase} current
 * @param {number} time
 * @param {string | null} shownLabel
 * @param {string[]} labels
 */
function modelNote({ prediction, outside }, time, shownLabel, labels) {
  const holds = (/** @type {{start: number, end: number}} */ { start, end }) =>
    start <= time && time < end;
  const place = outside?.some(holds) ? "Outside the body. " : "";
  const said = prediction?.segments.find(holds);
  if (!prediction || !said) return place;
  if (said.note === "unfamiliar") return "Unlike the footage that the model learnt from.";
  if (said.label === null || said.confidence === null) return place || "No signal.";
  if (prediction.stale) return `${place}The prediction is from other settings or another model.`;
  const number = labels.indexOf(said.label) + 1;
  const other = said.label === shownLabel ? "" : `Model: ${number} ${said.label}. `;
  const figure = percent(said.confidence);
  return prediction.calibrated
    ? `${place}${other}Confidence ${figure} over this stretch.`
    : `${place}${other}Score ${figure}, which is not a probability.`;
}

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @param {import("../actions.js").Actions} actions
 * @param {import("./timeline.js").Timeline} timeline
 * @returns {() => void} Draws it.
 */
export function toolbar(workspace, actions, timeline) {
  /** @type {HTMLSelectElement} */
  const phase = byId("phase");
  const clicks = {
    split: actions.split,
    "merge-before": () => actions.merge(-1),
    "merge-after": () => actions.merge(1),
    undo: actions.undo,
    redo: actions.redo,
    "next-doubt": () => actions.goToDoubt(1),
    "zoom-out": () => timeline.zoom(0.5),
    "zoom-in": () => timeline.zoom(2),
  };
  for (const [id, act] of Object.entries(clicks)) byId(id).onclick = () => act();

  // Arrow keys choose every phase on their way. Each choice is made on the timeline as it was
  // before the first, or the stretch would take in each neighbour whose phase it passes.
  /** @type {{time: number, before: Segment[], after: Segment[]} | null} */
  let choice = null;
  phase.onchange = () => {
    const { current, time } = workspace;
    if (!current) return;
    const goesOn = choice?.time === time && choice.after === current.segments;
    const before = choice && goesOn ? choice.before : current.segments;
    choice = { time, before, after: relabel(before, time, phase.value || null) };
    workspace.remark = "";
    current.correct(choice.after);
  };
  phase.onblur = () => (choice = null);
  // The stretch must not change under an open menu.
  phase.onfocus = () => workspace.player.pause();

  const drawChoices = whenChanged((/** @type {string[]} */ labels) => {
    // The number tells long names apart where the menu cuts them.
    const options = labels.map((value, at) => element("option", { value }, `${at + 1} ${value}`));
    phase.replaceChildren(...options, element("option", { value: "" }, UNLABELLED));
  });

  return () => {
    const { current, labels, time, remark } = workspace;
    const segments = current?.segments ?? [];
    const index = indexAt(segments, time);
    const label = segments[index]?.label ?? null;
    drawChoices(labels);
    if (phase.value !== (label ?? "")) phase.value = label ?? "";

    const note = byId("phase-note");
    const isPhases = current && !current.lane;
    setText(byId("phase-name"), current?.lane ? "Label" : "Phase");
    setText(note, remark || (isPhases ? modelNote(current, time, label, labels) : ""));
    note.title = note.textContent;
    note.classList.toggle("warning", Boolean(remark));

    const { view } = timeline;
    const guide = current?.guide;
    const history = (guide ?? current?.corrections)?.history;
    const enabled = {
      phase: !guide && index >= 0,
      split: !guide && index >= 0,
      "merge-before": !guide && index > 0,
      "merge-after": !guide && index < segments.length - 1,
      undo: history?.canUndo,
      redo: history?.canRedo,
      "next-doubt": guide ?? current?.doubts.length,
      "zoom-out": view.span < view.seconds,
      "zoom-in": timeline.ready,
    };
    for (const [id, usable] of Object.entries(enabled)) byId(id).disabled = !usable;
  };
}
