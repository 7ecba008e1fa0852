/** The line over the video: the case's name, its reading, and whether it is saved and reviewed. */

import { byId, setText, whenChanged } from "../dom.js";
import { fitted } from "../names.js";
import { caseAddress } from "../state/api.js";
import { percent } from "../wording.js";

/**
 * @param {import("../state/open-case.js").OpenCase | null} current
 * @returns {[text: string, className: string]}
 */
function saveStatus(current) {
  const work = current?.guide ?? current?.corrections;
  if (!current || !work) return ["", ""];
  if (work.problem) return ["Not saved", "problem"];
  if (work.unsaved) return ["Saving…", "quiet"];
  if (!(current.guide ? current.guide.answers.length : current.corrected)) return ["", ""];
  return ["Saved", "good"];
}

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @param {import("../actions.js").Actions} actions
 * @returns {() => void} Draws it.
 */
export function caseHeading(workspace, actions) {
  /** @param {"POST" | "DELETE"} method */
  const reading = (method) => () =>
    workspace.current && workspace.command(method, `${caseAddress(workspace.current.id)}/read`);
  byId("read").onclick = reading("POST");
  byId("cancel-read").onclick = reading("DELETE");
  byId("reviewed").onchange = actions.toggleReviewed;

  const drawName = whenChanged((/** @type {string} */ name, /** @type {string[]} */ names) => {
    byId("case-title").replaceChildren(fitted(name, names));
    byId("case-title").title = name;
  });

  return () => {
    const { archive, current, row } = workspace;
    drawName(row?.name ?? "", archive.names);
    byId("case-heading").classList.toggle("empty", !row);

    const busy = row?.state === "reading" || row?.state === "queued";
    byId("reading").hidden = !busy;
    byId("read").hidden = row?.state !== "unread" && row?.state !== "failed";
    if (busy) {
      byId("read-progress").value = row.progress ?? 0;
      setText(
        byId("read-share"),
        row.state === "queued" ? "Waiting" : `Reading ${percent(row.progress)}`,
      );
    }

    const [text, className] = saveStatus(current);
    setText(byId("saved"), text);
    byId("saved").className = className;
    byId("reviewed").checked = Boolean(current?.reviewed && !current.guide);
    byId("reviewed").disabled = !current?.labelled;
  };
}
