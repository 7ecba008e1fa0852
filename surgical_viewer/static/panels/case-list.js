/** The archive's cases. Only the rows in view exist, so a list of thousands stays quick. */

import { byId, element, setText, whenChanged } from "../dom.js";
import { fitted } from "../names.js";
import { keptOverReload } from "../state/kept.js";
import { drawRibbon } from "../timeline/ribbon.js";
import { Viewport } from "../timeline/viewport.js";
import { clock, counted, percent } from "../wording.js";

/** @typedef {import("../state/api.js").Row} Row */
/** @typedef {(row: Row, labels: string[], names: string[], predicts: boolean) => void} Fill */

const ROW_PIXELS = 58;
const RIBBON_PIXELS = 200;

/** @type {Record<string, (row: Row) => boolean>} */
const FILTERS = {
  all: () => true,
  unreviewed: (row) => !row.reviewed,
  reviewed: (row) => row.reviewed,
};

/** @param {Row} row @param {boolean} predicts @returns {[text: string, className: string]} */
function status(row, predicts) {
  if (row.state === "failed") return ["Cannot be read", "problem"];
  if (row.reviewed) return ["✓ Reviewed", "good"];
  if (row.state === "reading") return [`Reading ${percent(row.progress)}`, "quiet"];
  if (row.state === "queued") return ["Waiting", "quiet"];
  if (row.corrected) return ["Corrected", "warning"];
  if (!predicts) return ["Not labelled", "quiet"];
  return [row.state === "read" ? "Not reviewed" : "Not read", "quiet"];
}

/**
 * @param {HTMLElement} item
 * @param {Row} row
 * @param {string[]} labels
 * @param {string[]} names Of all cases.
 * @param {boolean} predicts
 */
function fillItem(item, row, labels, names, predicts) {
  const [text, className] = status(row, predicts);
  const length = [row.seconds && clock(row.seconds), row.parts > 1 && counted(row.parts, "file")];
  const ribbon = element("div", { className: "ribbon" });
  const segments = row.ribbon.map(([start, end, label]) => ({ start, end, label }));
  const view = new Viewport(row.seconds ?? segments.at(-1)?.end ?? 1);
  drawRibbon(ribbon, segments, labels, view, { pixels: RIBBON_PIXELS });
  item.title = row.problem || row.name;
  item.replaceChildren(
    element("div", { className: "name" }, fitted(row.name, names)),
    ribbon,
    element(
      "div",
      { className: "row" },
      element("span", { className: `status grow ${className}` }, text),
      element("span", { className: "quiet" }, length.filter(Boolean).join(", ")),
    ),
  );
}

export class CaseList {
  /** @type {Row[]} Those that pass the filters. */
  #rows = [];
  /** @type {Map<string, {item: HTMLElement, fill: Fill}>} */
  #items = new Map();
  /** @type {HTMLElement} */
  #list = byId("cases");

