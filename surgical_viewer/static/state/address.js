/** Keeps the case and the time in the page's address, and comes back to them after a reload. */

import { withToken } from "../address.js";
import { whenChanged } from "../dom.js";
import { keptOverReload } from "./kept.js";

// Browsers limit how often a page may change its address, and a drag would exceed that.
const SETTLE_MS = 300;

/** @param {import("./workspace.js").Workspace} workspace */
export function followAddress(workspace) {
  function place() {
    const fields = { case: workspace.current?.id ?? "", time: String(workspace.time) };
    return `#${new URLSearchParams(fields)}`;
  }

  /** @param {string} hash */
  function go(hash) {
    const fields = new URLSearchParams(hash.slice(1));
    workspace.open(fields.get("case") ?? "", Math.max(Number(fields.get("time")) || 0, 0));
  }

  // With the token of the server that now runs, or a reload would be refused.
  const write = () => workspace.current && history.replaceState(null, "", withToken(`/${place()}`));

  let timer = 0;
  const writeSoon = whenChanged((/** @type {number} */ _second) => {
    clearTimeout(timer);
    timer = setTimeout(write, SETTLE_MS);
  });
  workspace.addEventListener("change", () => writeSoon(Math.floor(workspace.time)));
  workspace.addEventListener("open", write);
  workspace.archive.addEventListener("restart", write);
  // By the time of the event, a `write` that was due may have put the old place back.
  addEventListener("hashchange", (event) => go(new URL(event.newURL).hash));
  go(keptOverReload("place", place) ?? location.hash); // The address lags during play.
}
