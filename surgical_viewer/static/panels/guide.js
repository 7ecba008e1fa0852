/** The guided review, in the Phases tab: its question, how far it has come, and its answers. */

import { byId, element, setText, whenChanged } from "../dom.js";
import { clock, counted, percent } from "../wording.js";

/** @typedef {import("../state/guide.js").Guide} Guide */

/** @param {Guide} guide @param {number} time @param {boolean} loops */
function wording(guide, time, loops) {
  const { outcome, obstacle } = guide;
  if (!outcome) return [obstacle || "Preparing the review…", ""];
  const question = `Which phase is this, at ${clock(time)}?`;
  const given = guide.answersAt(time).at(-1);
  const said = given && `You said “${given.label ?? "cannot tell"}”`;
  if (guide.unsaved) return [question, ""];
  if (guide.doubts(time)) return [question, `Asked again. ${said}, which fits the rest badly.`];
  if (outcome.question === null && !given) return ["Nothing is left to ask.", ""];
  if (said) return [question, `${said}.`];
  return [question, loops ? "" : "You have left the question. N goes back to it."];
}

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @param {import("../guiding.js").Guiding} guiding
 * @returns {() => void} Draws it.
 */
export function guidePanel(workspace, guiding) {
  byId("start-guide").onclick = byId("leave-guide").onclick = guiding.toggle;
  byId("cannot-tell").onclick = () => guiding.answer(null);
  byId("finish-guide").onclick = () => guiding.finish();
  byId("drop-answers").onclick = guiding.takeBackAll;

  /** @param {import("../state/api.js").Answer} answer */
  function newItem(answer) {
    const { time, label, before } = answer;
    const text = `${clock(time)} ${before ? `${before} → ` : ""}${label ?? "Cannot tell"}`;
    const see = { className: "link grow clipped", title: text, onclick: () => guiding.show(time) };
    const takeBack = {
      ariaLabel: `Take back ${text}`,
      title: "Take it back",
      onclick: () => workspace.current?.guide?.takeBack([answer]),
    };
    const buttons = [element("button", see, text), element("button", takeBack, "×")];
    return element("li", { className: "row" }, ...buttons);
  }

  const drawAnswers = whenChanged((/** @type {Guide["answers"]} */ answers) => {
    byId("given").replaceChildren(...answers.toSorted((a, b) => a.time - b.time).map(newItem));
  });

  return () => {
    const { current, loop, time, guides } = workspace;
    const guide = current?.guide;
    const answered = guides.get(current?.id ?? "")?.answers.length ?? current?.answered;
    const resumes = answered && !current?.reviewed;
    const title = resumes ? `Resume the review (${counted(answered, "answer")})` : "Guided review";
    setText(byId("start-guide"), title);
    byId("start-guide").hidden = Boolean(guide) || !current?.corrections;
    byId("guide").hidden = !guide;
    byId("guide-answers").hidden = !guide?.outcome || !answered;
    if (!guide) return;

    const { outcome, answers } = guide;
    const [question, note] = wording(guide, loop.start ?? time, loop.start !== null);
    setText(byId("guide-question"), question);
    setText(byId("guide-note"), (outcome && guide.obstacle) || note);
    byId("guide-progress").hidden = !outcome;
    byId("cannot-tell").disabled = byId("finish-guide").disabled = !outcome;
    const why = outcome?.without_pictures;
    setText(byId("guide-basis"), why ? `${why} This goes by the order of the phases.` : "");
    drawAnswers(answers);
    if (!outcome) return setText(byId("guide-accuracy"), "");
    // Rounding down keeps it from promising 100%.
    const accuracy = percent(Math.floor(100 * outcome.expected_accuracy) / 100);
    byId("guide-meter").value = outcome.expected_accuracy;
    setText(byId("guide-accuracy"), `${accuracy} expected right, ${counted(answers.length, "answer")}`);
  };
}
