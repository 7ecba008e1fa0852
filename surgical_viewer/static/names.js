/** Long names in narrow places. They are cut where they are alike, and never where they differ. */

import { element } from "./dom.js";

// A long word or number is taken a few characters at a time, since it may differ only at its end.
const WORDS = /\p{Lu}?\p{Ll}{1,8}|\d{1,8}|./gsu;

/** @type {WeakMap<string[], Map<string, Set<string>>>} The words that follow each beginning. */
const branches = new WeakMap();

/** @param {string} name @returns {[beginning: string, word: string][]} */
const steps = (name) => [...name.matchAll(WORDS)].map((at) => [name.slice(0, at.index), at[0]]);

/** @param {string[]} names */
function branchesOf(names) {
  const found = new Map();
  for (const [beginning, word] of names.flatMap(steps)) {
    found.set(beginning, (found.get(beginning) ?? new Set()).add(word));
  }
  branches.set(names, found);
  return found;
}

/**
 * A name in pieces, each of which begins where it parts from another name, and is cut at its end.
 * @param {string} name
 * @param {string[]} names Those to tell it from. Pass the same list until they change.
 */
export function fitted(name, names) {
  const following = branches.get(names) ?? branchesOf(names);
  /** @type {string[]} */
  const pieces = [];
  for (const [beginning, word] of steps(name)) {
    if (!beginning || following.get(beginning)?.size > 1) pieces.push("");
    pieces[pieces.length - 1] += word;
  }
  const parts = pieces.map((piece) => element("div", {}, piece));
  return element("div", { className: "fitted", dir: "auto" }, ...parts);
}
