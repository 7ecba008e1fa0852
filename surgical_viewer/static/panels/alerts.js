/** Trouble that the user must know of, whichever case or tab is open. */

import { byId, element, whenChanged } from "../dom.js";

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @returns {() => void} Draws it.
 */
export function alerts(workspace) {
  addEventListener("beforeunload", (event) => {
    if ([...workspace.edits.values()].some((each) => each.unsaved)) event.preventDefault();
  });

  const show = whenChanged((/** @type {string} */ asJson) => {
    const lines = JSON.parse(asJson).map((/** @type {string} */ line) => element("p", {}, line));
    byId("alerts").replaceChildren(...lines);
  });

  return () => {
    const { archive, current, row, edits } = workspace;
    const lines = [archive.problem, archive.session.labels_problem, current?.problem];
    if (!byId("screen-message").textContent) lines.push(row?.problem);
    lines.push(...archive.session.labels_notices, ...(current?.prediction?.notices ?? []));
    for (const { name, problem, overtaken } of edits.values()) {
      if (problem)
        lines.push(
          `The corrections to ${name} are not saved. ${problem} Keep this page open: it tries again.`,
        );
      if (overtaken)
        lines.push(
          `${name} was changed elsewhere first, so that version is kept. Undo in that case brings back yours.`,
        );
    }
    show(JSON.stringify([...new Set(lines.filter(Boolean))]));
    byId("synthetic").hidden = !archive.session.synthetic;
  };
}
