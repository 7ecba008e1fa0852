/** The lanes under the video, all on one scale of time. */

import { byId, element, place, setText, whenChanged } from "../dom.js";
import { fitted } from "../names.js";
import { keptOverReload } from "../state/kept.js";
import { clock } from "../wording.js";
import { drawCurve } from "./curves.js";
import { drawRibbon } from "./ribbon.js";
import { drawRuler } from "./ruler.js";
import { Thumbnails } from "./thumbnails.js";
import { tracksDrawer } from "./tracks.js";
import { Viewport } from "./viewport.js";

/** @typedef {import("../editing/segments.js").Segment} Segment */

const DARK = matchMedia("(prefers-color-scheme: dark)");

export class Timeline {
  view = new Viewport(0);
  /** @type {Segment[] | null} Shown in place of the case's own while a boundary is dragged. */
  preview = null;
  /** While the pointer is held on it, the view stays, or time would run away under the pointer. */
  held = false;

  #thumbnails = new Thumbnails(byId("thumbnails"));
  #pixels = 0;
  #lastTime = 0;
  #earlierView = keptOverReload("view", () => ({ ...this.view, id: this.workspace.current?.id }));

  /** @param {import("../state/workspace.js").Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    workspace.addEventListener("open", () => (this.view = new Viewport(0)));
    byId("fold").onclick = () => {
      byId("instruments").hidden = !byId("instruments").hidden;
      workspace.changed();
    };
    DARK.addEventListener("change", () => workspace.changed());
    new ResizeObserver(([{ contentRect }]) => {
      this.#pixels = contentRect.width;
      workspace.changed();
    }).observe(byId("ribbon"));
  }

  get ready() {
    return this.view.seconds > 0;
  }

  /**
   * @param {number} factor Over 1 zooms in, and 0 shows the whole case.
   * @param {number} [anchor] The time that stays in place: by default the playhead, if in view.
   */
  zoom(factor, anchor) {
    if (!this.ready) return;
    const [{ view }, { time }] = [this, this.workspace];
    view.zoom(factor, anchor ?? (view.shows(time) ? time : view.timeAt(0.5)));
    this.workspace.changed();
  }

  /** @param {number} share Of the width in view. */
  pan(share) {
    this.view.panTo(this.view.start + share * this.view.span);
    this.workspace.changed();
  }

  draw() {
    const { current, labels, time } = this.workspace;
    if (current && current.seconds !== this.view.seconds) this.#startView(current);
    this.#followPlayhead(time);
    const { view } = this;
    // Anything that is drawn to scale is drawn again when this changes.
    const scale = [view.start, view.span, this.#pixels, DARK.matches].join();
    const shown = this.ready && this.#pixels ? current : null;
    const prediction = shown?.prediction ?? null;

    this.#drawScale(shown, scale);
    // Until the player knows the length, the server is surveying the file and pictures would wait.
    this.#drawThumbnails(this.workspace.player.duration ? shown?.id : undefined, scale);
    this.#drawRibbon(this.preview ?? shown?.segments, labels, scale);
    this.#drawPredicted(prediction && shown?.predicted, labels, scale);
    this.#drawTracks(shown, scale);
    const folded = byId("instruments").hidden;
    this.#drawCurves(prediction, `${scale},${folded}`);
    setText(byId("fold"), folded ? "Instruments" : "Hide instruments");
    byId("fold").hidden = !byId("instruments").childElementCount;
    this.#drawDoubts(shown?.doubts, scale);
    this.#drawAnswers(shown?.guide?.answers, scale);
    byId("answered-track").hidden = !shown?.guide;
    this.#drawOutside(shown?.outside, scale);
    this.#drawSliderValue(Math.floor(time), view.seconds);
    // The lanes are there before they are filled, so that the ribbon does not jump as it is read.
    byId("predictions").hidden = !this.workspace.archive.session.settings.source && !prediction;
    // An empty lane would say that a case which was never screened is all inside the body.
    byId("outside-track").hidden = !shown?.outside;
    setText(byId("predicted-name"), prediction?.stale ? "Out of date" : "Model");
    byId("playhead").hidden = !shown;
    if (shown) place(byId("playhead"), view.shareOf(time));
  }

  /** @param {import("../state/open-case.js").OpenCase} current */
  #startView({ id, seconds }) {
    const earlier = this.#earlierView;
    this.#earlierView = undefined;
    this.view = new Viewport(seconds);
    if (earlier?.id !== id || earlier.seconds !== seconds) return;
    Object.assign(this.view, { start: earlier.start, span: earlier.span });
  }

