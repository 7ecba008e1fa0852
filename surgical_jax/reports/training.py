"""The parts of a training report and a model card that do not depend on the model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from surgical_jax.reports import plots
from surgical_jax.reports.page import Page, without_folders
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import RESEARCH_ONLY

SYNTHETIC = "The data is synthetic. These scores show that the software works, and nothing more."
_HELD_OUT = "validation_"


def add_curves(page: Page, history: Sequence[Mapping[str, Any]], names: Iterable[str]) -> None:
    """A panel for each logged name, with its held-out counterpart where there is one."""

    def curve(key: str) -> plots.Curve:
        lines = [line for line in history if line.get(key) is not None]
        return [line["step"] for line in lines], [line[key] for line in lines]

    panels = {}
    for name in names:
        lines = {"training": curve(name), "held out": curve(_HELD_OUT + name)}
        found = {label: points for label, points in lines.items() if points[0]}
        if any(len(steps) > 1 for steps, _ in found.values()):  # One point is no curve.
            title = name.replace("_", " ")
            panels[title if "training" in found else f"held-out {title}"] = found
    if panels:
        page.heading("Curves")
        page.figure(plots.curves(panels), "Training values are those of single batches.")


def add_settings(page: Page, config: Mapping[str, Any]) -> None:
    page.heading("Settings")
    flat = trees.flatten(config)
    page.code("\n".join(f"{key.replace('/', '.')} = {value!r}" for key, value in flat.items()))


def model_card(
    title: str, usage: str, backbones: Iterable[str], data: str, scores: str, synthetic: bool
) -> str:
    """Markdown. `scores` is plain text, and `usage` Python."""
    started_from = ", ".join(f"`{name}`" for name in backbones if name) or "random weights"
    indented = "\n".join(f"    {line}" for line in scores.splitlines())
    return without_folders(
        f"---\nlibrary_name: surgical-jax\n---\n# {title}\n\n"
        f"{RESEARCH_ONLY}\n\n"
        f"```python\n{usage}\n```\n\n"
        f"## Data\n\n{data} {SYNTHETIC if synthetic else ''}\n\n"
        f"## Scores\n\n{indented}\n\n"
        f"## Licences\n\nStarted from {started_from}. The weights are subject to the licences of "
        "what they started from and of the training data; public surgical datasets are mostly "
        "non-commercial. The code, surgical-jax, is under the MIT licence.\n\n"
        "config.json has hashes of the training operations' names, against which a guess can be "
        "checked, and a model can retain training text. Consider both before sharing.\n"
    )
