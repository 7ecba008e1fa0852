/** Fitting a model to the reviewed cases, and its score. */

import { withToken } from "../address.js";
import { byId, element, setText, whenChanged } from "../dom.js";
import { counted, percent } from "../wording.js";

const FEWEST_CASES = 2;
const REPORT = "/api/fit/report.html";

/** @param {import("../state/api.js").FitResult} result */
function scoreTable({ control, tested, warnings, synthetic, ...model }) {
  /** @param {string} name @param {import("../state/api.js").Scores} scores */
  const row = (name, { accuracy, f1 }) =>
    element(
      "tr",
      {},
      element("th", {}, name),
      element("td", {}, percent(accuracy)),
      element("td", {}, f1.toFixed(2)),
    );
  const headings = ["", "Accuracy", "F1"].map((text) =>
    element("th", { className: "quiet" }, text),
  );
  const notes = warnings.map((text) => element("p", {}, text));
  const lost = `This model is no better than its control, which sees no picture. Do not rely on its
    timelines: review more cases, and fit again.`;
  const report = { href: withToken(REPORT), target: "_blank" };
  return [
    ...(model.accuracy > control.accuracy ? [] : [element("p", { className: "problem" }, lost)]),
    element(
      "table",
      {},
      element("tr", {}, ...headings),
      row("Fitted model", model),
      row(`Control: ${control.name}`, control),
    ),
    element(
      "p",
      { className: "quiet" },
      tested.replace(/\.?$/, "."),
      synthetic && " These scores are synthetic.",
      " ",
      element("a", report, "The full report"),
    ),
    ...(notes.length
      ? [
          element(
            "details",
            { className: "warning" },
            element("summary", {}, counted(notes.length, "warning")),
            ...notes,
          ),
        ]
      : []),
  ];
}

/** @param {import("../state/api.js").Fit} fit */
function note({ state, stage, problem, reviewed }) {
  if (state === "running") return stage;
  if (state === "failed") return problem;
  if (reviewed < FEWEST_CASES) return "Review two cases or more, and a model can learn from them.";
  return state === "cancelled" ? "The fit was cancelled." : "";
}

/**
 * @param {import("../state/workspace.js").Workspace} workspace
 * @returns {() => void} Draws it.
 */
export function fitPanel(workspace) {
  const { archive } = workspace;
  let refusal = "";

  /** @param {"POST" | "DELETE"} method */
  const command = (method) => async () => {
    if (method === "POST") await workspace.savesEnded(); // The last edit must be part of the fit.
    refusal = await archive.command(method, "/api/fit");
    workspace.changed();
  };
  byId("fit").onclick = command("POST");
  byId("cancel-fit").onclick = command("DELETE");

  const draw = whenChanged(
    (/** @type {typeof archive.fit} */ fit, /** @type {string} */ refused, _report) => {
      const running = fit.state === "running";
      const possible = fit.reviewed >= FEWEST_CASES;
      setText(
        byId("fit"),
        possible ? `Fit a model to ${counted(fit.reviewed, "case")}` : "Fit a model",
      );
      byId("fit").disabled = !possible;
      byId("fit").hidden = running;
      byId("fitting").hidden = !running;
      if (fit.progress === null) byId("fit-progress").removeAttribute("value");
      else byId("fit-progress").value = fit.progress;
      setText(byId("fit-note"), refused || note(fit));
      byId("fit-note").className = refused || fit.state === "failed" ? "problem" : "quiet";
      byId("fit-result").replaceChildren(...(fit.result && !running ? scoreTable(fit.result) : []));
    },
  );
  return () => draw(archive.fit, refusal, withToken(REPORT));
}
