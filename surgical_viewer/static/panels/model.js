/** The Model tab: what predicts the phases, and its settings. The ribbon follows as they change. */

import { byId, element, setText, whenChanged } from "../dom.js";

/** @typedef {import("../state/api.js").Settings} Settings */

const TYPING_PAUSE_MS = 250;

/** @type {Record<string, string>} */
const SOURCES = {
  descriptions: "The phase descriptions",
  model: "The phase model",
  fitted: "The model fitted here",
};

/** @param {import("../state/open-case.js").OpenCase | null} current */
function lookAheadNote(current) {
  const ahead = current?.prediction?.look_ahead;
  if (!current || ahead === undefined) return "";
  const near = ahead ? `the next ${ahead} s` : "only the past";
  return `Each moment is judged with ${ahead >= current.seconds ? "the whole video" : near} in view.`;
}

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @returns {() => void} Draws it.
 */
export function modelPanel(workspace) {
  const { archive } = workspace;
  /** @type {Partial<Settings>} Changed here and not yet taken by the server. Polls leave them alone. */
  const edited = {};
  let timer = 0;
  let sending = Promise.resolve();

  /**
   * @template {keyof Settings} Name
   * @param {Name} name
   * @param {Settings[Name]} value
   */
  function change(name, value) {
    edited[name] = value;
    const send = async () => {
      if (edited[name] !== value) return; // A later change is on its way.
      const problem = await archive.command("PUT", "/api/settings", { [name]: value });
      setText(byId("settings-problem"), problem);
      // Refused descriptions stay in their box, to be mended.
      if (edited[name] === value && !(problem && name === "descriptions")) delete edited[name];
      workspace.changed();
    };
    const queue = () => (sending = sending.then(send));
    if (name !== "descriptions") return void queue();
    clearTimeout(timer);
    timer = setTimeout(queue, TYPING_PAUSE_MS);
  }

  const [source, descriptions, smooth, causal] = ["source", "descriptions", "smooth", "causal"].map(
    byId,
  );
  source.onchange = () => change("source", source.value);
  descriptions.oninput = () => change("descriptions", descriptions.value);
  smooth.oninput = () => change("smooth", Number(smooth.value));
  causal.onchange = () => change("causal", causal.checked);

  const drawSources = whenChanged(
    (/** @type {import("../state/api.js").Session} */ { sources }) => {
      source.replaceChildren(
        ...sources.map((value) => element("option", { value }, SOURCES[value] ?? value)),
      );
      byId("source-row").hidden = sources.length < 2;
    },
  );

  return () => {
    const settings = { ...archive.session.settings, ...edited };
    drawSources(archive.session);
    if (source.value !== settings.source) source.value = settings.source;
    if (document.activeElement !== descriptions && descriptions.value !== settings.descriptions) {
      descriptions.value = settings.descriptions;
    }
    if (Number(smooth.value) !== settings.smooth) smooth.value = settings.smooth;
    setText(byId("smooth-seconds"), `${settings.smooth} s`);
    causal.checked = settings.causal;
    byId("described").hidden = settings.source !== "descriptions";
    byId("fitted").hidden = settings.source === "descriptions";
    setText(byId("look-ahead"), lookAheadNote(workspace.current));
    byId("own-timeline").hidden = !workspace.current?.corrected;
  };
}
