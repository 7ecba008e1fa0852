/** What a tab keeps over a reload. It lies in the tab's own storage only while the page is away. */

const KEY = "kept";
const [arrival] = /** @type {PerformanceNavigationTiming[]} */ (
  performance.getEntriesByType("navigation")
);
// An address that was typed or followed says for itself where to go.
const earlier = arrival?.type === "navigate" ? {} : JSON.parse(sessionStorage.getItem(KEY) ?? "{}");
sessionStorage.removeItem(KEY);

/** @type {Map<string, () => unknown>} */
const readers = new Map();

/**
 * @template Value
 * @param {string} name
 * @param {() => Value} read Called as the page goes. It gives JSON.
 * @returns {Value | undefined} What it gave before the reload.
 */
export function keptOverReload(name, read) {
  readers.set(name, read);
  return earlier[name];
}

addEventListener("pagehide", () => {
  const kept = { ...earlier };
  for (const [name, read] of readers) {
    kept[name] = read();
    try {
      sessionStorage.setItem(KEY, JSON.stringify(kept));
    } catch {
      delete kept[name]; // It is too large, and must not cost the others their place.
    }
  }
});
