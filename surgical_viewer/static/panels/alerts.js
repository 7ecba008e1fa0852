/** Trouble that the user must know of, whichever case or tab is open. */

import { byId, element, whenChanged } from "../dom.js";

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @returns {() => void} Draws it.
 */
export function alerts(workspace) {
  addEventListener("beforeunload", (event) => {
    if (workspace.work.some((each) => each.unsaved)) event.preventDefault();
  });

  /** Notices of what has happened would otherwise lie over the video until the viewer stops. */
  const dismissed = new Set();

  const notices = () => [
    ...workspace.archive.session.labels_notices,
    ...(workspace.current?.prediction?.notices ?? []),
  ];

  /** @param {string} line */
  function paragraph(line) {
    const onclick = () => {
      dismissed.add(line);
      workspace.changed();
    };
    const isNotice = notices().includes(line);
    const dismiss = isNotice && element("button", { className: "link", onclick }, "Dismiss");
    return element("p", {}, dismiss, line);
  }

  const show = whenChanged((/** @type {string} */ asJson) => {
    byId("alerts").replaceChildren(...JSON.parse(asJson).map(paragraph));
  });

  return () => {
    const { archive, current, row, edits, guides } = workspace;
    const lines = [archive.problem, archive.session.labels_problem, current?.problem];
    if (!byId("screen-message").textContent) lines.push(row?.problem);
    lines.push(...notices());
    for (const { name, problem } of guides.values()) {
      if (problem)
        lines.push(
          `The last answer about ${name} is not saved. ${problem} Keep this page open: it tries again.`,
        );
    }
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
    show(JSON.stringify([...new Set(lines.filter((line) => line && !dismissed.has(line)))]));
    byId("synthetic").hidden = !archive.session.synthetic;
  };
}
