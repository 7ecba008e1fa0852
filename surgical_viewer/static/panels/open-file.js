/** Opening files from this computer, by the button or by dropping them on the page. */

import { byId, setText } from "../dom.js";
import { explain, upload } from "../state/api.js";

const BYTES_PER_MB = 2 ** 20;

/** @param {import("../state/workspace.js").Workspace} workspace */
export function openFile(workspace) {
  const { archive } = workspace;
  const [chooser, progress] = [byId("file"), byId("upload-progress")];
  let cancelling = new AbortController();
  let sending = Promise.resolve();

  /** @param {string} text */
  const report = (text) => byId("upload-problem").append(`${text} `);

  /** @param {File} file @param {AbortSignal} signal */
  async function send(file, signal) {
    const limit = archive.session.max_upload_mb;
    if (signal.aborted) return;
    if (file.size > limit * BYTES_PER_MB) {
      const size = `${file.name} is over the limit of ${limit.toLocaleString("en")} MB.`;
      return report(`${size} Name it in the viewer's command, or raise --max_upload_mb.`);
    }
    const before = workspace.current;
    progress.value = 0;
    byId("uploading").hidden = false;
    try {
      const row = await upload(file, (share) => (progress.value = share), signal);
      await archive.refresh();
      // A case that the user chose during the wait stays on the screen.
      if (row && workspace.current === before) workspace.open(row.id);
    } catch (error) {
      report(explain(error));
    }
    byId("uploading").hidden = true;
  }

  /** @param {Iterable<File>} files */
  function receive(files) {
    const { signal } = cancelling;
    setText(byId("upload-problem"), "");
    for (const file of files) sending = sending.then(() => send(file, signal));
  }

  byId("open-file").onclick = () => chooser.click();
  byId("open-file").title =
    `Or drop one on the page. Up to ${archive.session.max_upload_mb.toLocaleString("en")} MB.`;
  chooser.onchange = () => {
    receive([...chooser.files]);
    chooser.value = ""; // Otherwise choosing the same file again would fire no event.
  };
  byId("cancel-upload").onclick = () => {
    cancelling.abort();
    cancelling = new AbortController();
  };
  for (const name of /** @type {const} */ (["dragover", "drop"])) {
    addEventListener(name, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      if (name === "drop") receive(event.dataTransfer.files);
    });
  }
}
