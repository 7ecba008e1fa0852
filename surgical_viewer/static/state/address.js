/** Keeps the case and the time in the page's address, so that a reload comes back to them. */

import { whenChanged } from "../dom.js";

// Browsers limit how often a page may change its address, and a drag would exceed that.
const SETTLE_MS = 300;

/** @param {import("./workspace.js").Workspace} workspace */
export function followAddress(workspace) {
  function read() {
    const fields = new URLSearchParams(location.hash.slice(1));
    workspace.open(fields.get("case") ?? "", Math.max(Number(fields.get("time")) || 0, 0));
  }

  function write() {
    if (!workspace.current) return;
    const fields = { case: workspace.current.id, time: String(workspace.time) };
    history.replaceState(null, "", `#${new URLSearchParams(fields)}`);
  }

  let timer = 0;
  const writeSoon = whenChanged((/** @type {number} */ _second) => {
    clearTimeout(timer);
    timer = setTimeout(write, SETTLE_MS);
  });
  workspace.addEventListener("change", () => writeSoon(Math.floor(workspace.time)));
  workspace.addEventListener("open", write);
  addEventListener("hashchange", read);
  read();
}
