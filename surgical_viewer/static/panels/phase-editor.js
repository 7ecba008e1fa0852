/** In the Phases tab: adding, renaming, merging, reordering and removing phases, for all cases. */

import { byId, element, setText, whenChanged } from "../dom.js";
import { explain, Refusal, request } from "../state/api.js";

const WOULD_MERGE = 409;
const LETTERS_IN_A_ROW = 22;

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @returns {() => void} Draws it.
 */
export function phaseEditor(workspace) {
  const { archive } = workspace;
  const [list, toggle] = [byId("phase-editor"), byId("edit-phases")];
  let turn = Promise.resolve();

  /** Each change waits its turn, and builds on the last. @param {() => Promise<unknown>} send */
  function change(send) {
    turn = turn.then(async () => {
      await workspace.savesEnded();
      const problem = await send().then(() => "", explain);
      await archive.refresh();
      setText(byId("phase-problem"), problem);
    });
  }

  /**
   * The model's phases are named too, so that they keep their numbers and colours.
   * @param {(phases: string[]) => string[]} edit
   */
  const arrange = (edit) =>
    change(() => request("PUT", "/api/phases", { phases: edit(archive.session.phases) }));

  /** @param {string} old @param {HTMLTextAreaElement} box */
  function rename(old, box) {
    const names = { old, new: box.value };
    change(async () => {
      try {
        await request("POST", "/api/phases/rename", names);
      } catch (error) {
        if (!(error instanceof Refusal && error.status === WOULD_MERGE)) throw error;
        if (!confirm(error.message)) return;
        await request("POST", "/api/phases/rename", { ...names, merge: true });
      } finally {
        box.value = old;
      }
    });
  }

  /** @param {string} label @param {-1 | 1} step */
  const move = (label, step) => () =>
    arrange((phases) => {
      const place = Math.max(phases.indexOf(label) + step, 0);
      return phases.filter((each) => each !== label).toSpliced(place, 0, label);
    });

  /** @param {string} label @param {number} index @param {string[]} labels */
  function newItem(label, index, labels) {
    const rows = Math.ceil(label.length / LETTERS_IN_A_ROW); // A long name must show whole.
    const box = element("textarea", { className: "grow", value: label, maxLength: 200, rows });
    box.ariaLabel = `Name of ${label}`;
    // It is still the active one if only the window has lost the focus.
    box.onblur = () => box.value !== label && document.activeElement !== box && rename(label, box);
    box.onkeydown = (event) => {
      if (event.key === "Escape") box.value = label;
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      box.blur();
    };
    /** @type {(sign: string, title: string, onclick: () => void, disabled?: boolean) => Node} */
    const button = (sign, title, onclick, disabled = false) =>
      element("button", { title, ariaLabel: title, onclick, disabled }, sign);
    const remove = () => change(() => request("DELETE", "/api/phases", { name: label }));
    return element(
      "li",
      { className: "row" },
      element("span", { className: "quiet number" }, String(index + 1)),
      box,
      button("↑", `Move ${label} up`, move(label, -1), index === 0),
      button("↓", `Move ${label} down`, move(label, 1), index === labels.length - 1),
      button("×", `Remove ${label}`, remove),
    );
  }

  byId("add-phase").onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const name = byId("new-phase").value.trim();
    byId("new-phase").value = "";
    const lane = workspace.current?.lane;
    if (name && lane) {
      workspace.added.set(lane, [...workspace.labels, name]);
      workspace.changed();
    } else if (name) arrange((phases) => [...phases, name]);
  };
  byId("undo-merge").onclick = () => change(() => request("DELETE", "/api/phases/merge"));
  toggle.onclick = () => {
    list.hidden = !list.hidden;
    workspace.changed();
  };

  const drawItems = whenChanged((/** @type {string[]} */ labels) => {
    // The keyboard keeps its place, and a name that is half typed stays so.
    const focused = list.querySelector(":focus");
    if (focused) focused.onblur = null;
    list.replaceChildren(...labels.map(newItem));
    const controls = [...list.querySelectorAll("textarea, button")];
    const same = controls.find((each) => each.ariaLabel === focused?.ariaLabel);
    if (same) Object.assign(same, { value: focused.value }).focus();
  });

  return () => {
    const { phases: labels } = workspace;
    const lane = workspace.current?.lane ?? "";
    if (lane) list.hidden = true;
    byId("add-phase").hidden = lane.includes(": ");
    byId("new-phase").placeholder = byId("new-phase").ariaLabel = `A new ${lane || "phase"}`;
    const [old, fresh] = archive.session.last_merge ?? [];
    drawItems(labels);
    byId("legend").hidden = !list.hidden;
    byId("editing-help").hidden = list.hidden;
    toggle.hidden = Boolean(lane) || (list.hidden && !labels.length);
    setText(toggle, list.hidden ? "Rename, merge or reorder" : "Done");
    byId("undo-merge").hidden = !old;
    setText(byId("undo-merge"), `Undo the merge of “${old}” into “${fresh}”`);
  };
}
