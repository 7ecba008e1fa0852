/**
 * What the user can do in a guided review.
 *
 * @typedef {ReturnType<typeof makeGuiding>} Guiding
 */

import { byId } from "./dom.js";
import { indexAt, sameSegments } from "./editing/segments.js";
import { Guide } from "./state/guide.js";
import { counted, percent } from "./wording.js";

// Under this, finishing is more likely a slip of the hand than a decision.
const ACCEPTABLE_ACCURACY = 0.9;

/** @param {import("./state/workspace.js").Workspace} workspace */
export function makeGuiding(workspace) {
  const { archive, guides, loop, player } = workspace;

  /** @param {number} time */
  function show(time) {
    loop.play(time);
    workspace.say("");
  }

  function showQuestion() {
    const question = workspace.current?.guide?.outcome?.question ?? null;
    if (question === null) player.pause();
    else show(question);
  }

  function start() {
    const { current, row } = workspace;
    if (!current || !row) return;
    if (!guides.has(row.id)) {
      const made = new Guide(row, archive, () => workspace.changed());
      made.addEventListener("question", () => workspace.current?.guide === made && showQuestion());
      guides.set(row.id, made);
    }
    current.guide = guides.get(row.id) ?? null;
    current.guide?.start();
    byId("phases-tab").click();
    workspace.say("");
  }

  function leave() {
    if (workspace.current) workspace.current.guide = null;
    loop.stop();
    player.pause();
    workspace.say("");
  }

  /** Cases that no model has read come last, in the list's order. */
  function openMostDoubtful() {
    const [next] = [...archive.cases.values()]
      .filter((row) => row.id !== workspace.current?.id && row.state !== "failed")
      .filter((row) => !row.reviewed && !workspace.edits.get(row.id)?.present.reviewed)
      .sort((a, b) => (b.doubt ?? -1) - (a.doubt ?? -1));
    if (!next) return workspace.say("No case is left to review.");
    const finished = workspace.row?.name;
    workspace.open(next.id);
    start();
    workspace.say(`${finished} is reviewed.`);
  }

  function finish() {
    const { current, row } = workspace;
    const guide = current?.guide;
    if (!current?.corrections || !guide?.outcome || !row) return;
    if (guide.unsaved) return workspace.say("The last answer is not saved yet.");
    const { segments, expected_accuracy: accuracy } = guide.outcome;
    const own = current.corrections.present.segments;
    const replaces = own !== null && !sameSegments(own, segments);
    // By order alone, a short phase is easily passed over.
    const lacking = guide.outcome.without_pictures
      ? workspace.labels.filter((name) => !segments.some(({ label }) => label === name))
      : [];
    const warnings = [
      lacking.length > 0 && `This timeline has no “${lacking.join("” or “")}”.`,
      (accuracy < ACCEPTABLE_ACCURACY || !guide.answers.length) &&
        `After ${counted(guide.answers.length, "answer")}, ${percent(accuracy)} is expected to be right.`,
      replaces && `This replaces your corrections to ${row.name}. Undo in that case brings them back.`,
    ].filter(Boolean);
    if (warnings.length && !confirm(`${warnings.join(" ")} Finish the review?`)) return;
    current.corrections.set({ segments, reviewed: true, guided: guide.answers.length, replaces });
    leave();
    openMostDoubtful();
  }

  return {
    toggle: () => (workspace.current?.guide ? leave() : start()),
    show,
    showQuestion,
    finish,

    /**
     * About the moment that loops, or else about the playhead.
     * @param {string | null} label Null for "cannot tell".
     */
    answer(label, playhead = workspace.time) {
      const [guide, time] = [workspace.current?.guide, loop.start ?? playhead];
      if (!guide?.outcome) return;
      const { segments } = guide.outcome;
      if (segments[indexAt(segments, time)].label !== null) guide.answer(time, label);
      else workspace.say("A review gives this stretch no phase. Label it afterwards.");
    },

    takeBackAll() {
      const guide = workspace.current?.guide;
      const question = `Discard every answer about ${guide?.name}? Undo brings them back.`;
      if (guide && confirm(question)) guide.takeBack(guide.answers);
    },
  };
}
