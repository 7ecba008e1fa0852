/** The tabs beside the video. Each is shown only if the viewer's models can serve it. */

import { byId, whenChanged } from "../dom.js";
import { keptOverReload } from "../state/kept.js";

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @returns {() => void} Draws it.
 */
export function tabs(workspace) {
  /** @type {HTMLButtonElement[]} */
  const all = [...byId("tabs").children];

  /** @param {HTMLButtonElement} chosen */
  function choose(chosen) {
    for (const tab of all) {
      tab.ariaSelected = String(tab === chosen);
      tab.tabIndex = tab === chosen ? 0 : -1;
      byId(tab.id.replace("-tab", "-panel")).hidden = tab !== chosen;
    }
  }

  for (const tab of all) {
    tab.onclick = () => choose(tab);
    tab.onkeydown = (event) => {
      if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
      event.preventDefault();
      const shown = all.filter((each) => !each.hidden);
      const step = event.key === "ArrowLeft" ? shown.length - 1 : 1;
      const next = shown[(shown.indexOf(tab) + step) % shown.length];
      choose(next);
      next.focus();
    };
  }

  const { session } = workspace.archive;
  const draw = whenChanged((/** @type {typeof session} */ { sources, search, ask }) => {
    byId("model-tab").hidden = !sources.length;
    byId("search-tab").hidden = !sources.length;
    byId("search-words").hidden = !search;
    byId("ask-tab").hidden = !ask;
  });
  draw(session);
  const earlier = keptOverReload("tab", () => all.find((tab) => tab.ariaSelected === "true")?.id);
  const usual = byId(session.ask && !session.sources.length ? "ask-tab" : "phases-tab");
  choose(all.find((tab) => tab.id === earlier && !tab.hidden) ?? usual);
  return () => draw(workspace.archive.session);
}
