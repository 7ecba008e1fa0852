/**
 * The Ask tab. An answer stands out only while its own frame is on the screen.
 *
 * @typedef {object} Answer
 * @property {string} case
 * @property {number} time
 * @property {number} [start] With `end`, the clip that it is about.
 * @property {number} [end]
 * @property {string} question
 * @property {string | null} read_as
 * @property {string} answer
 * @property {number} confidence
 * @property {string | null} reason
 * @property {boolean} complete
 * @property {boolean | null} referred Null from a model that is not calibrated.
 * @property {string} explanation
 */

import { byId, element, setText, whenChanged } from "../dom.js";
import { thumbnailUrl } from "../player.js";
import { explain, request } from "../state/api.js";
import { keptOverReload } from "../state/kept.js";
import { clock } from "../wording.js";

const MOST_KEPT = 1000;
const SAME_FRAME_SECONDS = 0.002;
const REFER = "Refer to a clinician";

/** @param {Answer} answer */
function heading({ time, start, end, question }) {
  const isClip = start !== undefined && end !== undefined;
  return `${isClip ? `From ${clock(start)} to ${clock(end)}` : `At ${clock(time)}`}: ${question}`;
}

/** @param {Answer} answer @param {string} referral */
function fullCard(answer, referral) {
  const { question, read_as, referred, confidence } = answer;
  const reply = element("span", { className: "reply" }, answer.answer);
  const reason = element("span", { className: "reason" }, answer.explanation);
  // Any other reason for referral makes the confidence meaningless.
  const hasConfidence = referred === false || answer.reason === "uncertain";
  const percent = Math.min(Math.round(100 * confidence), 99);
  return element(
    "article",
    { className: referred ? "answer referred" : "answer" },
    element("p", { className: "quiet" }, heading(answer)),
    Boolean(read_as && read_as !== question) &&
      element("p", { className: "read-as" }, `Read as: ${read_as}`),
    element("p", { className: "verdict" }, referred ? REFER : reply),
    referred && element("p", {}, reason, " Its guess: ", reply),
    !answer.complete && element("p", {}, "The answer was cut off."),
    hasConfidence && element("p", { className: "quiet" }, `Confidence ${percent}%`),
    referred === null
      ? element(
          "p",
          {},
          "This model is uncalibrated, so it does not refer an answer for being unsure of it.",
        )
      : element("details", {}, element("summary", {}, "When is an answer referred?"), referral),
  );
}

/** With its own picture, so that it cannot be taken for the frame on the screen.
 * @param {Answer} answer
 * @param {() => void} onclick
 */
function smallCard(answer, onclick) {
  return element(
    "button",
    { className: "earlier row", title: `Go to ${clock(answer.time)}`, onclick },
    element("img", { src: thumbnailUrl(answer.case, answer.time), alt: "", loading: "lazy" }),
    element(
      "span",
      { className: "grow" },
      element("span", { className: "quiet" }, heading(answer)),
      element("span", {}, answer.referred ? `${REFER}. ${answer.explanation}` : answer.answer),
    ),
  );
}

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @returns {() => void} Draws it.
 */
export function askPanel(workspace) {
  const { player, archive } = workspace;
  /** @type {(Answer & {footage?: string})[]} Every case's, newest first. */
  let answers = keptOverReload("answers", () => answers) ?? [];
  const usualSeconds = archive.session.ask?.clip_seconds;
  byId("ask-clip").hidden = !usualSeconds;
  byId("clip-seconds").value = usualSeconds ?? "";

  /** @param {string} text @param {string} className */
  function note(text, className = "quiet") {
    setText(byId("ask-note"), text);
    byId("ask-note").className = className;
  }

  /** @param {string} question */
  async function ask(question) {
    const { current, row } = workspace;
    const time = current && (await player.settledFrameTime());
    if (workspace.current !== current) return;
    if (!current || time === null) return note("Open a video first.", "problem");
    const aboutClip = Boolean(usualSeconds) && byId("about-clip").checked;
    const seconds = aboutClip ? Number(byId("clip-seconds").value) : 0;
    if (aboutClip && !(seconds > 0)) return note("Give the clip's length in seconds.", "problem");
    note(`Asking about ${clock(time)}…`);
    try {
      const asked = { case: current.id, time, question, seconds };
      /** @type {Answer} */
      const answer = await request("POST", "/api/ask", asked);
      const isSame = (/** @type {Answer} */ each) =>
        each.case === answer.case && each.time === answer.time && heading(each) === heading(answer);
      const others = answers.filter((each) => !isSame(each));
      answers = [{ ...answer, footage: row?.footage }, ...others].slice(0, MOST_KEPT);
      if (workspace.current === current) note("");
      workspace.changed();
    } catch (error) {
      if (workspace.current === current) note(explain(error), "problem");
    }
  }

  const [question, suggested] = [byId("question"), byId("suggested")];
  byId("ask-form").onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    ask(question.value);
  };
  // A suggestion is asked as it is, and what the user has typed stays in its box.
  const questions = [...(archive.session.ask?.questions ?? [])].sort();
  const suggest = (/** @type {string} */ text) => () => {
    suggested.open = false;
    ask(text);
  };
  byId("questions").append(
    ...questions.map((text) => element("button", { onclick: suggest(text) }, text)),
  );
  suggested.hidden = !questions.length;

  workspace.addEventListener("open", () => note(""));

  /** @type {Answer[]} Those about the video that is open. */
  let own = [];
  const choose = whenChanged((/** @type {typeof answers} */ all, id, footage) => {
    own = all.filter((each) => each.case === id && each.footage === footage);
  });

  const drawAnswers = whenChanged(
    (/** @type {Answer[]} */ all, /** @type {number | undefined} */ shownTime) => {
      const elsewhere = all.filter(({ time }) => time !== shownTime);
      const here = all.filter(({ time }) => time === shownTime);
      const goTo = (/** @type {number} */ time) => () => {
        player.pause();
        workspace.seek(time);
      };
      byId("answers").replaceChildren(
        ...here.map((each) => fullCard(each, archive.session.ask?.referral ?? "")),
      );
      byId("earlier").replaceChildren(...elsewhere.map((each) => smallCard(each, goTo(each.time))));
      byId("earlier-heading").hidden = !elsewhere.length;
    },
  );

  return () => {
    const frame = player.playing ? null : player.frameTime;
    choose(answers, workspace.row?.id, workspace.row?.footage);
    const shown = own.find(
      ({ time }) => frame !== null && Math.abs(time - frame) < SAME_FRAME_SECONDS,
    );
    drawAnswers(own, shown?.time);
  };
}
