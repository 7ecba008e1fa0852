/** The strip of pictures. */

import { element, place } from "../dom.js";
import { thumbnailUrl } from "../player.js";

const NARROWEST_TILE_PIXELS = 44;
// A browser has six connections to a server. The rest stay free for the video and for saving.
const LOADING_AT_ONCE = 2;

export class Thumbnails {
  /** @type {Map<string, HTMLImageElement>} By address. */
  #tiles = new Map();

  /** @param {HTMLElement} lane */
  constructor(lane) {
    this.lane = lane;
  }

  /**
   * @param {string} caseId
   * @param {import("./viewport.js").Viewport} view
   * @param {number} pixels
   */
  draw(caseId, view, pixels) {
    // Tiles lie on a grid of powers of two, so panning and zooming meet the same ones again.
    const step = 2 ** Math.ceil(Math.log2((NARROWEST_TILE_PIXELS * view.span) / pixels));
    const tiles = new Map();
    for (let start = Math.floor(view.start / step) * step; start < view.end; start += step) {
      const end = Math.min(start + step, view.seconds);
      const address = thumbnailUrl(caseId, (start + end) / 2, (end - start) / 2);
      const tile = this.#tiles.get(address) ?? element("img", { alt: "", draggable: false });
      tiles.set(address, place(tile, view.shareOf(start), view.shareOf(end)));
    }
    this.#show(tiles);
  }

  clear() {
    this.#show(new Map());
  }

  /** @param {Map<string, HTMLImageElement>} tiles */
  #show(tiles) {
    for (const [address, tile] of this.#tiles) {
      if (!tiles.has(address)) tile.removeAttribute("src"); // The server then drops its work.
    }
    this.#tiles = tiles;
    this.lane.replaceChildren(...tiles.values());
    this.#loadMore();
  }

  #loadMore() {
    const tiles = [...this.#tiles];
    const loading = tiles.filter(([, tile]) => tile.src && !tile.complete).length;
    const waiting = tiles.filter(([, tile]) => !tile.src);
    for (const [address, tile] of waiting.slice(0, Math.max(LOADING_AT_ONCE - loading, 0))) {
      tile.onload = tile.onerror = (event) => {
        tile.classList.toggle("loaded", /** @type {Event} */ (event).type === "load");
        this.#loadMore();
      };
      tile.src = address;
    }
  }
}
