/**
 * The Search tab.
 *
 * @typedef {{text?: string, like?: string, time?: number, case: string | null}} Query Words, or the
 *   moment at `time` of the case `like`. A null case means all of them.
 * @typedef {{case: string, name: string, time: number, score: number}} Moment
 * @typedef {{text: string | null, moments: Moment[], searched: number, unsearched: number, waiting: boolean}} Found
 */

import { byId, element, setText } from "../dom.js";
import { fitted } from "../names.js";
import { thumbnailUrl } from "../player.js";
import { explain, request } from "../state/api.js";
import { clock, counted } from "../wording.js";

const ASK_AGAIN_MS = 700;

/** @param {Found} found @param {Query} query */
function summary({ text, moments, searched, unsearched }, query) {
  const everywhere = query.case === null;
  const where = everywhere ? ` in ${counted(searched, query.like ? "other case" : "case")}` : "";
  const what = query.like ? `the picture at ${clock(query.time ?? 0)}` : `“${text}”`;
  const nearest = `Nearest to ${what}${where}, best first. The nearest may still be wrong.`;
  if (!unsearched) return moments.length ? nearest : "There is no picture to search.";
  if (!everywhere) return "This case has not been read, so it was not searched.";
  return `${moments.length ? nearest : ""} Not read, and so not searched: ${counted(unsearched, "case")}.`;
}

/** @param {import("../state/workspace.js").Workspace} workspace */
export function searchPanel(workspace) {
  /** @type {Query | null} The only search whose reply may be shown. */
  let wanted = null;

  /** @param {Moment} moment */
  function card({ case: id, name, time, score }) {
    return element(
      "button",
      { title: name, onclick: () => workspace.open(id, time) },
      element("img", { src: thumbnailUrl(id, time), alt: "", loading: "lazy" }),
      element("div", { className: "name" }, fitted(name, workspace.archive.names)),
      element(
        "span",
        {},
        element("b", {}, clock(time)),
        element("span", { className: "quiet" }, ` similarity ${score.toFixed(2)}`),
      ),
    );
  }

  /** @param {string} note @param {Moment[]} moments @param {string} className */
  function show(note, moments = [], className = "quiet") {
    setText(byId("search-note"), note);
    byId("search-note").className = className;
    byId("moments").replaceChildren(...moments.map(card));
  }

  /** @param {Query} query @param {boolean} again */
  async function search(query, again = false) {
    try {
      /** @type {Found} */
      const found = await request("POST", "/api/search", { ...query, again });
      if (wanted !== query) return;
      if (!found.waiting) return show(summary(found, query), found.moments);
      show("Reading this case, to search it…");
      setTimeout(() => wanted === query && search(query, true), ASK_AGAIN_MS);
    } catch (error) {
      if (wanted === query) show(explain(error), [], "problem");
    }
  }

  /** @param {Omit<Query, "case">} sought */
  function start(sought) {
    const id = byId("search-all").checked ? null : workspace.current?.id;
    if (id === undefined) return show("Open a video first.", [], "problem");
    wanted = { ...sought, case: id };
    show("Searching…");
    search(wanted);
  }

  byId("search-form").onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    start({ text: byId("search-text").value });
  };

  byId("search-like").onclick = async () => {
    const { current, player } = workspace;
    player.pause();
    const time = current && (await player.settledFrameTime());
    if (!current || time === null) return show("Open a video first.", [], "problem");
    if (current === workspace.current) start({ like: current.id, time });
  };

  // Results from all cases stay, since following one of them opens another case.
  workspace.addEventListener("open", () => {
    if (wanted?.case === null) return;
    wanted = null;
    show("");
  });
}