  /** @param {import("../state/workspace.js").Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    for (const id of ["case-name", "case-filter"]) {
      byId(id).value = keptOverReload(id, () => byId(id).value) ?? byId(id).value;
    }
    const redraw = () => workspace.changed();
    this.#list.onscroll = byId("case-name").oninput = byId("case-filter").onchange = redraw;
    new ResizeObserver(redraw).observe(this.#list);
    this.#list.onkeydown = (event) => {
      if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
      event.preventDefault();
      this.step(event.key === "ArrowUp" ? -1 : 1);
    };
    byId("read-all").onclick = () => workspace.command("POST", "/api/read");
    byId("stop-reading").onclick = () => workspace.command("DELETE", "/api/read");
  }

  /** Opens the next case that the filters show. The open one need not pass them. @param {-1 | 1} direction */
  step(direction) {
    const shown = new Set(this.#rows.map((row) => row.id));
    const ids = [...this.workspace.archive.cases.keys()];
    if (direction < 0) ids.reverse();
    const after = ids.slice(ids.indexOf(this.workspace.current?.id ?? "") + 1);
    const next = after.find((id) => shown.has(id));
    if (next) this.workspace.open(next);
  }

  draw() {
    const { archive, current } = this.workspace;
    const predicts = Boolean(archive.session.settings.source);
    this.#filter(archive.cases, byId("case-name").value, byId("case-filter").value);
    this.#reveal(current?.id);
    this.#summarise(archive.cases, archive.waiting, predicts);
    this.#drawItems(predicts);
  }

  #filter = whenChanged(
    (
      /** @type {Map<string, Row>} */ cases,
      /** @type {string} */ text,
      /** @type {string} */ kind,
    ) => {
      const part = text.trim().toLowerCase();
      const named = [...cases.values()].filter((row) => row.name.toLowerCase().includes(part));
      this.#rows = named.filter(FILTERS[kind]);
      byId("case-rows").style.height = `${ROW_PIXELS * this.#rows.length}px`;
      byId("no-match").hidden = !cases.size || this.#rows.length > 0;
    },
  );

  #reveal = whenChanged((/** @type {string | undefined} */ id) => {
    const [list, top] = [this.#list, ROW_PIXELS * this.#rows.findIndex((row) => row.id === id)];
    if (top < 0) return;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_PIXELS - list.clientHeight), top);
  });

  #summarise = whenChanged(
    (
      /** @type {Map<string, Row>} */ cases,
      /** @type {number} */ waiting,
      /** @type {boolean} */ predicts,
    ) => {
      const rows = [...cases.values()];
      const reviewed = rows.filter(FILTERS.reviewed).length;
      const unread = rows.filter((row) => row.state === "unread" && !row.reviewed).length;
      setText(
        byId("case-count"),
        `${reviewed.toLocaleString("en")} of ${rows.length.toLocaleString("en")} reviewed`,
      );
      setText(
        byId("queue"),
        waiting ? `Reading ${counted(waiting, "case")}` : `${counted(unread, "case")} not read`,
      );
      byId("queue-row").hidden = !predicts || !(waiting || unread);
      byId("read-all").hidden = !unread;
      byId("stop-reading").hidden = !waiting;
    },
  );

  /** An item stays while its case is in view, so that a click survives a redraw. @param {boolean} predicts */
  #drawItems(predicts) {
    const { archive, current, phases: labels } = this.workspace;
    const first = Math.floor(this.#list.scrollTop / ROW_PIXELS);
    const rows = this.#rows.slice(
      first,
      first + Math.ceil(this.#list.clientHeight / ROW_PIXELS) + 1,
    );
    const items = new Map(rows.map(({ id }) => [id, this.#items.get(id) ?? this.#newItem(id)]));
    for (const [id, { item }] of this.#items) if (!items.has(id)) item.remove();
    this.#items = items;
    [...items.values()].forEach(({ item, fill }, offset) => {
      const [row, inPlace] = [rows[offset], byId("case-rows").children[offset] ?? null];
      if (inPlace !== item) byId("case-rows").insertBefore(item, inPlace);
      item.style.top = `${ROW_PIXELS * (first + offset)}px`;
      item.ariaSelected = String(row.id === current?.id);
      item.ariaPosInSet = String(first + offset + 1);
      item.ariaSetSize = String(this.#rows.length);
      fill(row, labels, archive.names, predicts);
    });
    this.#list.setAttribute("aria-activedescendant", items.get(current?.id ?? "")?.item.id ?? "");
  }

  /** @param {string} id */
  #newItem(id) {
    const onclick = () => this.workspace.open(id);
    const item = element("div", { id: `case-${id}`, className: "case", role: "option", onclick });
    item.style.height = `${ROW_PIXELS}px`;
    /** @type {Fill} */
    const fill = (...inputs) => fillItem(item, ...inputs);
    return { item, fill: whenChanged(fill) };
  }
}