  /** Turns the page when the playhead leaves it, unless the user has panned away during play. */
  #followPlayhead(/** @type {number} */ time) {
    const { view, workspace } = this;
    const wanted = !this.held && (view.shows(this.#lastTime) || !workspace.player.playing);
    if (time !== this.#lastTime && wanted && !view.shows(time)) {
      view.panTo(time - view.span * (workspace.player.playing ? 0.1 : 0.5));
    }
    this.#lastTime = time;
  }

  #drawScale = whenChanged((/** @type {{id: string} | null} */ shown, /** @type {string} */ _) => {
    const { view } = this;
    byId("overview").classList.toggle("whole", view.span === view.seconds);
    if (!shown) return byId("ruler").replaceChildren();
    drawRuler(byId("ruler"), view, this.#pixels);
    place(byId("overview").firstElementChild, view.start / view.seconds, view.end / view.seconds);
  });

  #drawThumbnails = whenChanged((/** @type {string | undefined} */ id, /** @type {string} */ _) =>
    id ? this.#thumbnails.draw(id, this.view, this.#pixels) : this.#thumbnails.clear(),
  );

  #drawRibbon = this.#ribbonDrawer("ribbon", true);
  #drawPredicted = this.#ribbonDrawer("predicted", false);
  #drawTracks = tracksDrawer(this, () => this.#pixels);
  #drawDoubts = this.#stretchDrawer("doubts", "Doubtful");
  #drawOutside = this.#stretchDrawer("outside", "Outside the body");

  #drawAnswers = whenChanged(
    (
      /** @type {import("../state/api.js").Answer[] | undefined} */ answers,
      /** @type {string} */ _,
    ) => {
      const marks = (answers ?? []).map(({ time, label }) => {
        const title = `${label ?? "Cannot tell"}, ${clock(time)}`;
        return place(element("div", { title }), this.view.shareOf(time));
      });
      byId("answered").replaceChildren(...marks);
    },
  );

  #drawCurves = whenChanged(
    (
      /** @type {import("../state/api.js").Prediction | null} */ prediction,
      /** @type {string} */ _,
    ) => {
      const { edges = [], confidence = [] } = prediction ?? {};
      const instruments = { ...prediction?.instruments, ...prediction?.chances };
      byId("predictions").hidden &&= !prediction; // A hidden canvas has no size to draw to.
      byId("confidence-name").textContent =
        prediction?.calibrated === false ? "Score" : "Confidence";
      drawCurve(byId("confidence").firstElementChild, edges, confidence, this.view, "height");
      this.#nameInstruments(JSON.stringify(Object.keys(instruments)));
      const canvases = byId("instruments").querySelectorAll("canvas");
      Object.values(instruments).forEach((chances, index) => {
        drawCurve(canvases[index], edges, chances, this.view, "shade");
      });
    },
  );

  #nameInstruments = whenChanged((/** @type {string} */ namesAsJson) => {
    const names = JSON.parse(namesAsJson);
    const tracks = names.map((/** @type {string} */ name) =>
      element(
        "div",
        { className: "track", title: `${name}: stronger where it is likelier to be in view` },
        element("span", {}, fitted(name, names)),
        element("div", { className: "lane" }, element("canvas")),
      ),
    );
    byId("instruments").replaceChildren(...tracks);
  });

  #drawSliderValue = whenChanged((/** @type {number} */ time, /** @type {number} */ seconds) => {
    const values = { ariaValueNow: time, ariaValueMax: seconds, ariaValueText: clock(time) };
    Object.assign(byId("ruler"), values);
  });

  /** @param {string} id @param {boolean} named */
  #ribbonDrawer(id, named) {
    /** @type {(segments: Segment[] | null | undefined, labels: string[], scale: string) => void} */
    const draw = (segments, labels) =>
      drawRibbon(byId(id), segments ?? [], labels, this.view, { pixels: this.#pixels, named });
    return whenChanged(draw);
  }

  /** @param {string} id @param {string} what */
  #stretchDrawer(id, what) {
    /** @type {(all: import("../state/api.js").Stretch[] | null | undefined, scale: string) => void} */
    const draw = (all) => {
      const { view } = this;
      const inView = (all ?? []).filter(({ start, end }) => end > view.start && start < view.end);
      const marks = inView.map(({ start, end }) => {
        const mark = element("div", { title: `${what}, ${clock(start)} to ${clock(end)}` });
        return place(mark, Math.max(view.shareOf(start), 0), Math.min(view.shareOf(end), 1));
      });
      byId(id).replaceChildren(...marks);
    };
    return whenChanged(draw);
  }
}
