/** The picture, and the player's controls under it. */

import { byId, element, setText } from "../dom.js";
import { SPEEDS } from "../player.js";
import { clock } from "../wording.js";

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @param {import("../actions.js").Actions} actions
 * @returns {() => void} Draws it.
 */
export function transport(workspace, actions) {
  const { player } = workspace;
  for (const name of ["open", "time", "state", "ended", "error"]) {
    player.addEventListener(name, () => workspace.changed());
  }

  const clicks = {
    play: () => player.toggle(),
    video: () => player.toggle(),
    back: () => actions.skip(-10),
    forward: () => actions.skip(10),
    "frame-back": () => actions.stepFrame(-1),
    "frame-forward": () => actions.stepFrame(1),
    mute: actions.toggleSound,
    "full-screen": actions.toggleFullScreen,
  };
  for (const [id, act] of Object.entries(clicks)) byId(id).onclick = act;

  const [speed, volume] = [byId("speed"), byId("volume")];
  speed.append(...SPEEDS.map((each) => element("option", { value: String(each) }, `${each}×`)));
  speed.onchange = () => (player.speed = Number(speed.value));
  volume.oninput = () => (player.volume = Number(volume.value));

  return () => {
    const { problem } = player;
    const invitation = workspace.current ? "" : "Open a video to begin. It stays on this computer.";
    setText(byId("screen-message"), problem || invitation);
    byId("screen").classList.toggle("waiting", player.waiting && !problem);
    byId("transport").disabled = !player.duration && !player.playing && player.frameTime === null;
    setText(byId("play"), player.playing ? "Pause" : "Play");
    setText(byId("clock"), clock(workspace.time));
    setText(byId("duration"), player.duration ? clock(player.duration) : "…");
    setText(byId("mute"), player.muted ? "Unmute" : "Mute");
    byId("sound").hidden = !player.hasSound;
    if (Number(speed.value) !== player.speed) speed.value = player.speed;
    if (Number(volume.value) !== player.volume) volume.value = player.volume;
  };
}
