/** Choosing the track to edit, and thin ribbons of the others. */

import { byId, element, whenChanged } from "../dom.js";
import { fitted } from "../names.js";
import { explain, request } from "../state/api.js";
import { NONE } from "../wording.js";
import { drawRibbon } from "./ribbon.js";

/** @typedef {import("../state/open-case.js").OpenCase} OpenCase */

const NEW = " new"; // No track's name starts with a space.
const QUESTION =
  "Name a track whose labels follow each other, such as “step”, or one label that may overlap " +
  "others, such as “events: bleeding”.";

/** @param {import("../state/workspace.js").Workspace} workspace */
async function choose(workspace) {
  let lane = byId("track").value;
  byId("track").blur(); // The keys edit again.
  try {
    const name = lane === NEW && prompt(QUESTION);
    if (name) lane = (await request("POST", "/api/tracks", { name })).name;
    if (name && !workspace.added.has(lane)) workspace.added.set(lane, []);
    if (workspace.current && lane !== NEW) workspace.current.chosenLane = lane;
    workspace.say("");
  } catch (error) {
    workspace.say(explain(error));
  }
}

/**
 * @param {import("./timeline.js").Timeline} timeline
 * @param {() => number} pixels The width of a lane.
 * @returns {(shown: OpenCase | null, scale: string) => void}
 */
export function tracksDrawer(timeline, pixels) {
  byId("track").onchange = () => choose(timeline.workspace);

  const drawChoices = whenChanged((/** @type {string} */ lanesAsJson) => {
    const lanes = JSON.parse(lanesAsJson).map((/** @type {string} */ lane) => [lane, lane]);
    const choices = [["", "Phases"], ...lanes, [NEW, "A new track…"]];
    const options = choices.map(([value, text]) => element("option", { value }, text));
    byId("track").replaceChildren(...options);
  });

  /** @type {(shown: OpenCase | null, ...changes: unknown[]) => void} */
  const others = (shown) => {
    const { workspace, view } = timeline;
    // The model's overlapping labels have their curves, so only corrected ones get a ribbon.
    const isDrawn = (/** @type {string} */ lane) =>
      lane !== shown?.lane && (!lane.includes(": ") || shown?.corrections?.present.tracks[lane]);
    const lanes = shown ? ["", ...workspace.lanes].filter(isDrawn) : [];
    const rows = lanes.map((lane) => {
      const bars = element("div", { className: "lane" });
      const segments = shown?.segmentsOf(lane).filter(({ label }) => label !== NONE) ?? [];
      drawRibbon(bars, segments, workspace.labelsOf(lane), view, { pixels: pixels() });
      const name = element("span", {}, fitted(lane || "Phases", lanes));
      return element("div", { className: "track", title: lane }, name, bars);
    });
    byId("tracks").replaceChildren(...rows);
  };
  const drawOthers = whenChanged(others);

  return (shown, scale) => {
    const { current, lanes, phases } = timeline.workspace;
    const [names, lane] = [JSON.stringify(lanes), current?.lane ?? ""];
    drawChoices(names);
    if (byId("track").value !== lane) byId("track").value = lane;
    byId("track").disabled = !shown || Boolean(shown.guide);
    drawOthers(shown, scale, names, lane, phases, shown?.prediction, shown?.corrections?.present);
  };
}
