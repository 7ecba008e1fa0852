/** The Phases tab: the key to the ribbon, and downloads. */

import { withToken } from "../address.js";
import { byId, element, setText, whenChanged } from "../dom.js";
import { fillGaps, indexAt } from "../editing/segments.js";
import { caseAddress } from "../state/api.js";
import { phaseLook } from "../timeline/ribbon.js";
import { clock } from "../wording.js";

/** @typedef {import("../editing/segments.js").Segment} Segment */

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @param {import("../actions.js").Actions} actions
 * @returns {() => void} Draws it.
 */
export function phasesPanel(workspace, actions) {
  const { archive } = workspace;
  byId("drop-corrections").onclick = actions.dropCorrections;
  byId("fill-gaps").onclick = actions.fillGaps;

  /** @param {string} label @param {number} index @param {string[]} labels */
  function newItem(label, index, labels) {
    const swatch = { className: `swatch ${phaseLook(labels, label)}` };
    const go = {
      className: "go row grow",
      title: `Go to ${label}`,
      onclick: () => actions.goToPhase(label),
    };
    return element(
      "li",
      { className: "row" },
      element(
        "button",
        go,
        element("span", swatch, element("span", {}, String(index + 1))),
        element("span", { className: "name grow" }, label),
        element("span", { className: "total quiet" }),
      ),
      element(
        "button",
        {
          className: "start",
          ariaLabel: `Start ${label} here`,
          onclick: () => actions.startPhase(label),
        },
        "Start here",
      ),
      element(
        "button",
        { className: "choose", ariaLabel: `Answer ${label}`, onclick: () => actions.relabel(label) },
        "Answer",
      ),
    );
  }

  const drawItems = whenChanged((/** @type {string[]} */ labels) => {
    byId("legend").replaceChildren(...labels.map(newItem));
  });

  /** @type {(labels: string[], segments: Segment[] | undefined) => void} */
  const totals = (labels, segments = []) => {
    labels.forEach((label, index) => {
      const item = byId("legend").children[index];
      const stretches = segments.filter((each) => each.label === label);
      const seconds = stretches.reduce((sum, { start, end }) => sum + end - start, 0);
      setText(item.querySelector(".total"), stretches.length ? clock(seconds) : "none");
      item.querySelector(".start").disabled = !segments.length;
    });
  };
  const drawTotals = whenChanged(totals);

  const drawCurrent = whenChanged((/** @type {string[]} */ labels, /** @type {unknown} */ now) => {
    for (const [index, label] of labels.entries()) {
      byId("legend").children[index].ariaCurrent = String(label === now);
    }
  });

  /** @type {(segments: Segment[] | undefined, predicted: Segment[] | undefined) => void} */
  const offerFilling = (segments = [], predicted = []) => {
    byId("fill-gaps").hidden = segments === predicted || fillGaps(segments, predicted) === segments;
  };
  const drawFilling = whenChanged(offerFilling);

  return () => {
    const { current, labels, time } = workspace;
    byId("phases-panel").classList.toggle("guided", Boolean(current?.guide));
    drawItems(labels);
    byId("no-phases").hidden = labels.length > 0 || Boolean(current?.lane);
    byId("tracks-link").hidden = !workspace.lanes.length;
    drawTotals(labels, current?.segments);
    drawCurrent(labels, current?.segments[indexAt(current.segments, time)]?.label);
    drawFilling(current?.segments, current?.predicted);
    byId("drop-corrections").hidden = !current?.corrected;

    const whole = Boolean(current?.prediction && !current.prediction.partial);
    byId("downloads").hidden = !current?.corrected && !whole;
    byId("instruments-link").hidden =
      !whole || !Object.keys(current?.prediction?.instruments ?? {}).length;
    for (const link of byId("downloads").querySelectorAll("a")) {
      link.href = withToken(`${caseAddress(current?.id ?? "")}/${link.dataset.file}`);
    }
    setText(byId("labels-folder"), `Corrections are saved in ${archive.session.labels_folder}`);
  };
}
