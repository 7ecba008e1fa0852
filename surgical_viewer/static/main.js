/** Puts the page together. State lives in state/, and each panel draws itself from it. */

import { makeActions } from "./actions.js";
import { byId, element } from "./dom.js";
import { bindings, bindKeys } from "./keys.js";
import { NumberKeys } from "./number-keys.js";
import { alerts } from "./panels/alerts.js";
import { askPanel } from "./panels/ask.js";
import { caseHeading } from "./panels/case-heading.js";
import { CaseList } from "./panels/case-list.js";
import { fitPanel } from "./panels/fit.js";
import { guidePanel } from "./panels/guide.js";
import { modelPanel } from "./panels/model.js";
import { openFile } from "./panels/open-file.js";
import { phaseEditor } from "./panels/phase-editor.js";
import { phasesPanel } from "./panels/phases.js";
import { searchPanel } from "./panels/search.js";
import { tabs } from "./panels/tabs.js";
import { transport } from "./panels/transport.js";
import { Player } from "./player.js";
import { followAddress } from "./state/address.js";
import { Archive } from "./state/archive.js";
import { keptOverReload } from "./state/kept.js";
import { Workspace } from "./state/workspace.js";
import { bindGestures } from "./timeline/gestures.js";
import { Timeline } from "./timeline/timeline.js";
import { toolbar } from "./timeline/toolbar.js";

const archive = new Archive();
await archive.refresh();
while (!archive.session) {
  byId("alerts").replaceChildren(element("p", {}, archive.problem));
  await new Promise((polled) => archive.addEventListener("change", polled, { once: true }));
}

const workspace = new Workspace(archive, new Player(byId("video")));
const actions = makeActions(workspace);
const timeline = new Timeline(workspace);
const cases = new CaseList(workspace);
const drawers = [
  () => cases.draw(),
  () => timeline.draw(),
  toolbar(workspace, actions, timeline),
  transport(workspace, actions),
  caseHeading(workspace, actions),
  tabs(workspace),
  phasesPanel(workspace, actions),
  guidePanel(workspace, actions.guiding),
  phaseEditor(workspace),
  modelPanel(workspace),
  askPanel(workspace),
  fitPanel(workspace),
  alerts(workspace),
];
searchPanel(workspace);
openFile(workspace);
bindGestures(timeline, workspace);
const numbers = new NumberKeys(() => workspace.labels);
const stepCase = (/** @type {-1 | 1} */ direction) => cases.step(direction);
bindKeys(bindings(workspace, actions, timeline, stepCase, numbers), numbers);

// However many things change in one event, the page is drawn once, after the last of them.
let due = false;
workspace.addEventListener("change", () => {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    for (const draw of drawers) draw();
  });
});

followAddress(workspace);
if (!workspace.current) workspace.open([...archive.cases.keys()][0]);
if (keptOverReload("guided", () => Boolean(workspace.current?.guide))) actions.guiding.toggle();
workspace.changed();
