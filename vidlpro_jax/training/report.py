"""What a pretraining run says about itself: in the terminal and as a page."""

from typing import Any

import numpy as np

from input_pipeline.clips.records import ClipRecords
from surgical_jax.media.sampling import sample_frames
from surgical_jax.reports import plots
from surgical_jax.reports.page import Card, Page, percent
from surgical_jax.reports.training import SYNTHETIC, add_curves, add_settings
from vidlpro_jax.evaluation.retrieval_metrics import RANKS
from vidlpro_jax.training.run_config import VidLproRunConfig
from vidlpro_jax.training.validation import Scored
from vidlpro_jax.weights.description import Matching

NOTHING_HELD_OUT = "The records have no validation clips, so nothing was scored."
_CURVES = (
    "loss",
    "vtc",
    "vtm",
    "mlm",
    "accuracy",
    "f1",
    "matching",
    "recall_at_5",
    "learning_rate",
    "clips_per_second",
)
_DIRECTIONS = {"video_to_text": "clip to caption", "text_to_video": "caption to clip"}
_CONTROLS = {"one_frame": "one frame", "shuffled_frames": "shuffled frames"}


def _matching_line(matching: Matching) -> str:
    verdict = "" if matching["learnt"] else ". That shows no learning: match and --rerank refuse"
    if matching["accuracy"] is None:
        return f"  the matching head had no two different captions to tell apart{verdict}"
    return (
        f"  the matching head prefers a clip's own caption in {percent(matching['accuracy'])} of "
        f"{matching['pairs']:,} pairs (a coin gets 50%){verdict}"
    )


def nothing_held_out(matching: Matching) -> str:
    return f"{NOTHING_HELD_OUT} On clips that it trained on:\n{_matching_line(matching)}"


def _headline(scores: dict[str, Any]) -> str:
    if "accuracy" in scores:
        return f"accuracy {percent(scores['accuracy'])}, macro F1 {scores['f1']:.3f}"
    recall = scores["retrieval"]["video_to_text"]["recall_at_1"]
    return f"recall at 1, clip to caption, {percent(recall)}"


def summary(results: dict[str, Any]) -> str:
    kind = "synthetic " if results["synthetic"] else ""
    lines = [
        f"On {results['clips']:,} {kind}{results['split']} clips from "
        f"{len(results['operations'])} operation(s):"
    ]
    if "accuracy" in results:
        constant = results["baselines"]["majority"]
        lines.append(
            f"  {_headline(results)} over {len(results['labels'])} classes (a constant gets "
            f"{percent(constant['accuracy'])}, {constant['f1']:.3f})"
        )
    for key, name in _DIRECTIONS.items():
        recalls = " / ".join(percent(results["retrieval"][key][f"recall_at_{k}"]) for k in RANKS)
        lines.append(f"  recall at 1 / 5 / 10, {name}: {recalls}")
    controls = results["controls"]
    lines += [f"  with {name}: {_headline(controls[key])}" for key, name in _CONTROLS.items()]
    lines += [
        _matching_line(results["matching"]),
        f"  loss {results['loss']:.3f}, of which masked words {results['mlm']:.3f} "
        f"({controls['another_clip']['mlm']:.3f} with another clip)",
    ]
    return "\n".join([*lines, *results.get("warnings", [])])


def _add_classification(page: Page, results: dict[str, Any]) -> None:
    def with_interval(key: str) -> str:
        low, high = (results["intervals"] or {}).get(key) or (None, None)
        return percent(results[key]) + (
            "" if low is None else f" ({percent(low)} to {percent(high)})"
        )

    page.heading("Classification by prompts")
    page.paragraph(
        "Each clip gets the class whose prompt is nearest. Where the training captions name "
        "these classes, this is not a zero-shot score."
    )
    constant = results["baselines"]["majority"]
    interval = " (95% interval over operations)" if results["intervals"] else ""
    controls = {name.capitalize(): results["controls"][key] for key, name in _CONTROLS.items()}
    controls[f"Always “{constant['label']}”"] = constant
    page.table(
        ["", f"Model{interval}", *controls],
        [
            [name, with_interval(key), *(percent(each[key]) for each in controls.values())]
            for key, name in {"accuracy": "Accuracy", "f1": "Macro F1"}.items()
        ],
    )
    matrix = plots.confusion_matrix(np.array(results["confusion"]), results["labels"])
    page.figure(matrix, "Clips by true and predicted class, shaded by their share of the row.")


def _add_retrieval(page: Page, results: dict[str, Any]) -> None:
    page.heading("Retrieval")
    rows = []
    for key, name in _DIRECTIONS.items():
        found = results["retrieval"][key]
        rows.append([name, found["candidates"], *(percent(found[f"recall_at_{k}"]) for k in RANKS)])
    page.table(["Direction", "Candidates", *(f"Recall at {k}" for k in RANKS)], rows)


def _add_samples(page: Page, scored: Scored, records: ClipRecords, frames: int) -> None:
    cards = []
    for sample in scored.samples:
        clip = records[sample.index]
        shown = sample_frames(len(clip.frames), min(frames, len(clip.frames), 4))
        fields = {"Caption": clip.caption, "Retrieved": sample.nearest_caption}
        tone = ""
        if clip.label:
            fields |= {"Label": clip.label, "Predicted": sample.predicted_label}
            tone = "good" if clip.label == sample.predicted_label else "bad"
        cards.append(Card([clip.frames[index] for index in shown], fields, tone))
    page.heading("Sample predictions, drawn at random")
    page.gallery(cards)


def report(
    config: VidLproRunConfig,
    history: list[dict[str, Any]],
    held_out: list[tuple[ClipRecords, Scored]],
    synthetic: bool,
    without_scores: str = NOTHING_HELD_OUT,
) -> str:
    """The first held-out split is shown in full, and any other in summary.

    `without_scores` stands in their place if nothing was held out.
    """
    steps = history[-1]["step"] if history else 0
    page = Page("VidLPRO pretraining", f"The {config.preset} preset, after {steps:,} steps")
    if synthetic:
        page.notice(SYNTHETIC)
    for _, scored in held_out:
        for warning in scored.results.get("warnings", []):
            page.notice(f"The {scored.results['split']} split: {warning}")
    scores = (summary(scored.results | {"warnings": []}) for _, scored in held_out)
    page.code("\n".join(scores) or without_scores)
    for _, scored in held_out[:1]:
        if "accuracy" in scored.results:
            _add_classification(page, scored.results)
        _add_retrieval(page, scored.results)
    add_curves(page, history, _CURVES)
    for records, scored in held_out[:1]:
        _add_samples(page, scored, records, config.data.frames)
    add_settings(page, config.to_dict())
    return page.render()
